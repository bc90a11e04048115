"""The readers of a log's topic: one has only Kafka, and one backfills from the store."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass

from msgspec.structs import replace

from gapless.core.events import Head
from gapless.kafka.log_topic import LogTopic
from gapless.kafka.offset_history import OffsetWindow
from gapless.kafka.record_format import RecordHeader, record_hash
from gapless.kafka.tail import Tail
from gapless.projector.inputs import sequence_check
from gapless.projector.inputs.optimistic_batch import OptimisticBatch, expected_reads
from gapless.projector.inputs.reader import Batch, Reader, StoreReader
from gapless.projector.inputs.records import FEW, Fetched, Headers, Records
from gapless.projector.inputs.sequence_check import Backfill, PartitionRead
from gapless.projector.inputs.windows import WindowReader, Windows
from gapless.store import identity
from gapless.store.relay.progress import ProgressStore
from gapless.tables.models.cursor import Cursor, PartitionCursors

Check = Callable[[int, OffsetWindow, list[RecordHeader]], PartitionRead]
"""Runs the sequence check on one partition's window."""

_TAIL_SECONDS = 0.25
_SILENCE_SECONDS = 1.0
"""How long a partition may deliver nothing at the tail while others do."""


@dataclass
class KafkaReader(Reader):
    """Reads a log without its store, so a gap holds the partition until the relay fills it."""

    _looks_back = True

    def __post_init__(self) -> None:
        self._topic = LogTopic(self.project.kafka, self.project.settings.topic(self.log))
        size = self.settings.batch_bytes
        self._windows = WindowReader(self.spark, self._topic, size, self._looks_back)
        self._may_be_behind = True

    def partitions(self) -> int:
        return len(self._topic.extent().offsets)

    def close(self) -> None:
        self._topic.close()

    def optimistic_batch(
        self, cursors: PartitionCursors, *, is_cached: bool, is_shared: bool
    ) -> OptimisticBatch | None:
        if not (self._may_be_behind and cursors):
            return None
        check, topic = self._checker(cursors), self._topic
        most = self._budget if is_cached else self.settings.batch_events
        if not (planned := self._windows.plan_optimistic(cursors, most, is_shared)):
            return None
        windows, last = planned
        self._identify(last)
        idle = {p: check(p, window, []) for p, window in windows.items() if not window.offsets}
        found = expected_reads(cursors, windows, last, topic.identity, self._is_stored)
        if not found or any(read.backfill for read in idle.values()):
            return None
        reads, spans, most_bytes = idle | found[0], found[1], self._windows.optimistic_bytes
        return OptimisticBatch(topic.kafka, topic.name, cursors, reads, spans, most_bytes)

    @contextmanager
    def read(self, cursors: PartitionCursors) -> Iterator[Batch]:
        if not cursors:
            yield Batch({})
            return
        check = self._checker(cursors)
        with (
            self._windows.read(cursors, self._budget) as (windows, found),
            self._checked(cursors, check, windows, found) as batch,
        ):
            self._may_be_behind = batch.records > FEW
            yield batch

    @contextmanager
    def _checked(
        self, cursors: PartitionCursors, check: Check, windows: Windows, found: Records
    ) -> Iterator[Batch]:
        self._identify(found.headers)
        reads = {p: check(p, window, found.headers.get(p, [])) for p, window in windows.items()}
        if self._is_replaced(windows, found.headers):
            reads |= {
                p: replace(read, cursor=replace(read.cursor, diverged=True))
                for p, read in reads.items()
                if read.cursor.head.position
            }
        with self._batch(cursors, reads, found) as batch:
            yield Batch(batch.reads, batch.events, sum(map(len, found.headers.values())))

    def _batch(
        self, cursors: PartitionCursors, reads: dict[int, PartitionRead], found: Records
    ) -> AbstractContextManager[Batch]:
        return nullcontext(Batch(reads, found.taken({p: r.offsets for p, r in reads.items()})))

    def _identify(self, headers: Headers) -> None:
        """Follow the log that the topic began with, unless the cursors have named one."""
        if not self._topic.identity and any(h.identity for each in headers.values() for h in each):
            self._topic.identity = self._topic.owner()

    def _is_replaced(self, windows: Windows, headers: Headers) -> bool:
        """Whether another log has taken the topic. It may show only where ours had no event."""
        own = self._topic.identity
        firsts = (h for p, window in windows.items() if window.is_first for h in headers.get(p, ()))
        if not own or all(header.identity in ("", own) for header in firsts):
            return False
        return not any(h.may_be_of(own) for h in self._topic.first_record_headers().values())

    def _is_stored(self, partition: int, head: Head) -> bool:
        return True

    def _checker(self, cursors: PartitionCursors) -> Check:
        self._topic.identity = next(filter(None, (c.identity for c in cursors.values())), "")

        def check(
            partition: int, window: OffsetWindow, headers: list[RecordHeader]
        ) -> PartitionRead:
            cursor = cursors[partition]
            own = cursor.identity or self._topic.identity
            if self.settings.start == "earliest" and not cursor.head.position:
                if not (first := next((each for each in headers if each.may_be_of(own)), None)):
                    cursor = Cursor(offset_history=window.read_to(0))
                    return PartitionRead(cursor, has_more=not window.reaches_end)
                head = Head.before(first.position, first.event_hash, first.checksum)
                cursor = Cursor(head, cursor.offset_history, first.epoch, origin=head.position)
            return sequence_check.without_store(cursor, window, headers, own)

        return check


@dataclass
class BackfillingReader(KafkaReader):
    """Reads a log from Kafka, checks it against the store, and backfills what Kafka lacks."""

    relay_is_away: Callable[[], bool]
    _looks_back = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._stored = StoreReader(self.project, self.spark, self.log, self.settings)
        self._tail = Tail(self._topic.kafka, self._topic.name)
        self._silent_since: dict[int, float] = {}

    def partitions(self) -> int:
        return self._stored.partitions()

    def close(self) -> None:
        super().close()
        self._tail.close()

    def optimistic_batch(
        self, cursors: PartitionCursors, *, is_cached: bool, is_shared: bool
    ) -> OptimisticBatch | None:
        self._may_be_behind = sum(self._lags(cursors).values()) > FEW
        if batch := super().optimistic_batch(cursors, is_cached=is_cached, is_shared=is_shared):
            self._tail.close()
        return batch

    @contextmanager
    def read(self, cursors: PartitionCursors) -> Iterator[Batch]:
        lags = self._lags(cursors)
        if lags and (arrived := self._from_tail(cursors, lags)):
            with self._checked(cursors, self._checker(cursors, at_tail=True), *arrived) as batch:
                for partition, read in batch.reads.items():
                    if read.cursor.head != cursors[partition].head:
                        self._silent_since.pop(partition, None)
                yield batch
            return
        self._silent_since.clear()
        with super().read({partition: cursors[partition] for partition in lags}) as batch:
            yield batch

    def _lags(self, cursors: PartitionCursors) -> dict[int, int]:
        """Return the lag of each partition that differs from the store's head, or is held."""
        heads = self._stored.heads()
        return {
            p: heads[p].position - cursor.head.position
            for p, cursor in cursors.items()
            if cursor.head != heads[p] or cursor.hold
        }

    def _from_tail(
        self, cursors: PartitionCursors, lags: Mapping[int, int]
    ) -> tuple[Windows, Records] | None:
        """Poll for new records without listing offsets. The store backfills what this misses."""
        now, most = time.monotonic(), min(FEW, self.settings.batch_events)
        silence = max(now - self._silent_since.setdefault(p, now) for p in lags)
        known = {p: cursor.offset_history for p, cursor in cursors.items()}
        is_steady = all(known[p].topic_id and not cursors[p].hold for p in lags)
        is_steady = is_steady and bool(self._topic.identity)
        if not is_steady or sum(lags.values()) > most or silence > _SILENCE_SECONDS:
            return None
        offsets = {p: history.last.resume for p, history in known.items()}
        arrived = self._tail.take(offsets, _TAIL_SECONDS, most)
        found = Fetched(arrived, self._topic.identity)
        windows = {
            p: OffsetWindow(
                known[p], range(offsets[p], last.offset() + 1), record_hash(last), False
            )
            for p, last in found.last.items()
            if known[p].topic_id and last.offset() > known[p].last.offset
        }
        self._silent_since = {p: self._silent_since[p] for p in lags}
        return (windows, found) if windows else None

    def _batch(
        self, cursors: PartitionCursors, reads: dict[int, PartitionRead], found: Records
    ) -> AbstractContextManager[Batch]:
        return self._stored.batch(cursors, reads, found)

    def _identify(self, headers: Headers) -> None:
        """The store names the log, so the records have no say."""

    def _is_replaced(self, windows: Windows, headers: Headers) -> bool:
        return False  # the store shows that

    def _is_stored(self, partition: int, head: Head) -> bool:
        return self._stored.history(partition).has(head)

    def _checker(self, cursors: PartitionCursors, *, at_tail: bool = False) -> Check:
        store, stored = self.project.store, self._stored
        if not at_tail:
            self._topic.identity = identity.load(store.notes, self.log).id
        # Read before Kafka is: what was verified by now is in the windows, or else it is lost.
        owed = {} if at_tail else ProgressStore(store, self.log).load().verified
        if self.relay_is_away():
            owed = {partition: head.position for partition, head in stored.heads().items()}
        epoch, budget = store.log(self.log).epoch, stored.share(self._budget)

        def check(p: int, window: OffsetWindow, headers: list[RecordHeader]) -> PartitionRead:
            fill = Backfill(stored.history(p), epoch, owed.get(p, 0), budget, self._topic.identity)
            return sequence_check.with_store(cursors[p], window, headers, fill)

        return check
