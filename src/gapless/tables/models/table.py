"""The SQL table that holds a generation's rows. It has the query's columns and no others."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import sha256
from typing import TYPE_CHECKING, Any

from gapless.core.database import Database, identifier, identifiers
from gapless.errors import Denied, GaplessError, Rejected, Superseded
from gapless.tables.models.dialects import DIALECTS
from gapless.tables.models.dialects.base import Dialect
from gapless.tables.models.shape import Shape

if TYPE_CHECKING:
    import pyarrow as pa

_INDEX_PREFIX = "_gapless_index_"
_SORTED_ROWS = 1000
"""More rows than this are inserted in the order of their key, which an index takes faster."""


@dataclass(frozen=True)
class ModelTable:
    """A generation's table. Everything that writes runs inside the caller's transaction."""

    database: Database
    name: str
    shape: Shape

    def __str__(self) -> str:
        return identifier(self.name)

    @cached_property
    def dialect(self) -> Dialect:
        columns, key = {each.name: each.type for each in self.shape.columns}, self.shape.key or ()
        return DIALECTS[self.database.dialect](self.database, self.name, columns, key)

    def create(self, like: ModelTable | None = None) -> None:
        """Create it, with the constraints that users put on `like` if that has the same columns."""
        if like is None or like.shape.columns != self.shape.columns or like.flaws():
            self.dialect.create()
        else:
            self.dialect.create_like(like.dialect)

    def drop(self) -> None:
        self.database.execute(f"DROP TABLE IF EXISTS {self}")

    def flaws(self) -> list[str]:
        """How the table's definition differs from its shape. Columns that users add are fine."""
        if not (found := self.dialect.stored_types()):
            return [f"the table {self.name} is gone"]
        flaws = []
        for column in self.shape.columns:
            named = f"the column {column.name!r} of {self.name}"
            if (kind := found.get(column.name)) is None:
                flaws.append(f"{named} is gone")
            elif not self.dialect.is_stored_as(column.type, kind):
                flaws.append(f"{named} has the type {kind}, not {self.dialect.bare(column.type)}")
        return flaws

    def index(self, declared: Sequence[Sequence[str]] = (), *, primary: bool = True) -> None:
        """Create and drop indexes to have these and the key's, besides any that users made."""
        if primary and self.shape.key:  # for ORMs and for logical replication
            # The table works without: its rows may repeat a key, or another role may own it.
            with self.database.savepoint(Denied, Rejected):
                self.dialect.add_key()
        self.dialect.ensure_replica_identity()
        key = None if self.dialect.has_own_key() else self.shape.key
        lists = [identifiers(self.shape.resolve(each)) for each in (key, *declared) if each]
        lists += [self.dialect.whole_row()] * self.shape.deletes_by_value
        wanted = {self._index_name(names): names for names in lists}
        rows = self.database.rows(self.dialect.list_indexes, self.name)
        present = {name for (name,) in rows if name.startswith(_INDEX_PREFIX)}
        for name in present - wanted.keys():
            self.database.execute(f"DROP INDEX {name}")
        for name in wanted.keys() - present:
            self.database.execute(f"DROP INDEX IF EXISTS {name}")  # a renamed table has kept it
            self.database.execute(f"CREATE INDEX {name} ON {self} ({wanted[name]})")

    def admit(self, source: str) -> None:
        """Prepare for null keys in the rows of another table, or of a query in parentheses."""
        if self.shape.key and self.dialect.has_null_key(source):
            self._admit_null_keys()

    def insert(self, rows: pa.Table) -> None:
        if any(rows[name].null_count for name in self.dialect.key):
            self._admit_null_keys()
        if self.dialect.key and rows.num_rows > _SORTED_ROWS:
            places = [(rows.column_names.index(name), "ascending") for name in self.dialect.key]
            rows = rows.sort_by(places)
        self.dialect.insert(rows)

    def clear(self) -> None:
        self.database.execute(f"DELETE FROM {self}")

    def delete(self, replaced: pa.Table) -> None:
        """Delete the rows that have these keys, or with no key, one copy for each of these rows."""
        if self.shape.key is None:
            copies = Counter(self.dialect.values(self.shape.names, replaced))
            return self._require_deleted(self.dialect.delete_copies(copies), replaced.num_rows)
        if not self.shape.key:
            return self.clear()
        for tests, given, keys in self._by_nulls(replaced):
            self.dialect.delete(tests, given, keys)
        return None

    def with_keys(self, keys: pa.Table, schema: pa.Schema) -> pa.Table:
        found = (row for each in self._by_nulls(keys) for row in self.dialect.select(*each))
        return self.as_arrow(list(found), schema)

    def pages(self, schema: pa.Schema) -> Iterator[pa.Table]:
        """All rows of a table that nothing writes, with no connection held between two pages."""
        names, count = identifiers(self.shape.names), 0
        for where in self.dialect.pages():
            if rows := self.database.rows(f"SELECT {names} FROM {self} WHERE {where}"):
                count += len(rows)
                yield self.as_arrow(rows, schema)
        if self.database.rows(f"SELECT count(*) FROM {self}") != [(count,)]:
            raise Superseded(f"The rows of {self.name} moved while they were being read.")

    def as_arrow(self, rows: Sequence[Sequence[Any]], schema: pa.Schema) -> pa.Table:
        import pyarrow as pa

        values = list(zip(*rows, strict=True)) or [()] * len(self.shape.columns)
        columns, dialect = zip(self.shape.columns, values, strict=True), self.database.dialect
        try:
            return pa.table([list(c.from_database(dialect, v)) for c, v in columns], schema=schema)
        except (ArithmeticError, IndexError, TypeError, ValueError, pa.ArrowException) as error:
            raise _changed_by_hand("holds a value of another type") from error

    def delete_selected(self, select: str) -> None:
        """The same as `delete`, for the rows that a query on PostgreSQL returns."""
        [(count,)] = self.database.rows(f"SELECT count(*) FROM ({select}) s")
        if self.shape.key is None:
            return self._require_deleted(self.dialect.delete_selected(select), count)
        if not self.shape.key:
            return self.clear() if count else None
        names = list(map(identifier, self.shape.key))
        flags = ", ".join(f"{name} IS NULL" for name in names)
        for nulls in self.database.rows(f"SELECT DISTINCT {flags} FROM ({select}) s"):
            tests = (
                f"t.{name} IS NULL AND s.{name} IS NULL" if is_null else f"t.{name} = s.{name}"
                for name, is_null in zip(names, nulls, strict=True)
            )
            self.database.execute(
                f"DELETE FROM {self} t USING ({select}) s WHERE {' AND '.join(tests)}"
            )
        return None

    def copy_from(self, other: ModelTable) -> None:
        names = identifiers(self.shape.names)
        self.admit(str(other))
        self.database.execute(f"INSERT INTO {self} ({names}) SELECT {names} FROM {other}")

    def become(self, other: ModelTable) -> None:
        """Take another table's columns and rows, and keep this one's views, indexes and grants."""
        new = replace(self, shape=other.shape)
        if not self.database.columns(self.name):
            new.create()
        else:
            self.dialect.ensure_replica_identity()
            self.clear()
            is_reshaped = self.shape.columns != other.shape.columns or self.flaws()
            if is_reshaped or self.shape.key != other.shape.key:
                self.dialect.drop_key()
            if is_reshaped:
                replace(self, shape=Shape(self.shape.columns, None)).index()  # drops our indexes
                self.dialect.alter_to(new.dialect)
        new.copy_from(other)

    def read(self, where: str = "true") -> Iterator[list[tuple[Any, ...]]]:
        """The rows as the database gives them. Call it inside a snapshot."""
        # Unqualified, SQLite would read the name of a missing column as a string.
        names = ", ".join(f"{self}.{identifier(name)}" for name in self.shape.names)
        return self.database.stream(f"SELECT {names} FROM {self} WHERE {where}", 50_000)

    def _by_nulls(self, rows: pa.Table) -> Iterator[tuple[list[str], list[str], list[list[Any]]]]:
        """No index serves IS NOT DISTINCT FROM, so keys are grouped by which parts are null."""
        groups, names = defaultdict(list), self.dialect.key
        for key in self.dialect.values(names, rows):
            nulls = tuple(part is None for part in key)
            groups[nulls].append([part for part in key if part is not None])
        for nulls, keys in groups.items():
            given = [name for name, null in zip(names, nulls, strict=True) if not null]
            yield (
                [f"{identifier(name)} IS NULL" for name in names if name not in given],
                given,
                keys,
            )

    def _require_deleted(self, deleted: int, wanted: int) -> None:
        if deleted != wanted:
            raise _changed_by_hand("lacks a row that it was given")

    def _admit_null_keys(self) -> None:
        if not self.dialect.key_takes_nulls and self.dialect.has_own_key():
            self.dialect.drop_key()
            self.dialect.ensure_replica_identity()
            names = identifiers(self.dialect.key)
            index = f"CREATE INDEX IF NOT EXISTS {self._index_name(names)} ON {self} ({names})"
            self.database.execute(index)

    def _index_name(self, names: str) -> str:
        return _INDEX_PREFIX + sha256(f"{self} {names}".encode()).hexdigest()[:16]


def _changed_by_hand(what: str) -> GaplessError:
    return GaplessError(f"A table {what}, so it was changed by hand. Run `gapless audit --repair`.")
