"""Chooses the offsets that a batch reads from a log's topic, within its limits, and reads them."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager

from pyspark.sql import SparkSession

from gapless.kafka.log_topic import LogTopic
from gapless.kafka.offset_history import OffsetWindow, lengthened, open_windows
from gapless.projector.inputs import records
from gapless.projector.inputs.optimistic_batch import fair_cap
from gapless.projector.inputs.records import FEW, Fetched, Headers, JoinedRecords, Records
from gapless.projector.inputs.sequence_check import is_inside_append
from gapless.tables.models.cursor import PartitionCursors

Windows = dict[int, OffsetWindow]


class WindowReader:
    """Kafka cannot say how many bytes a range holds, so this remembers the last records' sizes."""

    def __init__(
        self, spark: SparkSession, topic: LogTopic, batch_bytes: int, look_back: bool
    ) -> None:
        self._spark, self._topic, self._look_back = spark, topic, look_back
        self._batch_bytes, self.optimistic_bytes = batch_bytes, 4 * batch_bytes
        self._record_bytes = self._largest = 0

    @contextmanager
    def read(self, cursors: PartitionCursors, events: int) -> Iterator[tuple[Windows, Records]]:
        """Read about so many events. A read that proves too large is repeated with fewer."""
        while True:
            limit = self._partition_limit(events, len(cursors))
            windows = self._open(cursors, limit)
            spans = {p: window.offsets for p, window in windows.items() if window.offsets}
            with records.read(self._spark, self._topic, spans) as found:
                if spans:
                    self._record_bytes = found.size // sum(map(len, spans.values()))
                    self._largest = found.largest
                is_small = found.size <= 2 * self._batch_bytes
                if is_small or self._partition_limit(events, len(cursors)) >= limit:
                    with self._whole_appends(cursors, windows, found, limit) as whole:
                        yield whole
                    return

    def plan_optimistic(
        self, cursors: PartitionCursors, events: int, is_shared: bool
    ) -> tuple[Windows, Headers] | None:
        """Return large windows and the last headers of those with records, or None if few wait."""
        while True:
            limit = self._optimistic_limit(events)
            if is_shared:
                windows = self._open(cursors, max(1, limit // len(cursors)), aligned=True)
            else:
                windows = self._open(cursors, limit)
                if sum(sizes := [len(window.offsets) for window in windows.values()]) > limit:
                    windows = self._open(cursors, fair_cap(sizes, limit))
            spans = {p: window.offsets for p, window in windows.items() if window.offsets}
            if sum(map(len, spans.values())) <= FEW:
                return None
            last = self._last_headers(spans)
            if self._optimistic_limit(events) >= limit:
                return windows, last

    @contextmanager
    def _whole_appends(
        self, cursors: PartitionCursors, windows: Windows, found: Records, limit: int
    ) -> Iterator[tuple[Windows, Records]]:
        """Extend each window that ends inside its first append, and read no record twice."""
        parts = [found]
        with ExitStack() as stack:
            while short := {
                p: window
                for p, window in windows.items()
                if not window.reaches_end and is_inside_append(cursors[p], found.headers.get(p, ()))
            }:
                more = max(limit, *(len(window.offsets) // 4 for window in short.values()))
                if not (longer := lengthened(self._topic, short, more)):
                    break
                spans = {p: range(short[p].offsets.stop, w.offsets.stop) for p, w in longer.items()}
                parts.append(stack.enter_context(records.read(self._spark, self._topic, spans)))
                windows, found = windows | longer, JoinedRecords(self._spark, parts)
            yield windows, found

    def _open(self, cursors: PartitionCursors, limit: int, aligned: bool = False) -> Windows:
        known = {partition: cursor.offset_history for partition, cursor in cursors.items()}
        return open_windows(self._topic, known, limit, look_back=self._look_back, aligned=aligned)

    def _partition_limit(self, events: int, partitions: int) -> int:
        fitting = self._batch_bytes // max(1, self._record_bytes)
        return max(1, min(events, fitting) // partitions)

    def _optimistic_limit(self, events: int) -> int:
        """Such a batch is not retried smaller, so allow for twice the largest recent record."""
        return max(1, min(events, self.optimistic_bytes // (2 << self._largest.bit_length())))

    def _last_headers(self, spans: Mapping[int, range]) -> Headers:
        """Read back to the end of an append, if one is near. This also samples record sizes."""
        ends = self._topic.read({p: span[-1:] for p, span in spans.items()})
        sample = Fetched(ends, self._topic.identity)
        self._largest = max(self._largest, sample.largest)
        last = {partition: sample.headers.get(partition, []) for partition in spans}
        unfinished = {p: spans[p][-FEW:] for p, h in last.items() if h and not h[0].ends_append}
        return last | self._topic.record_headers(unfinished)
