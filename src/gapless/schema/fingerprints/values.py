"""Describes Python values with text that is the same in every process.

It names no module and no class of a library, since those change with versions. A value that it
cannot describe whole makes it `is_partial`, and the statements that made the value count instead.
"""

import ast
import inspect
import re
from collections import ChainMap, deque
from collections.abc import Callable, Iterable, Iterator, MutableMapping
from contextlib import suppress
from datetime import date, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import cached_property, partial
from pathlib import Path
from types import (
    BuiltinFunctionType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodDescriptorType,
    MethodType,
    SimpleNamespace,
)
from typing import Any, TypeAlias
from uuid import UUID
from zoneinfo import ZoneInfo

from gapless.schema.event import Event
from gapless.schema.fingerprints import syntax
from gapless.schema.fingerprints.project import Namespace, ProjectCode, is_gapless, namespace_of

Read: TypeAlias = Callable[[ast.AST, Namespace, tuple[str, ...]], str]
"""Spells a piece of a module's code, and follows the names in it, except for the given ones."""

_SPELLED_BY_STR = (type(None), bool, Decimal, Fraction, UUID, timedelta, timezone, ZoneInfo, range)
_NAMED = (type, FunctionType, BuiltinFunctionType, MethodDescriptorType)


class Values:
    """Describes values by their `type`, since `isinstance` would evaluate a lazy proxy."""

    def __init__(self, project: ProjectCode, read: Read, words: set[str]) -> None:
        self._project, self._read, self._words = project, read, words
        self._seen: MutableMapping[int, tuple[int, object]] = {}
        self._count = 0
        self.is_partial = False
        self.classes: list[type] = []
        """The project's classes and the event classes that it has met."""

    def describe(self, value: Any) -> str:
        kind = type(value)
        if issubclass(kind, type):
            is_own = issubclass(value, Event) or self._project.definitions(value)
            return self._once(value, self._class) if is_own else self._library(value)
        if self._project.owns_function(value):
            return self._once(value, self.function)
        if self._project.owns_module(value):
            return self._read(ast.Name("globals"), vars(value), ())
        if kind.__module__ != "builtins" and self._project.definitions(kind):
            return self._once(value, self._instance)
        if issubclass(kind, dict | list | set | deque | SimpleNamespace):  # it may hold itself
            return self._once(value, self._content)
        return self._content(value)

    def function(self, value: FunctionType) -> str:
        cells = {}
        for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            with suppress(ValueError):  # it has no value yet
                cells[name] = cell.cell_contents
        node = self._project.function(value)
        attributes = {k: v for k, v in vars(value).items() if not k.startswith("__")}
        parts = (cells, value.__kwdefaults__ or {}, attributes)
        text = self._read(node, value.__globals__, value.__code__.co_freevars)
        return f"{text} {self.describe(value.__defaults__)} {' '.join(map(self._named, parts))}"

    def members(self, cls: type) -> Iterator[tuple[str, object]]:
        """Yields a class's own attributes, without those that Python and libraries have added."""
        written = self._project.identifiers(namespace_of(cls))
        for name, member in sorted(vars(cls).items()):
            if type(member) in (staticmethod, classmethod):
                member = member.__func__
            is_added = name.startswith("_") and name not in written
            is_added |= name.startswith("__") and not self._project.owns_function(member)
            is_choice = issubclass(cls, Enum) and name in cls.__members__
            if not (is_added or is_choice or type(member) is MemberDescriptorType):
                yield name, member

    def state(self, value: object) -> dict[str, object]:
        """Returns an instance's attributes, without those that cache what its class computes."""
        found = self._attributes(value)
        for base in type(value).__mro__:
            for name, member in vars(base).items():
                if type(member) is cached_property:
                    found.pop(name, None)
                if type(member) is MemberDescriptorType:
                    with suppress(AttributeError):
                        found[name] = member.__get__(value)
        return {name: each for name, each in found.items() if not str(name).startswith("__")}

    def _once(self, value: object, describe: Callable[[Any], str]) -> str:
        if id(value) in self._seen:
            return f"#{self._seen[id(value)][0]}"
        self._count += 1
        self._seen[id(value)] = (self._count, value)
        return describe(value)

    def _class(self, cls: type) -> str:
        self.classes.append(cls)
        if issubclass(cls, Event):  # its fields have versions, and its methods count when used
            return f"event {cls.__declared__.name if cls.__declared__ else ''}"
        parts = [self._read(n, namespace_of(cls), ()) for n in self._project.definitions(cls)]
        parts += [self.describe(base) for base in cls.__bases__ if self._project.definitions(base)]
        choices = cls.__members__.items() if issubclass(cls, Enum) else ()
        members = dict(self.members(cls)) | {name: each._value_ for name, each in choices}
        return f"{' '.join(parts)} {self._named(members)}"

    def _instance(self, value: object) -> str:
        bases = type(value).__mro__[:-1]
        text = self.describe(type(value))
        if not all(map(self._project.definitions, bases)):
            text += f" {self._content(value)}"
        return text if isinstance(value, Enum) else f"{text} {self._named(self.state(value))}"

    def _content(self, value: Any) -> str:
        kind = type(value)
        if issubclass(kind, Enum):
            return f"enum {self.describe(value._value_)}"
        if (scalar := self._scalar(value)) is not None:
            return scalar
        if issubclass(kind, dict | MappingProxyType):
            # One that was made from a set has another order in each process. Its code has none.
            self.is_partial |= len(value) > 1 or kind is not dict
            items = dict(value)
            return f"{{{self._listed((key, items[key]) for key in self._sorted(items))}}}"
        if issubclass(kind, set | frozenset):
            return f"set({self._listed(self._sorted(value))})"
        if issubclass(kind, list | tuple | deque):
            self.is_partial |= kind not in (list, tuple)
            return f"[{self._listed(value)}]"
        if kind is SimpleNamespace:
            return self._named(vars(value))
        if kind is partial:
            positional = self._listed([value.func, value.args])
            return f"partial({positional} {self._named(value.keywords)})"
        if kind is MethodType:
            return f"method({self._listed([value.__func__, value.__self__])})"
        if kind is BuiltinFunctionType and not inspect.ismodule(value.__self__):
            return f"method({self._listed([value.__name__, value.__self__])})"
        if kind is property:
            return f"property({self._listed([value.fget, value.fset])})"
        return self._library(value)

    def _scalar(self, value: Any) -> str | None:
        kind = type(value)
        if kind in _SPELLED_BY_STR:
            return f"{kind.__name__} {str(value)!a}"
        if issubclass(kind, str):
            self._words.add(text := self._project.relative(str.__str__(value)))
            return ascii(text)
        if issubclass(kind, bytes | bytearray):
            return ascii(bytes(value))
        if issubclass(kind, int | float):
            return hex(value) if issubclass(kind, int) else float.__repr__(value)
        if issubclass(kind, date | time):
            return f"{value.isoformat()} {self.describe(getattr(value, 'tzinfo', None))}"
        if kind is re.Pattern:
            return f"pattern({self._listed([value.pattern, value.flags])})"
        return None

    def _library(self, value: Any) -> str:
        """Describes a library's object. Like a cache or a UDF, it may wrap the project's code."""
        self.is_partial = True
        attributes = {} if issubclass(type(value), type) else self._attributes(value)
        wrapped = value.func if type(value) is cached_property else attributes.get("__wrapped__")
        if wrapped is not None and self._project.owns(namespace_of(wrapped)):
            overloads = attributes.get("registry") if "dispatch" in attributes else None
            return f"wrapping({self._listed([wrapped, list((overloads or {}).values())])})"
        is_named = issubclass(type(value), _NAMED) and not is_gapless(value)
        return f"?{value.__name__}" if is_named else "?"

    def _attributes(self, value: object) -> dict[str, Any]:
        with suppress(AttributeError, TypeError):
            return dict(object.__getattribute__(value, "__dict__"))
        return {}

    def _listed(self, values: Iterable[object]) -> str:
        return ", ".join(map(self.describe, list(values)))

    def _named(self, values: dict[str, Any]) -> str:
        names = sorted(values, key=str)
        return f"({', '.join(f'{name!a}={self.describe(values[name])}' for name in names)})"

    def _sorted(self, values: Iterable[object]) -> list[object]:
        """Sorts values independently of hashes and addresses. Trial descriptions leave no trace."""

        def read(node: ast.AST, namespace: Namespace, _: object) -> str:
            return f"{syntax.spelled(node, set())} {Path(namespace.get('__file__') or '').name}"

        def tried(value: object) -> str:
            trial = Values(self._project, read, set())
            trial._seen, trial._count = ChainMap({}, self._seen), self._count
            return trial.describe(value)

        return sorted(values, key=tried)
