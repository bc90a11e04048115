"""What every reader gives a round, and the reader that takes its events from the store."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass

from msgspec.structs import replace
from pyspark.sql import DataFrame, SparkSession

from gapless.core.events import Head, PartitionHeld
from gapless.core.settings import ProjectionSettings
from gapless.errors import GaplessError, StoreRewound
from gapless.projector.inputs import sequence_check
from gapless.projector.inputs.optimistic_batch import OptimisticBatch
from gapless.projector.inputs.records import FEW, Records
from gapless.projector.inputs.sequence_check import PartitionRead
from gapless.projector.inputs.stored_history import StoredHistory
from gapless.store.store import damage_in
from gapless.tables.context import ProjectContext
from gapless.tables.models.cursor import Cursor
from gapless.tables.spark import frames, session

HELD_EVENTS = 250_000
"""The most that a round keeps in Spark's memory. One that only passes through may be larger."""


@dataclass(frozen=True)
class Batch:
    readings: dict[int, PartitionRead]
    events: DataFrame | None = None
    """None if the readings take no event."""
    records: int = 0
    """How many were read from Kafka."""

    @property
    def filled(self) -> int:
        """How many events come from the store."""
        return sum(len(span) for each in self.readings.values() for span in each.backfill)


class StoreReader:
    """Leaves Kafka out, as a rebuild does."""

    def __init__(
        self, project: ProjectContext, spark: SparkSession, log: str, settings: ProjectionSettings
    ) -> None:
        self._project, self._spark, self._log, self._settings = project, spark, log, settings
        self._budget = min(settings.batch_events, HELD_EVENTS)
        self._partitions = 0

    def partitions(self) -> int:
        self._partitions = self._partitions or self._project.store.log(self._log).partitions
        return self._partitions

    def optimistic_batch(
        self, cursors: Mapping[int, Cursor], *, is_held: bool, is_shared: bool
    ) -> OptimisticBatch | None:
        """A large round that is worth trying in one pass, if there is one."""
        return None

    def close(self) -> None:
        pass

    @contextmanager
    def read(self, cursors: Mapping[int, Cursor]) -> Iterator[Batch]:
        heads, budget = self._heads(), self._share(self._budget)
        readings = {
            p: sequence_check.from_store_alone(cursor, self._history(p), heads[p].position, budget)
            for p, cursor in cursors.items()
        }
        with self._batch(cursors, readings, None) as batch:
            yield batch

    def _heads(self) -> dict[int, Head]:
        if fence := self._project.store.log(self._log).fence:
            raise StoreRewound(fence)
        return self._project.store.heads(self._log)

    def _share(self, limit: int) -> int:
        return max(1, limit // self.partitions())

    def _history(self, partition: int) -> StoredHistory:
        size = self._share(self._settings.batch_bytes)
        return StoredHistory(self._project.store, self._log, partition, size)

    @contextmanager
    def _batch(
        self,
        cursors: Mapping[int, Cursor],
        readings: dict[int, PartitionRead],
        found: Records | None,
    ) -> Iterator[Batch]:
        """A partition in which the store has a damaged row stays at its cursor."""
        readings = {p: self._unless_damaged(p, cursors[p], each) for p, each in readings.items()}
        with ExitStack() as resources:
            events = None
            while spans := [(p, span) for p, each in readings.items() for span in each.backfill]:
                try:
                    with session.translating():
                        events = resources.enter_context(self._stored(spans))
                    break
                except GaplessError as error:
                    if not (damage := damage_in(error)):
                        raise
                    held = PartitionRead(cursors[damage.partition], trouble=damage.reason)
                    readings = readings | {damage.partition: held}
            taken = found.taken({p: r.offsets for p, r in readings.items()}) if found else None
            if taken is not None:
                events = taken if events is None else taken.unionByName(events)
            yield Batch(readings, events)

    def _unless_damaged(
        self, partition: int, cursor: Cursor, reading: PartitionRead
    ) -> PartitionRead:
        """A cursor at a damaged row looks like one that is ahead of a rewound store."""
        try:
            if reading.cursor.diverged and self._project.has_store:
                self._project.store.has_lost(self._log, partition, cursor.head)
        except PartitionHeld as damage:
            return PartitionRead(replace(cursor, diverged=False), trouble=damage.reason)
        return reading

    def _stored(self, spans: list[tuple[int, range]]) -> AbstractContextManager[DataFrame]:
        if sum(len(span) for _, span in spans) > FEW:
            events = frames.from_store(self._spark, self._project.store_url, self._log, spans)
            return frames.pinned(events, eager=True)
        reads = (self._project.store.read(self._log, p, s.start - 1, s[-1]) for p, s in spans)
        return nullcontext(frames.of(self._spark, [event for read in reads for event in read]))
