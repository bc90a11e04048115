"""A reader's offset in one partition of a foreign topic, and the pure rules that move it.

Foreign records have no log positions, so a loss cannot be repaired. It can only be noticed.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from gapless.errors import counted
from gapless.kafka.truncation import Checkpoint, OffsetHistory, TopicLayout, check

_OTHER_FIELDS = "(others)"
_NAMED_FIELDS, _NAME_CHARACTERS = 50, 200


class Loss(Struct, frozen=True):
    kind: Literal["recreated", "cut", "expired", "deletes"]
    """The stored name of a truncation is "cut"."""
    cause: str
    onward: int
    """The offset at which reading resumes, if the loss is accepted."""


class ReadCounts(Struct, frozen=True):
    """What a read of some offsets found."""

    records: int = 0
    clock: int = 0
    """The last record's timestamp, in microseconds."""
    too_old: int = 0
    tombstones: int = 0
    unknown: Mapping[str, int] = {}
    """How many records have each field that the topic's schema lacks."""


class ForeignOffset(Struct, frozen=True, omit_defaults=True, rename={"offset_history": "trail"}):
    offset_history: OffsetHistory
    partitions: int
    """How many partitions the topic had."""
    origin: int = 0
    """The offset at which reading began."""
    offset: int = 0
    """The next offset to apply."""
    read_to: int = 0
    """Where the counts end. It is beyond `offset` while a bad record holds the partition."""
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
    """Whether it has ever continued after a loss."""
    unknown: dict[str, int] = {}


def begin(layout: TopicLayout, offset: int, now: float, max_age: float | None) -> ForeignOffset:
    since = None if max_age is None else int((now - max_age) * 1_000_000)
    start = ForeignOffset(OffsetHistory(layout.id), len(layout.offsets), origin=offset, since=since)
    return _restarted(start, offset, now)


def find_loss(
    saved: ForeignOffset, partition: int, layout: TopicLayout, hashes: Mapping[tuple[int, int], int]
) -> Loss | None:
    """Describe the damage that `truncation.check` finds, if it finds any."""
    kept, where = layout.kept(partition), f"Partition {partition} of {layout.name}"
    seen = saved.loss is not None and saved.loss.kind == "cut"
    found = check(layout, partition, saved.offset_history, hashes, saved.offset, was_truncated=seen)
    if found.kind == "intact":
        return None
    if found.kind == "recreated":
        return Loss("recreated", f"The topic {layout.name} was deleted and made again.", kept.start)
    if found.kind == "expired":
        lost = f"{counted(kept.start - saved.offset, 'offset')}, from {saved.offset} on"
        return Loss("expired", f"{where} dropped {lost}, before they were read.", kept.start)
    onward = min(max(found.history.last.resume, saved.origin, kept.start), saved.offset, kept.stop)
    fate = f"now ends at {kept.stop}" if kept.stop < saved.offset else "has grown back since"
    cause = (
        f"{where} was truncated: it had been read up to offset {saved.offset}, but was cut short "
        f"and {fate}. It is known to be unchanged only before offset {onward}."
    )
    return Loss("cut", cause, onward)


def find_lost_deletes(
    saved: ForeignOffset,
    partition: int,
    layout: TopicLayout,
    span: range,
    counts: ReadCounts,
    now: float,
) -> Loss | None:
    """A tombstone lasts `delete.retention.ms` at least, and leaves a gap when it goes."""
    is_late = now - _safe_at(saved) > layout.tombstone_seconds
    has_rows = saved.offset > saved.origin
    if not (layout.is_compacted and is_late and has_rows and counts.records < len(span)):
        return None
    return Loss(
        "deletes",
        f"Partition {partition} of {layout.name} was not read to its end for longer than the topic "
        "keeps tombstones (delete.retention.ms), so deletes may be missing.",
        saved.offset,
    )


def after_loss(saved: ForeignOffset, loss: Loss, layout: TopicLayout, now: float) -> ForeignOffset:
    """The offset of a reader that accepts the loss."""
    kept = tuple(each for each in saved.offset_history.checkpoints if each.offset < loss.onward)
    history = OffsetHistory(saved.offset_history.topic_id, kept)
    history = OffsetHistory(layout.id) if loss.kind == "recreated" else history
    moved = replace(saved, offset_history=history, origin=min(saved.origin, loss.onward))
    moved = replace(moved, loss=None, accepts_loss=False, has_lost=True)
    return _restarted(moved, loss.onward, now)


def advanced(
    saved: ForeignOffset,
    partition: int,
    layout: TopicLayout,
    span: range,
    counts: ReadCounts,
    checkpoint: Checkpoint | None,
    now: float,
) -> ForeignOffset:
    """The offset of a reader that has applied a span. `now` is from before the layout was read."""
    end, history = layout.offsets[partition].stop, saved.offset_history
    # Each change costs a commit, so an idle reader updates the time only as often as it matters.
    is_due = layout.is_compacted and now - saved.level_at > max(layout.tombstone_seconds / 4, 10)
    if span or is_due:
        saved = replace(saved, end=end, safe_at=_safe_at(saved), level_at=now)
    return replace(
        saved,
        offset_history=history.extended(checkpoint) if checkpoint else history,
        partitions=len(layout.offsets),
        offset=span.stop,
        read_to=max(saved.read_to, span.stop),
        too_old=saved.too_old + counts.too_old,
        tombstones=saved.tombstones + counts.tombstones,
        unknown=_added(saved.unknown, counts.unknown),
        clock=counts.clock or saved.clock,
        loss=None,
        accepts_loss=False,
    )


def find_shrinkage(
    saved: ForeignOffset, partition: int, layout: TopicLayout, *, by_key: bool
) -> str | None:
    """Why the topic can no longer give all that was applied, though it was not truncated."""
    if saved.has_lost:
        return f"It has gone on after a loss in {layout.name}."
    if saved.offset == saved.origin:
        return None
    if (start := layout.kept(partition).start) > saved.origin:
        return (
            f"Partition {partition} of {layout.name} was read from offset {saved.origin}, and "
            f"retention has dropped all before {start}."
        )
    if layout.is_compacted and not by_key:
        return f"The topic {layout.name} is compacted, so it may have dropped records that counted."
    return None


def unknown_fields(offsets: Iterable[ForeignOffset]) -> dict[str, int]:
    """In all these partitions, how many records had each field that the schema lacked."""
    return dict(sum((Counter(each.unknown) for each in offsets), Counter[str]()).most_common())


def _added(saved: dict[str, int], more: Mapping[str, int]) -> dict[str, int]:
    """A cursor stays small even where a record's keys are data."""
    counts = dict(saved)
    for path, records in sorted(more.items(), key=lambda each: (-each[1], each[0])):
        name = path[:_NAME_CHARACTERS]
        name = name if name in counts or len(counts) < _NAMED_FIELDS else _OTHER_FIELDS
        counts[name] = counts.get(name, 0) + records
    return counts


def _safe_at(saved: ForeignOffset) -> float:
    return saved.level_at if saved.offset >= saved.end else saved.safe_at


def _restarted(saved: ForeignOffset, offset: int, now: float) -> ForeignOffset:
    return replace(saved, offset=offset, read_to=offset, end=offset, safe_at=now, level_at=now)
