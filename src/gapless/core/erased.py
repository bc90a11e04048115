"""The mark of an erased event, which is the first member of its metadata.

Its value is `CORRECTION NUMBER FIELDS`. The correction keeps the event's digest, so no checksum or
cursor moves, and any later change of the new content still shows. The mark goes wherever metadata
goes, so no table, chunk or record needs a place for it.
"""

import re
from collections.abc import Iterable
from typing import TypeAlias

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from gapless.core.events import CORRECTION_DIGITS, ERASED, JSON, StoredEvent, digest

FieldPath: TypeAlias = tuple[str, ...]
FieldPaths: TypeAlias = tuple[FieldPath, ...]
"""The fields that are erased. None at all stands for the whole event."""

NUMBER_DIGITS = 9
NUMBER_AT = len(ERASED) + CORRECTION_DIGITS + 1
FIELDS_AT = NUMBER_AT + NUMBER_DIGITS + 1
WHOLE = "*"
_KEY = "gapless_erased"
_OURS = re.compile(r"(deleted|reselected) true|file [0-9a-f]{32}|lsn [\w.:-]+( [0-9A-F]{16}){2}")
"""The metadata by which sources and imports recognise what they have stored."""

IS_MARKED_SQL = f"startswith(metadata, '{ERASED}')"
IS_WHOLE_SQL = f"({IS_MARKED_SQL} AND substring(metadata, {FIELDS_AT + 1}, 1) = '{WHOLE}')"
NUMBER_SQL = f"try_cast(substring(metadata, {NUMBER_AT + 1}, {NUMBER_DIGITS}) AS bigint)"


class Mark(Struct, frozen=True):
    number: int
    """The number of the last erasure that changed the event."""
    fields: FieldPaths

    def covers(self, fields: FieldPaths) -> bool:
        return merged(self.fields, fields) == self.fields


def mark_of(metadata: str) -> Mark | None:
    if not metadata.startswith(ERASED):
        return None
    try:
        _, number, fields = msgspec.json.decode(metadata)[_KEY].split(" ", 2)
        paths = () if fields == WHOLE else msgspec.json.decode(fields, type=FieldPaths)
        return Mark(int(number), paths)
    except ValueError:
        return None


def merged(first: FieldPaths, second: FieldPaths) -> FieldPaths:
    return tuple(sorted({*first, *second})) if first and second else ()


def names(fields: Iterable[FieldPath]) -> list[str]:
    return [".".join(path) for path in fields]


def digest_of(event: StoredEvent) -> int:
    return digest(event.stream, event, event.time, event.ends_append)


def unmarked(metadata: str) -> str:
    """The metadata without its mark. A source's is then as the source wrote it."""
    if not metadata.startswith(ERASED):
        return metadata
    return msgspec.json.encode(rest).decode() if (rest := _members(metadata)) else ""


def had_payload(event: StoredEvent, payload: bytes) -> bool:
    """Whether a source's event has this payload, or had it before an erasure."""
    if not event.metadata.startswith(ERASED):
        return event.payload == payload
    before = replace(event, payload=payload, metadata=unmarked(event.metadata))
    return digest_of(before) == digest_of(event)


def marked(event: StoredEvent, mark: Mark, payload: bytes = b"") -> StoredEvent:
    """The event after an erasure. `payload` is what is left, if only fields are erased."""
    members, fields = _members(event.metadata), msgspec.json.encode(mark.fields).decode()
    if not mark.fields:
        members = {name: v for name, v in members.items() if _OURS.fullmatch(f"{name} {v}")}
        payload, fields = b"{}" * (event.content_type == JSON), WHOLE
    own = msgspec.json.encode({_KEY: f" {mark.number:0{NUMBER_DIGITS}} {fields}"} | members)
    rest = own.decode()[len(ERASED) - 1 :]

    def corrected(by: int) -> StoredEvent:
        return replace(event, payload=payload, metadata=f"{ERASED}{by:0{CORRECTION_DIGITS}}{rest}")

    return corrected(digest_of(corrected(0)) ^ digest_of(event))


def _members(metadata: str) -> dict[str, object]:
    return {name: v for name, v in msgspec.json.decode(metadata or "{}").items() if name != _KEY}
