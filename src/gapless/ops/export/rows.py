"""A table's rows on their way to a file, and those of a table as it is now."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from gapless.core.database import identifier, identifiers
from gapless.errors import InvalidInput, counted
from gapless.tables.changes import NESTED
from gapless.tables.models.models import Generation, Models
from gapless.tables.models.quarantine import State
from gapless.tables.models.shape import Column, Shape
from gapless.tables.query.reading import JsonText

PAGE_ROWS = 1000
_PAUSE_SECONDS = 600
"""How long a file may take to write between two pages."""
_ARROW = {
    **dict.fromkeys(("string", *NESTED), pa.string()),
    "tinyint": pa.int8(),
    "smallint": pa.int16(),
    "int": pa.int32(),
    "bigint": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "boolean": pa.bool_(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us", "UTC"),
    "timestamp_ntz": pa.timestamp("us"),
    "binary": pa.binary(),
}


@dataclass(frozen=True)
class Rows:
    shape: Shape
    count: int
    pages: Iterator[pa.Table]
    """Each has the schema of `shape`, where nested values are JSON text."""
    remarks: list[str]

    def values(self) -> Iterator[Sequence[Any]]:
        """Each row as Python values."""
        for page in self.pages:
            yield from zip(*map(_values, self.shape.columns, page.columns), strict=True)


def schema_of(shape: Shape) -> pa.Schema:
    def type_of(column: Column) -> pa.DataType:
        if column.kind == "decimal":
            return pa.decimal128(*map(int, re.findall(r"\d+", column.type)))
        return _ARROW[column.kind]

    return pa.schema([(column.name, type_of(column)) for column in shape.columns])


@contextmanager
def present(models: Models, name: str) -> Iterator[Rows]:
    """The table's rows in one snapshot, in the order of its key if it has one."""
    models.require_undamaged(models.get(name))
    with (database := models.database).snapshot():
        database.allow_pause(_PAUSE_SECONDS)
        if database.dialect == "postgres":
            # Before the first read: to an earlier snapshot, a table that a rebuild has retyped
            # would look empty.
            database.execute(f"LOCK TABLE {identifier(name)} IN ACCESS SHARE MODE")
        models.require_undamaged(live := models.get(name))
        table, shape, schema = models.table(live), live.shape, schema_of(live.shape)
        [(count,)] = database.rows(f"SELECT count(*) FROM {table}")
        select = f"SELECT {identifiers(shape.names)} FROM {table}"
        if shape.key:
            select += " ORDER BY " + ", ".join(f"{identifier(c)} NULLS LAST" for c in shape.key)
        pages = (table.as_arrow(rows, schema) for rows in database.stream(select, PAGE_ROWS))
        yield Rows(shape, count, pages, list(_remarks(models, live)))


def _remarks(models: Models, live: Generation) -> Iterator[str]:
    if live.is_paused or live.holds or live.failure or live.dropped_log:
        yield f"{live.name} has stopped, so it may lack events. See `gapless status`."
    counts = models.quarantine(live).counts()
    if waiting := sum(counts.get(each, 0) for each in (State.BAD, State.PARKED, State.RELEASED)):
        yield f"{live.name} lacks {counted(waiting, 'event')} in its quarantine."


def _values(column: Column, array: pa.ChunkedArray) -> list[Any]:
    try:
        values: list[Any] = array.to_pylist()
    except (OverflowError, ValueError):
        raise InvalidInput(
            f"The column {column.name!r} has a time outside the years 1 to 9999, or text that is "
            "not UTF-8. Export to .parquet."
        ) from None
    if column.kind in NESTED:
        return [None if each is None else JsonText(each) for each in values]
    return values
