"""Converts a query's rows to Arrow, and refuses any column that Arrow would change."""

from collections.abc import Sequence
from datetime import time
from decimal import Decimal
from types import NoneType

import pyarrow as pa

from gapless.errors import InvalidInput
from gapless.tables.query.catalog import ValueKind

_WITHOUT_VALUES = {
    ValueKind.DECIMAL: pa.decimal128(38, 0),
    ValueKind.FLOAT: pa.float64(),
    ValueKind.BIGINT: pa.int64(),
    ValueKind.INTEGER: pa.int64(),
    ValueKind.BOOLEAN: pa.bool_(),
    ValueKind.TIMESTAMP: pa.timestamp("us", "UTC"),
    ValueKind.DATE: pa.date32(),
}


def as_arrow(
    names: Sequence[str], kinds: Sequence[ValueKind], rows: Sequence[Sequence[object]]
) -> pa.Table:
    columns = []
    for index, (name, kind) in enumerate(zip(names, kinds, strict=True)):
        try:
            columns.append(_column([row[index] for row in rows], kind))
        except (pa.ArrowException, OverflowError, TypeError, ValueError) as error:
            raise InvalidInput(
                f"Arrow cannot hold the column {name!r} exactly: {error}. CAST it to one type."
            ) from None
    return pa.table(columns, names=list(names))


def _column(values: list[object], kind: ValueKind) -> pa.Array:
    classes = {str if isinstance(each, str) else type(each) for each in values} - {NoneType}
    if not classes:
        return pa.nulls(len(values), _WITHOUT_VALUES.get(kind, pa.string()))
    # SQLite lets a column mix types. Arrow checks integers, but would cut a time to its date.
    if len(classes - {int}) > 1 or (len(classes) > 1 and not classes & {float, Decimal}):
        raise TypeError(f"it mixes {' and '.join(sorted(each.__name__ for each in classes))}")
    if time in classes and any(isinstance(each, time) and each.tzinfo for each in values):
        raise TypeError("it has times of day with a zone")
    if Decimal in classes:
        values = [Decimal(each) if isinstance(each, int) else each for each in values]
    column = pa.array(values)
    if pa.types.is_decimal128(column.type):  # or its type would depend on its largest value
        return column.cast(pa.decimal128(38, column.type.scale))
    if pa.types.is_timestamp(column.type) and column.type.tz:
        return column.cast(_WITHOUT_VALUES[ValueKind.TIMESTAMP])
    return column
