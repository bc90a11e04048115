"""Validates new events, and refuses those that could never be relayed or projected."""

import re
from collections.abc import Collection, Sequence

from gapless.core import limits
from gapless.core.events import JSON, NewEvent
from gapless.errors import InvalidInput
from gapless.kafka.record_format import ENVELOPE_BYTES

MAX_NAME_BYTES = limits.NAME_BYTES

_NAMES = ("stream name", "id", "type", "schema version", "content type")
_NUL_ESCAPE = re.compile(rb"(?<!\\)(?:\\\\)*\\u0000")
_SURROGATE = re.compile("[\ud800-\udfff]")
_UTF8_BYTES = 4
_YEARS_1_TO_9999 = range(-62_135_596_800_000_000, 253_402_300_800_000_000)


def size(stream: str, event: NewEvent) -> int:
    """An upper bound on an event's size on Kafka, in bytes."""
    names = (stream, event.id, event.type, event.schema_version, event.content_type)
    joined = "".join(names)
    is_plain = len(joined) <= MAX_NAME_BYTES and joined.isascii() and "\0" not in joined
    length = len(joined) if is_plain and all(names) else sum(map(_name, _NAMES, names))
    return length + len(event.payload) + len(event.metadata.encode()) + ENVELOPE_BYTES


def check(stream: str, event: NewEvent, max_event_bytes: int) -> None:
    if (taken := size(stream, event)) > max_event_bytes:
        raise InvalidInput(
            f"An event of stream {stream!r} takes {taken:,} bytes on Kafka, and its log allows "
            f"{max_event_bytes:,}. Keep large content elsewhere and refer to it, or raise "
            "max_event_bytes for the log in gapless.toml."
        )
    escaped_nul = b"\\u0000" in event.payload and _NUL_ESCAPE.search(event.payload)
    if (escaped_nul and event.content_type == JSON) or "\0" in event.metadata:
        raise InvalidInput(
            f"An event of stream {stream!r} holds the character U+0000, which SQL databases "
            "cannot keep. Remove it, or store that value as binary."
        )
    if event.time is not None and event.time not in _YEARS_1_TO_9999:
        raise InvalidInput(f"An event of stream {stream!r} needs a time in the years 1 to 9999.")


def surely_admits(
    streams: Collection[str], events: Sequence[NewEvent], max_event_bytes: int
) -> bool:
    """Whether `check` would pass all these events. If not, only `check` can tell which it fails."""
    names = (
        streams,
        [event.id for event in events],
        {event.type for event in events},
        {event.schema_version for event in events},
        {event.content_type for event in events},
    )
    if not events or not all(map(are_names, names)):
        return False
    payloads, metadata = [event.payload for event in events], {event.metadata for event in events}
    times = [event.time for event in events if event.time is not None] or [0]
    characters = sum(max(map(len, texts)) for texts in (*names, metadata))
    return (
        _UTF8_BYTES * characters + max(map(len, payloads)) + ENVELOPE_BYTES <= max_event_bytes
        and _is_storable("".join(metadata))
        and b"\\u0000" not in b"".join(payloads)
        and min(times) in _YEARS_1_TO_9999
        and max(times) in _YEARS_1_TO_9999
    )


def are_names(texts: Collection[str]) -> bool:
    """Whether `name` would surely pass all of these."""
    longest = max(map(len, texts), default=0)
    return all(texts) and _UTF8_BYTES * longest <= MAX_NAME_BYTES and _is_storable("".join(texts))


def _is_storable(text: str) -> bool:
    return "\0" not in text and (text.isascii() or not _SURROGATE.search(text))


def name(what: str, text: str) -> str:
    _name(what, text)
    return text


def _name(what: str, text: str) -> int:
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        size = 0
    if not 0 < size <= MAX_NAME_BYTES or "\0" in text:
        raise InvalidInput(
            f"{text[:60]!r} cannot be an event's {what}. Use 1 to {MAX_NAME_BYTES:,} bytes of "
            "valid Unicode without U+0000."
        )
    return size
