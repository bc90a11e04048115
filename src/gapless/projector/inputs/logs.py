"""One of Gapless's own logs as an input, with or without its store. It imports no Spark."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from gapless.core.settings import ProjectionSettings
from gapless.errors import StoreRewound, Unavailable
from gapless.projector.inputs.base import Input, InputStatus, Lag
from gapless.schema.catalog import Reads
from gapless.store import readers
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
        pinned = project.store.heads_together(list(names)).items()
        return {log: {p: Cursor(head) for p, head in heads.items()} for log, heads in pinned}

    def events(self, spark: SparkSession, cursors: PartitionCursors) -> DataFrame:
        from gapless.tables.spark import frames

        spans = [(p, range(c.origin + 1, c.head.position + 1)) for p, c in cursors.items()]
        return frames.from_store(spark, self._project.store_url, self.name, spans)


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
