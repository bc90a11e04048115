"""Spells users' code as release 0.1 did in fingerprints, so that what it saved is recognised.

This must give that release's text for good, with its faults: it misses code that is reached through
a value, and it differs between versions of Python. Nothing is saved under it any more.
"""

import __future__

import ast
import inspect
import re
import sys
import sysconfig
import textwrap
from collections.abc import Iterator
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from types import FunctionType, ModuleType
from typing import Any

from gapless.schema.event import Event
from gapless.schema.fingerprints.fstrings import Style, unparse

_CONSTANTS = (str, bytes, int, float, Decimal, date, time, timedelta, Enum, type(None))
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


@lru_cache(maxsize=4096)
def texts(*roots: object) -> dict[Style, str]:
    """Spells these functions and classes, and the functions, classes and constants they name.

    Code that the release refused or could not see gets a text that it never saved.
    """
    walks = {defers: _walk(roots, defers) for defers in (False, True)}
    deferring = [Style.DEFERS_ANNOTATIONS, *[Style.RUNNING] * (sys.version_info >= (3, 14))]
    return {
        style: "\n".join(
            unparse(t, style) + "".join(lines) for t, lines in walks[style in deferring]
        )
        or "unknown"
        for style in Style
    }


def names_columns(text: str) -> bool:
    """Whether a DataFrame function was given only the columns that its text names."""
    takes_all = re.search(r"""['"(]\*['")]|\.(columns|schema|dtypes|colRegex)\b""", text)
    return bool(re.search(r"\.select(Expr)?\(", text)) and not takes_all


def _walk(roots: tuple[object, ...], defers: bool) -> list[tuple[ast.AST, list[str]]]:
    """Each definition's tree and constants. Where Python `defers` annotations to a function, that
    was taken for a method of an event class, with the whole class as its source.
    """
    found: dict[int, tuple[ast.AST, list[str]]] = {}

    def visit(value: Any, is_root: bool = False) -> None:
        value = inspect.unwrap(value) if callable(value) else value
        is_code = isinstance(value, FunctionType | type) and (is_root or _is_own(value))
        if id(value) in found or not is_code:
            return
        if isinstance(value, type) and issubclass(value, Event):
            for name, member in vars(value).items():
                if name not in ("upcast", "__annotate_func__"):
                    visit(member.fget if isinstance(member, property) else member)
            if id(value) in found or not (defers and _has_deferred_annotations(value)):
                return
        tree, lines = found[id(value)] = _tree(value), list[str]()
        for name, used in _named(tree, _scope(value)):
            if (constant := _constant(used)) is not None:
                lines.append(f"\n{name} = {constant}")
            visit(used)

    try:
        for root in roots:
            visit(root, is_root=True)
    except (OSError, TypeError, SyntaxError, ValueError, RecursionError):
        return []
    return list(found.values())


def _has_deferred_annotations(cls: type) -> bool:
    is_postponed = _scope(cls).get("annotations") is __future__.annotations
    return bool(inspect.get_annotations(cls)) and not is_postponed


def _is_own(value: object) -> bool:
    file = getattr(inspect.getmodule(value), "__file__", None)
    if file is None or str(getattr(value, "__module__", "")).startswith("gapless."):
        return False
    return "-packages" not in file and not file.startswith(_STANDARD_LIBRARY)


def _tree(value: FunctionType | type) -> ast.AST:
    tree = ast.parse(textwrap.dedent(inspect.getsource(value)))
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and ast.get_docstring(node):
            node.body = node.body[1:] or [ast.Pass()]
    return tree


def _scope(value: FunctionType | type) -> dict[str, Any]:
    if isinstance(value, FunctionType):
        return value.__globals__ | dict(inspect.getclosurevars(value).nonlocals)
    return vars(inspect.getmodule(value))


def _named(tree: ast.AST, scope: dict[str, Any]) -> Iterator[tuple[str, object]]:
    for node in ast.walk(tree):
        match node:
            case ast.Name(id=name) if name in scope and not name.startswith("__"):
                yield name, scope[name]
            case ast.Attribute(value=ast.Name(id=name), attr=member):
                module = scope.get(name)
                if isinstance(module, ModuleType) and _is_own(module):
                    yield member, getattr(module, member, None)


def _constant(value: object) -> str | None:
    """Returns a text that is the same in every process, or None for a value that has none."""
    if isinstance(value, _CONSTANTS):
        return repr(value)
    if not isinstance(value, dict | list | tuple | set | frozenset):
        return None
    items = [str(_constant(item)) for item in (value.items() if isinstance(value, dict) else value)]
    return f"[{', '.join(sorted(items) if isinstance(value, set | frozenset) else items)}]"
