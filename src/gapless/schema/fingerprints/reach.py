"""Finds all of the project's code and constants that some functions can reach.

1. A function or class counts with its syntax tree, and each name in that tree is looked up.
2. The name's value is described, which may lead to more functions and classes.
3. Where a value cannot be described whole, the statements that made it count too.
"""

import ast
import inspect
import re
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from types import FunctionType
from typing import Any, get_args, get_type_hints

from gapless.errors import InvalidInput
from gapless.schema.event import Event
from gapless.schema.fingerprints import imports, syntax
from gapless.schema.fingerprints.fingerprint import digest
from gapless.schema.fingerprints.project import Namespace, ProjectCode, namespace_of
from gapless.schema.fingerprints.values import Values

_READ_ANY_GLOBAL = ("globals", "eval", "exec")
_SET_BY_IMPORT = re.compile(r"__(name|doc|file|path|package|spec|loader|cached|builtins|dict)__")


@dataclass(frozen=True)
class Code:
    digest: str
    words: str
    """Its names and strings, one to a line. An attribute is there with a dot before it, too."""


def code_of(roots: tuple[Any, ...], events: tuple[type, ...] = ()) -> Code:
    """Fingerprints the code. `events` are its arguments' classes, whose methods it may call."""
    try:
        modules, code = len(sys.modules), _Reach(roots, events).code()
        # A module that it had to import may have added to a value that was described before.
        return code if len(sys.modules) == modules else _Reach(roots, events).code()
    except RecursionError:
        raise InvalidInput(
            f"{roots[0].__name__} reaches a value or an expression that nests too deep for a "
            "change to it to be noticed. Flatten it."
        ) from None


as_imported = lru_cache(maxsize=4096)(code_of)
"""Caches `code_of`, so that the caches which users' code fills as it runs do not count as edits."""


class _Reach:
    def __init__(self, roots: tuple[Any, ...], events: tuple[type, ...]) -> None:
        self._roots = roots
        self._project = ProjectCode(namespace_of(inspect.unwrap(root)) for root in roots)
        self._lines: list[str] = []
        self._words: set[str] = set()
        self._pending: deque[tuple[Namespace, syntax.Path]] = deque()
        self._done: dict[object, int] = {}
        self._values = Values(self._project, self._read, self._words)
        self._given = list(events)

    def code(self) -> Code:
        for root in self._roots:
            self._root(root)
        size = None
        while size != (size := len(self._lines)):
            while self._pending:
                self._follow(*self._pending.popleft())
            self._implied()
        return Code(digest(*self._lines), "\n".join(sorted(self._words)))

    def _root(self, root: Any) -> None:
        inner = inspect.unwrap(root)
        is_partial = self._describe("root", root)
        if type(inner) is not FunctionType:
            return
        if not self._project.owns_function(inner):
            self._lines.append(self._values.function(inner))
        if is_partial:
            namespace, line = inner.__globals__, inner.__code__.co_firstlineno
            for name in sorted(name for name, value in namespace.items() if value is root):
                self._statements(namespace, name)
            body = self._project.tree(namespace).body
            around = (each for each in body if each.lineno < line <= (each.end_lineno or 0))
            self._lines += [self._read(each, namespace, ()) for each in around]

    def _read(self, node: ast.AST, namespace: Namespace, local: tuple[str, ...]) -> str:
        lazy = imports.within(node, namespace, self._project)
        for name, *rest in syntax.paths(node, frozenset(local)):
            self._pending.append((namespace, (name, *rest)))
            self._pending += [(at, (*path, *rest)) for at, path in lazy.get(name, ())]
        self._pending += [(at, ()) for at in imports.by_call(node, namespace, self._project)]
        return syntax.spelled(node, self._words)

    def _follow(self, namespace: Namespace, path: syntax.Path) -> None:
        """Describes what a path refers to. If it names no global, the code may read any of them."""
        if not path or (path[0] in _READ_ANY_GLOBAL and path[0] not in namespace):
            names = sorted(self._project.identifiers(namespace) & namespace.keys())
            if self._is_new(id(namespace)):
                self._pending += [(namespace, (name,)) for name in names]
            return
        name, *rest = path
        if name not in namespace or _SET_BY_IMPORT.fullmatch(name):
            return
        value: Any = namespace[name]
        if self._project.owns_module(value):
            is_known = rest and rest[0] in vars(value) and not _SET_BY_IMPORT.fullmatch(rest[0])
            self._follow(value.__dict__, tuple(rest) if is_known else ())
            return
        origins, libraries = imports.origins(namespace, name, self._project)
        if libraries:
            self._lines.append(f"{name} is {libraries}")
            Values(self._project, lambda *_: "", self._words).describe(value)  # it may name columns
            return
        while rest and self._is_field(value, rest[0]):  # the instance's other fields are unrelated
            name, value = f"{name}.{rest[0]}", self._values.state(value)[rest.pop(0)]
        if self._is_new(id(namespace), name) and self._describe(name, value):
            for origin in origins:
                self._statements(*origin)

    def _is_field(self, value: object, name: str) -> bool:
        kind = type(value)
        if issubclass(kind, type) or not self._project.definitions(kind):
            return False
        member = inspect.getattr_static(kind, name, None)
        is_computed = hasattr(member, "__get__") and not inspect.ismemberdescriptor(member)
        own_bases = filter(self._project.definitions, kind.__mro__)
        is_hooked = any("__getattribute__" in vars(base) for base in own_bases)
        return name in self._values.state(value) and not (is_computed or is_hooked)

    def _describe(self, name: str, value: object) -> bool:
        """Returns whether the description is partial."""
        self._values.is_partial = False
        self._lines.append(f"{name} = {self._values.describe(value)}")
        return self._values.is_partial

    def _statements(self, namespace: Namespace, name: str, within: Any = None) -> None:
        for each in syntax.making(name, (within or self._project.tree(namespace)).body):
            if self._is_new(each):
                self._lines.append(self._read(each, namespace, ()))

    def _implied(self) -> None:
        """Describes what the code reaches without naming a global: event methods and subclasses."""
        used = set(re.findall(r"\w+", " ".join(self._words)))
        met = list(self._values.classes)
        for cls in met if "__subclasses__" in used else ():
            subclasses: list[type] = type.__subclasses__(cls)
            for subclass in subclasses if self._project.definitions(cls) else ():
                if subclass not in self._values.classes:
                    self._describe("subclass", subclass)
        events = [*self._given, *(cls for cls in met if issubclass(cls, Event))]
        for cls in self._with_parts(events, set()):
            for name, member in self._values.members(cls):
                is_used = name in used or name.startswith("__") or "getattr" in used
                if is_used and (cls, name) not in self._done and self._is_new(cls, name):
                    is_partial = self._describe(f"{cls.__name__}.{name}", member)
                    for node in self._project.definitions(cls) if is_partial else ():
                        self._statements(namespace_of(cls), name, node)

    def _with_parts(self, hints: Iterable[Any], seen: set[type]) -> Iterator[type]:
        """Yields the project's classes among these, their bases, and the types of their fields."""
        for hint in hints:
            yield from self._with_parts(get_args(hint), seen)
            for cls in hint.__mro__ if isinstance(hint, type) else ():
                if cls not in seen and self._project.definitions(cls):
                    seen.add(cls)
                    yield cls
                    with suppress(NameError):  # a base's annotation that is only for type checkers
                        yield from self._with_parts(get_type_hints(cls).values(), seen)

    def _is_new(self, *key: object) -> bool:
        """Returns whether the key is new. A repeated one is recorded by its number."""
        if is_new := key not in self._done:
            self._done[key] = len(self._done)
        else:
            self._lines.append(f"#{self._done[key]}")
        return is_new
