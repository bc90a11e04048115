"""Gets a round's events from Kafka, and from the store where Kafka lacks them."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

from pyspark.sql import SparkSession

from gapless.core.events import Head
from gapless.core.settings import ProjectionSettings
from gapless.kafka import record_format
from gapless.kafka.log_topic import LogTopic
from gapless.kafka.offset_history import Window, lengthened, open_windows
from gapless.kafka.record_format import RecordHeader
from gapless.kafka.tail import Tail
from gapless.projector.inputs import records, sequence_check
from gapless.projector.inputs.optimistic_batch import OptimisticBatch, fair_cap, landings
from gapless.projector.inputs.reader import Batch, StoreReader
from gapless.projector.inputs.records import FEW, Fetched, JoinedRecords, Records
from gapless.projector.inputs.sequence_check import PartitionRead
from gapless.store import identity
from gapless.store.relay.progress import ProgressStore
from gapless.tables.context import ProjectContext
from gapless.tables.models.cursor import Cursor

Decide = Callable[[int, Cursor, Window, list[RecordHeader]], PartitionRead]

_TAIL_SECONDS = 0.25
_PATIENCE_SECONDS = 1.0
"""How long a partition may bring nothing at the tail while others do."""


class KafkaReader(StoreReader):
    def __init__(
        self,
        project: ProjectContext,
        spark: SparkSession,
        log: str,
        settings: ProjectionSettings,
        relay_is_away: Callable[[], bool] = lambda: False,
    ) -> None:
        super().__init__(project, spark, log, settings)
        self._topic = LogTopic(project.kafka, project.settings.topic(log))
        self._tail = Tail(self._topic.kafka, self._topic.name)
        self._relay_is_away = relay_is_away
        self._record_bytes = self._largest = 0
        self._may_be_behind = True
        self._silent_since: dict[int, float] = {}

    def partitions(self) -> int:
        has_store = self._project.has_store
        return super().partitions() if has_store else len(self._topic.extent().offsets)

    def close(self) -> None:
        self._topic.close()
        self._tail.close()

    def optimistic_batch(
        self, cursors: Mapping[int, Cursor], *, is_held: bool, is_shared: bool
    ) -> OptimisticBatch | None:
        project = self._project
        if project.has_store:
            self._may_be_behind = sum(self._lags(cursors).values()) > FEW
        if not (self._may_be_behind and cursors):
            return None
        decide, most = (
            self._decider(cursors),
            self._budget if is_held else self._settings.batch_events,
        )
        while True:
            limit = self._optimistic_batch_limit(most)
            windows = self._optimistic_batch_windows(cursors, limit, is_shared)
            spans = {p: window.offsets for p, window in windows.items() if window.offsets}
            if sum(map(len, spans.values())) <= FEW:
                return None
            last = self._last_record_headers(spans)
            if self._optimistic_batch_limit(most) >= limit:
                break
        self._identify(cursors, last)
        idle = {p: decide(p, cursors[p], w, []) for p, w in windows.items() if p not in spans}
        found = landings(cursors, windows, last, self._topic.identity, self._is_stored)
        if not found or any(reading.backfill for reading in idle.values()):
            return None
        readings, spans = idle | found[0], found[1]
        self._tail.close()
        return OptimisticBatch(
            self._topic.kafka,
            self._topic.name,
            cursors,
            readings,
            spans,
            self._optimistic_batch_bytes,
        )

    @contextmanager
    def read(self, cursors: Mapping[int, Cursor]) -> Iterator[Batch]:
        if self._project.has_store:
            lags = self._lags(cursors)
            if lags and (arrived := self._from_tail(cursors, lags)):
                with self._decided(
                    cursors, self._decider(cursors, at_tail=True), *arrived
                ) as batch:
                    for partition, reading in batch.readings.items():
                        if reading.cursor.head != cursors[partition].head:
                            self._silent_since.pop(partition, None)
                    yield batch
                return
            cursors = {partition: cursors[partition] for partition in lags}
        self._silent_since.clear()
        if not cursors:
            yield Batch({})
            return
        decide = self._decider(cursors)
        with (
            self._read_windows(cursors) as (windows, found),
            self._decided(cursors, decide, windows, found) as batch,
        ):
            self._may_be_behind = batch.records > FEW
            yield batch

    @contextmanager
    def _decided(
        self,
        cursors: Mapping[int, Cursor],
        decide: Decide,
        windows: Mapping[int, Window],
        found: Records,
    ) -> Iterator[Batch]:
        self._identify(cursors, record_headers := found.record_headers)
        readings = {
            p: decide(p, cursors[p], windows[p], record_headers.get(p, [])) for p in windows
        }
        with self._batch(cursors, readings, found) as batch:
            yield Batch(batch.readings, batch.events, sum(map(len, record_headers.values())))

    def _lags(self, cursors: Mapping[int, Cursor]) -> dict[int, int]:
        """Of the partitions that are not level with the store, or are held."""
        heads = self._heads()
        return {
            p: heads[p].position - cursor.head.position
            for p, cursor in cursors.items()
            if cursor.head != heads[p] or cursor.hold
        }

    def _from_tail(
        self, cursors: Mapping[int, Cursor], lags: Mapping[int, int]
    ) -> tuple[dict[int, Window], Records] | None:
        """What has just come, with no question to the brokers. The store mends what this misses."""
        now, most = time.monotonic(), min(FEW, self._settings.batch_events)
        silence = max(now - self._silent_since.setdefault(p, now) for p in lags)
        is_steady = all(cursors[p].offset_history.topic_id and not cursors[p].hold for p in lags)
        is_steady = is_steady and bool(self._topic.identity)
        if not is_steady or sum(lags.values()) > most or silence > _PATIENCE_SECONDS:
            return None
        offsets = {p: cursor.offset_history.last.resume for p, cursor in cursors.items()}
        arrived = self._tail.take(offsets, _TAIL_SECONDS, most)
        found = Fetched(self._spark, arrived, self._topic.identity)
        windows = {
            p: Window(
                cursors[p].offset_history,
                range(offsets[p], last.offset() + 1),
                record_format.record_hash(last),
                False,
            )
            for p, last in found.last.items()
            if cursors[p].offset_history.topic_id
            and last.offset() > cursors[p].offset_history.last.offset
        }
        self._silent_since = {p: self._silent_since[p] for p in lags}
        return (windows, found) if windows else None

    def _identify(
        self, cursors: Mapping[int, Cursor], record_headers: Mapping[int, Sequence[RecordHeader]]
    ) -> None:
        """A reader without the store begins with the log that the topic began with."""
        is_unknown = not (self._project.has_store or self._topic.identity)
        if is_unknown and any(
            header.identity for each in record_headers.values() for header in each
        ):
            self._topic.identity = self._topic.owner()

    def _is_stored(self, partition: int, head: Head) -> bool:
        return not self._project.has_store or self._history(partition).has(head)

    def _decider(self, cursors: Mapping[int, Cursor], *, at_tail: bool = False) -> Decide:
        if not self._project.has_store:
            self._topic.identity = next(filter(None, (c.identity for c in cursors.values())), "")
            return self._without_store
        store = self._project.store
        if not at_tail:
            self._topic.identity = identity.load(store.notes, self._log).id
        # Read before Kafka is: what was verified by now is in the windows, or else it is lost.
        owed = {} if at_tail else ProgressStore(store, self._log).load().verified
        if self._relay_is_away():
            owed = {partition: head.position for partition, head in self._heads().items()}
        return partial(self._with_store, store.log(self._log).epoch, owed)

    def _with_store(
        self,
        epoch: int,
        owed: dict[int, int],
        partition: int,
        cursor: Cursor,
        window: Window,
        record_headers: list[RecordHeader],
    ) -> PartitionRead:
        history, budget = self._history(partition), self._share(self._budget)
        fill = sequence_check.Backfill(
            history, epoch, owed.get(partition, 0), budget, self._topic.identity
        )
        return sequence_check.with_store(cursor, window, record_headers, fill)

    def _without_store(
        self, _: int, cursor: Cursor, window: Window, record_headers: list[RecordHeader]
    ) -> PartitionRead:
        own = cursor.identity or self._topic.identity
        if self._settings.start == "earliest" and not cursor.head.position:
            if not (
                first := next((header for header in record_headers if header.may_be_of(own)), None)
            ):
                return PartitionRead(
                    Cursor(offset_history=window.read_to(0)), has_more=not window.reaches_end
                )
            head = Head.before(first.position, first.event_hash, first.checksum)
            cursor = Cursor(head, cursor.offset_history, first.epoch, origin=head.position)
        return sequence_check.without_store(cursor, window, record_headers, own)

    @contextmanager
    def _read_windows(
        self, cursors: Mapping[int, Cursor]
    ) -> Iterator[tuple[dict[int, Window], Records]]:
        """Kafka cannot say how many bytes a range holds, so one that proves too large is redone."""
        while True:
            limit = self._limit(self._budget, len(cursors))
            windows = self._windows(cursors, limit)
            spans = {p: window.offsets for p, window in windows.items() if window.offsets}
            with records.read(self._spark, self._topic, spans) as found:
                if spans:
                    self._record_bytes = found.size // sum(map(len, spans.values()))
                    self._largest = found.largest
                is_small = found.size <= 2 * self._settings.batch_bytes
                if is_small or self._limit(self._budget, len(cursors)) >= limit:
                    with self._whole_appends(cursors, windows, found, limit) as whole:
                        yield whole
                    return

    @contextmanager
    def _whole_appends(
        self, cursors: Mapping[int, Cursor], windows: dict[int, Window], found: Records, limit: int
    ) -> Iterator[tuple[dict[int, Window], Records]]:
        """Reads on where a window ends inside its first append, and reads no record again."""
        parts = [found]
        with ExitStack() as reads:
            while short := {
                p: window
                for p, window in windows.items()
                if not window.reaches_end
                and sequence_check.is_inside_append(cursors[p], found.record_headers.get(p, ()))
            }:
                more = max(limit, *(len(window.offsets) // 4 for window in short.values()))
                if not (longer := lengthened(self._topic, short, more)):
                    break
                spans = {p: range(short[p].offsets.stop, w.offsets.stop) for p, w in longer.items()}
                parts.append(reads.enter_context(records.read(self._spark, self._topic, spans)))
                windows, found = windows | longer, JoinedRecords(parts)
            yield windows, found

    def _windows(
        self, cursors: Mapping[int, Cursor], limit: int, *, aligned: bool = False
    ) -> dict[int, Window]:
        offset_histories = {
            partition: cursor.offset_history for partition, cursor in cursors.items()
        }
        look_back = not self._project.has_store
        return open_windows(
            self._topic, offset_histories, limit, look_back=look_back, aligned=aligned
        )

    def _limit(self, events: int, partitions: int) -> int:
        """For one partition."""
        fitting = self._settings.batch_bytes // max(1, self._record_bytes)
        return max(1, min(events, fitting) // partitions)

    @property
    def _optimistic_batch_bytes(self) -> int:
        return 4 * self._settings.batch_bytes

    def _optimistic_batch_limit(self, events: int) -> int:
        """A leap is not redone smaller, so it allows for twice the largest record seen lately."""
        size = 2 << self._largest.bit_length()
        return max(1, min(events, self._optimistic_batch_bytes // size))

    def _optimistic_batch_windows(
        self, cursors: Mapping[int, Cursor], limit: int, is_shared: bool
    ) -> dict[int, Window]:
        if is_shared:
            return self._windows(cursors, max(1, limit // len(cursors)), aligned=True)
        windows = self._windows(cursors, limit)
        sizes = [len(window.offsets) for window in windows.values()]
        return windows if sum(sizes) <= limit else self._windows(cursors, fair_cap(sizes, limit))

    def _last_record_headers(self, spans: Mapping[int, range]) -> dict[int, list[RecordHeader]]:
        """Back to the end of an append, if one is near. It also samples the records' size."""
        ends = self._topic.read({p: span[-1:] for p, span in spans.items()})
        sample = Fetched(self._spark, ends, self._topic.identity)
        self._largest = max(self._largest, sample.largest)
        last = {partition: sample.record_headers.get(partition, []) for partition in spans}
        unfinished = {p: spans[p][-FEW:] for p, m in last.items() if m and not m[0].ends_append}
        return last | self._topic.record_headers(unfinished)
