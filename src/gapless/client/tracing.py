"""Trace context in a record's headers, or in an event's metadata."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import msgspec

from gapless.core.events import StoredEvent
from gapless.core.telemetry import tracing
from gapless.core.telemetry.tracing import PARENT, STATE

Headers = Sequence[tuple[str, Any]]


def with_context(headers: Headers | None) -> Headers | None:
    """Add the current trace context, unless the caller has set a `traceparent`."""
    if not (context := tracing.context()) or any(name == PARENT for name, _ in headers or ()):
        return headers
    return [*(headers or ()), *context.items()]


def handling(
    group: str, message: Any, stored: StoredEvent | None
) -> AbstractContextManager[object]:
    """The span around a handler's call. A record that was not traced gets none."""
    carrier = _in_metadata(stored.metadata) if stored else _in_headers(message.headers() or ())
    if PARENT not in carrier:
        return tracing.UNTRACED
    source = message.topic(), group, message.partition(), message.offset()
    return tracing.processing(carrier, *source)


def _in_metadata(metadata: str) -> dict[str, str]:
    try:
        return msgspec.json.decode(metadata, type=dict[str, str]) if PARENT in metadata else {}
    except msgspec.DecodeError:
        return {}


def _in_headers(headers: Headers) -> dict[str, str]:
    return {
        name: data.decode("latin-1") for name, data in headers if name in (PARENT, STATE) and data
    }
