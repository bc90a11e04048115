"""Fetches what a table holds under a batch's keys, for Spark to compare or to add to."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from gapless.core.database import identifier
from gapless.errors import Rejected
from gapless.schema.types import quote
from gapless.tables.models.shape import Column
from gapless.tables.models.table import ModelTable

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_KEYS_PER_QUERY = 200  # SQLite limits the depth of an expression


def saved_rows(table: ModelTable, rows: DataFrame, others: Sequence[str]) -> pa.Table:
    """What the table has under these rows' keys: the key's columns, then the others.

    A null key is looked up only for the sake of other columns.
    """
    key, dialect = table.shape.key or (), table.database.dialect
    by_name = {column.name: column for column in table.shape.columns}
    columns = [by_name[name] for name in (*key, *others)]
    wanted = rows.select(*(quote(column.name) for column in columns))
    schema = wanted.limit(0).toArrow().schema
    keys = wanted.select(*map(quote, key)).distinct().toArrow()
    parts = (by_name[name].to_database(dialect, keys[name].to_pylist()) for name in key)
    listed = [each for each in zip(*parts, strict=True) if others or each != (None,)]
    found = list(_select(table, [column.name for column in columns], listed))
    try:
        arrays = [
            pa.array(_from_database(column, dialect, [row[n] for row in found]), schema[n].type)
            for n, column in enumerate(columns)
        ]
    except (pa.ArrowException, ArithmeticError, ValueError, TypeError) as error:
        raise Rejected(
            f"Table {table} holds a value of another type than the rows' ({error}). Cast the "
            "rows' columns to the table's types."
        ) from None
    return pa.table(arrays, names=schema.names)


def _from_database(column: Column, dialect: str, values: list[Any]) -> Sequence[Any]:
    if column.kind == "string":  # a user's table may keep it as a uuid
        return [None if each is None else str(each) for each in values]
    return column.from_database(dialect, values)


def _select(
    table: ModelTable, names: Sequence[str], keys: Sequence[Any]
) -> Iterator[tuple[Any, ...]]:
    for start in range(0, len(keys), _KEYS_PER_QUERY):
        values: list[object] = []
        tests = []
        for key in keys[start : start + _KEYS_PER_QUERY]:
            parts = []
            for name, part in zip(names, key, strict=False):
                values += [] if part is None else [part]
                parts.append(
                    identifier(name) + (" IS NULL" if part is None else f" = ${len(values)}")
                )
            tests.append(" AND ".join(parts))
        listed = ", ".join(map(identifier, names))
        statement = f"SELECT {listed} FROM {table} WHERE {' OR '.join(tests)}"
        yield from table.database.rows(statement, *values)
