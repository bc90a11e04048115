"""Reads syntax trees in the same way on every version of Python."""

import ast
import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import TypeAlias

Path: TypeAlias = tuple[str, ...]
"""A name and the attributes that follow it."""

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_WITHOUT_EFFECT = ("ctx", "kind", "type_comment", "simple")
_MUTATORS = ("add", "append", "extend", "insert", "register", "setdefault", "update")


def spelled(node: object, words: set[str]) -> str:
    """Spells a tree without layout, comments or docstrings. Its names and strings go to `words`.

    Empty fields are left out, since a new version of Python brings new ones.
    """
    if isinstance(node, list):
        return f"[{' '.join(spelled(each, words) for each in node if not _is_idle(each))}]"
    if isinstance(node, ast.Constant):
        return hex(node.value) if type(node.value) is int else spelled(node.value, words)
    if isinstance(node, ast.JoinedStr):
        return "f" + spelled(list(_joined(node.values)), words)
    if not isinstance(node, ast.AST):
        words.update([node] if isinstance(node, str) else ())
        return ascii(node)
    if isinstance(node, ast.Attribute):
        words.add(f".{node.attr}")
    fields = (
        f"{name}={spelled(value, words)}"
        for name, value in sorted(ast.iter_fields(node))
        if name not in _WITHOUT_EFFECT and value not in (None, [])
    )
    return f"{type(node).__name__}({' '.join(fields)})"


def paths(node: ast.AST, local: frozenset[str] = frozenset()) -> Iterator[Path]:
    """Yields a tree's free names, each with the attributes that the tree reads of it."""
    if path := path_of(node):
        yield from [path] if path[0] not in local else []
        return
    inner = local | _bound(node) if isinstance(node, FUNCTIONS + _COMPREHENSIONS) else local
    for name, value in sorted(ast.iter_fields(node)):
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, ast.AST):
                is_outside = isinstance(node, FUNCTIONS) and name != "body"
                yield from paths(child, local if is_outside else inner)
                yield from _quoted(child) if name in ("annotation", "returns") else ()
    if isinstance(node, _COMPREHENSIONS):
        yield from paths(node.generators[0].iter, local)


def path_of(node: ast.AST) -> Path:
    if isinstance(node, ast.Attribute):
        return (*start, node.attr) if (start := path_of(node.value)) else ()
    return (node.id,) if isinstance(node, ast.Name) else ()


def in_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Yields these nodes and all below them, except for the insides of nested scopes."""
    for node in nodes:
        yield node
        if not isinstance(node, FUNCTIONS + DEFINITIONS + _COMPREHENSIONS):
            yield from in_scope(ast.iter_child_nodes(node))
        yield from in_scope(getattr(node, "decorator_list", ()))


def making(name: str, body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """Yields the statements of a module or class that assign a name or mutate its value."""
    changers = {
        each.name
        for each in body
        if isinstance(each, DEFINITIONS) and any(_changes(n, name) for n in ast.walk(each))
    }
    for statement in body:
        if isinstance(statement, ast.If) and "__name__" in map(_root, ast.walk(statement.test)):
            continue  # it runs only in a script
        for node in in_scope([statement]):
            is_called = isinstance(node, ast.Expr) and _root(node.value) in (name, *changers)
            is_decorated = any(_root(d) in changers for d in getattr(node, "decorator_list", ()))
            if is_called or is_decorated or _stored(node) == name or _changes(node, name):
                yield statement
                break


def assigns(name: str, body: list[ast.stmt]) -> bool:
    return any(_stored(node) == name for node in in_scope(body))


def _changes(node: ast.AST, name: str) -> bool:
    if isinstance(node, ast.Global):
        return name in node.names
    if not isinstance(node, ast.Attribute | ast.Subscript) or _root(node) != name:
        return False
    return not isinstance(node.ctx, ast.Load) or getattr(node, "attr", None) in _MUTATORS


def _root(node: ast.AST) -> str | None:
    """Returns the name at the start of a chain of attributes, subscripts and calls."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else None


def _stored(node: ast.AST) -> str | None:
    if isinstance(node, ast.Name):
        return None if isinstance(node.ctx, ast.Load) else node.id
    has_name = isinstance(node, (*DEFINITIONS, ast.ExceptHandler, ast.MatchAs, ast.MatchStar))
    return getattr(node, "name", None) if has_name else None


def _bound(scope: ast.AST) -> set[str]:
    """Returns a scope's local names, except its imports, which are followed."""
    nodes = list(in_scope(ast.iter_child_nodes(scope)))
    names = {node.arg if isinstance(node, ast.arg) else _stored(node) for node in nodes}
    shared = {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
    imported = {node.asname or node.name for node in nodes if isinstance(node, ast.alias)}
    return set(filter(None, names)) - shared - imported


def _quoted(annotation: ast.AST) -> Iterator[Path]:
    for node in ast.walk(annotation):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield from (tuple(name.split(".")) for name in re.findall(r"[\w.]+", node.value))


def _is_idle(node: object) -> bool:
    is_text = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_text or isinstance(node, ast.Pass)


def _joined(parts: list[ast.expr]) -> Iterator[object]:
    """Normalises an f-string's parts: versions of Python split them differently, or add empties."""
    for is_text, group in groupby(parts, lambda part: isinstance(part, ast.Constant)):
        if is_text:
            yield from filter(None, ["".join(vars(part)["value"] for part in group)])
            continue
        for part in map(vars, group):
            spec = part["format_spec"]
            pieces = getattr(spec, "values", [spec]) if spec else []
            yield [part["value"], part["conversion"], *_joined(pieces)]
