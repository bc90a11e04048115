"""The interface that each database implements for a read model's table."""

from __future__ import annotations

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from gapless.core.database import Database, identifier
from gapless.errors import Rejected

if TYPE_CHECKING:
    import pyarrow as pa

KEY_NAME = "_gapless_key"
"""The start of the name of a primary key that Gapless made."""


def kind_of(type: str) -> str:
    """A Spark type without its parameters: `decimal` for `decimal(9,2)`."""
    return re.split(r"[(< ]", type)[0]


@dataclass(frozen=True)
class Dialect(ABC):
    """The statements for one table. Its `columns` map names to types, as Spark spells them."""

    database: Database
    name: str
    columns: Mapping[str, str]
    key: tuple[str, ...]

    types: ClassVar[Mapping[str, str]]
    """The database's type for each kind of Spark's. Text sorts by code point, as in Spark."""
    list_indexes: ClassVar[str]
    """A query for the names of the indexes of the table `$1`."""
    key_takes_nulls: ClassVar[bool]
    counts_up_to: ClassVar[float] = math.inf
    """From this many rows on, `size` is an estimate."""

    def __str__(self) -> str:
        return identifier(self.name)

    @classmethod
    def declared(cls, type: str) -> str:
        return cls.types[kind := kind_of(type)].format(type.removeprefix(kind))

    @classmethod
    def bare(cls, type: str) -> str:
        return cls.declared(type).partition(" COLLATE")[0]

    @classmethod
    def is_stored_as(cls, type: str, found: str) -> bool:
        """Whether the type that was `found` in the database's catalog is the declared one."""
        return found.lower().replace(", ", ",") == cls.bare(type).lower()

    @staticmethod
    def stored_name(name: str) -> str:
        return name

    @staticmethod
    def to_database(type: str, values: list[Any]) -> list[Any]:
        return values

    @staticmethod
    def from_database(name: str, type: str, values: Sequence[Any]) -> Sequence[Any]:
        return values

    def stored_types(self) -> dict[str, str]:
        """The catalog's type of each column, under its full name even if that was truncated."""
        full = {self.stored_name(name): name for name in self.columns}
        return {full.get(name, name): t for name, t in self.database.columns(self.name).items()}

    def create(self) -> None:
        listed = (f"{identifier(name)} {self.declared(t)}" for name, t in self.columns.items())
        self.database.execute(f"CREATE TABLE {self} ({', '.join(listed)})")

    def values(self, names: Sequence[str], rows: pa.Table) -> Iterator[tuple[Any, ...]]:
        """These columns of Arrow rows, as the driver takes them."""
        for batch in rows.to_batches(20_000):
            try:
                lists = [(self.columns[name], batch.column(name).to_pylist()) for name in names]
            except (OverflowError, ValueError) as error:
                raise Rejected(f"A value cannot be kept in a table: {error}.") from None
            yield from zip(*(self.to_database(*each) for each in lists), strict=True)

    def insert(self, rows: pa.Table) -> None:
        names = list(self.columns)
        self.database.insert(self.name, names, self.values(names, rows))

    def has_null_key(self, source: str) -> bool:
        """Whether a row of `source`, which has the table's columns, has a null in its key."""
        nulls = " OR ".join(f"{identifier(name)} IS NULL" for name in self.key) or "false"
        return bool(self.database.rows(f"SELECT 1 FROM {source} s WHERE {nulls} LIMIT 1"))

    def size(self) -> int:
        """The number of rows, or an estimate where counting them would take long."""
        return int(self.database.rows(f"SELECT count(*) FROM {self}")[0][0])

    def ensure_replica_identity(self) -> None:  # noqa: B027
        """Let logical replication identify rows that have no primary key."""

    @abstractmethod
    def create_like(self, other: Any) -> None:
        """Create the table with another's columns and constraints, but without our primary key."""

    @abstractmethod
    def alter_to(self, new: Dialect) -> None:
        """Give the empty table other columns, and keep its views, triggers and grants."""

    @abstractmethod
    def delete(self, tests: list[str], names: Sequence[str], keys: list[list[Any]]) -> None:
        """Delete the rows that pass these tests and have one of the keys in these columns."""

    @abstractmethod
    def select(self, tests: list[str], names: Sequence[str], keys: list[list[Any]]) -> list[Any]:
        """The rows that `delete` would delete."""

    @abstractmethod
    def whole_row(self) -> str:
        """What an index must be on to serve `delete_copies`."""

    @abstractmethod
    def delete_copies(self, copies: Mapping[tuple[Any, ...], int]) -> int:
        """Delete so many copies of each row, and return how many were found."""

    def delete_selected(self, select: str) -> int:
        """The same, for the rows of a query. Only a cluster needs it, and so only PostgreSQL."""
        raise NotImplementedError

    @abstractmethod
    def pages(self) -> Iterator[str]:
        """Conditions that split the rows, as they lie now, into parts that fit in memory."""

    @abstractmethod
    def stored_order(self) -> tuple[list[str], list[str]]:
        """The terms that sort rows as they are stored, and successive parts that sort quickly."""

    @abstractmethod
    def has_own_key(self) -> bool:
        """Whether the table has the primary key that `add_key` makes, and not a user's or none."""

    @abstractmethod
    def add_key(self) -> None:
        """Make the key's columns the primary key, unless the table has one."""

    @abstractmethod
    def drop_key(self) -> None:
        """Drop the primary key that `add_key` made, if it is there."""

    @abstractmethod
    def is_duplicate_key(self, error: Rejected) -> bool:
        """Whether the database refused a row because the table has its key already."""
