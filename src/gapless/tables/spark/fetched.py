"""Spark tasks that fetch a log's records, hash them and decode them, all as Arrow.

The JVM gets only the columns that a query reads. An accumulator brings the number of records and
their hashes to the driver. Spark may count a task twice, which fails the check and does no harm.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import TypeAlias
from uuid import uuid4

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark import Accumulator, AccumulatorParam, SparkContext
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema

from gapless.errors import Rejected
from gapless.kafka import record_columns
from gapless.kafka.fetching import Fetcher
from gapless.schema.decoding import PROBLEM
from gapless.store import arrow

Sums: TypeAlias = dict[str, dict[str, int]]
"""By read, the `count` of its records and the exclusive or of their `hashes`."""
Decode: TypeAlias = Callable[[pa.Table], pa.Table]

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
        self, spark: SparkSession, decode: Decode = pa.table, read: Collection[str] | None = None
    ) -> tuple[DataFrame, Callable[[], Mapping[str, int] | None]]:
        """Return the decoded events, and what gives their sums after one action."""
        context, name = spark.sparkContext, uuid4().hex
        count = sum(len(span.offsets) for span in self.spans)
        size = max(_LEAST_PER_TASK, -(-count // context.defaultParallelism))
        pieces = [
            (span, span.offsets[start : start + size])
            for span in self.spans
            for start in range(0, len(span.offsets), size)
        ]
        decode = decode if read is None else partial(_narrowed, decode, {*read, PROBLEM})
        sums, schema = _accumulator(context), decode(arrow.SCHEMA.empty_table()).schema
        work = partial(self._read, pieces, decode, sums, name)
        indexes = spark.range(len(pieces), numPartitions=len(pieces))
        frame = indexes.mapInArrow(work, from_arrow_schema(schema, True).toNullable())
        return frame, partial(sums.value.pop, name, None)

    def _read(
        self,
        pieces: list[tuple[Span, range]],
        decode: Decode,
        sums: "Accumulator[Sums]",
        name: str,
        indexes: Iterable[pa.RecordBatch],
    ) -> Iterator[pa.RecordBatch]:
        for span, offsets in (pieces[n] for batch in indexes for n in batch["id"].to_pylist()):
            batches = self.fetcher.batches(self.topic, span.partition, offsets)
            for columns in record_columns.read(batches, offsets):
                events = self._events(span, columns)
                hashes = int(np.bitwise_xor.reduce(arrow.hashes(events)))
                sums.add({name: {"count": events.num_rows, "hashes": hashes}})
                yield from decode(pa.table(events)).to_batches()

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


def _narrowed(decode: Decode, names: Collection[str], events: pa.Table) -> pa.Table:
    rows = decode(events)
    return rows.select([name for name in rows.column_names if name in names])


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
