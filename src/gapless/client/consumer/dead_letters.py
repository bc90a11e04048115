"""A failed record as it lies in a retry, dead-letter or redrive topic.

Key, value and headers are the original's, byte for byte. One header is added, last.
"""

from typing import Any

import msgspec
from confluent_kafka import Message

from gapless.client.consumer import formats

HEADER = "gapless_failure"
_MAX_ERROR_BYTES = 2000


class Failure(formats.Versioned, frozen=True):
    topic: str
    partition: int
    offset: int
    timestamp: tuple[int, int]
    """The original's: Kafka's timestamp type, and milliseconds."""
    attempts: int = 0
    """None yet, for a record that only waits behind its key."""
    error: str = ""
    failed_at: float = 0
    due: float = 0
    turn: int = 0
    """Orders the waiting records of a partition."""
    letter: int | None = None
    """In a redrive topic: the offset of the dead letter."""


class DeadLetter(msgspec.Struct, frozen=True):
    offset: int
    """In the topic that holds the letter."""
    failure: Failure
    original: Any
    """A confluent-kafka message like the one that was first read."""


def origin(message: Any) -> Failure:
    return Failure(message.topic(), message.partition(), message.offset(), message.timestamp())


def describe(error: Exception) -> str:
    """Short and encodable whatever the error says, so that storing it cannot fail too."""
    try:
        text = f"{type(error).__name__}: {error}"
    except Exception:
        text = type(error).__name__
    return text.encode(errors="replace")[:_MAX_ERROR_BYTES].decode(errors="ignore")


def headers(original: Any, failure: Failure) -> list[tuple[str, Any]]:
    return [*(original.headers() or ()), (HEADER, msgspec.json.encode(failure))]


def read(message: Any) -> DeadLetter | None:
    """None for a record that no consumer of ours wrote."""
    *own, (name, text) = message.headers() or [("", None)]
    what = f"The letter at offset {message.offset()} of {message.topic()}"
    if name != HEADER or not (failure := formats.decode(text, Failure, what)):
        return None
    original = Message(
        topic=failure.topic,
        partition=failure.partition,
        offset=failure.offset,
        key=message.key(),
        value=message.value(),
        headers=own,
        timestamp=failure.timestamp,
    )
    return DeadLetter(message.offset(), failure, original)
