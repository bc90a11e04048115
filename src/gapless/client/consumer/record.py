"""A record of a foreign topic, as a handler gets it."""

from typing import Any, Literal, TypeAlias, get_args

from msgspec import Struct

Clock: TypeAlias = Literal["none", "producer", "broker"]

_CLOCKS: tuple[Clock, ...] = get_args(Clock)
"""The clocks, indexed by Kafka's timestamp type."""


class Record(Struct, frozen=True, gc=False):
    topic: str
    partition: int
    offset: int
    key: bytes | None
    value: bytes | None
    """None for a tombstone."""
    headers: list[tuple[str, bytes | None]]
    timestamp: int | None = None
    """Milliseconds since 1970 in UTC, by `clock`."""
    clock: Clock = "none"
    """Whose clock gave `timestamp`: the topic's message.timestamp.type decides."""


def record(message: Any) -> Record:
    kind, milliseconds = message.timestamp()
    return Record(
        message.topic(),
        message.partition(),
        message.offset(),
        message.key(),
        message.value(),
        message.headers() or [],
        milliseconds if kind else None,
        _CLOCKS[kind],
    )
