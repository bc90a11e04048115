"""Where a reader stands in one partition of a foreign topic, and whether it still can. Pure.

Such records have no positions, so a loss cannot be mended. It can be noticed: a place has the
topic's id, and bookmarks with the fingerprints of records. While a bookmark's record stands, so
does all before it.
"""

from collections.abc import Callable
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from gapless.errors import counted
from gapless.kafka.offset_history import Checkpoint, OffsetHistory


class TopicLayout(Struct, frozen=True):
    """A topic as one moment saw it. Its offsets end before the first open transaction."""

    name: str
    id: str
    offsets: dict[int, range]
    is_compacted: bool = False
    tombstone_seconds: float = 86_400.0


class Loss(Struct, frozen=True):
    kind: Literal["recreated", "cut", "expired", "deletes"]
    cause: str
    onward: int
    """The offset at which reading goes on, if the loss is accepted."""


class ReadCounts(Struct, frozen=True):
    """What a read of some offsets found."""

    records: int = 0
    clock: int = 0
    """The last record's timestamp, in microseconds."""
    too_old: int = 0
    tombstones: int = 0


class ForeignOffset(Struct, frozen=True, omit_defaults=True, rename={"offset_history": "trail"}):
    offset_history: OffsetHistory
    partitions: int
    """How many the topic had."""
    origin: int = 0
    """The offset at which reading began."""
    offset: int = 0
    """The next to apply."""
    read_to: int = 0
    """Beyond `offset` while a bad record holds the partition. The counts go up to here."""
    end: int = 0
    since: int | None = None
    """Records with an earlier timestamp are skipped. It is fixed, so that an audit can tell."""
    too_old: int = 0
    tombstones: int = 0
    clock: int = 0
    safe_at: float = 0.0
    """A moment at which no tombstone that matters to this reader had been compacted yet."""
    level_at: float = 0.0
    """When the topic ended at `end`. It becomes `safe_at` once all up to there is applied."""
    loss: Loss | None = None
    accepts_loss: bool = False
    has_lost: bool = False
    """Whether it has ever gone on after a loss."""


def begin(layout: TopicLayout, offset: int, now: float, max_age: float | None) -> ForeignOffset:
    since = None if max_age is None else int((now - max_age) * 1_000_000)
    start = ForeignOffset(
        OffsetHistory(layout.id), len(layout.offsets), offset, offset, offset, offset, since
    )
    return replace(start, safe_at=now, level_at=now)


def find_loss(
    place: ForeignOffset, partition: int, layout: TopicLayout, record_hash_at: Callable[[int], int]
) -> Loss | None:
    """`record_hash_at` gives the hash of the record at an offset, or 0 if there is none."""
    kept, where = layout.offsets.get(partition, range(0)), f"Partition {partition} of {layout.name}"
    if place.offset_history.topic_id != layout.id:
        return Loss("recreated", f"The topic {layout.name} was deleted and made again.", kept.start)
    if place.offset < kept.start:
        lost = f"{counted(kept.start - place.offset, 'offset')}, from {place.offset} on"
        return Loss("expired", f"{where} dropped {lost}, before they were read.", kept.start)

    def stands(checkpoint: Checkpoint) -> bool:
        return (
            checkpoint.offset in kept
            and record_hash_at(checkpoint.offset) == checkpoint.record_hash
        )

    last = place.offset_history.last
    record_hash = record_hash_at(last.offset) if last.offset in kept else 0
    # Retention or compaction explains a missing record, but undoes no cut that was seen.
    is_still_cut = _is_cut(place) and not record_hash
    if not (
        is_still_cut or is_truncated(place.offset, last, kept, record_hash, layout.is_compacted)
    ):
        return None
    firm = next(filter(stands, reversed(place.offset_history.checkpoints)), Checkpoint())
    onward = min(max(firm.resume, place.origin, kept.start), place.offset, kept.stop)
    fate = f"now ends at {kept.stop}" if kept.stop < place.offset else "has grown back since"
    return Loss(
        "cut",
        f"{where} had been read up to offset {place.offset}, but was cut short and {fate}. "
        f"It is known to be unchanged only before offset {onward}.",
        onward,
    )


def is_truncated(
    offset: int, last: Checkpoint, kept: range, record_hash: int, is_compacted: bool
) -> bool:
    """Whether a partition has lost records below the offset that a reader has reached.

    `record_hash` is of the record now at the reader's last checkpoint, or 0 if there is none.
    Only retention and compaction remove a record and leave those before it as they were.
    """
    if offset > kept.stop or last.offset >= kept.stop:
        return True
    if last.offset < kept.start:
        return False
    return record_hash != last.record_hash if record_hash else not is_compacted


def find_lost_deletes(
    place: ForeignOffset,
    partition: int,
    layout: TopicLayout,
    span: range,
    tally: ReadCounts,
    now: float,
) -> Loss | None:
    """A tombstone lasts `delete.retention.ms` at least, and leaves a hole when it goes."""
    is_late = now - _safe_at(place) > layout.tombstone_seconds
    has_rows = place.offset > place.origin
    if not (layout.is_compacted and is_late and has_rows and tally.records < len(span)):
        return None
    return Loss(
        "deletes",
        f"Partition {partition} of {layout.name} was not read to its end for longer than the topic "
        "keeps tombstones (delete.retention.ms), so deletes may be missing.",
        place.offset,
    )


def past(place: ForeignOffset, loss: Loss, layout: TopicLayout, now: float) -> ForeignOffset:
    """Where a reader that accepts the loss stands."""
    kept = tuple(mark for mark in place.offset_history.checkpoints if mark.offset < loss.onward)
    offset_history = OffsetHistory(layout.id, () if loss.kind == "recreated" else kept)
    moved = replace(
        place,
        offset_history=offset_history,
        offset=loss.onward,
        read_to=loss.onward,
        end=loss.onward,
    )
    moved = replace(moved, origin=min(place.origin, loss.onward), safe_at=now, level_at=now)
    return replace(moved, loss=None, accepts_loss=False, has_lost=True)


def advanced(
    place: ForeignOffset,
    partition: int,
    layout: TopicLayout,
    span: range,
    tally: ReadCounts,
    checkpoint: Checkpoint | None,
    now: float,
) -> ForeignOffset:
    """Where a reader stands once it has applied a span. `now` is from before the layout was."""
    end = layout.offsets[partition].stop
    # Each new place costs a commit, so an idle reader notes the time only as often as it matters.
    is_due = layout.is_compacted and now - place.level_at > max(layout.tombstone_seconds / 4, 10)
    if span or is_due:
        place = replace(place, end=end, safe_at=_safe_at(place), level_at=now)
    return replace(
        place,
        offset_history=place.offset_history.extended(checkpoint)
        if checkpoint
        else place.offset_history,
        partitions=len(layout.offsets),
        offset=span.stop,
        read_to=max(place.read_to, span.stop),
        too_old=place.too_old + tally.too_old,
        tombstones=place.tombstones + tally.tombstones,
        clock=tally.clock or place.clock,
        loss=None,
        accepts_loss=False,
    )


def find_shrinkage(
    place: ForeignOffset, partition: int, layout: TopicLayout, *, by_key: bool
) -> str | None:
    """Why the topic can no longer give all that this reader has applied, in an uncut partition."""
    if place.has_lost:
        return f"It has gone on after a loss in {layout.name}."
    if place.offset == place.origin:
        return None
    if (start := layout.offsets.get(partition, range(0)).start) > place.origin:
        return (
            f"Partition {partition} of {layout.name} was read from offset {place.origin}, and "
            f"retention has dropped all before {start}."
        )
    if layout.is_compacted and not by_key:
        return f"The topic {layout.name} is compacted, so it may have dropped records that counted."
    return None


def _safe_at(place: ForeignOffset) -> float:
    return place.level_at if place.offset >= place.end else place.safe_at


def _is_cut(place: ForeignOffset) -> bool:
    return place.loss is not None and place.loss.kind == "cut"
