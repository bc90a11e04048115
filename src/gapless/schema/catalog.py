"""A catalog holds one log's event classes, and encodes and decodes their stored versions."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from gapless.core.events import NewEvent, StoredEvent
from gapless.errors import InvalidInput, Rejected
from gapless.schema import code, versions
from gapless.schema.encodings.json import Json
from gapless.schema.event import Event, Version
from gapless.schema.event_type import EventType
from gapless.schema.fields import union_members
from gapless.schema.versions import Schema

ADD_CLASS = "Deploy this reader with its class in events.py."


class Reads(msgspec.Struct, frozen=True):
    """The schema versions that a projection or a consumer can read."""

    majors: dict[str, list[int]]
    """The major versions, by event type."""
    needs_all: bool
    """Whether a type that is not listed stops it. Otherwise it passes over that type."""


class Catalog:
    def __init__(self, log: str, classes: Iterable[type[Event]], saved: Sequence[Schema]) -> None:
        self.log = log
        self.kinds: dict[tuple[str, int], EventType] = {}
        """The event types, by name and major version, oldest first."""
        for kind in sorted((EventType(cls, saved) for cls in classes), key=lambda kind: kind.key):
            if (other := self.kinds.setdefault(kind.key, kind)) is not kind:
                raise InvalidInput(
                    f"{other.cls.__name__} and {kind.cls.__name__} are both {kind.name} "
                    f"{kind.version.major}.x. Keep one class for each major version."
                )
        for kind in self.kinds.values():
            if kind is not self.newest[kind.name] and not hasattr(kind.cls, "upcast"):
                raise InvalidInput(
                    f"{kind.cls.__name__} is an older major version of {kind.name}. Give it a "
                    f"method upcast(self) that returns a {self.newest[kind.name].cls.__name__}."
                )

    @cached_property
    def newest(self) -> dict[str, EventType]:
        return {kind.name: kind for kind in self.kinds.values()}

    def encode(
        self, event: Event, id: str, time: int | None = None, metadata: str = ""
    ) -> NewEvent:
        kind = self.kind_of(event)
        payload, version = kind.encode(event), str(kind.version)
        return NewEvent(id, kind.name, payload, time, version, kind.content_type, metadata)

    def decode(self, event: StoredEvent) -> object:
        """Returns the event upcast to its newest class, or a dict if the log has no classes."""
        if self.kinds:
            return self.read(event.type, event.schema_version, event.content_type, event.payload)
        try:
            return Json().decode(event.payload)
        except ValueError as error:
            raise Rejected(f"The payload is not a JSON object: {error}.") from None

    def read(self, type: str, schema_version: str, content_type: str, payload: bytes) -> Event:
        version = Version.parse(schema_version)
        if version is None or (kind := self.kinds.get((type, version.major))) is None:
            raise Rejected(f"{type} {schema_version} {self.unknown(type)}")
        if content_type != kind.content_type:
            raise Rejected(f"{type} {version} is {content_type}, and not {kind.content_type}.")
        return self.upcast(kind.decode(version, payload))

    def unknown(self, type: str) -> str:
        """Returns the error text that follows the type and version of an event without a class."""
        if known := [f"{major}.x" for name, major in self.kinds if name == type]:
            return f"is unknown to this reader, which reads {' and '.join(known)}. {ADD_CLASS}"
        return f"is of a type unknown to this reader. {ADD_CLASS}"

    def upcast(self, event: Event) -> Event:
        kind = self.kind_of(event)
        while kind is not self.newest[kind.name]:
            try:
                event = event.upcast()  # type: ignore[attr-defined]
                newer = self.kind_of(event)
                if newer.name != kind.name or newer.version <= kind.version:
                    raise TypeError(f"it returned {newer.schema}, which is no newer {kind.name}")
                event = newer.checked(event)
            except Exception as error:
                raise Rejected(f"{kind.cls.__name__}.upcast failed: {described(error)}") from error
            kind = newer
        return event

    def kind_of(self, event: object) -> EventType:
        declared = type(event).__declared__ if isinstance(event, Event) else None  # type: ignore[attr-defined,unused-ignore]
        if declared and declared.log == self.log:
            kind = self.kinds.get((declared.name, declared.version.major))
            if kind and kind.version == declared.version:
                return kind
        if isinstance(event, type):
            raise InvalidInput(f"{event.__name__} is a class. Pass an instance of it.")
        raise InvalidInput(
            f"{type(event).__name__} is not an event of the log {self.log!r}. Declare it in "
            f'events.py, as a gapless.Event with log="{self.log}".'
        )

    def types_of(self, annotation: Any) -> frozenset[str] | None:
        """Returns the event types that a parameter takes, or None if it takes any."""
        if not self.kinds or annotation in (Any, object, Event):
            return None
        types: set[str] = set()
        for cls in union_members(annotation):
            is_class = isinstance(cls, type)
            found = {n for n, k in self.newest.items() if is_class and issubclass(k.cls, cls)}
            if not found:
                raise InvalidInput(
                    f"No event of the log {self.log!r} arrives as {getattr(cls, '__name__', cls)}. "
                    f"Use {', '.join(kind.cls.__name__ for kind in self.newest.values())}."
                )
            types |= found
        return frozenset(types)

    def reads(self, types: frozenset[str] | None = None) -> Reads:
        majors: dict[str, list[int]] = {}
        for name, major in self.kinds:
            if types is None or name in types:
                majors.setdefault(name, []).append(major)
        return Reads(majors, needs_all=types is None and bool(self.kinds))


def reader(root: Path, log: str) -> Catalog:
    return Catalog(log, _classes(root).get(log, []), versions.load(root, log))


def logs(root: Path) -> list[str]:
    """Returns the logs that have event classes."""
    return sorted(_classes(root))


def described(error: Exception) -> str:
    """Formats an error in users' code on one line."""
    text = " ".join(str(error).split()).rstrip(".")[:500]
    return f"{type(error).__name__}: {text}." if text else f"{type(error).__name__}."


def _classes(root: Path) -> dict[str, list[type[Event]]]:
    module = code.events(root)
    found: dict[str, list[type[Event]]] = {}
    for value in vars(module).values() if module else ():
        if isinstance(value, type) and issubclass(value, Event) and value.__declared__:
            classes = found.setdefault(value.__declared__.log, [])
            classes += [] if value in classes else [value]
    return found
