"""Decides which of a batch's offsets a table still lacks, and refuses a damaged topic."""

from collections.abc import Mapping

from msgspec import Struct

from gapless.errors import GaplessError
from gapless.kafka.truncation import Checkpoint, OffsetHistory, TopicLayout, check

_FIX = (
    "call the sink's accept_loss() once, delete the checkpoint, and start with "
    'startingOffsets = "earliest".'
)


class SavedOffset(Struct, frozen=True, array_like=True):
    offset: int
    """The table has all records below it."""
    hashed_offset: int = -1
    record_hash: int = 0
    """The hash of the record at `hashed_offset`, by which a truncation is noticed."""


class SavedOffsets(Struct, frozen=True):
    """How far a table has come in one topic."""

    topic_id: str
    partitions: dict[int, SavedOffset]
    accepts_loss: bool = False
    """Whether the next batch may give up the offsets that Kafka no longer has."""

    @property
    def hashed_offsets(self) -> dict[int, int]:
        return {p: at.hashed_offset for p, at in self.partitions.items() if at.record_hash}


def unwritten(
    saved: SavedOffsets | None,
    spans: Mapping[int, range],
    layout: TopicLayout,
    record_hashes: Mapping[int, int],
) -> dict[int, range]:
    """`record_hashes` are those of the records now at the hashed offsets, or 0 if none is there."""
    if saved is None:
        return dict(spans)
    fresh = {}
    for partition, span in spans.items():
        name, kept = f"{layout.name}:{partition}", layout.kept(partition)
        at = saved.partitions.get(partition, SavedOffset(kept.start))
        kind = _check(saved.topic_id, partition, at, layout, record_hashes)
        if kind == "recreated":
            raise GaplessError(
                f"Topic {layout.name} was deleted and made again, so its offsets name other "
                f"records than those in the table. To add the new topic's records, {_FIX}"
            )
        if kind == "truncated":
            raise GaplessError(
                f"Kafka has lost records of {name} below offset {at.offset} that the table has: "
                "the partition was truncated, and its offsets are reused. To read it again from "
                f"its start, which repeats rows unless `dedupe_by` removes them, {_FIX}"
            )
        if span.start > at.offset:
            raise _skipping(name, range(at.offset, span.start), kept)
        fresh[partition] = range(at.offset, max(at.offset, span.stop))
    return fresh


def without_losses(
    saved: SavedOffsets, layout: TopicLayout, record_hashes: Mapping[int, int]
) -> SavedOffsets:
    """The offsets of the intact partitions. The others are then read from their start."""
    intact = {
        p: at
        for p, at in saved.partitions.items()
        if _check(saved.topic_id, p, at, layout, record_hashes) == "intact"
    }
    return SavedOffsets(layout.id, intact)


def _check(
    topic_id: str, partition: int, at: SavedOffset, layout: TopicLayout, hashes: Mapping[int, int]
) -> str:
    history = OffsetHistory(topic_id, (Checkpoint(at.hashed_offset, at.record_hash, at.offset),))
    found = {(partition, at.hashed_offset): hashes.get(partition, 0)}
    return check(layout, partition, history, found).kind


def _skipping(name: str, missed: range, kept: range) -> GaplessError:
    cause = f"The query would skip offsets {missed[0]} to {missed[-1]} of {name}"
    if kept.start > missed.start:
        return GaplessError(
            f"{cause}, and Kafka has dropped those below {kept.start}. To go on without them, "
            + _FIX
        )
    return GaplessError(
        f"{cause}, which the table lacks. Delete the checkpoint, and start with "
        'startingOffsets = "earliest": the sink skips what it has written.'
    )
