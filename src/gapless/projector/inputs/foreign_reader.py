"""Reads a batch of a foreign topic into Spark. No store can backfill what Kafka lacks."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from msgspec.structs import replace
from pyspark.sql import DataFrame
from pyspark.sql.functions import expr

from gapless.errors import Denied, InvalidInput
from gapless.kafka.foreign_follower import Follower, ReadPlan
from gapless.kafka.foreign_offsets import ForeignOffset, ReadCounts
from gapless.kafka.foreign_topic import ForeignTopic
from gapless.projector.inputs.foreign_records import from_kafka, is_skipped, is_too_old
from gapless.projector.inputs.reader import Batch, Reader
from gapless.projector.inputs.records import reading_kafka
from gapless.projector.inputs.sequence_check import PartitionRead
from gapless.schema import log_schema
from gapless.schema.records.writer_schemas import Writers
from gapless.tables.models.cursor import Cursor, PartitionCursors
from gapless.tables.projections.topic_decoder import ForeignColumns, with_own_columns
from gapless.tables.spark import frames

_RECHECK_IDLE_SECONDS = 2.0


@dataclass
class ForeignReader(Reader):
    """A partition that has met a loss is `diverged`, with the cause as its `hold`."""

    def __post_init__(self) -> None:
        declared = self._declared = self.project.settings.topics[self.log]
        self._topic = ForeignTopic(self.project.kafka, self.project.settings.topic(self.log))
        needs_deletes = declared.tombstones == "delete"
        self._follower = Follower(self._topic, declared.max_age, needs_deletes=needs_deletes)
        self._is_skipped = is_skipped(declared.tombstones)
        self._writers = Writers(self.project.root, declared, self.project.settings.schema_registry)
        self._record_bytes = 0
        self._idle: tuple[object, float] = (None, 0.0)

    def partitions(self) -> int:
        return len(self._topic.describe().partitions)

    def close(self) -> None:
        self._topic.close()

    @contextmanager
    def read(self, cursors: PartitionCursors) -> Iterator[Batch]:
        """Kafka cannot say how many bytes a range holds, so one that proves too large is redone."""
        offsets = {partition: cursor.foreign_offset for partition, cursor in cursors.items()}
        if time.monotonic() < self._idle[1] and self._idle[0] == (offsets, self._topic.layout()):
            yield Batch({})
            return
        while True:
            fitting = self._fitting()
            plan = self._follower.plan(offsets, min(self._budget, fitting))
            if not any(plan.spans.values()):
                after = self._follower.after(plan, {}, {})
                if after == offsets:
                    self._idle = (offsets, plan.layout), time.monotonic() + _RECHECK_IDLE_SECONDS
                yield Batch(_reads(plan, after))
                return
            topic = self._topic
            unread = from_kafka(self.spark, topic.kafka, topic.name, plan.spans, self._declared)
            with frames.pinned(unread) as found:
                counts, last_offsets, size = self._count(plan, found)
                count = sum(each.records for each in counts.values())
                self._record_bytes = size // max(1, count)
                if size <= 2 * self.settings.batch_bytes or fitting <= self._fitting():
                    for p, unknown in self._unknown_fields(plan, found, size).items():
                        counts[p] = replace(counts[p], unknown=unknown)
                    after = self._follower.after(plan, counts, last_offsets)
                    taken = [p for p in counts if not after[p].loss]
                    events = self._taken(plan, found, taken) if taken else None
                    yield Batch(_reads(plan, after), events, count)
                    return

    def _fitting(self) -> int:
        return self.settings.batch_bytes // max(1, self._record_bytes)

    def _count(
        self, plan: ReadPlan, found: DataFrame
    ) -> tuple[dict[int, ReadCounts], dict[int, int], int]:
        """Return each partition's counts and last offset, and the total bytes."""
        is_new, is_old = _is_new(plan), is_too_old(plan.places)
        totals = (
            "count(*)",
            "max_by(time, position)",
            f"count_if({is_new} AND {is_old})",
            f"count_if({is_new} AND NOT {is_old} AND {self._is_skipped})",
            "max(position) - 1",
            "sum(length(payload) + length(metadata))",
        )
        with reading_kafka(Denied, InvalidInput):
            rows = found.groupBy("partition").agg(*map(expr, totals)).collect()
        counts = {row[0]: ReadCounts(*row[1:5]) for row in rows}
        return counts, {row[0]: row[5] for row in rows}, sum(row[6] for row in rows)

    def _unknown_fields(
        self, plan: ReadPlan, found: DataFrame, size: int
    ) -> dict[int, Counter[str]]:
        fresh = found.where(f"{_is_new(plan)} AND NOT {is_too_old(plan.places)}")
        return self._decoder().unknown_fields(fresh, size)

    def _decoder(self) -> ForeignColumns:
        """It follows the schema file, and keeps the schemas that it has fetched."""
        columns = with_own_columns(
            log_schema.load(self.project.root, self.log) or {}, self._declared
        )
        return ForeignColumns(self.log, columns, self._declared, self._writers)

    def _taken(self, plan: ReadPlan, found: DataFrame, partitions: list[int]) -> DataFrame:
        is_taken = f"partition IN ({', '.join(map(str, partitions))})"
        return found.where(f"{is_taken} AND NOT ({is_too_old(plan.places)} OR {self._is_skipped})")


def _is_new(plan: ReadPlan) -> str:
    """Return a Spark SQL test for the records that no batch has counted yet."""
    counted_to = (f"{p}L, {at.read_to}L" for p, at in plan.places.items())
    return f"position > map({', '.join(counted_to)})[partition]"


def _reads(plan: ReadPlan, after: Mapping[int, ForeignOffset]) -> dict[int, PartitionRead]:
    ends = {partition: span.stop for partition, span in plan.layout.offsets.items()}
    return {
        p: PartitionRead(Cursor.at(at), has_more=not at.loss and at.offset < ends[p])
        for p, at in after.items()
    }
