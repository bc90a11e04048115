"""Removes fields from a stored payload, in its own encoding, and keeps every other value."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import UNSET, Raw
from msgspec.structs import replace

from gapless.core.erased import FieldPath, FieldPaths, mark_of, names
from gapless.core.events import JSON, NewEvent, StoredEvent
from gapless.errors import InvalidInput, Rejected
from gapless.schema import erased_fields, fields, values
from gapless.schema.catalog import Catalog
from gapless.schema.encodings.json import Json
from gapless.schema.event import Version
from gapless.schema.event_type import EventType
from gapless.schema.upcasting import envelope_of

_NULL = Raw(b"null")


def blanked(events: Catalog, event: StoredEvent, paths: FieldPaths) -> bytes:
    """Raises `InvalidInput` if the event could not be read afterwards."""
    place = f"Event {event.partition}:{event.position}"
    try:
        if not (kind := _kind(events, event)):
            if event.content_type != JSON:
                raise ValueError(
                    f"no class of this project reads {event.type} {event.schema_version}"
                )
            return _json(event.payload, dict.fromkeys(paths))
        # JSON can hold what its class does not name, such as a dict's entry or a newer field.
        unnamed = [path for path in paths if not erased_fields.field_at(kind.fields, path)]
        if event.content_type != JSON:
            _refuse_entries(kind, unnamed)
        removed = dict.fromkeys(unnamed if event.content_type == JSON else (), UNSET)
        for new in erased_fields.stand_ins(kind, paths):
            payload = _replaced(kind, event, new | removed)
            if _rows(events, event, payload) is not None:
                return payload
        if _rows(events, event, event.payload) is None:  # a bad event stays one
            return payload
    except (ValueError, LookupError, RecursionError) as error:
        raise InvalidInput(
            f"{place} cannot be read, so no field can be erased from it: {error}. Erase that event "
            "whole, without --field."
        ) from None
    raise InvalidInput(
        f"{place} could not be read without {', '.join(names(paths))}: {kind.cls.__name__} or its "
        "upcaster refuses an empty value there. Give it a classmethod samples() whose values may "
        "stand in, or erase the event whole."
    )


def check_upcast(events: Catalog, event: StoredEvent, paths: FieldPaths) -> None:
    """A field that an upcaster computes and those that it comes from must be erased together."""
    if not (kind := _kind(events, event)) or kind.key not in events.upcasters:
        return
    everything = tuple((field.name,) for field in kind.fields)
    left = _rows(events, event, payload := blanked(events, event, paths))
    staying = texts(events, event, ()) & texts(events, replace(event, payload=payload), ()) - {""}
    bare = None
    with suppress(InvalidInput):
        bare = _rows(events, event, blanked(events, event, everything))
    whole = _rows(events, event, event.payload)
    for path in paths:
        was, now, least = (list(erased_fields.values_at(e, path)) for e in (whole, left, bare))
        is_partly_kept = any(
            all(_has(e, text) for e in (was, now)) and not _has(least, text) for text in staying
        )
        if (was == now != least and any(was)) or is_partly_kept:
            raise InvalidInput(
                f"{kind.cls.__name__}.upcast computes {names([path])[0]} from what event "
                f"{event.partition}:{event.position} has stored, which is "
                f"{', '.join(names(everything))}. Name the field that it comes from too."
            )
    nulls = dict.fromkeys((*paths, *(mark.fields if (mark := mark_of(event.metadata)) else ())))
    before, after = (erased_fields.replaced(each or [], nulls) for each in (whole, left))
    if before != after:
        pairs = zip(before, after, strict=False)
        changed = {name for old, new in pairs for name in old if old[name] != new.get(name)}
        fix = (
            f"Name {', '.join(sorted(changed))} too, or erase"
            if len(before) == len(after)
            else "Erase"
        )
        raise InvalidInput(
            f"Without {', '.join(names(paths))}, {kind.cls.__name__}.upcast would give made-up "
            f"values for event {event.partition}:{event.position}. {fix} the event whole."
        )


def has_field(events: Catalog, event: StoredEvent, path: FieldPath) -> bool:
    """Whether the event's own class, what its upcaster gives, or its JSON has this field."""
    if kind := _kind(events, event):
        read = _rows(events, event, event.payload) if kind.key in events.upcasters else None
        if erased_fields.field_at(kind.fields, path) or list(erased_fields.values_at(read, path)):
            return True
    return event.content_type == JSON and _json(event.payload, {path: 0}) != _json(
        event.payload, {path: 1}
    )


def texts(events: Catalog, event: NewEvent | StoredEvent, paths: FieldPaths) -> set[str]:
    """The texts that these fields hold, or the whole event."""
    with suppress(ValueError, LookupError):
        plain = _plain(_kind(events, event), event)
        return {
            t for p in paths or [()] for v in erased_fields.values_at(plain, p) for t in _texts(v)
        }
    return set()


def _refuse_entries(kind: EventType, paths: list[FieldPath]) -> None:
    for outer in (path[:end] for path in paths for end in range(1, len(path))):
        if (field := erased_fields.field_at(kind.fields, outer)) and field.type == fields.MAP:
            raise InvalidInput(
                f"{kind.cls.__name__} is not JSON, so a dict is erased only whole. Write "
                f"--field {names([outer])[0]}."
            )


def _kind(events: Catalog, event: NewEvent | StoredEvent) -> EventType | None:
    version = Version.parse(event.schema_version)
    kind = events.kinds.get((event.type, version.major)) if version else None
    return kind if kind and kind.content_type == event.content_type else None


def _plain(kind: EventType | None, event: NewEvent | StoredEvent) -> values.Plain:
    codec = kind.writer(event.schema_version) if kind and event.content_type != JSON else Json()
    return codec.decode(event.payload)


def _replaced(kind: EventType, event: StoredEvent, new: dict[FieldPath, Any]) -> bytes:
    if event.content_type == JSON:
        return _json(event.payload, new)
    return kind.writer(event.schema_version).encode(
        erased_fields.replaced(_plain(kind, event), new)
    )


def _rows(events: Catalog, event: StoredEvent, payload: bytes) -> list[values.Plain] | None:
    """What the event with this payload is read as, or None if it is refused."""
    try:
        read = events.read(event.type, event.schema_version, event.content_type, payload)
        parts = events.upcast(read, envelope_of(event))
    except Rejected:
        return None
    return [values.to_plain(each, events.kind_of(each).fields) for each in parts]


def _json(payload: bytes, new: dict[FieldPath, Any]) -> bytes:
    """The value `UNSET` removes its field."""
    msgspec.json.decode(payload, type=dict[str, Raw])
    raw = Raw(payload)
    for path, value in new.items():
        raw = _with(raw, path, None if value is UNSET else _encoded(value))
    return bytes(raw)


def _encoded(value: Any) -> Raw:
    return msgspec.json.decode(Json().encode({"": value}), type=dict[str, Raw])[""]


def _with(raw: Raw, path: FieldPath, new: Raw | None) -> Raw:
    """Names are compared as SQL compares them, so that no other spelling keeps a value."""
    if new is not None and not path:
        return raw if raw == _NULL else new
    inner: list[Raw] | dict[str, Raw]
    if (start := bytes(raw).lstrip()[:1]) == b"[":
        inner = [_with(item, path, new) for item in msgspec.json.decode(raw, type=list[Raw])]
    elif start == b"{":
        members = msgspec.json.decode(raw, type=dict[str, Raw]).items()
        inner = {}
        for name, value in members:
            if name.lower() != path[0].lower():
                inner[name] = value
            elif new is not None or path[1:]:
                inner[name] = _with(value, path[1:], new)
    else:
        return raw
    return Raw(msgspec.json.encode(inner))


def _has(value: Any, text: str) -> bool:
    return any(text in each for each in _texts(value))


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)
