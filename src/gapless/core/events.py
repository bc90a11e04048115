"""Events as the store keeps them, and the hashes that tie each to its position in a log."""

import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any, Literal, TypeAlias

from msgspec import Struct
from xxhash import xxh64_intdigest

from gapless.errors import GaplessError

JSON = "application/json"
HASH_SEED = 42  # fixed by Spark's xxhash64, which must compute the same event hashes
ERASED = '{ "gapless_erased":"'
"""How the metadata of an erased event begins. No append writes the space. See `core.erased`."""
CORRECTION_DIGITS = 19
_CORRECTION = re.compile(rf"{re.escape(ERASED)}([0-9]{{{CORRECTION_DIGITS}}})")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


class NewEvent(Struct, frozen=True, gc=False):
    """An encoded event on its way into the store."""

    id: str
    type: str
    payload: bytes
    time: int | None = None
    """Microseconds since 1970 in UTC; the moment of the append if None."""
    schema_version: str = "1.0"
    content_type: str = JSON
    metadata: str = ""
    """A JSON object of strings, or nothing."""


Repeats: TypeAlias = Literal["each", "whole", "never"]


class Append(Struct, frozen=True, gc=False):
    """Events of one stream that become visible together."""

    stream: str
    events: Sequence[NewEvent]
    expected_version: int | None = None
    repeats: Repeats = "each"
    """What may be stored already, and is then passed over: each event by itself, only the whole
    append, or nothing. Any other use of a stored id raises `IdReused`."""


class Receipt(Struct, frozen=True, gc=False):
    """The acknowledgement of an append, with the version and position of its last event."""

    log: str
    stream: str
    version: int
    partition: int
    position: int
    added: int
    """How many of the append's events were new: 0 for a retry."""


class StoredEvent(Struct, frozen=True, gc=False, array_like=True):
    """An event at its position in a log."""

    partition: int
    position: int
    stream: str
    version: int
    id: str
    type: str
    schema_version: str
    content_type: str
    time: int
    metadata: str
    payload: bytes
    ends_append: bool
    checksum: int
    """The exclusive or of the event hashes of positions 1 to this one."""

    @classmethod
    def from_row(cls, row: Sequence[Any]) -> "StoredEvent":
        """Builds an event from a database row, in which a boolean may be a number."""
        return cls(*row[:-2], bool(row[-2]), row[-1])  # type: ignore[call-arg]


class Head(Struct, frozen=True, gc=False):
    """A position and its checksum, which together identify a partition's history up to there."""

    position: int = 0
    checksum: int = 0

    def is_followed_by(self, position: int, event_hash: int, checksum: int) -> bool:
        """Whether an event is the next of this very history, and is unaltered."""
        return position == self.position + 1 and self.checksum ^ event_hash == checksum

    @classmethod
    def before(cls, position: int, event_hash: int, checksum: int) -> "Head":
        """The head that this event follows."""
        return cls(position - 1, checksum ^ event_hash)


class PartitionHeld(GaplessError):
    """One event cannot be read or published until someone acts. Other partitions go on."""

    def __init__(self, reason: str, partition: int, position: int) -> None:
        super().__init__(reason, partition, position)
        self.reason, self.partition, self.position = reason, partition, position

    def __str__(self) -> str:
        return self.reason


def event_hash(event: StoredEvent) -> int:
    """The hash that an event contributes to its partition's checksum."""
    hashed = digest(event.stream, event, event.time, event.ends_append)
    return hash_at(hashed, event.position, event.version)


def hash_at(digest: int, position: int, version: int) -> int:
    """Ties a digest to its position. Products fit 63 bits, or Spark and PostgreSQL would fail."""
    low, high = digest & 0x7FFFFFFF, digest >> 32
    return digest ^ version ^ low * (position & 0x7FFFFFFF) ^ high * (version & 0x7FFFFFFF)


EVENT_HASH_SQL = (
    "({digest} {xor} {version} {xor} (({digest} & 2147483647) * ({position} & 2147483647)) "
    "{xor} (({digest} >> 32) * ({version} & 2147483647)))"
)
"""The function `hash_at` as a SQL expression."""


def digest(stream: str, event: NewEvent | StoredEvent, time: int, ends_append: bool) -> int:
    """A hash of all that is known before the append, so that a database can do the rest.

    No text field can hold the separator. An erased event has a correction, which turns the hash of
    its new content into the digest that it had.
    """
    metadata, correction = event.metadata, 0
    if metadata and (found := _CORRECTION.match(metadata)):
        metadata, correction = metadata[found.end() :], int(found[1])
    text = (
        f"{'1' if ends_append else '0'} {time} {event.schema_version}\0{stream}\0{event.id}\0"
        f"{event.type}\0{event.content_type}\0{metadata}\0"
    )
    hashed = xxh64_intdigest(text.encode() + event.payload, HASH_SEED)
    return hashed & 0x7FFFFFFFFFFFFFFF ^ correction


def partition_of(stream: str, partitions: int) -> int:
    """The partition that Kafka's Java producer chooses for this key."""
    return (_murmur2(stream) & 0x7FFFFFFF) % partitions


@lru_cache(maxsize=131_072)
def _murmur2(key: str) -> int:
    data, multiplier, mask = key.encode(), 0x5BD1E995, 0xFFFFFFFF
    whole = len(data) & ~3
    state = 0x9747B28C ^ len(data)
    for start in range(0, whole, 4):
        word = int.from_bytes(data[start : start + 4], "little") * multiplier & mask
        state = (state * multiplier ^ (word ^ word >> 24) * multiplier) & mask
    if whole < len(data):
        state = (state ^ int.from_bytes(data[whole:], "little")) * multiplier & mask
    state = (state ^ state >> 13) * multiplier & mask
    return state ^ state >> 15


def runs(ascending: Iterable[int]) -> list[range]:
    """Groups positions or offsets into the fewest ranges of consecutive numbers."""
    found: list[list[int]] = []
    for number in ascending:
        if found and found[-1][1] == number:
            found[-1][1] += 1
        else:
            found.append([number, number + 1])
    return [range(*bounds) for bounds in found]


def to_micros(moment: datetime) -> int:
    return (moment - _EPOCH) // _MICROSECOND


def from_micros(micros: int) -> datetime:
    return _EPOCH + timedelta(microseconds=micros)
