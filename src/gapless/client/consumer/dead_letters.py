"""A failed record as it is stored in a retry, dead-letter or redrive topic.

Key, value and headers are the original's, byte for byte. One header is added, last.
"""

from typing import Any

import msgspec
from confluent_kafka import Message

from gapless.client.consumer import formats

HEADER = "gapless_failure"
ERASED = "The error is erased, since it may have quoted the event."
_MAX_ERROR_BYTES = 2000


class Failure(formats.Versioned, frozen=True, rename={"order": "turn", "dead_offset": "letter"}):
    topic: str
    partition: int
    offset: int
    timestamp: tuple[int, int]
    """The original record's timestamp type, and its milliseconds."""
    attempts: int = 0
    """It is 0 for a record that is only queued behind an earlier one of its key."""
    error: str = ""
    failed_at: float = 0
    due: float = 0
    order: int = 0
    """Orders a partition's records in the retry topic."""
    dead_offset: int | None = None
    """In a redrive topic: the offset of the dead letter."""
    copy_of: int | msgspec.UnsetType = msgspec.UNSET
    """In a topic that was written anew: the offset that it had at first."""
    resends: int | msgspec.UnsetType = msgspec.UNSET
    """In a redrive topic: the offset of a record that was deleted before it was handled."""


class FailedRecord(msgspec.Struct, frozen=True):
    offset: int
    """Its first offset in the retry, dead-letter or redrive topic."""
    failure: Failure
    original: Any
    """A confluent-kafka message like the one that was first read."""

    @property
    def is_copy(self) -> bool:
        return self.failure.copy_of is not msgspec.UNSET


def origin(message: Any) -> Failure:
    return Failure(message.topic(), message.partition(), message.offset(), message.timestamp())


def describe(error: Exception) -> str:
    """The error as short, valid text, whatever it says, so that storing it cannot fail too."""
    try:
        text = f"{type(error).__name__}: {error}"
    except Exception:
        text = type(error).__name__
    return text.encode(errors="replace")[:_MAX_ERROR_BYTES].decode(errors="ignore")


def headers(original: Any, failure: Failure) -> list[tuple[str, Any]]:
    return [*(original.headers() or ()), (HEADER, msgspec.json.encode(failure))]


def read(message: Any) -> FailedRecord | None:
    """Decode a failed record. Returns None for one that no Gapless consumer wrote."""
    *own, (name, text) = message.headers() or [("", None)]
    what = f"The failed record at offset {message.offset()} of {message.topic()}"
    if name != HEADER or not (failure := formats.decode(text, Failure, what)):
        return None
    offset = message.offset() if failure.copy_of is msgspec.UNSET else failure.copy_of
    return FailedRecord(offset, failure, as_read(failure, message.key(), message.value(), own))


def as_read(failure: Failure, key: Any, value: Any, headers: list[tuple[str, Any]]) -> Any:
    """A message like the one that failed."""
    place = {"topic": failure.topic, "partition": failure.partition, "offset": failure.offset}
    return Message(**place, key=key, value=value, headers=headers, timestamp=failure.timestamp)  # type: ignore[arg-type]
