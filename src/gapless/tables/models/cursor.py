"""The cursor, which says how far a table or a sink has read one partition."""

from collections.abc import Callable, Mapping
from typing import TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from gapless.core.events import Head
from gapless.kafka.foreign_offsets import ForeignOffset, Loss
from gapless.kafka.truncation import OffsetHistory


class Cursor(Struct, frozen=True, rename={"offset_history": "trail", "foreign": "place"}):
    """`head` is the last applied event. The rest helps to find the next, or explains a hold."""

    head: Head = Head()
    offset_history: OffsetHistory = OffsetHistory()
    epoch: int = 0
    """The newest epoch seen in Kafka."""
    seen: int = 0
    """The highest position seen in Kafka beyond a gap."""
    missed: bool = False
    """Whether records expired unread, and none has come since to show what they were."""
    diverged: bool = False
    """Whether Kafka has shown a history other than the one applied."""
    origin: int = 0
    """Positions up to here had expired when the projection chose to start without them."""
    hold: str | None = None
    foreign: ForeignOffset | None = None
    """The reader's state in a foreign topic, where a position is an offset plus one."""
    identity: str = ""
    """The identity of the log that it follows, once the store or a record has named it."""
    erasure: int = 0
    """Every event that it has applied or holds was read from the store after this erasure."""
    erasure_seen: int = 0
    """The last erasure that Kafka has shown to a reader without the store."""

    @classmethod
    def at(cls, offset: ForeignOffset) -> "Cursor":
        hold = offset.loss.cause if offset.loss else None
        head, origin = Head(offset.offset), offset.origin
        return cls(head, diverged=bool(hold), origin=origin, hold=hold, foreign=offset)

    @property
    def foreign_offset(self) -> ForeignOffset | None:
        """`foreign` at the head, since a batch that stops at a bad event moves only the head."""
        return self.foreign and replace(self.foreign, offset=self.head.position)

    @property
    def loss(self) -> Loss | None:
        """The data loss that it has met in a foreign topic."""
        return self.foreign.loss if self.foreign else None

    @property
    def next_offset(self) -> int | None:
        """The next Kafka offset to read, or None if it has read only the store."""
        if self.foreign:
            return self.head.position
        return self.offset_history.last.resume if self.offset_history.topic_id else None

    @property
    def is_at_gap(self) -> bool:
        return self.missed or self.seen > self.head.position

    @property
    def has_read(self) -> bool:
        return bool(self.head.position or self.hold)

    def erasure_after(self, *read: int) -> int:
        """Its `erasure` once it has also applied events that were read after these erasures."""
        return min([*read, *[self.erasure] * self.has_read], default=0)

    def accepting_loss(self) -> "Cursor":
        """Return a cursor that its reader will move past its loss."""
        if not (self.foreign and self.loss):
            return self
        return replace(self, foreign=replace(self.foreign, accepts_loss=True))


PartitionCursors: TypeAlias = Mapping[int, Cursor]
Cursors: TypeAlias = dict[str, dict[int, Cursor]]
"""By log, then by partition."""


def foreign_offsets(cursors: PartitionCursors) -> dict[int, ForeignOffset]:
    return {p: offset for p, cursor in cursors.items() if (offset := cursor.foreign_offset)}


def losses(cursors: Cursors) -> list[Loss]:
    return [cursor.loss for log in cursors.values() for cursor in log.values() if cursor.loss]


def without_vanished(
    cursors: dict[int, Cursor], partitions: Callable[[], int]
) -> dict[int, Cursor]:
    """Drop the partitions that a recreated topic lacks, since no batch would end their holds."""
    topics = {p: c.foreign.offset_history.topic_id for p, c in cursors.items() if c.foreign}
    if len(set(topics.values())) < 2:
        return cursors
    count = partitions()
    # Stale metadata can lack a new partition, so its number alone does not prove it gone.
    current = {id for p, id in topics.items() if p < count}
    return {p: c for p, c in cursors.items() if p < count or topics[p] in current}
