"""Reads the records of a batch's windows once, with their headers for the sequence check.

The driver fetches a small number itself, since starting Spark's consumers would take longer than
the rest of the batch. Either way, Spark runs the query.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from gapless.core.events import StoredEvent, event_hash, runs
from gapless.errors import Denied, GaplessError, Unavailable
from gapless.kafka import record_format
from gapless.kafka.log_topic import LogTopic
from gapless.kafka.record_format import RecordHeader
from gapless.tables.spark import frames, session
from gapless.tables.spark.frames import READ_EVENT_HASH, Events

Headers = Mapping[int, list[RecordHeader]]
"""By partition, in the order of their offsets."""

FEW, FEW_BYTES = 5_000, 8_000_000
_HEADER = (
    "offset",
    "epoch",
    "position",
    "checksum",
    "ends_append",
    "identity",
    READ_EVENT_HASH,
    "erasure",
)


class Records(ABC):
    headers: dict[int, list[RecordHeader]]
    size: int
    """The bytes of all payloads."""
    largest: int

    @abstractmethod
    def taken(self, offsets: Mapping[int, Sequence[int]]) -> Events | None: ...


class Fetched(Records):
    def __init__(self, messages: Iterable[Any], identity: str) -> None:
        """Stop early after more than `FEW_BYTES` of payloads."""
        self.size, self.largest = 0, 0
        self.headers = {}
        self.last: dict[int, Any] = {}
        self._events: dict[tuple[int, int], StoredEvent] = {}
        for message in messages:
            partition, offset = message.partition(), message.offset()
            self.last[partition] = message
            if found := record_format.read(message, identity):
                of_log, epoch, event = found
                self._events[partition, offset] = event
                fields = event.position, event.checksum, event.ends_append
                erasure = record_format.erasure(message)
                header = RecordHeader(offset, epoch, *fields, of_log, event_hash(event), erasure)
                self.headers.setdefault(partition, []).append(header)
                self.size += len(event.payload)
                self.largest = max(self.largest, len(event.payload))
            if self.size > FEW_BYTES:
                return

    def taken(self, offsets: Mapping[int, Sequence[int]]) -> Events | None:
        events = [self._events[p, offset] for p, each in offsets.items() for offset in each]
        return frames.table(events) if events else None


class _Pinned(Records):
    def __init__(self, frame: DataFrame) -> None:
        events = frame.where("position IS NOT NULL")
        described = events.selectExpr(*_HEADER, "partition", "length(payload) AS size")
        with reading_kafka(Denied):
            *fields, partitions, sizes = (each.to_pylist() for each in described.toArrow().columns)
        self._frame, self.size, self.largest = frame, sum(sizes), max(sizes, default=0)
        self.headers = {}
        for partition, header in zip(partitions, map(RecordHeader, *fields), strict=True):
            self.headers.setdefault(partition, []).append(header)

    def taken(self, offsets: Mapping[int, Sequence[int]]) -> DataFrame | None:
        spans = [(p, run) for p, each in offsets.items() for run in runs(sorted(each))]
        if not spans:
            return None
        if len(spans) <= 64:
            tests = (f"partition = {p} AND offset BETWEEN {r[0]} AND {r[-1]}" for p, r in spans)
            return self._frame.where(" OR ".join(tests)).select(*frames.FIELDS)
        wanted = [{"partition": p, "offset": offset} for p, run in spans for offset in run]
        return frames.matching(self._frame, pa.Table.from_pylist(wanted)).select(*frames.FIELDS)


class JoinedRecords(Records):
    """Presents several reads of consecutive offsets as one."""

    def __init__(self, spark: SparkSession, parts: Sequence[Records]) -> None:
        self._spark, self._parts = spark, parts
        self.size = sum(part.size for part in parts)
        self.largest = max(part.largest for part in parts)
        self.headers = {}
        for partition, headers in (each for part in parts for each in part.headers.items()):
            self.headers.setdefault(partition, []).extend(headers)

    def taken(self, offsets: Mapping[int, Sequence[int]]) -> Events | None:
        wanted, found = {partition: set(each) for partition, each in offsets.items()}, []
        for part in self._parts:
            own = {
                p: [header.offset for header in headers if header.offset in wanted.get(p, ())]
                for p, headers in part.headers.items()
            }
            found.append(part.taken(own))
        return frames.union(self._spark, found)


@contextmanager
def read(spark: SparkSession, topic: LogTopic, spans: Mapping[int, range]) -> Iterator[Records]:
    if sum(map(len, spans.values())) <= FEW:
        fetched = Fetched(topic.read(spans), topic.identity)
        if fetched.size <= FEW_BYTES:
            yield fetched
            return
    with frames.pinned(frames.from_kafka(spark, topic.kafka, topic.name, spans)) as frame:
        yield _Pinned(frame)


@contextmanager
def reading_kafka(*permanent: type[GaplessError]) -> Iterator[None]:
    """Report a failed Spark job that only reads Kafka as an outage, except for these errors."""
    try:
        with session.translating():
            yield
    except GaplessError as error:
        if isinstance(error, permanent) or session.has_died():
            raise
        raise Unavailable(f"Spark could not read Kafka. {error}") from error
