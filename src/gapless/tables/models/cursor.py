"""How far a read model has come in one partition."""

from collections.abc import Callable, Mapping
from typing import TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from gapless.core.events import Head
from gapless.kafka.foreign_offsets import ForeignOffset
from gapless.kafka.offset_history import OffsetHistory


class Cursor(Struct, frozen=True, rename={"offset_history": "trail"}):
    """`head` is the truth. The rest only helps to find the next event, or says why none came."""

    head: Head = Head()
    offset_history: OffsetHistory = OffsetHistory()
    epoch: int = 0
    """The newest that Kafka has shown."""
    seen: int = 0
    """The highest position that Kafka has shown beyond a hole."""
    missed: bool = False
    """Whether records expired unread, and none has come since to show what they were."""
    diverged: bool = False
    """Whether Kafka has shown a history other than the one applied."""
    origin: int = 0
    """Positions up to here had expired when the projection chose to start without them."""
    hold: str | None = None
    place: ForeignOffset | None = None
    """In a foreign topic, where a position is an offset plus one."""
    identity: str = ""
    """Of the log that it follows, once the store or a record has told it."""

    @classmethod
    def at(cls, place: ForeignOffset) -> "Cursor":
        hold = place.loss.cause if place.loss else None
        head, origin = Head(place.offset), place.origin
        return cls(head, diverged=bool(hold), origin=origin, hold=hold, place=place)

    @property
    def standing(self) -> ForeignOffset | None:
        """Its place, at its head: a round that stops at a bad event moves the head alone."""
        return self.place and replace(self.place, offset=self.head.position)

    def accepting_loss(self) -> "Cursor":
        """One that its reader will take past the loss that it has met in a foreign topic."""
        if not (self.place and self.place.loss):
            return self
        return replace(self, place=replace(self.place, accepts_loss=True))

    @property
    def is_at_hole(self) -> bool:
        return self.missed or self.seen > self.head.position


Cursors: TypeAlias = dict[str, dict[int, Cursor]]
"""By log, then by partition."""


def places_of(cursors: Mapping[int, Cursor]) -> dict[int, ForeignOffset]:
    return {p: place for p, cursor in cursors.items() if (place := cursor.standing)}


def rewound(name: str, log: str, partition: int, position: int) -> str:
    """The hold of a cursor that has diverged."""
    return (
        f"The log no longer has the event that was applied at {partition}:{position}: its store "
        f"was rewound or replaced. Run `gapless recover {log}` where the store is, and if this "
        f"stays, `gapless rebuild {name}`."
    )


def without_vanished(
    cursors: dict[int, Cursor], partitions: Callable[[], int]
) -> dict[int, Cursor]:
    """A topic that was made again may have fewer partitions. No round would end their holds."""
    topics = {p: c.place.offset_history.topic_id for p, c in cursors.items() if c.place}
    if len(set(topics.values())) < 2:
        return cursors
    count = partitions()
    # Stale metadata can lack a new partition, so its number alone does not prove it gone.
    current = {id for p, id in topics.items() if p < count}
    return {p: c for p, c in cursors.items() if p < count or topics[p] in current}
