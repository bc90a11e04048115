"""Fetches a log's records from Kafka as Arrow, in Spark's tasks, and hashes them there.

An accumulator brings the number of records and their hashes to the driver. Spark may count a task
twice, which fails the check and does no harm.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import TypeAlias
from uuid import uuid4

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark import Accumulator, AccumulatorParam, SparkContext
from pyspark.sql import DataFrame, SparkSession

from gapless.errors import Rejected
from gapless.kafka import record_columns
from gapless.kafka.fetching import Fetcher
from gapless.store import arrow
from gapless.tables.spark import tasks

Sums: TypeAlias = dict[str, dict[str, int]]
"""By read, the `count` of its records and the exclusive or of their `hashes`."""

_LEAST_PER_TASK = 50_000


@dataclass(frozen=True)
class Span:
    """Records that are taken to be a partition's next events."""

    partition: int
    offsets: range
    shift: int
    """What is added to an offset to give the position."""
    erasure: int
    """The last erasure that each record must reflect."""


@dataclass(frozen=True)
class Fetched:
    fetcher: Fetcher
    topic: str
    spans: list[Span]
    most_bytes: int
    """The limit for each payload."""

    def frame(
        self, spark: SparkSession, decoding: tasks.Decoding | None
    ) -> tuple[DataFrame, Callable[[], Mapping[str, int] | None]]:
        """Return the events, and what gives their sums after one action."""
        sums, name = _accumulator(spark.sparkContext), uuid4().hex
        count = sum(len(span.offsets) for span in self.spans)
        size = max(_LEAST_PER_TASK, -(-count // spark.sparkContext.defaultParallelism))
        pieces = [
            partial(self._read, span, span.offsets[start : start + size], sums, name)
            for span in self.spans
            for start in range(0, len(span.offsets), size)
        ]
        return tasks.frame(spark, pieces, len(pieces), decoding), partial(
            sums.value.pop, name, None
        )

    def _read(
        self, span: Span, offsets: range, sums: "Accumulator[Sums]", name: str
    ) -> Iterator[pa.RecordBatch]:
        batches = self.fetcher.batches(self.topic, span.partition, offsets)
        for columns in record_columns.read(batches, offsets):
            events = self._events(span, columns)
            hashes = int(np.bitwise_xor.reduce(arrow.hashes(events)))
            sums.add({name: {"count": events.num_rows, "hashes": hashes}})
            yield events

    def _events(self, span: Span, columns: dict[str, pa.Array]) -> pa.RecordBatch:
        is_large = pc.max(pc.binary_length(columns["payload"])).as_py() > self.most_bytes
        if is_large or pc.min(columns["erasure"]).as_py() < span.erasure:
            raise Rejected("A record is too large, or from before an erasure.")
        count = len(columns["offset"])
        columns |= {
            "partition": pa.repeat(span.partition, count),
            "position": pc.add(columns["offset"], span.shift),
            "checksum": pa.nulls(count),
        }
        arrays = [columns[field.name].cast(field.type) for field in arrow.SCHEMA]
        return pa.record_batch(arrays, schema=arrow.SCHEMA)


class _Adding(AccumulatorParam[Sums]):
    def zero(self, value: Sums) -> Sums:
        return {}

    def addInPlace(self, value1: Sums, value2: Sums) -> Sums:
        for name, more in value2.items():
            own = value1.setdefault(name, {"count": 0, "hashes": 0})
            own["count"] += more["count"]
            own["hashes"] ^= more["hashes"]
        return value1


@cache  # PySpark keeps every accumulator for ever, so all reads share one
def _accumulator(context: SparkContext) -> "Accumulator[Sums]":
    return context.accumulator({}, _Adding())
