"""Reads a large batch in one pass over Kafka, assuming its records are exactly the next events.

The last record of each partition says what the checksum must be there. Spark combines the event
hashes while it runs the query, and the result is committed only if count and checksum match.
Otherwise the batch is read again and goes through the sequence check, record by record.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from operator import xor
from typing import TypeAlias

from msgspec.structs import replace
from pyspark.sql import DataFrame, Observation, SparkSession
from pyspark.sql.functions import expr

from gapless.core.events import Head
from gapless.kafka.fetching import Fetcher
from gapless.kafka.offset_history import OffsetWindow
from gapless.kafka.record_format import RecordHeader
from gapless.projector.inputs.sequence_check import PartitionRead
from gapless.tables.models.cursor import Cursor, PartitionCursors
from gapless.tables.spark import frames
from gapless.tables.spark.fetched import Fetched, Span
from gapless.tables.spark.tasks import Decoding

_REPORT_SECONDS = 10.0


@dataclass(frozen=True)
class OptimisticBatch:
    kafka: Mapping[str, str]
    topic: str
    before: PartitionCursors
    reads: dict[int, PartitionRead]
    spans: Mapping[int, range]
    most_bytes: int
    """The limit for all payloads. A record that exceeds its even share fails the batch."""

    @property
    def count(self) -> int:
        return sum(map(len, self.spans.values()))

    @property
    def shifts(self) -> dict[int, int]:
        """By partition, what is added to a record's offset to give the position it must have."""
        return {p: self.before[p].head.position + 1 - span.start for p, span in self.spans.items()}

    @property
    def expected(self) -> dict[str, int]:
        """The number of records, and the exclusive or of their event hashes."""
        heads = [self.reads[p].cursor.head for p in self.spans]
        heads += [self.before[p].head for p in self.spans]
        return {"count": self.count, "hashes": reduce(xor, (head.checksum for head in heads))}

    def events(
        self, spark: SparkSession, decoding: Decoding | None = None
    ) -> tuple[DataFrame, Callable[[], bool]]:
        """Return the unchecked events and their check. Call the check after exactly one action."""
        if fetcher := Fetcher.of(self.kafka):
            events, sums = self._fetched(fetcher).frame(spark, decoding)
        else:
            events, sums = self._through_connector(spark)
            events = decoding.decoder.decode(events) if decoding else events
        return events, lambda: sums() == self.expected

    def _fetched(self, fetcher: Fetcher) -> Fetched:
        spans = [
            Span(p, offsets, self.shifts[p], self.reads[p].cursor.erasure)
            for p, offsets in self.spans.items()
        ]
        return Fetched(fetcher, self.topic, spans, self.most_bytes // self.count)

    def _through_connector(
        self, spark: SparkSession
    ) -> tuple[DataFrame, Callable[[], Mapping[str, int] | None]]:
        shifts = " ".join(f"WHEN {p} THEN {shift}L" for p, shift in self.shifts.items())
        unfit = [f"length(payload) > {self.most_bytes // self.count}"]
        erasures = {p: self.reads[p].cursor.erasure for p in self.spans}
        unfit += [f"(partition = {p} AND erasure < {n})" for p, n in erasures.items() if n]
        position = expr(
            f"IF({' OR '.join(unfit)}, raise_error('too large or from before an erasure'), "
            f"offset + CASE partition {shifts} END)"
        )
        records, sums = frames.from_kafka(spark, self.kafka, self.topic, self.spans), Observation()
        # Spark compiles the hash only outside `observe`.
        hashed = records.withColumn("position", position).selectExpr(
            "*", f"{frames.READ_EVENT_HASH} AS hash"
        )
        observed = hashed.observe(sums, expr("count(*) AS count"), expr("bit_xor(hash) AS hashes"))
        return observed.select(*frames.FIELDS), partial(_reported, sums)


@dataclass(frozen=True)
class StoredBatch:
    """An optimistic batch from the store. Its tasks verify the checksums, and fail on damage."""

    url: str
    log: str
    reads: dict[int, PartitionRead]

    @property
    def count(self) -> int:
        return sum(len(span) for each in self.reads.values() for span in each.backfill)

    def events(
        self, spark: SparkSession, decoding: Decoding | None = None
    ) -> tuple[DataFrame, Callable[[], bool]]:
        spans = [(p, span) for p, each in self.reads.items() for span in each.backfill]
        return frames.from_store(spark, self.url, self.log, spans, decoding), lambda: True


LargeBatch: TypeAlias = OptimisticBatch | StoredBatch


def _reported(sums: Observation) -> dict[str, int] | None:
    """`Observation.get` would wait for ever if Spark had dropped the report or read no record."""
    deadline, report = time.monotonic() + _REPORT_SECONDS, sums._jo.future()  # type: ignore[union-attr]
    while not report.isCompleted() and time.monotonic() < deadline:
        time.sleep(0.002)
    return sums.get if report.isCompleted() and sums._jo.getRow().size() else None  # type: ignore[union-attr]


def expected_reads(
    cursors: PartitionCursors,
    windows: Mapping[int, OffsetWindow],
    last: Mapping[int, Sequence[RecordHeader]],
    identity: str,
    is_stored: Callable[[int, Head], bool],
) -> tuple[dict[int, PartitionRead], dict[int, range]] | None:
    """Return an optimistic batch's reads and offsets, if all partitions' `last` headers fit."""
    reads, spans = {}, {}
    for p, headers in last.items():
        own = [header for header in headers if header.may_be_of(identity)]
        found = _expected_read(cursors[p], windows[p], own)
        if not (found and is_stored(p, found[0].cursor.head)):
            return None
        reads[p], spans[p] = found
    return reads, spans


def _expected_read(
    cursor: Cursor, window: OffsetWindow, last: Sequence[RecordHeader]
) -> tuple[PartitionRead, range] | None:
    """Return a partition's read and its offsets, assuming that `last` ends a flawless window."""
    end = next((header for header in reversed(last) if header.ends_append), None)
    if end is None or cursor.hold or cursor.epoch not in (0, end.epoch):
        return None
    offsets = range(window.offsets.start, end.offset + 1)
    if end.position - cursor.head.position != len(offsets):
        return None
    offset_history = window.read_to(end.position, offsets.stop)
    head = Head(end.position, end.checksum)
    after = replace(cursor, head=head, offset_history=offset_history, epoch=end.epoch, missed=False)
    erasure, seen = cursor.erasure_after(end.erasure), max(cursor.erasure_seen, end.erasure)
    identity = end.identity or cursor.identity
    after = replace(after, identity=identity, erasure=erasure, erasure_seen=seen)
    return PartitionRead(after, has_more=not window.reaches_end), offsets


def fair_cap(sizes: Sequence[int], limit: int) -> int:
    """Return the cap that fits sizes into `limit`, giving long ones what short ones leave."""
    for done, size in enumerate(sorted(sizes)):
        if size > (even := limit // (len(sizes) - done)):
            return max(1, even)
        limit -= size
    return max(sizes, default=1)
