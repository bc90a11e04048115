"""Reads events in Spark's Python tasks, and decodes them there before the JVM sees them."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema

from gapless.schema.decoding import PROBLEM, Decoder
from gapless.store import arrow

Piece: TypeAlias = Callable[[], Iterable[pa.RecordBatch]]
"""It reads some events, with the columns of `StoredEvent`. It is sent to an executor."""


@dataclass(frozen=True)
class Decoding:
    decoder: Decoder
    read: Collection[str] | None = None
    """The columns that are needed besides `PROBLEM`, if not all. The others are still checked."""


def frame(
    spark: SparkSession, pieces: Sequence[Piece], tasks: int, decoding: Decoding | None
) -> DataFrame:
    if decoding and not (decode := decoding.decoder.for_tasks):
        return decoding.decoder.decode(frame(spark, pieces, tasks, None))
    finish = partial(_decoded, decode, decoding.read) if decoding and decode else pa.table
    return finished(spark, pieces, tasks, finish)


def finished(
    spark: SparkSession, pieces: Sequence[Piece], tasks: int, finish: Callable[[pa.Table], pa.Table]
) -> DataFrame:
    schema = from_arrow_schema(finish(arrow.SCHEMA.empty_table()).schema, True).toNullable()
    indexes = spark.range(len(pieces), numPartitions=tasks)
    return indexes.mapInArrow(partial(_run, pieces, finish), schema)


def _run(
    pieces: Sequence[Piece],
    finish: Callable[[pa.Table], pa.Table],
    indexes: Iterable[pa.RecordBatch],
) -> Iterator[pa.RecordBatch]:
    for index in (index for batch in indexes for index in batch["id"].to_pylist()):
        for events in pieces[index]():
            yield from finish(pa.table(events)).to_batches()


def _decoded(
    decode: Callable[[pa.Table], pa.Table], read: Collection[str] | None, events: pa.Table
) -> pa.Table:
    rows = decode(events)
    return rows.select([n for n in rows.column_names if read is None or n in (*read, PROBLEM)])
