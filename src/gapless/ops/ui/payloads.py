"""Renders events as text. The server does it, because JavaScript would round their numbers."""

from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct, field

from gapless.core.erased import mark_of
from gapless.core.events import JSON, StoredEvent, from_micros
from gapless.errors import GaplessError
from gapless.schema import catalog
from gapless.schema.event import Version

MAX_CHARACTERS = 8_000
MAX_HEX_BYTES = 512
_MAX_FORMATTED_BYTES = 64_000
_MAX_BRACKETS = 2_000
"""This bounds the nesting, since indentation grows with the square of the depth."""
_EXACT = msgspec.json.Encoder(decimal_format="number")


class Payload(Struct, frozen=True):
    form: str
    """`json`, `text`, `hex`, or `decoded` from Avro or Protobuf."""
    text: str
    size: int
    is_truncated: bool = field(name="is_cut")


class EventView(Struct, frozen=True):
    position: str = field(name="place")
    stream: str
    version: int
    id: str
    type: str
    schema_version: str
    content_type: str
    time: str
    metadata: str
    payload: Payload


def event_view(root: Path, log: str, event: StoredEvent) -> EventView:
    return EventView(
        f"{event.partition}:{event.position}",
        event.stream,
        event.version,
        event.id,
        event.type,
        event.schema_version,
        event.content_type,
        time=from_micros(event.time).isoformat(sep=" ").removesuffix("+00:00"),
        metadata=event.metadata[:MAX_CHARACTERS],
        payload=_decoded(root, log, event) or payload(event.payload),
    )


def payload(data: bytes) -> Payload:
    try:
        text = data.decode()
    except UnicodeDecodeError:
        return _hex(data)
    if len(data) <= _MAX_FORMATTED_BYTES and text.count("[") + text.count("{") <= _MAX_BRACKETS:
        with suppress(msgspec.DecodeError, RecursionError):
            # This moves white space only, so each number keeps the digits that were stored.
            return _truncated("json", msgspec.json.format(text, indent=2), len(data))
    if any(c < " " and c not in "\t\r\n" for c in text[:MAX_CHARACTERS]):
        return _hex(data)
    return _truncated("text", text, len(data))


def _truncated(form: str, text: str, size: int) -> Payload:
    return Payload(form, text[:MAX_CHARACTERS], size, len(text) > MAX_CHARACTERS)


def _hex(data: bytes) -> Payload:
    rows = (data[start : start + 16] for start in range(0, min(len(data), MAX_HEX_BYTES), 16))
    lines = (
        f"{row.hex(' '):<47}  {''.join(chr(byte) if 32 <= byte < 127 else '.' for byte in row)}"
        for row in rows
    )
    return Payload("hex", "\n".join(lines), len(data), len(data) > MAX_HEX_BYTES)


def _decoded(root: Path, log: str, event: StoredEvent) -> Payload | None:
    """Decodes with the class of the version that wrote it. No upcaster runs: this is history."""
    is_gone = (mark := mark_of(event.metadata)) and not mark.fields
    if (
        is_gone
        or event.content_type == JSON
        or not (version := Version.parse(event.schema_version))
    ):
        return None
    with suppress(GaplessError):
        kind = catalog.reader(root, log).kinds.get((event.type, version.major))
        if kind and kind.content_type == event.content_type:
            text = msgspec.json.format(_EXACT.encode(kind.decode(version, event.payload)), indent=2)
            return _truncated("decoded", text.decode(), len(event.payload))
    return None
