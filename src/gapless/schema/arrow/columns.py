"""The Arrow form of a decoder's result, and the two ways to run a decoding function."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gapless.core.erased import FIELDS_AT, IS_WHOLE_SQL, WHOLE
from gapless.core.events import ERASED
from gapless.schema.decoding import PART, PROBLEM
from gapless.schema.types import (
    META_COLUMNS,
    ArrayType,
    Columns,
    DecimalType,
    MapType,
    Scalar,
    StructType,
    Type,
    quote,
)

if TYPE_CHECKING:
    from pyspark.sql import Column, DataFrame

Decode: TypeAlias = Callable[[pa.RecordBatch], pa.Array]
"""Maps a batch of events to one struct for each: the payload's columns, then `PROBLEM`.

One that *reshapes* gives a list of `with_type` for each instead.
"""
Rows: TypeAlias = np.ndarray[Any, Any]
"""Indexes into a batch, or a boolean for each of its rows."""

_BATCH_ROWS = 50_000
_SCALARS = {
    Scalar.STRING: pa.string(),
    Scalar.BOOLEAN: pa.bool_(),
    Scalar.BIGINT: pa.int64(),
    Scalar.DOUBLE: pa.float64(),
    Scalar.DATE: pa.date32(),
    Scalar.TIMESTAMP: pa.timestamp("us", "UTC"),
    Scalar.BINARY: pa.binary(),
}


def arrow_type(of: Type, leaf: Callable[[Type], pa.DataType | None] = lambda _: None) -> Any:
    """The type that Spark converts `of` to, except where `leaf` gives another."""
    match of:
        case MapType(element):
            return pa.map_(pa.string(), arrow_type(element, leaf))
        case ArrayType(element):
            return pa.list_(pa.field("element", arrow_type(element, leaf)))
        case StructType(fields):
            return pa.struct([(name, arrow_type(each, leaf)) for name, each in fields.items()])
        case DecimalType(precision, scale):
            return leaf(of) or pa.decimal128(precision, scale)
    return leaf(of) or _SCALARS[of]


def with_problem(columns: Columns) -> StructType:
    return StructType(columns | {PROBLEM: Scalar.STRING})


def with_type(columns: Columns) -> StructType:
    """A row that may have another type than its stored event. `_type` is null if it has not."""
    return with_problem(columns | {"_type": Scalar.STRING})


def in_spark(
    events: DataFrame,
    inputs: Mapping[str, Column | str],
    decode: Decode,
    columns: Columns,
    *,
    reshapes: bool = False,
) -> DataFrame:
    """Decodes in Python workers. Only `inputs` go there, and Spark prunes the other columns."""
    from pyspark.sql.pandas.functions import arrow_udf

    names = list(inputs)

    def decoded(*arrays):  # type: ignore[no-untyped-def]  # PySpark would interpret annotations
        return decode(pa.record_batch(list(arrays), names=names))

    of = ArrayType(with_type(columns)) if reshapes else with_problem(columns)
    # If it were deterministic, Spark would decode once more for each filter that it pushes down.
    udf = arrow_udf(decoded, str(of)).asNondeterministic()  # type: ignore[call-overload]
    sources = [name.removeprefix("_") for name in META_COLUMNS]
    meta = {name: name for name in sources} | {"time": "timestamp_micros(time)"}
    events = events.where(f"{IS_WHOLE_SQL} IS NOT TRUE")
    rows = events.select(*sources, udf(*inputs.values()).alias("decoded"))
    if reshapes:
        rows = rows.selectExpr(*sources, "explode(decoded) AS decoded")
        meta["type"] = "coalesce(decoded._type, type)"
    if reshapes and PART in columns:
        meta["id"] = f"IF(decoded.{PART} > 0, concat(id, '#', decoded.{PART}), id)"
    return rows.selectExpr(
        *(f"decoded.{quote(name)} AS {quote(name)}" for name in columns),
        *(f"{value} AS _{name}" for name, value in meta.items()),
        f"decoded.{PROBLEM} AS {PROBLEM}",
    )


def in_arrow(
    events: pa.Table, decode: Decode, columns: Columns, *, reshapes: bool = False
) -> pa.Table:
    """The same as `in_spark`, in this process."""
    if pc.any(is_marked := pc.starts_with(events["metadata"], ERASED)).as_py():
        is_whole = pc.equal(
            pc.utf8_slice_codeunits(events["metadata"], FIELDS_AT, FIELDS_AT + 1), WHOLE
        )
        events = events.filter(pc.invert(pc.and_(is_marked, is_whole)))
    decoded = [decode(batch) for batch in events.to_batches(_BATCH_ROWS) if batch.num_rows]
    of = arrow_type(with_type(columns) if reshapes else with_problem(columns))
    if reshapes and decoded:
        counts = np.concatenate([lengths(each) for each in decoded])
        events = events.take(np.repeat(np.arange(len(counts)), counts))
        decoded = [each.flatten() for each in decoded]
    found = dict(zip(of.names, pa.chunked_array(decoded, of).flatten(), strict=True))
    meta = {n: events[n.removeprefix("_")].cast(arrow_type(t)) for n, t in META_COLUMNS.items()}
    if reshapes:
        meta["_type"] = pc.coalesce(found["_type"], meta["_type"])
    if reshapes and PART in columns:
        numbered = pc.binary_join_element_wise(meta["_id"], found[PART].cast(pa.string()), "#")
        meta["_id"] = pc.if_else(pc.greater(found[PART], 0), numbered, meta["_id"])
    return pa.table({name: found[name] for name in columns} | meta | {PROBLEM: found[PROBLEM]})


def structs(of: pa.StructType, arrays: Mapping[str, pa.Array], count: int) -> pa.StructArray:
    """Assembles arrays by name. The fields that have none are null."""
    children = [arrays[f.name] if f.name in arrays else pa.nulls(count, f.type) for f in of]
    return pa.StructArray.from_arrays(children, fields=list(of))


def lists(like: pa.ListArray, items: pa.Array, nulls: pa.Array | None) -> pa.ListArray:
    """Lists as long as those of `like`, with `items` in place of `like.flatten()`."""
    offsets = np.concatenate([[0], np.cumsum(lengths(like))]).astype(np.int32)
    of = pa.list_(pa.field("element", items.type))
    return pa.ListArray.from_arrays(offsets, items, type=of, mask=nulls)


def lengths(array: pa.ListArray) -> Rows:
    return np.asarray(array.value_lengths().fill_null(0))


def flags(array: pa.BooleanArray) -> Rows:
    """Converts booleans to NumPy's, with false for null."""
    return np.asarray(array.fill_null(False))


def in_order(parts: Sequence[tuple[Rows, pa.Array]]) -> pa.Array:
    """Merges the results for several sets of ascending indexes, which together cover a batch."""
    if len(parts) == 1:
        return parts[0][1]
    order = np.argsort(np.concatenate([rows for rows, _ in parts]), kind="stable")
    return pa.concat_arrays([array for _, array in parts]).take(order)
