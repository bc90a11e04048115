"""A read model's table in SQLite, which stores decimals and times as text, and cannot ALTER."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, date, datetime
from decimal import Decimal
from types import NoneType
from typing import Any

from gapless.core.database import identifier, identifiers
from gapless.errors import Rejected
from gapless.tables.models.dialects.base import KEY_NAME, Dialect, kind_of

_OWN_KEY = re.compile(rf',? CONSTRAINT {KEY_NAME} PRIMARY KEY (DESC|\((?:"[^"]*"|, )+\))')
_SCRATCH = "_gapless_copy"
# TEXT in a type's name keeps a value from being read as a float.
_TYPES = {
    **dict.fromkeys(("tinyint", "smallint", "int", "bigint"), "INTEGER"),
    **dict.fromkeys(("float", "double"), "REAL"),
    **dict.fromkeys(("timestamp", "timestamp_ntz"), "TIMESTAMP_TEXT"),
    **dict.fromkeys(("array", "map", "struct"), "JSON_TEXT"),
    "string": "TEXT",
    "boolean": "BOOLEAN",
    "decimal": "DECIMAL_TEXT{} COLLATE decimal",
    "date": "DATE_TEXT",
    "binary": "BLOB",
}
_TO_SQLITE: dict[str, Callable[[Any], Any]] = {
    "decimal": lambda value: format(value, "f"),
    "date": date.isoformat,
    "timestamp": lambda value: value.replace(tzinfo=None).isoformat(" ", "microseconds"),
    "timestamp_ntz": lambda value: value.isoformat(" ", "microseconds"),
    "float": lambda value: "NaN" if math.isnan(value) else value,  # SQLite would store NULL
    "double": lambda value: "NaN" if math.isnan(value) else value,
}
_STORED_AS: dict[str, tuple[type, ...]] = {
    "BOOLEAN": (int,),
    "INTEGER": (int,),
    "REAL": (float, str),
    "BLOB": (bytes,),
}
_FROM_SQLITE: dict[str, Callable[[Any], Any]] = {
    "decimal": Decimal,
    "date": date.fromisoformat,
    "timestamp": lambda text: datetime.fromisoformat(text + "+00:00").astimezone(UTC),
    "timestamp_ntz": datetime.fromisoformat,
    "float": float,
    "double": float,
    "boolean": (False, True).__getitem__,
}


class SqliteDialect(Dialect):
    types = _TYPES
    list_indexes = "SELECT name FROM sqlite_master WHERE type = 'index' AND tbl_name = $1"
    key_takes_nulls = True

    @staticmethod
    def to_database(type: str, values: list[Any]) -> list[Any]:
        convert = _TO_SQLITE.get(kind_of(type))
        return [None if each is None else convert(each) for each in values] if convert else values

    @staticmethod
    def from_database(name: str, type: str, values: Sequence[Any]) -> Sequence[Any]:
        """Raises for a value of another type, which SQLite lets anyone write."""
        allowed = {*_STORED_AS.get(_TYPES[kind := kind_of(type)], (str,)), NoneType}
        if not {each.__class__ for each in values} <= allowed:
            raise TypeError(f"{name} holds a value that is no {type}.")
        convert = _FROM_SQLITE.get(kind)
        return [None if each is None else convert(each) for each in values] if convert else values

    def create_like(self, other: "SqliteDialect") -> None:
        self.database.execute(f"CREATE TABLE {self} {_OWN_KEY.sub('', other._body())}")

    def alter_to(self, new: Dialect) -> None:
        with self._dropped():
            new.create()

    def delete(self, tests: list[str], names: Sequence[str], keys: list[list[Any]]) -> None:
        with self.database.holding() as connection:
            connection.executemany(f"DELETE FROM {self} WHERE {_where(tests, names)}", keys)

    def select(self, tests: list[str], names: Sequence[str], keys: list[list[Any]]) -> list[Any]:
        select = f"SELECT {identifiers(self.columns)} FROM {self} WHERE {_where(tests, names)}"
        with self.database.holding() as connection:
            return [row for key in keys for row in connection.execute(select, key)]

    def whole_row(self) -> str:
        return identifiers(self.columns)

    def delete_copies(self, copies: Mapping[tuple[Any, ...], int]) -> int:
        where = " AND ".join(f"{identifier(name)} IS ?" for name in self.columns)
        found = f"SELECT {self._rowid} FROM {self} WHERE {where} LIMIT ?"
        delete = f"DELETE FROM {self} WHERE {self._rowid} IN ({found})"
        with self.database.holding() as connection:
            rows = ((*row, count) for row, count in copies.items())
            return int(connection.executemany(delete, rows).rowcount)

    def pages(self) -> Iterator[str]:
        rowid, after = self._rowid, -(2**63)
        while True:
            page = f"SELECT {rowid} AS n FROM {self} WHERE {rowid} > $1 ORDER BY 1 LIMIT 50000"
            [(last,)] = self.database.rows(f"SELECT max(n) FROM ({page})", after)
            if last is None:
                return
            yield f"{rowid} > {after} AND {rowid} <= {last}"
            after = last

    def stored_order(self) -> tuple[list[str], list[str]]:
        return [self._rowid], ["true"]

    @property
    def _rowid(self) -> str:
        taken = {name.lower() for name in self.columns}
        return next(name for name in ("_rowid_", "rowid", "oid") if name not in taken)

    def has_own_key(self) -> bool:
        return bool(_OWN_KEY.search(self._body()))

    def add_key(self) -> None:
        if self.database.rows("SELECT 1 FROM pragma_table_info($1) WHERE pk", self.name):
            return
        body, constraint = self._body(), f"CONSTRAINT {KEY_NAME} PRIMARY KEY"
        if len(self.key) == 1 and self.stored_types()[self.key[0]].upper() == "INTEGER":
            # In any other spelling the column would be the rowid, which turns a null into a number.
            column = f"{identifier(self.key[0])} INTEGER"
            keyed = body.replace(column, f"{column} {constraint} DESC", 1)
        else:
            end = body.rindex(")")
            keyed = f"{body[:end]}, {constraint} ({identifiers(self.key)}){body[end:]}"
        if keyed != body:
            self._recreate(keyed)

    def drop_key(self) -> None:
        if self.has_own_key():
            self._recreate(_OWN_KEY.sub("", self._body()))

    def is_duplicate_key(self, error: Rejected) -> bool:
        columns = ", ".join(f"{self.name}.{name}" for name in self.key)
        return f"UNIQUE constraint failed: {columns}." in str(error)

    def _body(self) -> str:
        """What follows the name in the table's CREATE TABLE."""
        query = "SELECT sql FROM sqlite_master WHERE type = 'table' AND name = $1 COLLATE NOCASE"
        [(sql,)] = self.database.rows(query, self.name)
        return re.sub(r'^CREATE TABLE (?:"[^"]*"|[^(])*', "", sql)

    def _recreate(self, body: str) -> None:
        """SQLite has no statement that adds or drops a constraint."""
        execute, names = self.database.execute, identifiers(self.database.columns(self.name))
        execute(f"CREATE TABLE {_SCRATCH} AS SELECT {names} FROM {self}")
        with self._dropped():
            execute(f"CREATE TABLE {self} {body}")
            execute(f"INSERT INTO {self} ({names}) SELECT {names} FROM {_SCRATCH}")
        execute(f"DROP TABLE {_SCRATCH}")

    @contextmanager
    def _dropped(self) -> Iterator[None]:
        """The block creates the table anew. Indexes and triggers follow; views find it by name."""
        query = "SELECT sql FROM sqlite_master WHERE tbl_name = $1 AND type != 'table'"
        attached = self.database.rows(f"{query} AND sql IS NOT NULL", self.name)
        self.database.execute(f"DROP TABLE IF EXISTS {self}")
        yield
        for (sql,) in attached:
            self.database.execute(sql)


def _where(tests: list[str], names: Sequence[str]) -> str:
    return " AND ".join([*tests, *(f"{identifier(name)} = ?" for name in names)])
