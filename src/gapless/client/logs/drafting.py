"""Encodes typed events and the options of an append for the store."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, TypedDict
from uuid import uuid4

import msgspec

from gapless.core import limits
from gapless.core.events import Append, to_micros
from gapless.core.telemetry import tracing
from gapless.errors import InvalidInput
from gapless.schema.catalog import Catalog
from gapless.schema.event import CAUSATION_ID, CORRELATION_ID, Event, Recorded


class AppendOptions(TypedDict, total=False):
    id: str | None
    """The idempotency key of the whole append: a retry with it stores nothing twice."""
    time: datetime | None
    correlation_id: str | None
    """It defaults to that of `caused_by`, or else to `id`."""
    caused_by: Recorded | str | None
    metadata: Mapping[str, str] | None


def stream_name(stream: object) -> str:
    if not isinstance(stream, str):
        raise InvalidInput(f"A stream's name is a string, and {stream!r} is not. Pass str(...).")
    return stream


def event_id(append_id: str, number: int) -> str:
    return f"{append_id}.{number}"


def draft(
    catalog: Catalog,
    stream: str,
    events: Event | Iterable[Event],
    expected_version: int | None,
    options: AppendOptions,
) -> Append:
    if unknown := options.keys() - AppendOptions.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {unknown.pop()!r}")
    id, time = options.get("id") or str(uuid4()), options.get("time")
    if time and time.tzinfo is None:
        raise InvalidInput(f"The time {time} has no zone. Give it one, such as datetime.UTC.")
    micros, metadata = to_micros(time) if time else None, _metadata(id, options)
    is_list = isinstance(events, Iterable) and not isinstance(events, Mapping | str)
    listed: Iterable[Any] = events if is_list else [events]  # type: ignore[assignment]
    encoded, size = [], 0
    for number, event in enumerate(listed, 1):
        encoded.append(new := catalog.encode(event, event_id(id, number), micros, metadata))
        size += len(new.payload) + len(metadata)
        if number > limits.APPEND_EVENTS or size > limits.APPEND_BYTES:
            raise InvalidInput(
                f"One append holds at most {limits.APPEND_EVENTS:,} events and "
                f"{limits.APPEND_BYTES:,} bytes. Split it into several."
            )
    return Append(stream_name(stream), encoded, expected_version)


def _metadata(id: str, options: AppendOptions) -> str:
    cause = options.get("caused_by")
    inherited = cause.correlation_id if isinstance(cause, Recorded) else id
    metadata = {CORRELATION_ID: options.get("correlation_id") or inherited}
    if cause is not None:
        metadata[CAUSATION_ID] = cause.id if isinstance(cause, Recorded) else cause
    given = options.get("metadata") or {}
    if tracing.PARENT not in given:
        metadata |= tracing.context()
    metadata |= given
    for key, value in metadata.items():
        if not isinstance(key, str) or not isinstance(value, str) or "\0" in key + value:
            raise InvalidInput(f"The metadata {key!r} must be a string without U+0000, by name.")
    try:
        return msgspec.json.encode(metadata).decode()
    except UnicodeEncodeError:
        raise InvalidInput("The metadata is not valid Unicode. Correct it.") from None
