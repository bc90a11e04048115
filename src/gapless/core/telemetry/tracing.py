"""W3C trace context, from the code that writes an event to the code that handles it.

Baggage is left out, since an event keeps its metadata for good.
"""

import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opentelemetry.propagators.textmap import TextMapPropagator
    from opentelemetry.trace import Tracer

PARENT, STATE = "traceparent", "tracestate"
UNTRACED = nullcontext()


def is_on() -> bool:
    return "opentelemetry.trace" in sys.modules


def context() -> dict[str, str]:
    """The current span's `traceparent` and `tracestate`; nothing outside a span."""
    carrier: dict[str, str] = {}
    if is_on():
        _propagator().inject(carrier)
    return carrier


def appending(log: str) -> AbstractContextManager[object]:
    if not is_on():
        return UNTRACED
    from opentelemetry.trace import SpanKind

    attributes = _attributes("append", "send", log)
    return _tracer().start_as_current_span(f"append {log}", None, SpanKind.PRODUCER, attributes)


def processing(
    carrier: Mapping[str, str], topic: str, group: str, partition: int, offset: int
) -> AbstractContextManager[object]:
    """A consumer span under the carrier's span. A malformed carrier starts a new trace."""
    from opentelemetry.trace import SpanKind

    attributes: dict[str, str | int] = {
        **_attributes("process", "process", topic),
        "messaging.system": "kafka",
        "messaging.consumer.group.name": group,
        "messaging.destination.partition.id": str(partition),
        "messaging.kafka.offset": offset,
    }
    parent = _propagator().extract(carrier)
    return _tracer().start_as_current_span(
        f"process {topic}", parent, SpanKind.CONSUMER, attributes
    )


def _attributes(operation: str, kind: str, destination: str) -> dict[str, str | int]:
    return {
        "messaging.system": "gapless",
        "messaging.operation.name": operation,
        "messaging.operation.type": kind,
        "messaging.destination.name": destination,
    }


@cache
def _tracer() -> "Tracer":
    from opentelemetry.trace import get_tracer

    return get_tracer("gapless")  # it follows a provider that is set later


@cache
def _propagator() -> "TextMapPropagator":
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    return TraceContextTextMapPropagator()
