"""Compares a batch, a table's places and the topic as Kafka has it now."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass

from gapless.connectors.sinks.streaming import saved_offsets
from gapless.connectors.sinks.streaming.query import StreamingSource
from gapless.connectors.sinks.streaming.saved_offsets import SavedOffset, SavedOffsets
from gapless.kafka import record_format
from gapless.kafka.foreign_offsets import TopicLayout
from gapless.kafka.foreign_topic import ForeignTopic
from gapless.kafka.topic import Topic

_TAIL = 4
"""How many offsets are searched first for a partition's last record."""


@dataclass(frozen=True)
class BatchSurvey:
    spans: dict[int, range]
    """The offsets that Spark reads."""
    fresh: dict[int, range]
    """Those that the table lacks."""
    after: SavedOffsets


def survey(topic: Topic, source: StreamingSource, saved: SavedOffsets | None) -> BatchSurvey:
    extent = topic.extent()
    kept = {p: extent.offsets.get(p, range(0)) for p in source.ends}
    spans = {p: range(source.starts.get(p, kept[p].start), end) for p, end in source.ends.items()}
    known = (
        saved if saved and saved.topic_id == extent.topic_id else SavedOffsets(extent.topic_id, {})
    )
    # The new marks come first. Any truncation then removes them, or the old ones checked next.
    reached = {} if known.accepts_loss else {p: at.offset for p, at in known.partitions.items()}
    ahead = {p: end for p, end in source.ends.items() if end > reached.get(p, -1)}
    marked = _places(topic, ahead, kept)
    record_hashes = topic.record_hashes(
        {p: at for p, at in known.marks.items() if at in extent.offsets[p]}
    )
    is_compacted = 0 in record_hashes.values() and _is_compacted(topic)
    layout = TopicLayout(topic.name, extent.topic_id, extent.offsets, is_compacted)
    if saved and saved.accepts_loss:
        saved = saved_offsets.mended(saved, layout, record_hashes)
    fresh = saved_offsets.unwritten(saved, spans, layout, record_hashes)
    before = saved.partitions if saved else {}
    moved = {
        p: marked[p] if span.stop == source.ends[p] else SavedOffset(span.stop)
        for p, span in fresh.items()
        if span or p not in before
    }
    return BatchSurvey(spans, fresh, SavedOffsets(extent.topic_id, before | moved))


def _places(
    topic: Topic, ends: Mapping[int, int], kept: Mapping[int, range]
) -> dict[int, SavedOffset]:
    """Each end with the last record before it. Transactions' markers are no records."""
    found = {partition: SavedOffset(end) for partition, end in ends.items()}
    unread = {p: range(kept[p].start, min(end, kept[p].stop)) for p, end in ends.items()}
    width = _TAIL
    while unread := {p: span for p, span in unread.items() if span and not found[p].record_hash}:
        for record in topic.read({p: span[-width:] for p, span in unread.items()}):
            partition = record.partition()
            found[partition] = SavedOffset(
                ends[partition], record.offset(), record_format.record_hash(record)
            )
        unread = {p: span[:-width] for p, span in unread.items()}
        width *= _TAIL
    return found


def _is_compacted(topic: Topic) -> bool:
    """It is asked only when a marked record is gone, as it takes the right DescribeConfigs."""
    with closing(ForeignTopic(topic.kafka, topic.name)) as described:
        return described.layout().is_compacted
