"""Reads a sink's table as a DataFrame with the log's columns. The rows pass through the driver."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import reduce

import pyarrow as pa
from pyspark.sql import DataFrame

from gapless.connectors.sinks.base import Destination, grouped
from gapless.ops.audit.sink_rows import UNFIT
from gapless.schema.decoding import text
from gapless.schema.types import quote
from gapless.tables.changes import EXACT_JSON, type_name
from gapless.tables.spark import frames

_CHUNK_BYTES = 32_000_000


@contextmanager
def scanned(destination: Destination, like: DataFrame) -> Iterator[DataFrame]:
    """The columns of `like`, null where the table lacks one, and `UNFIT`."""
    schema = like.limit(0).toArrow().schema
    chunks = grouped(destination.scan(like), lambda batch: batch.nbytes, _CHUNK_BYTES)
    with ExitStack() as stack:
        parts = [
            stack.enter_context(frames.pinned(_frame(chunk, schema, like), eager=True))
            for chunk in map(pa.Table.from_batches, chunks)
        ]
        yield reduce(DataFrame.union, parts or [_frame(pa.table({}), schema, like)])


def _frame(rows: pa.Table, schema: pa.Schema, like: DataFrame) -> DataFrame:
    columns, values, unparsed = [], [], ["string(NULL)"]
    unfit: list[list[str]] = [[] for _ in range(rows.num_rows)]
    for number, (field, own) in enumerate(zip(schema, like.schema, strict=True)):
        column = rows[field.name] if field.name in rows.column_names else pa.nulls(rows.num_rows)
        is_json = pa.types.is_nested(field.type) and pa.types.is_string(column.type)
        columns.append(column if is_json else _cast(column, field, unfit))
        value = f"c{number}"
        if is_json:
            value = f"from_json({value}, {text(type_name(own.dataType))}, {EXACT_JSON})"
            unparsed.append(
                f"IF(c{number} IS NOT NULL AND {value} IS NULL, {text(own.name)}, NULL)"
            )
        values.append(f"{value} AS {quote(field.name)}")
    names = [*(f"c{number}" for number in range(len(columns))), UNFIT]
    table = pa.table([*columns, pa.array(unfit, pa.list_(pa.string()))], names)
    marks = f"concat({UNFIT}, array_compact(array({', '.join(unparsed)}))) AS {UNFIT}"
    return like.sparkSession.createDataFrame(table).selectExpr(*values, marks)


def _cast(column: pa.ChunkedArray, field: pa.Field, unfit: list[list[str]]) -> pa.ChunkedArray:
    """BigQuery's decimals are wider than the log's, so it can hold a value that no event has."""
    with suppress(pa.ArrowInvalid):
        return column.cast(field.type)
    values = []
    for value, names in zip(column, unfit, strict=True):
        try:
            values.append(value.cast(field.type))
        except pa.ArrowInvalid:
            values.append(pa.scalar(None, field.type))
            names.append(field.name)
    return pa.chunked_array([pa.array(values, field.type)])
