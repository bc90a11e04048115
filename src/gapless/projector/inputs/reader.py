"""The interface of a reader, which fetches each batch, and the reader of the event store."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass

from msgspec.structs import replace
from pyspark.sql import SparkSession

from gapless.core.events import Head
from gapless.core.settings import ProjectionSettings
from gapless.errors import GaplessError, StoreRewound
from gapless.projector.inputs import sequence_check
from gapless.projector.inputs.optimistic_batch import LargeBatch, StoredBatch, fair_cap
from gapless.projector.inputs.records import FEW, Records
from gapless.projector.inputs.sequence_check import PartitionRead, StoredHistory
from gapless.store import erasures
from gapless.store.store import damage_in
from gapless.tables.context import ProjectContext
from gapless.tables.models import rewinds
from gapless.tables.models.cursor import Cursor, PartitionCursors
from gapless.tables.spark import frames, session

CACHED_EVENTS = 250_000
"""The most in a batch that one group reads several times. Others may have `batch_events`."""


@dataclass(frozen=True)
class Batch:
    reads: dict[int, PartitionRead]
    events: frames.Events | None = None
    """None if no partition has an event to apply."""
    records: int = 0
    """The number of records read from Kafka."""

    @property
    def backfilled(self) -> int:
        """The number of events read from the store."""
        return sum(len(span) for each in self.reads.values() for span in each.backfill)


@dataclass
class Reader(ABC):
    project: ProjectContext
    spark: SparkSession
    log: str
    settings: ProjectionSettings

    @property
    def _budget(self) -> int:
        return min(self.settings.batch_events, CACHED_EVENTS)

    @abstractmethod
    def partitions(self) -> int: ...

    @abstractmethod
    def read(self, cursors: PartitionCursors) -> AbstractContextManager[Batch]: ...

    @abstractmethod
    def close(self) -> None: ...

    def optimistic_batch(
        self, cursors: PartitionCursors, *, is_cached: bool, is_shared: bool
    ) -> LargeBatch | None:
        """Plan a large batch that is worth trying in one pass, if there is one."""
        return None


class StoreReader(Reader):
    """Reads a log from the store and leaves Kafka out, as a rebuild does."""

    _partitions = 0

    def partitions(self) -> int:
        self._partitions = self._partitions or self.project.store.log(self.log).partitions
        return self._partitions

    def close(self) -> None:
        pass

    def optimistic_batch(
        self, cursors: PartitionCursors, *, is_cached: bool, is_shared: bool
    ) -> LargeBatch | None:
        heads = self.heads()
        lags = [max(0, heads[p].position - each.head.position) for p, each in cursors.items()]
        most = self._budget if is_cached else self.settings.batch_events
        if min(sum(lags), most) <= FEW:
            return None
        reads = self._reads(cursors, heads, fair_cap(lags, most))
        if any(each.cursor.diverged or cursors[p].hold for p, each in reads.items()):
            return None
        return StoredBatch(self.project.store_url, self.log, self._with_erasures(cursors, reads))

    def read(self, cursors: PartitionCursors) -> AbstractContextManager[Batch]:
        return self.batch(cursors, self._reads(cursors, self.heads(), self.share(self._budget)))

    def _reads(
        self, cursors: PartitionCursors, heads: dict[int, Head], most: int
    ) -> dict[int, PartitionRead]:
        return {
            p: sequence_check.from_store_alone(cursor, self.history(p), heads[p].position, most)
            for p, cursor in cursors.items()
        }

    def heads(self) -> dict[int, Head]:
        if fence := self.project.store.log(self.log).fence:
            raise StoreRewound(fence)
        return self.project.store.heads(self.log)

    def share(self, limit: int) -> int:
        return max(1, limit // self.partitions())

    def history(self, partition: int) -> StoredHistory:
        size = self.share(self.settings.batch_bytes)
        return StoredHistory(self.project.store, self.log, partition, size)

    @contextmanager
    def batch(
        self,
        cursors: PartitionCursors,
        reads: dict[int, PartitionRead],
        found: Records | None = None,
    ) -> Iterator[Batch]:
        """Fetch the planned events. A partition with a damaged row stays at its cursor."""
        reads = {p: self._unless_damaged(p, cursors[p], each) for p, each in reads.items()}
        if any(each.backfill for each in reads.values()):
            reads = self._with_erasures(cursors, reads)
        with ExitStack() as resources:
            events = None
            while spans := [(p, span) for p, each in reads.items() for span in each.backfill]:
                try:
                    with session.translating():
                        events = resources.enter_context(self._stored(spans))
                    break
                except GaplessError as error:
                    if not (damage := damage_in(error)):
                        raise
                    p = damage.partition
                    stays = replace(cursors[p], erasure=reads[p].cursor.erasure)
                    reads = reads | {p: PartitionRead(stays, trouble=damage.reason)}
            taken = found.taken({p: r.offsets for p, r in reads.items()}) if found else None
            yield Batch(reads, frames.union(self.spark, [taken, events]))

    def _with_erasures(
        self, cursors: PartitionCursors, reads: dict[int, PartitionRead]
    ) -> dict[int, PartitionRead]:
        """Notes in the cursors which erasures the store has carried out, before it is read."""
        stored, noted = erasures.progress(self.project.store.notes, self.log).partitions, {}
        for p, read in reads.items():
            from_kafka = [read.cursor.erasure] * bool(read.offsets)
            erasure = cursors[p].erasure_after(stored.get(p, 0), *from_kafka)
            noted[p] = replace(read, cursor=replace(read.cursor, erasure=erasure))
        return noted

    def _unless_damaged(self, partition: int, cursor: Cursor, read: PartitionRead) -> PartitionRead:
        """A cursor at a damaged row looks like one that is ahead of a rewound store."""
        if read.cursor.diverged:
            for ahead in rewinds.ahead(self.project.store, self.log, [(partition, cursor)]):
                if ahead.damage:
                    return PartitionRead(replace(cursor, diverged=False), trouble=ahead.damage)
        return read

    def _stored(self, spans: list[tuple[int, range]]) -> AbstractContextManager[frames.Events]:
        if sum(len(span) for _, span in spans) > FEW:
            events = frames.from_store(self.spark, self.project.store_url, self.log, spans)
            return frames.pinned(events, eager=True)
        reads = (self.project.store.read(self.log, p, s.start - 1, s[-1]) for p, s in spans)
        return nullcontext(frames.table([event for read in reads for event in read]))
