"""A read model's columns, and how each database keeps their values exactly."""

import math
import re
from collections.abc import Callable, Sequence
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any, TypeAlias

from msgspec import Struct

from gapless.errors import InvalidInput

Convert: TypeAlias = Callable[[Any], Any]

MAX_NAME_BYTES = 63  # PostgreSQL cuts longer names short
# Spark's types on PostgreSQL and SQLite. Text sorts by code point on both, as in Spark. In SQLite,
# TEXT in a type's name keeps a value from being read as a float.
_TYPES = {
    "string": ('text COLLATE "C"', "TEXT"),
    "boolean": ("boolean", "BOOLEAN"),
    "tinyint": ("smallint", "INTEGER"),
    "smallint": ("smallint", "INTEGER"),
    "int": ("integer", "INTEGER"),
    "bigint": ("bigint", "INTEGER"),
    "float": ("double precision", "REAL"),
    "double": ("double precision", "REAL"),
    "decimal": ("numeric{}", "DECIMAL_TEXT{} COLLATE decimal"),
    "date": ("date", "DATE_TEXT"),
    "timestamp": ("timestamptz", "TIMESTAMP_TEXT"),
    "timestamp_ntz": ("timestamp", "TIMESTAMP_TEXT"),
    "binary": ("bytea", "BLOB"),
    "array": ("json", "JSON_TEXT"),
    "map": ("json", "JSON_TEXT"),
    "struct": ("json", "JSON_TEXT"),
}
_IN_CATALOG = {
    "timestamptz": "timestamp with time zone",
    "timestamp": "timestamp without time zone",
}
_TO_SQLITE: dict[str, Convert] = {
    "decimal": lambda value: format(value, "f"),
    "date": date.isoformat,
    "timestamp": lambda value: value.replace(tzinfo=None).isoformat(" ", "microseconds"),
    "timestamp_ntz": lambda value: value.isoformat(" ", "microseconds"),
    "float": lambda value: "NaN" if math.isnan(value) else value,  # SQLite would store NULL
    "double": lambda value: "NaN" if math.isnan(value) else value,
}
_KEPT_AS: dict[str, tuple[type, ...]] = {
    "BOOLEAN": (int,),
    "INTEGER": (int,),
    "REAL": (float, str),
    "BLOB": (bytes,),
}
_FROM_SQLITE: dict[str, Convert] = {
    "decimal": Decimal,
    "date": date.fromisoformat,
    "timestamp": lambda text: datetime.fromisoformat(text + "+00:00").astimezone(UTC),
    "timestamp_ntz": datetime.fromisoformat,
    "float": float,
    "double": float,
    "boolean": (False, True).__getitem__,
}


class Column(Struct, frozen=True, array_like=True):
    name: str
    type: str
    """As Spark spells it."""

    @property
    def kind(self) -> str:
        return re.split(r"[(< ]", self.type)[0]

    def declared(self, dialect: str) -> str:
        postgres, sqlite = _TYPES[self.kind]
        size = self.type.removeprefix(self.kind)
        return (sqlite if dialect == "sqlite" else postgres).format(size)

    def bare(self, dialect: str) -> str:
        return self.declared(dialect).partition(" COLLATE")[0]

    def is_kept_as(self, dialect: str, found: str) -> bool:
        """Whether this is its type, as the database's catalog spells it."""
        bare = self.bare(dialect)
        return found.lower().replace(", ", ",") == _IN_CATALOG.get(bare, bare).lower()

    def to_database(self, dialect: str, values: list[Any]) -> list[Any]:
        convert = _TO_SQLITE.get(self.kind) if dialect == "sqlite" else None
        return [None if each is None else convert(each) for each in values] if convert else values

    def from_database(self, dialect: str, values: Sequence[Any]) -> Sequence[Any]:
        """Raises for a value of another type, which SQLite lets anyone write."""
        if dialect != "sqlite":
            return values
        kept = _KEPT_AS.get(_TYPES[self.kind][1], (str,))
        if not {type(each) for each in values} <= {*kept, type(None)}:
            raise TypeError(f"{self.name} holds a value that is no {self.type}.")
        convert = _FROM_SQLITE.get(self.kind)
        return [None if each is None else convert(each) for each in values] if convert else values


class Shape(Struct, frozen=True):
    columns: tuple[Column, ...]
    key: tuple[str, ...] | None

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def check(self, dialect: str, indexes: Sequence[Sequence[str]]) -> None:
        """Refuse what the database could not keep, or could not keep apart."""
        kept: dict[str, str] = {}
        for column in self.columns:
            if column.kind not in _TYPES:
                raise InvalidInput(
                    f"Column {column.name!r} has the type {column.type}, which a table cannot "
                    "keep. CAST it to a number, a string, a date or a timestamp."
                )
            short = column.name.lower() if dialect == "sqlite" else clipped(column.name).lower()
            if short in kept:
                raise InvalidInput(
                    f"The database would merge the columns {kept[short]!r} and {column.name!r}. "
                    f"Rename one with AS, so that they differ in the first {MAX_NAME_BYTES} bytes."
                )
            kept[short] = column.name
        for index in indexes:
            self.resolve(index)

    def resolve(self, names: Sequence[str]) -> list[str]:
        """The columns that these names mean, in any letter case."""
        known = {name.lower(): name for name in self.names}
        if unknown := [name for name in names if name.lower() not in known]:
            raise InvalidInput(
                f"An index names the column {unknown[0]!r}, and the table has "
                f"{', '.join(self.names)}. Correct `indexes` in gapless.toml."
            )
        return [known[name.lower()] for name in names]


def clipped(name: str) -> str:
    return name.encode()[:MAX_NAME_BYTES].decode(errors="ignore")
