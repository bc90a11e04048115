"""A catalog holds one log's event classes, and encodes and decodes their stored versions."""

import sys
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias

import msgspec

from gapless.core import limits
from gapless.core.erased import mark_of
from gapless.core.events import NewEvent, StoredEvent
from gapless.errors import InvalidInput, Rejected
from gapless.schema import code, versions
from gapless.schema.annotations import union_members
from gapless.schema.encodings.json import Json
from gapless.schema.erased_fields import nulled
from gapless.schema.event import Event, Version
from gapless.schema.event_type import EventType
from gapless.schema.upcasting import Envelope, Upcaster, envelope_of, has_own_upcaster, named_by
from gapless.schema.versions import Schema

ADD_CLASS = "Deploy this reader with its class in events.py."


Parts: TypeAlias = list[tuple[int, Any]]
"""What one stored event is read as. The parts of a split one count from 1; a whole one has 0."""


class Reads(msgspec.Struct, frozen=True, omit_defaults=True):
    """The schema versions that a projection or a consumer can read."""

    majors: dict[str, list[int]]
    """The major versions, by event type."""
    needs_all: bool
    """Whether a type that is not listed stops it. Otherwise it passes over that type."""
    replaces: list[str] = []
    """The types among `majors` that it reads only as others, through their upcasters."""


class Catalog:
    def __init__(
        self,
        log: str,
        classes: Iterable[type[Event]],
        saved: Sequence[Schema],
        *,
        is_whole: bool = True,
    ) -> None:
        """Unless it `is_whole`, each type's last class is read as it is, whatever it upcasts to."""
        self.log = log
        self.kinds: dict[tuple[str, int], EventType] = {}
        """The event types, by name and major version, oldest first."""
        for kind in sorted((EventType(cls, saved) for cls in classes), key=lambda kind: kind.key):
            if (other := self.kinds.setdefault(kind.key, kind)) is not kind:
                raise InvalidInput(
                    f"{other.cls.__name__} and {kind.cls.__name__} are both {kind.name} "
                    f"{kind.version.major}.x. Keep one class for each major version."
                )
        self.upcasters: dict[tuple[str, int], Upcaster] = {}
        """By the key of each class that is read as others."""
        last = {kind.name: kind for kind in self.kinds.values()}
        for key, kind in self.kinds.items():
            is_last = kind is last[kind.name]
            if not is_last and not hasattr(kind.cls, "upcast"):
                raise InvalidInput(
                    f"{kind.cls.__name__} is an older major version of {kind.name}. Give it a "
                    f"method upcast(self) that returns a {last[kind.name].cls.__name__}."
                )
            older = (k.cls for k in self.kinds.values() if k.name == kind.name and k is not kind)
            if not is_last or (is_whole and has_own_upcaster(kind.cls, older)):
                self.upcasters[key] = Upcaster(kind.cls, is_last)
        self.newest = {name: kind for name, kind in last.items() if kind.key not in self.upcasters}
        """By name, the classes that readers get."""
        self._targets = {key: self._targets_of(self.kinds[key]) for key in self.upcasters}

    @cached_property
    def successors(self) -> dict[str, frozenset[str]]:
        """For each stored type, the types that its events may be read as."""
        found = {name: {name} for name, _ in self.kinds}
        for names in found.values():
            while (
                more := {t for k, each in self._targets.items() if k[0] in names for t in each}
                - names
            ):
                names |= more
        return {name: frozenset(names & self.newest.keys()) for name, names in found.items()}

    def sources(self, types: frozenset[str] | None) -> frozenset[str] | None:
        """The stored types that a reader of these types must decode."""
        return types and frozenset(name for name, each in self.successors.items() if each & types)

    def kinds_for(self, types: frozenset[str] | None) -> list[EventType]:
        sources = self.sources(types)
        return [kind for kind in self.kinds.values() if sources is None or kind.name in sources]

    def encode(
        self, event: Event, id: str, time: int | None = None, metadata: str = ""
    ) -> NewEvent:
        kind = self.kind_of(event)
        payload, version = kind.encode(event), str(kind.version)
        return NewEvent(id, kind.name, payload, time, version, kind.content_type, metadata)

    def decode(self, event: StoredEvent, types: frozenset[str] | None = None) -> Parts:
        """Returns the event upcast, or a dict if the log has no classes. It keeps only `types`."""
        erasure = mark_of(event.metadata) if event.metadata else None
        if erasure and not erasure.fields:
            return []
        if not self.kinds:
            try:
                return [(0, Json().decode(event.payload))]
            except ValueError as error:
                raise Rejected(f"The payload is not a JSON object: {error}.") from None
        read = self.read(event.type, event.schema_version, event.content_type, event.payload)
        if not hasattr(read, "upcast"):
            parts = [(0, read)] if types is None or event.type in types else []
        else:
            parts = numbered(self.upcast(read, envelope_of(event)))
            parts = [p for p in parts if types is None or self.kind_of(p[1]).name in types]
        return [(n, nulled(each, erasure.fields)) for n, each in parts] if erasure else parts

    def read(self, type: str, schema_version: str, content_type: str, payload: bytes) -> Event:
        """Returns the event as its own version's class."""
        version = Version.parse(schema_version)
        if version is None or (kind := self.kinds.get((type, version.major))) is None:
            raise Rejected(f"{type} {schema_version} {self.unknown(type)}")
        if content_type != kind.content_type:
            raise Rejected(f"{type} {version} is {content_type}, and not {kind.content_type}.")
        return kind.decode(version, payload)

    def unknown(self, type: str) -> str:
        """Returns the error text that follows the type and version of an event without a class."""
        if known := [f"{major}.x" for name, major in self.kinds if name == type]:
            return f"is unknown to this reader, which reads {' and '.join(known)}. {ADD_CLASS}"
        return f"is of a type unknown to this reader. {ADD_CLASS}"

    def upcast(
        self, event: Event, envelope: Envelope, earlier: tuple[EventType, ...] = ()
    ) -> list[Event]:
        kind = self.kind_of(event)
        if (upcaster := self.upcasters.get(kind.key)) is None:
            return [event]
        earlier, events = (*earlier, kind), []
        try:
            for each in upcaster(event, envelope):
                newer = self.kind_of(each)
                if any(k.name == newer.name and k.version >= newer.version for k in earlier):
                    raise TypeError(f"it returned {newer.schema}, which is no newer {newer.name}")
                if newer.name not in self._targets[kind.key]:
                    raise TypeError(f"it returned {newer.schema}, which its annotation must name")
                events.append(newer.checked(each))
        except Exception as error:
            raise Rejected(f"{kind.cls.__name__}.upcast failed: {described(error)}") from error
        events = [newest for each in events for newest in self.upcast(each, envelope, earlier)]
        if len(events) > limits.APPEND_EVENTS:
            raise Rejected(f"{kind.cls.__name__}.upcast gave more events than an append may hold.")
        return events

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
        for kind in self.kinds_for(types):
            majors.setdefault(kind.name, []).append(kind.version.major)
        replaces = [name for name in majors if name not in self.newest]
        return Reads(majors, types is None and bool(self.kinds), replaces)

    def _targets_of(self, kind: EventType) -> frozenset[str]:
        """The types that a class's upcaster may return."""
        upcaster, names = self.upcasters[kind.key], {kind.name}
        for cls in upcaster.returns if upcaster.reshapes else ():
            if (declared := cls.__declared__) is None:
                names |= {each.name for each in self.kinds.values() if issubclass(each.cls, cls)}
            elif declared.log == self.log and (declared.name, declared.version.major) in self.kinds:
                names.add(declared.name)
            else:
                raise InvalidInput(
                    f"{kind.cls.__name__}.upcast returns {cls.__name__}, which is not an event of "
                    f'the log {self.log!r}. Declare it in events.py, with log="{self.log}".'
                )
        return frozenset(names)


def numbered(events: Sequence[Event]) -> Parts:
    return list(enumerate(events, int(len(events) > 1)))


def reader(root: Path, log: str) -> Catalog:
    return Catalog(log, _classes(root).get(log, []), versions.load(root, log))


def around(log: str, classes: Sequence[type[Event]]) -> Catalog:
    """The catalog of a reader that has no project, and knows only these classes.

    It also gets the classes in their modules whose upcasters name them, so that it does not pass
    over the events of a type that was renamed.
    """
    if any(has_own_upcaster(cls) for cls in classes):
        return Catalog(log, classes, [], is_whole=False)
    modules = [sys.modules[cls.__module__] for cls in classes if cls.__module__ in sys.modules]
    near = [cls for module in modules for cls in _declared_in(module).get(log, [])]
    known = set(classes)
    while more := {cls for cls in near if known.intersection(named_by(cls))} - known:
        known |= more
    while more := {each for cls in known - set(classes) for each in named_by(cls)} - known:
        known |= more
    return Catalog(log, known, [])


def logs(root: Path) -> list[str]:
    """Returns the logs that have event classes."""
    return sorted(_classes(root))


def described(error: Exception) -> str:
    """Formats an error in users' code on one line."""
    text = " ".join(str(error).split()).rstrip(".")[:500]
    return f"{type(error).__name__}: {text}." if text else f"{type(error).__name__}."


def _classes(root: Path) -> dict[str, list[type[Event]]]:
    return _declared_in(code.events(root))


def _declared_in(module: ModuleType | None) -> dict[str, list[type[Event]]]:
    found: dict[str, list[type[Event]]] = {}
    for value in vars(module).values() if module else ():
        if isinstance(value, type) and issubclass(value, Event) and value.__declared__:
            classes = found.setdefault(value.__declared__.log, [])
            classes += [] if value in classes else [value]
    return found
