"""Reads a table's rows as a DataFrame, exactly as one snapshot of its database shows them."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema

from gapless.core.database import connect
from gapless.ops.audit.report import EXAMPLES
from gapless.tables.models.shape import Shape
from gapless.tables.models.table import ModelTable
from gapless.tables.spark import frames

_UNFIT = (ArithmeticError, IndexError, TypeError, ValueError, pa.ArrowException)
_PAGES_PER_TASK = 2_000


@dataclass(frozen=True)
class TableRows:
    rows: DataFrame
    """The rows, with the columns `c0`, `c1` and so on."""
    count: int
    unfit: int
    """Rows whose values are not of the columns' types, as SQLite lets anyone write."""
    unfit_rows: list[dict[str, Any]]


@contextmanager
def table_rows(
    spark: SparkSession, url: str, table: ModelTable, types: pa.Schema
) -> Iterator[TableRows]:
    """Read the table. Enter this inside a database snapshot, which may end before this does."""
    fields = [(f"c{index}", field.type) for index, field in enumerate(types)]
    schema = pa.schema([*fields, ("unfit", pa.string())])
    read = partial(_on_executors, url) if table.database.exports_snapshots else _through_file
    with read(spark, table, schema) as frame:
        count, unfit = frame.selectExpr("count(*)", "count(unfit)").collect()[0]
        examples = frame.select("unfit").dropna().limit(EXAMPLES).collect() if unfit else []
        fitting = frame.where("unfit IS NULL").drop("unfit")
        yield TableRows(fitting, count, unfit, [json.loads(text) for (text,) in examples])


@contextmanager
def _through_file(spark: SparkSession, table: ModelTable, schema: pa.Schema) -> Iterator[DataFrame]:
    """Copy the rows through a file, since no other process can join a snapshot of SQLite."""
    with TemporaryDirectory(prefix="gapless-audit-") as folder:
        file = Path(folder, "rows.parquet")
        with pq.ParquetWriter(file, schema) as writer:
            for rows in table.read():
                for batch in _batches(table, schema, rows):
                    writer.write_batch(batch)
        yield spark.read.parquet(str(file))


@contextmanager
def _on_executors(
    url: str, spark: SparkSession, table: ModelTable, schema: pa.Schema
) -> Iterator[DataFrame]:
    [(snapshot, pages)] = table.database.rows(
        "SELECT pg_export_snapshot(), "
        "pg_relation_size($1::regclass) / current_setting('block_size')::int",
        str(table),
    )
    tasks = pages // _PAGES_PER_TASK + 1
    work = partial(_read_pages, url, snapshot, table.name, table.shape, schema, tasks)
    indexes = spark.range(tasks, numPartitions=tasks)
    frame = indexes.mapInArrow(work, from_arrow_schema(schema, True))
    with frames.pinned(frame, eager=True) as fixed:
        yield fixed


def _read_pages(
    url: str,
    snapshot: str,
    name: str,
    shape: Shape,
    schema: pa.Schema,
    tasks: int,
    indexes: Iterable[pa.RecordBatch],
) -> Iterator[pa.RecordBatch]:
    with closing(connect(url)) as database, database.snapshot():
        database.execute(f"SET TRANSACTION SNAPSHOT '{snapshot}'")
        table = ModelTable(database, name, shape)
        for index in (index for batch in indexes for index in batch["id"].to_pylist()):
            where = f"ctid >= '({index * _PAGES_PER_TASK},0)'"
            if index < tasks - 1:
                where += f" AND ctid < '({(index + 1) * _PAGES_PER_TASK},0)'"
            for rows in table.read(where):
                yield from _batches(table, schema, rows)


def _batches(
    table: ModelTable, schema: pa.Schema, rows: Sequence[tuple[Any, ...]]
) -> Iterator[pa.RecordBatch]:
    try:
        columns = zip(table.shape.columns, zip(*rows, strict=True), strict=True)
        lists = [list(column.from_database(table.database.dialect, v)) for column, v in columns]
        yield pa.record_batch([*lists, [None] * len(rows)], schema=schema)
    except _UNFIT:
        if len(rows) > 1:
            yield from _batches(table, schema, rows[: len(rows) // 2])
            yield from _batches(table, schema, rows[len(rows) // 2 :])
        else:
            shown = json.dumps(dict(zip(table.shape.names, rows[0], strict=True)), default=str)
            yield pa.RecordBatch.from_pylist([{"unfit": shown}], schema)
