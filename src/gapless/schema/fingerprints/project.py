"""Tells the project's own code from that of libraries, and finds its syntax trees."""

import ast
import importlib
import importlib.util
import linecache
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, TypeAlias

from gapless.errors import InvalidInput
from gapless.schema import code
from gapless.schema.fingerprints import syntax

Namespace: TypeAlias = dict[str, Any]
"""A module's globals."""

_GAPLESS = __name__.partition(".")[0]


class ProjectCode:
    """The project's code: the roots' packages, and all files outside Python and site-packages."""

    def __init__(self, roots: Iterable[Namespace]) -> None:
        roots = list(roots)
        self._packages = {_package(root) for root in roots}
        self._folders = sorted({each for root in roots for each in _folders(root)}, key=len)
        self._trees: dict[str, ast.Module] = {}
        self._definitions: dict[type, list[ast.ClassDef]] = {}

    def owns(self, namespace: Namespace) -> bool:
        paths = [file] if (file := namespace.get("__file__")) else namespace.get("__path__", ())
        return self._owns(_package(namespace), paths)

    def owns_module(self, value: object) -> bool:
        return issubclass(type(value), ModuleType) and self.owns(vars(value))

    def owns_function(self, value: object) -> bool:
        """Returns whether the project defines it. A dataclass's generated methods do not count."""
        if type(value) is not FunctionType:
            return False
        return self.owns(value.__globals__) and not value.__code__.co_filename.startswith("<")

    def imported(self, name: str) -> ModuleType | None:
        """Imports a module if it is the project's, and returns None for any other."""
        package = name.partition(".")[0]
        with suppress(Exception):  # the code that imports it meets the same error, if it ever runs
            if package in sys.modules:
                is_own = self.owns_module(sys.modules[package])
            elif spec := importlib.util.find_spec(package):
                paths = [spec.origin] if spec.origin else spec.submodule_search_locations
                is_own = self._owns(package, paths or ())
            else:
                return None
            return importlib.import_module(name) if is_own else None
        return None

    def tree(self, namespace: Namespace, file: str | None = None) -> ast.Module:
        """Returns a module's syntax tree, which is empty if there is no source."""
        file = file or namespace.get("__file__") or ""
        if file not in self._trees:
            linecache.checkcache(file)
            self._trees[file] = _parsed("".join(linecache.getlines(file, namespace)))
        return self._trees[file]

    def function(self, value: FunctionType) -> ast.AST:
        compiled = value.__code__
        nodes = _functions(self.tree(value.__globals__, compiled.co_filename))
        found = nodes.get((compiled.co_name, compiled.co_firstlineno), [])
        if len(found) > 1:  # lambdas on one line: the innermost in which an instruction lies
            spans = [((a, c), (b, d)) for a, b, c, d in compiled.co_positions() if d]
            found = [n for n in found if any(_holds(vars(n)["body"], *s) for s in spans)] or found
        if not found:
            raise InvalidInput(
                f"The source of {value.__name__} cannot be read, so a change to it could not be "
                "noticed. Define it with `def` or `class`, in a file."
            )
        return found[-1]

    def definitions(self, cls: type) -> list[ast.ClassDef]:
        """Returns the project's `class` statements of this name, or none if a call made it."""
        if cls not in self._definitions:
            self._definitions[cls] = self._class_statements(cls)
        return self._definitions[cls]

    def _class_statements(self, cls: type) -> list[ast.ClassDef]:
        namespace = namespace_of(cls)
        found: list[Any] = [self.tree(namespace)] if self.owns(namespace) else []
        for name in cls.__qualname__.replace(".<locals>", "").split("."):
            inside = (node for outer in found for node in syntax.in_scope(outer.body))
            found = [n for n in inside if isinstance(n, syntax.DEFINITIONS) and n.name == name]
        return [node for node in found if isinstance(node, ast.ClassDef)]

    def identifiers(self, namespace: Namespace) -> frozenset[str]:
        """Returns every name and string in a module's source."""
        return _words(self.tree(namespace))

    def relative(self, text: str) -> str:
        """Removes the project's folder from a string, unless the code spells it out."""
        if not any(folder in text for folder in self._folders):
            return text
        own = (vars(each) for each in list(sys.modules.values()) if self.owns_module(each))
        if not any(text in self.identifiers(namespace) for namespace in own):
            for folder in reversed(self._folders):
                text = text.replace(folder, "<project>")
        return text

    def _owns(self, package: str, paths: Iterable[str]) -> bool:
        if package == _GAPLESS:
            return False
        files = (path for path in paths if path not in ("built-in", "frozen"))
        return package in self._packages or any(not code.is_library(file) for file in files)


def namespace_of(value: object) -> Namespace:
    """Returns the globals of the module that defines a function or class."""
    if type(value) is FunctionType:
        return value.__globals__
    return getattr(sys.modules.get(str(getattr(value, "__module__", ""))), "__dict__", {})


def is_gapless(value: object) -> bool:
    return _package(namespace_of(value)) == _GAPLESS


def source_of(node: ast.Import | ast.ImportFrom, alias: ast.alias, namespace: Namespace) -> str:
    """Returns the absolute name of the module that an import reads."""
    if isinstance(node, ast.Import):
        return alias.name
    with suppress(ImportError):
        name = "." * node.level + (node.module or "")
        return importlib.util.resolve_name(name, namespace.get("__package__"))
    return ""


def _package(namespace: Namespace) -> str:
    return str(namespace.get("__name__")).partition(".")[0]


def _folders(namespace: Namespace) -> Iterator[str]:
    """Yields the folder from which a module was imported, with and without its links resolved."""
    if file := namespace.get("__file__"):
        depth = str(namespace.get("__name__")).count(".") + (Path(file).stem == "__init__")
        for path in (Path(file).absolute(), Path(file).resolve()):
            yield from (str(each) for each in path.parents[depth : depth + 1] if each.name)


def _holds(node: ast.expr, start: Any, end: Any) -> bool:
    return bool(
        (node.lineno, node.col_offset) <= start and end <= (node.end_lineno, node.end_col_offset)
    )


@lru_cache
def _parsed(text: str) -> ast.Module:
    try:
        return ast.parse(text)
    except (SyntaxError, ValueError):  # it is being edited, or is no Python
        return ast.Module([], [])


@lru_cache
def _functions(tree: ast.Module) -> dict[tuple[str, int], list[ast.AST]]:
    """Indexes functions by the name and first line of their code objects, outer ones first."""
    found: dict[tuple[str, int], list[ast.AST]] = {}
    for node in ast.walk(tree):
        if isinstance(node, syntax.FUNCTIONS):
            line = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
            found.setdefault((getattr(node, "name", "<lambda>"), line), []).append(node)
    return found


@lru_cache
def _words(tree: ast.Module) -> frozenset[str]:
    syntax.spelled(tree, words := set[str]())
    return frozenset(words)
