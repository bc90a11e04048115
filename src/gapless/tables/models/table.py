"""The SQL table that holds a generation's rows. It has the query's columns and no others."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import TYPE_CHECKING, Any, cast

from gapless.core.database import Database, identifier
from gapless.errors import Rejected
from gapless.tables.models import keys
from gapless.tables.models.shape import Column, Shape, clipped

if TYPE_CHECKING:
    import pyarrow as pa

    from gapless.core.database.postgres import Postgres

_INDEX_PREFIX = "_gapless_index_"
_INDEXES = {
    "sqlite": "SELECT name FROM sqlite_master WHERE type = 'index' AND tbl_name = $1",
    "postgres": "SELECT indexname FROM pg_indexes "
    "WHERE schemaname = current_schema() AND tablename = $1",
}


@dataclass(frozen=True)
class ModelTable:
    """Everything that writes runs inside the caller's transaction."""

    database: Database
    name: str
    shape: Shape

    def __str__(self) -> str:
        return identifier(self.name)

    def create(self, like: ModelTable | None = None) -> None:
        """With the constraints that users have put on `like`, if it has the same columns."""
        execute = self.database.execute
        if like is None or like.shape.columns != self.shape.columns or like.flaws():
            execute(f"CREATE TABLE {self} ({self._declared(self.shape.columns)})")
        elif self.database.dialect == "postgres":
            execute(f"CREATE TABLE {self} (LIKE {like} INCLUDING ALL)")
            keys.remove_copied(self, like)  # the same columns may have another key now
        else:
            execute(f"CREATE TABLE {self} {keys.body_without_key(like)}")

    def drop(self) -> None:
        self.database.execute(f"DROP TABLE IF EXISTS {self}")

    def flaws(self) -> list[str]:
        """How the table's definition differs from its shape. Columns that users add are none."""
        dialect, found = self.database.dialect, self._types()
        if not found:
            return [f"the table {self.name} is gone"]
        flaws = []
        for column in self.shape.columns:
            named = f"the column {column.name!r} of {self.name}"
            if (kind := found.get(column.name)) is None:
                flaws.append(f"{named} is gone")
            elif not column.is_kept_as(dialect, kind):
                flaws.append(f"{named} has the type {kind}, not {column.bare(dialect)}")
        return flaws

    def index(self, declared: Sequence[Sequence[str]] = (), *, primary: bool = True) -> None:
        """Have exactly these indexes and the key's, besides any that users made."""
        if primary:
            keys.add(self)
        keys.ensure_replica_identity(self)
        key = None if keys.is_ours(self) else self.shape.key
        lists = [_listed(self.shape.resolve(each)) for each in (key, *declared) if each]
        wanted = {self._index_name(names): names for names in lists}
        rows = self.database.rows(_INDEXES[self.database.dialect], self.name)
        present = {name for (name,) in rows if name.startswith(_INDEX_PREFIX)}
        for name in present - wanted.keys():
            self.database.execute(f"DROP INDEX {name}")
        for name in wanted.keys() - present:
            self.database.execute(f"DROP INDEX IF EXISTS {name}")  # a renamed table has kept it
            self.database.execute(f"CREATE INDEX {name} ON {self} ({wanted[name]})")

    def admit(self, source: str) -> None:
        """Make ready for the rows of another table, or of a query in parentheses."""
        if self.shape.key and keys.has_null(self, source):
            self._admit_null_keys()

    def insert(self, rows: pa.Table) -> None:
        from gapless.tables.models.copying import as_csv, can_copy

        database, names = self.database, self.shape.names
        if any(rows[name].null_count for name in self.shape.key or ()):
            self._admit_null_keys()
        if database.dialect == "postgres" and can_copy(rows):
            cast("Postgres", database).copy_csv(self.name, names, as_csv(rows.select(names)))
        else:
            database.insert(self.name, names, self._values(self.shape.columns, rows))

    def clear(self) -> None:
        self.database.execute(f"DELETE FROM {self}")

    def delete(self, replaced: pa.Table) -> None:
        if not self.shape.key:
            return self.clear()
        by_name = {column.name: column for column in self.shape.columns}
        columns = [by_name[name] for name in self.shape.key]
        # No index serves IS NOT DISTINCT FROM, so keys are grouped by which parts are null.
        groups = defaultdict(list)
        for key in self._values(columns, replaced):
            groups[tuple(part is None for part in key)].append(key)
        for nulls, group in groups.items():
            self._delete(columns, nulls, group)
        return None

    def delete_selected(self, select: str) -> None:
        """As `delete`, for the keys that a query on PostgreSQL gives."""
        if not self.shape.key:
            return self.clear()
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
        names = _listed(self.shape.names)
        self.admit(str(other))
        self.database.execute(f"INSERT INTO {self} ({names}) SELECT {names} FROM {other}")

    def become(self, other: ModelTable) -> None:
        """Take another table's columns and rows, and keep this one's views, indexes and grants."""
        if not self.database.columns(self.name):
            ModelTable(self.database, self.name, other.shape).create()
        else:
            keys.ensure_replica_identity(self)
            self.clear()
            is_reshaped = self.shape.columns != other.shape.columns or self.flaws()
            if is_reshaped or self.shape.key != other.shape.key:
                keys.remove(self)
            if is_reshaped:
                self._reshape(other.shape)
        ModelTable(self.database, self.name, other.shape).copy_from(other)

    def read(self, where: str = "true") -> Iterator[list[tuple[Any, ...]]]:
        """The rows as the database gives them. Call it inside a snapshot."""
        # Unqualified, SQLite would read the name of a missing column as a string.
        names = ", ".join(f"{self}.{identifier(name)}" for name in self.shape.names)
        return self.database.stream(f"SELECT {names} FROM {self} WHERE {where}", 50_000)

    def _admit_null_keys(self) -> None:
        if self.database.dialect == "postgres" and keys.is_ours(self):
            keys.remove(self)
            keys.ensure_replica_identity(self)
            names = _listed(self.shape.key or ())
            index = f"CREATE INDEX IF NOT EXISTS {self._index_name(names)} ON {self} ({names})"
            self.database.execute(index)

    def _index_name(self, names: str) -> str:
        return _INDEX_PREFIX + sha256(f"{self} {names}".encode()).hexdigest()[:16]

    def _reshape(self, shape: Shape) -> None:
        execute = self.database.execute
        ModelTable(self.database, self.name, Shape(self.shape.columns, None)).index()
        if self.database.dialect == "sqlite":  # which cannot change a column's type
            with keys.attachments_kept(self):
                self.drop()
                ModelTable(self.database, self.name, shape).create()
            return
        new, found = {column.name: column for column in shape.columns}, self._types()
        for column in (column for column in self.shape.columns if column.name in found):
            name, successor = identifier(column.name), new.pop(column.name, None)
            if successor is None:
                execute(f"ALTER TABLE {self} DROP COLUMN {name}")
            elif not successor.is_kept_as("postgres", found[column.name]):
                kind = successor.declared("postgres")
                execute(f"ALTER TABLE {self} ALTER COLUMN {name} TYPE {kind} USING NULL")
        for column in new.values():
            execute(f"ALTER TABLE {self} ADD COLUMN {self._declared([column])}")

    def _delete(self, columns: list[Column], nulls: tuple[bool, ...], group: list[Any]) -> None:
        dialect = self.database.dialect
        given = [column for column, null in zip(columns, nulls, strict=True) if not null]
        tests = [f"{identifier(c.name)} IS NULL" for c in columns if c not in given]
        values = [[part for part in key if part is not None] for key in group]
        if given and dialect == "sqlite":
            tests += [f"{identifier(column.name)} = ?" for column in given]
            with self.database.translating():
                statement = f"DELETE FROM {self} WHERE {' AND '.join(tests)}"
                self.database.connection.executemany(statement, values)
            return
        if given:
            arrays = (f"${n}::{column.bare(dialect)}[]" for n, column in enumerate(given, 1))
            names = _listed([column.name for column in given])
            tests.append(f"({names}) IN (SELECT * FROM unnest({', '.join(arrays)}))")
        statement = f"DELETE FROM {self} WHERE {' AND '.join(tests)}"
        self.database.execute(statement, *map(list, zip(*values, strict=True)))

    def _values(self, columns: Sequence[Column], rows: pa.Table) -> Iterator[tuple[Any, ...]]:
        for batch in rows.to_batches(20_000):
            try:
                lists = [batch.column(column.name).to_pylist() for column in columns]
            except (OverflowError, ValueError) as error:
                raise Rejected(f"A value cannot be kept in a table: {error}.") from None
            pairs = zip(columns, lists, strict=True)
            yield from zip(
                *(c.to_database(self.database.dialect, v) for c, v in pairs), strict=True
            )

    def _declared(self, columns: Sequence[Column]) -> str:
        dialect = self.database.dialect
        return ", ".join(f"{identifier(each.name)} {each.declared(dialect)}" for each in columns)

    def _types(self) -> dict[str, str]:
        """By the name in the shape, where PostgreSQL has cut one short."""
        found = self.database.columns(self.name)
        if self.database.dialect == "sqlite":
            return found
        whole = {clipped(name): name for name in self.shape.names}
        return {whole.get(name, name): kind for name, kind in found.items()}


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(identifier, names))
