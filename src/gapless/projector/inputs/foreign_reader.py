"""Gets a round's records from a foreign topic into Spark. Nothing can fill in what Kafka lacks."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.functions import expr

from gapless.core.settings import ProjectionSettings
from gapless.errors import Denied, GaplessError, InvalidInput, Unavailable
from gapless.kafka.foreign_follower import Follower, ReadPlan
from gapless.kafka.foreign_offsets import ForeignOffset, ReadCounts
from gapless.kafka.foreign_topic import ForeignTopic
from gapless.projector.inputs import foreign_records
from gapless.projector.inputs.reader import Batch, Reader
from gapless.projector.inputs.sequence_check import PartitionRead
from gapless.schema.records.transcoder import TOMBSTONE
from gapless.tables.context import ProjectContext
from gapless.tables.models.cursor import Cursor
from gapless.tables.spark import frames, session

_RECHECK_IDLE_SECONDS = 2.0


class ForeignReader(Reader):
    """A partition that has met a loss is `diverged`, with the cause as its `hold`."""

    def __init__(
        self,
        project: ProjectContext,
        spark: SparkSession,
        log: str,
        settings: ProjectionSettings,
        *,
        applies_deletes: bool = False,
    ) -> None:
        super().__init__(project, spark, log, settings)
        declared = project.settings.topics[log]
        self._topic = ForeignTopic(project.kafka, project.settings.topic(log))
        needs_deletes = applies_deletes and declared.tombstones == "delete"
        self._follower = Follower(self._topic, declared.max_age, needs_deletes=needs_deletes)
        self._is_skipped = f"type = '{TOMBSTONE}'" if declared.tombstones == "skip" else "false"
        self._record_bytes = 0
        self._idle: tuple[object, float] = (None, 0.0)

    def partitions(self) -> int:
        return len(self._topic.describe().partitions)

    def close(self) -> None:
        self._topic.close()

    @contextmanager
    def read(self, cursors: Mapping[int, Cursor]) -> Iterator[Batch]:
        """Kafka cannot say how many bytes a range holds, so one that proves too large is redone."""
        places = {partition: cursor.standing for partition, cursor in cursors.items()}
        if time.monotonic() < self._idle[1] and self._idle[0] == (places, self._topic.layout()):
            yield Batch({})
            return
        while True:
            fitting = self._fitting()
            plan = self._follower.plan(places, min(self._budget, fitting))
            if not any(plan.spans.values()):
                after = self._follower.after(plan, {}, {})
                if after == places:
                    self._idle = (places, plan.layout), time.monotonic() + _RECHECK_IDLE_SECONDS
                yield Batch(_reads(plan, after))
                return
            topic = self._topic
            unread = foreign_records.from_kafka(self._spark, topic.kafka, topic.name, plan.spans)
            with frames.pinned(unread) as found:
                tallies, last_offsets, size = self._tally(plan, found)
                count = sum(tally.records for tally in tallies.values())
                self._record_bytes = size // max(1, count)
                if size <= 2 * self._settings.batch_bytes or fitting <= self._fitting():
                    after = self._follower.after(plan, tallies, last_offsets)
                    taken = [p for p in tallies if not after[p].loss]
                    events = self._taken(plan, found, taken) if taken else None
                    yield Batch(_reads(plan, after), events, count)
                    return

    def _fitting(self) -> int:
        return self._settings.batch_bytes // max(1, self._record_bytes)

    def _tally(
        self, plan: ReadPlan, found: DataFrame
    ) -> tuple[dict[int, ReadCounts], dict[int, int], int]:
        """By partition, what was read and its last offset; and the bytes of it all."""
        counted_to = (f"{p}L, {place.read_to}L" for p, place in plan.places.items())
        is_new, is_old = f"position > map({', '.join(counted_to)})[partition]", _is_too_old(plan)
        totals = (
            "count(*)",
            "max_by(time, position)",
            f"count_if({is_new} AND {is_old})",
            f"count_if({is_new} AND NOT {is_old} AND {self._is_skipped})",
            "max(position) - 1",
            "sum(length(payload))",
        )
        try:
            with session.translating():
                rows = found.groupBy("partition").agg(*map(expr, totals)).collect()
        except GaplessError as error:
            if session.has_died() or isinstance(error, Denied | InvalidInput):
                raise
            raise Unavailable(f"Spark could not read Kafka. {error}") from error
        tallies = {row[0]: ReadCounts(*row[1:5]) for row in rows}
        return tallies, {row[0]: row[5] for row in rows}, sum(row[6] for row in rows)

    def _taken(self, plan: ReadPlan, found: DataFrame, partitions: list[int]) -> DataFrame:
        is_taken = f"partition IN ({', '.join(map(str, partitions))})"
        return found.where(f"{is_taken} AND NOT {_is_too_old(plan)} AND NOT {self._is_skipped}")


def _is_too_old(plan: ReadPlan) -> str:
    return foreign_records.is_too_old({p: place.since for p, place in plan.places.items()})


def _reads(plan: ReadPlan, after: Mapping[int, ForeignOffset]) -> dict[int, PartitionRead]:
    ends = {partition: span.stop for partition, span in plan.layout.offsets.items()}
    return {
        p: PartitionRead(Cursor.at(place), has_more=not place.loss and place.offset < ends[p])
        for p, place in after.items()
    }
