"""Encodes typed events and the options of an append for the store."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, TypeAlias, TypedDict
from uuid import UUID, uuid4

import msgspec

from gapless.core import limits
from gapless.core.events import Append, Repeats, to_micros
from gapless.core.telemetry import tracing
from gapless.errors import InvalidInput
from gapless.schema.catalog import Catalog
from gapless.schema.event import CAUSATION_ID, CORRELATION_ID, Event, Recorded

Name: TypeAlias = str | UUID


class AppendOptions(TypedDict, total=False):
    id: Name | None
    """The idempotency key of the whole append: a retry with it stores nothing twice."""
    time: datetime | None
    correlation_id: Name | None
    """It defaults to that of `caused_by`, or else to `id`."""
    caused_by: Recorded[object] | Name | None
    metadata: Mapping[str, str] | None


def name_of(given: object, what: str = "A stream's name") -> str:
    if not isinstance(given, str | UUID):
        raise InvalidInput(f"{what} is a string or a UUID, and {given!r} is not. Pass str(...).")
    return given if isinstance(given, str) else str(given)


def micros(time: datetime) -> int:
    if time.tzinfo is None:
        raise InvalidInput(f"The time {time} has no zone. Give it one, such as datetime.UTC.")
    return to_micros(time)


def event_id(append_id: str, number: int) -> str:
    return f"{append_id}.{number}"


def draft(
    catalog: Catalog,
    stream: Name,
    events: Event | Iterable[Event],
    expected_version: int | None,
    options: AppendOptions,
) -> Append:
    return drafts(catalog, [(stream, events, expected_version)], options)[0]


def drafts(
    catalog: Catalog, parts: Sequence[tuple[Name, Any, int | None]], options: AppendOptions
) -> list[Append]:
    """An append for each stream, events and expected version. They share one id and its numbers."""
    if unknown := options.keys() - AppendOptions.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {unknown.pop()!r}")
    id, time = name_of(options.get("id") or uuid4(), "An id"), options.get("time")
    moment, metadata = micros(time) if time else None, _metadata(id, options)
    appends, number, size = [], 0, 0
    for stream, events, expected_version in parts:
        is_list = isinstance(events, Iterable) and not isinstance(events, Mapping | str)
        encoded = []
        for event in events if is_list else [events]:
            number += 1
            encoded.append(new := catalog.encode(event, event_id(id, number), moment, metadata))
            size += len(new.payload) + len(metadata)
            if number > limits.APPEND_EVENTS or size > limits.APPEND_BYTES:
                raise InvalidInput(
                    f"One append holds at most {limits.APPEND_EVENTS:,} events and "
                    f"{limits.APPEND_BYTES:,} bytes. Split it into several."
                )
        # One stream's events could repeat what is stored while another's do not.
        repeats: Repeats = "whole" if len(parts) == 1 else "never"
        appends.append(Append(name_of(stream), encoded, expected_version, repeats))
    return appends


def _metadata(id: str, options: AppendOptions) -> str:
    cause = options.get("caused_by")
    inherited = cause.correlation_id if isinstance(cause, Recorded) else id
    metadata = {CORRELATION_ID: name_of(options.get("correlation_id") or inherited, "An id")}
    if cause is not None:
        metadata[CAUSATION_ID] = (
            cause.id if isinstance(cause, Recorded) else name_of(cause, "An id")
        )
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
