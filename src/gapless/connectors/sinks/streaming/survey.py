"""Compares a batch, a table's saved offsets and the topic as Kafka has it now."""

from collections.abc import Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from gapless.connectors.sinks.streaming import saved_offsets
from gapless.connectors.sinks.streaming.query import StreamingSource
from gapless.connectors.sinks.streaming.saved_offsets import SavedOffset, SavedOffsets
from gapless.kafka import record_format
from gapless.kafka.topic import Topic, is_compacted

_TAIL = 4
"""How many offsets are searched first for a partition's last record."""


@dataclass(frozen=True)
class BatchSurvey:
    spans: dict[int, range]
    """The offsets that Spark reads."""
    fresh: dict[int, range]
    """Those that the table lacks."""
    after: SavedOffsets


def compare_offsets(
    topic: Topic, source: StreamingSource, saved: SavedOffsets | None
) -> BatchSurvey:
    layout = topic.extent()
    kept = {p: layout.kept(p) for p in source.ends}
    spans = {p: range(source.starts.get(p, kept[p].start), end) for p, end in source.ends.items()}
    known = saved if saved and layout.may_be(saved.topic_id) else SavedOffsets(layout.id, {})
    # The new hashes come first. Any truncation then shows in them, or in the old ones.
    reached = {} if known.accepts_loss else {p: at.offset for p, at in known.partitions.items()}
    ahead = {p: end for p, end in source.ends.items() if end > reached.get(p, -1)}
    hashed = _with_last_records(topic, ahead, kept)
    old = {p: offset for p, offset in known.hashed_offsets.items() if offset in layout.kept(p)}
    record_hashes = topic.record_hashes(old)
    if 0 in record_hashes.values():  # only then, since it needs the ACL DescribeConfigs
        layout = replace(layout, is_compacted=is_compacted(topic.config()))
    if saved and saved.accepts_loss:
        saved = saved_offsets.without_losses(saved, layout, record_hashes)
    fresh = saved_offsets.unwritten(saved, spans, layout, record_hashes)
    before = saved.partitions if saved else {}
    moved = {
        p: hashed[p] if span.stop == source.ends[p] else SavedOffset(span.stop)
        for p, span in fresh.items()
        if span or p not in before
    }
    return BatchSurvey(spans, fresh, SavedOffsets(layout.id, before | moved))


def _with_last_records(
    topic: Topic, ends: Mapping[int, int], kept: Mapping[int, range]
) -> dict[int, SavedOffset]:
    """Each end offset with the hash of the last record before it, behind any commit markers."""
    found = {partition: SavedOffset(end) for partition, end in ends.items()}
    unread = {p: range(kept[p].start, min(end, kept[p].stop)) for p, end in ends.items()}
    width = _TAIL
    while unread := {p: span for p, span in unread.items() if span and not found[p].record_hash}:
        for record in topic.read({p: span[-width:] for p, span in unread.items()}):
            p = record.partition()
            found[p] = SavedOffset(ends[p], record.offset(), record_format.record_hash(record))
        unread = {p: span[:-width] for p, span in unread.items()}
        width *= _TAIL
    return found
