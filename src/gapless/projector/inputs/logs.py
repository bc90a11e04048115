"""One of Gapless's own logs as an input, with or without its store. It imports no Spark."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from msgspec.structs import replace

from gapless.core.erased import IS_MARKED_SQL, NUMBER_SQL
from gapless.core.settings import ProjectionSettings
from gapless.errors import StoreRewound, Unavailable
from gapless.kafka.log_topic import LogTopic
from gapless.projector.inputs.base import Input, InputStatus, Lag
from gapless.schema.catalog import Reads
from gapless.schema.decoding import Decoder
from gapless.store import erasures, readers
from gapless.store.relay.progress import ProgressStore
from gapless.tables.context import ProjectContext
from gapless.tables.models.cursor import Cursor, Cursors, PartitionCursors
from gapless.tables.models.models import Generation

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

    from gapless.projector.inputs.reader import Reader


class LogInput(Input):
    """A log whose store is in another project, so `pin` and `events` raise `InvalidInput`."""

    def reader(
        self, spark: SparkSession, settings: ProjectionSettings, relay_is_away: Callable[[], bool]
    ) -> Reader:
        from gapless.projector.inputs.kafka_reader import KafkaReader

        return KafkaReader(self._project, spark, self.name, settings)

    @staticmethod
    def pin(project: ProjectContext, names: Sequence[str]) -> Cursors:
        """Pin all logs at one moment, so that a join never sees an effect without its cause."""
        for name in names:
            if fence := project.store.log(name).fence:
                raise StoreRewound(fence)
        erased = {name: erasures.progress(project.store.notes, name).partitions for name in names}
        return {
            log: {p: Cursor(head, erasure=erased[log].get(p, 0)) for p, head in heads.items()}
            for log, heads in project.store.heads_together(list(names)).items()
        }

    def events(
        self, spark: SparkSession, cursors: PartitionCursors, decoder: Decoder | None = None
    ) -> DataFrame:
        from gapless.tables.spark import frames, tasks

        spans = [(p, range(c.origin + 1, c.head.position + 1)) for p, c in cursors.items()]
        decoding = tasks.Decoding(decoder) if decoder else None
        return frames.from_store(spark, self._project.store_url, self.name, spans, decoding)

    def unapplied_erasures(self, cursors: PartitionCursors) -> dict[int, int]:
        last = self._last_erasures(cursors)
        return {p: last[p] for p, c in cursors.items() if c.has_read and c.erasure < last.get(p, 0)}

    def can_apply(self, erasures: Mapping[int, int]) -> bool:
        """The relay deletes the old records once it has published the whole partition again."""
        with self._topic() as topic:
            firsts = topic.first_record_headers()
        return all(p in firsts and firsts[p].erasure >= last for p, last in erasures.items())

    @contextmanager
    def erased_events(self, spark: SparkSession, cursors: PartitionCursors) -> Iterator[DataFrame]:
        from gapless.tables.spark import frames

        own = " OR ".join(
            f"(partition = {p} AND identity = '{c.identity}' AND erasure >= {c.erasure_seen})"
            if c.identity
            else f"(partition = {p} AND erasure >= {c.erasure_seen})"
            for p, c in cursors.items()
        )
        rank = "row_number() OVER (PARTITION BY partition, position ORDER BY offset DESC) AS rank"
        with self._topic() as topic:
            spans = {p: span for p, span in topic.extent().offsets.items() if p in cursors}
            records = frames.from_kafka(spark, topic.kafka, topic.name, spans).where(own)
            newest = records.where(_erased_since(cursors)).selectExpr("*", rank).where("rank = 1")
            with frames.pinned(newest.select(*frames.FIELDS), eager=True) as events:
                if any(topic.extent().kept(p).start != span.start for p, span in spans.items()):
                    raise Unavailable(f"Records of {topic.name} were deleted while it was read.")
                yield events

    def _last_erasures(self, cursors: PartitionCursors) -> Mapping[int, int]:
        return {partition: cursor.erasure_seen for partition, cursor in cursors.items()}

    def _topic(self) -> LogTopic:
        return LogTopic(self._project.kafka, self._project.settings.topic(self.name))


class StoredLogInput(LogInput):
    """A log in this project's store, which knows its end and supplies what Kafka lacks."""

    def reader(
        self, spark: SparkSession, settings: ProjectionSettings, relay_is_away: Callable[[], bool]
    ) -> Reader:
        from gapless.projector.inputs.kafka_reader import BackfillingReader

        return BackfillingReader(self._project, spark, self.name, settings, relay_is_away)

    def exists(self) -> bool:
        return self._project.store.find_log(self.name) is not None

    def fence_reason(self) -> str | None:
        return log.fence if (log := self._project.store.find_log(self.name)) else None

    def ends(self, cursors: PartitionCursors) -> dict[int, int]:
        return {p: head.position for p, head in self._project.store.heads(self.name).items()}

    def is_caught_up(self, cursors: PartitionCursors) -> bool:
        heads = self._project.store.heads(self.name).items()
        return not self.fence_reason() and all(cursors.get(p, Cursor()).head == h for p, h in heads)

    def status(self, live: Generation | None, outages: list[Unavailable]) -> InputStatus:
        if not self.exists():
            return InputStatus(Lag())
        cursors = live.cursors.get(self.name, {}) if live else {}
        lag = self.lag({partition: cursor.head.position for partition, cursor in cursors.items()})
        holds = ProgressStore(self._project.store, self.name).load().holds
        return InputStatus(lag, relay_holds=[hold.reason for hold in holds.values()])

    def lag(self, positions: Mapping[int, int]) -> Lag:
        now, events, seconds = time.time(), 0, 0.0
        for partition, end in self.ends({}).items():
            if (position := positions.get(partition, 0)) < end:
                events += end - position
                stored_at = self._project.store.stored_at(self.name, partition, position + 1)
                seconds = seconds if stored_at is None else max(seconds, now - stored_at)
        return Lag(events, round(seconds, 3))

    def can_apply(self, erasures: Mapping[int, int]) -> bool:
        return True

    @contextmanager
    def erased_events(self, spark: SparkSession, cursors: PartitionCursors) -> Iterator[DataFrame]:
        from gapless.tables.spark import frames

        erased = self.events(spark, cursors).where(_erased_since(cursors))
        with frames.pinned(erased, eager=True) as events:
            yield events

    def _last_erasures(self, cursors: PartitionCursors) -> Mapping[int, int]:
        return erasures.progress(self._project.store.notes, self.name).partitions

    def register(self, reader: str, versions: Reads) -> None:
        readers.record(self._project.store, self.name, reader, versions)

    def rebuild_reader(self, spark: SparkSession, settings: ProjectionSettings) -> Reader:
        from gapless.projector.inputs.reader import StoreReader

        return StoreReader(self._project, spark, self.name, settings)

    def must_reach(self, partition: int, live: Cursor, shadow: Cursor) -> bool:
        return self._project.store.has(self.name, partition, live.head)

    def cursor_after_rebuild(self, live: Cursor, shadow: Cursor) -> Cursor:
        """The shadow has not read Kafka, so it resumes at the live generation's offsets."""
        return replace(shadow, offset_history=live.offset_history)


def _erased_since(cursors: PartitionCursors) -> str:
    tests = (
        f"(partition = {p} AND position > {c.origin} AND position <= {c.head.position} "
        f"AND {NUMBER_SQL} > {c.erasure})"
        for p, c in cursors.items()
    )
    return f"{IS_MARKED_SQL} AND ({' OR '.join(tests)})"
