"""Decides which of a batch's offsets a table still lacks, or that no answer would be right."""

from collections.abc import Mapping

from msgspec import Struct

from gapless.errors import GaplessError
from gapless.kafka.foreign_offsets import TopicLayout, is_truncated
from gapless.kafka.offset_history import Checkpoint

_WAY_ON = (
    "call the sink's accept_loss() once, delete the checkpoint, and start with "
    'startingOffsets = "earliest".'
)


class SavedOffset(Struct, frozen=True, array_like=True):
    offset: int
    """The table has all records below it."""
    marked: int = -1
    record_hash: int = 0
    """Of the record at `marked`. While that record stands, the offsets below mean what they did."""


class SavedOffsets(Struct, frozen=True):
    """How far a table has come in one topic."""

    topic_id: str
    partitions: dict[int, SavedOffset]
    accepts_loss: bool = False
    """Whether the next batch may give up the places that Kafka no longer has."""

    @property
    def marks(self) -> dict[int, int]:
        return {p: place.marked for p, place in self.partitions.items() if place.record_hash}


def unwritten(
    saved: SavedOffsets | None,
    spans: Mapping[int, range],
    layout: TopicLayout,
    record_hashes: Mapping[int, int],
) -> dict[int, range]:
    """`record_hashes` are those of the records now at the saved marks; 0 where there is none."""
    topic = layout.name
    if saved is None:
        return dict(spans)
    if saved.topic_id != layout.id:
        raise GaplessError(
            f"Topic {topic} was deleted and made again, so its offsets name other records than "
            f"those in the table. To add the new topic's records, {_WAY_ON}"
        )
    fresh = {}
    for partition, span in spans.items():
        kept = layout.offsets.get(partition, range(0))
        place = saved.partitions.get(partition, SavedOffset(kept.start))
        if _is_cut(place, kept, record_hashes.get(partition, 0), layout):
            raise GaplessError(
                f"Kafka has lost records of {topic}:{partition} below offset {place.offset} that "
                "the table has, and gives their offsets to others. To read that partition again "
                f"from its start, which repeats rows unless `dedupe_by` removes them, {_WAY_ON}"
            )
        if span.start > place.offset:
            raise _skipping(f"{topic}:{partition}", range(place.offset, span.start), kept)
        fresh[partition] = range(place.offset, max(place.offset, span.stop))
    return fresh


def mended(
    saved: SavedOffsets, layout: TopicLayout, record_hashes: Mapping[int, int]
) -> SavedOffsets:
    """Without the places that are lost. Their partitions are then read from their start."""
    if saved.topic_id != layout.id:
        return SavedOffsets(layout.id, {})
    standing = {
        partition: place
        for partition, place in saved.partitions.items()
        if place.offset >= (kept := layout.offsets[partition]).start
        and not _is_cut(place, kept, record_hashes.get(partition, 0), layout)
    }
    return SavedOffsets(saved.topic_id, standing)


def _is_cut(place: SavedOffset, kept: range, record_hash: int, layout: TopicLayout) -> bool:
    last = Checkpoint(place.marked, place.record_hash)
    return is_truncated(place.offset, last, kept, record_hash, layout.is_compacted)


def _skipping(name: str, missed: range, kept: range) -> GaplessError:
    cause = f"The query would skip offsets {missed[0]} to {missed[-1]} of {name}"
    if kept.start > missed.start:
        return GaplessError(
            f"{cause}, and Kafka has dropped those below {kept.start}. To go on without them, "
            + _WAY_ON
        )
    return GaplessError(
        f"{cause}, which the table lacks. Delete the checkpoint, and start with "
        'startingOffsets = "earliest": the sink passes over what it has written.'
    )
