"""A read model's table in PostgreSQL.

A GROUP BY key can be null, which a PRIMARY KEY refuses. So a table has one until its first null
key. From then on it has a plain index, and its replica identity is the whole row.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast
from uuid import uuid4

from gapless.core.database import identifier, identifiers
from gapless.errors import Denied, Rejected
from gapless.tables.models.dialects.base import KEY_NAME, Dialect

if TYPE_CHECKING:
    import pyarrow as pa

    from gapless.core.database.postgres import Postgres

MAX_NAME_BYTES = 63  # PostgreSQL truncates longer names
_TYPES = {
    **dict.fromkeys(("tinyint", "smallint"), "smallint"),
    **dict.fromkeys(("float", "double"), "double precision"),
    **dict.fromkeys(("array", "map", "struct"), "json"),
    **{kind: kind for kind in ("boolean", "bigint", "date")},
    "string": 'text COLLATE "C"',
    "int": "integer",
    "decimal": "numeric{}",
    "timestamp": "timestamptz",
    "timestamp_ntz": "timestamp",
    "binary": "bytea",
}
_ALIASES = {"timestamp with time zone": "timestamptz", "timestamp without time zone": "timestamp"}


def clipped(name: str) -> str:
    return name.encode()[:MAX_NAME_BYTES].decode(errors="ignore")


class PostgresDialect(Dialect):
    types = _TYPES
    list_indexes = (
        "SELECT indexname FROM pg_indexes WHERE schemaname = current_schema() AND tablename = $1"
    )
    key_takes_nulls = False
    counts_up_to = 50_000
    stored_name = staticmethod(clipped)

    @classmethod
    def is_stored_as(cls, type: str, found: str) -> bool:
        return super().is_stored_as(type, _ALIASES.get(found, found))

    def create_like(self, other: PostgresDialect) -> None:
        self.database.execute(f"CREATE TABLE {self} (LIKE {other} INCLUDING ALL)")
        self._drop_key(other._key_name())  # the same columns may have another key now

    def alter_to(self, new: Dialect) -> None:
        added, found = dict(new.columns), self.stored_types()
        for name in filter(found.__contains__, self.columns):
            if (type := added.pop(name, None)) is None:
                self._alter(f"DROP COLUMN {identifier(name)}")
            elif not self.is_stored_as(type, found[name]):
                self._alter(f"ALTER {identifier(name)} TYPE {self.declared(type)} USING NULL")
        for name, type in added.items():
            self._alter(f"ADD COLUMN {identifier(name)} {self.declared(type)}")

    def insert(self, rows: pa.Table) -> None:
        from gapless.tables.models.copying import as_csv, can_copy

        if can_copy(rows):
            names = list(self.columns)
            cast("Postgres", self.database).copy_csv(self.name, names, as_csv(rows.select(names)))
        else:
            super().insert(rows)

    def delete(self, tests: list[str], names: Sequence[str], keys: list[list[Any]]) -> None:
        columns = map(list, zip(*keys, strict=True))
        self.database.execute(f"DELETE FROM {self} WHERE {self._where(tests, names)}", *columns)

    def select(self, tests: list[str], names: Sequence[str], keys: list[list[Any]]) -> list[Any]:
        select = f"SELECT {identifiers(self.columns)} FROM {self} WHERE {self._where(tests, names)}"
        return self.database.rows(select, *map(list, zip(*keys, strict=True)))

    def whole_row(self, table: str = "") -> str:
        """A hash, since an entry of an index holds under 3 kB."""
        return f"hash_record_extended(ROW({', '.join(self._comparable(table))}), 0)"

    def delete_copies(self, copies: Mapping[tuple[Any, ...], int]) -> int:
        columns = [*map(list, zip(*copies, strict=True)), list(copies.values())]
        arrays = f"{self._arrays(list(self.columns))}, ${len(columns)}::bigint[]"
        names = f"{identifiers(self.columns)}, _gapless_copies"
        return self._delete_copies(f"unnest({arrays}) s ({names})", *columns)

    def delete_selected(self, select: str) -> int:
        values = self._comparable("")
        named = (f"{v} AS {identifier(name)}" for v, name in zip(values, self.columns, strict=True))
        groups = ", ".join(str(number + 1) for number in range(len(values)))
        counted = f"SELECT {', '.join(named)}, count(*) AS _gapless_copies FROM ({select}) s"
        return self._delete_copies(f"({counted} GROUP BY {groups}) s")

    def size(self) -> int:
        first = f"SELECT FROM {self} LIMIT {self.counts_up_to}"
        [(count,)] = self.database.rows(f"SELECT count(*) FROM ({first}) s")
        estimate = self._catalog("SELECT pg_stat_get_live_tuples($1::regclass)")[0]
        return int(count if count < self.counts_up_to else max(count, int(estimate)))

    def pages(self) -> Iterator[str]:
        size = "SELECT pg_relation_size($1::regclass) / current_setting('block_size')::int"
        for start in range(0, int(self._catalog(size)[0]), 500):
            yield f"ctid >= '({start},0)' AND ctid < '({start + 500},0)'"

    def stored_order(self) -> tuple[list[str], list[str]]:
        return ["ctid"], list(self.pages())

    def _delete_copies(self, source: str, *parameters: object) -> int:
        pairs = zip(self._comparable("t."), self._comparable("s."), strict=True)
        tests = [f"{self.whole_row('t.')} = {self.whole_row('s.')}"]
        tests += [f"{ours} IS NOT DISTINCT FROM {theirs}" for ours, theirs in pairs]
        found = f"SELECT ctid FROM {self} t WHERE {' AND '.join(tests)} LIMIT s._gapless_copies"
        places = f"SELECT found.ctid FROM {source}, LATERAL ({found}) found"
        return self.database.execute(
            f"DELETE FROM {self} WHERE ctid = ANY (ARRAY({places}))", *parameters
        )

    def _comparable(self, table: str) -> list[str]:
        """JSON has no equality, so its text stands for it."""
        casts = {name: "::text" * (self.bare(t) == "json") for name, t in self.columns.items()}
        return [f"{table}{identifier(name)}{cast}" for name, cast in casts.items()]

    def _arrays(self, names: Sequence[str]) -> str:
        kinds = (self.bare(self.columns[name]).replace("json", "text") for name in names)
        return ", ".join(f"${number}::{kind}[]" for number, kind in enumerate(kinds, 1))

    def _where(self, tests: list[str], names: Sequence[str]) -> str:
        listed = f"({identifiers(names)}) IN (SELECT * FROM unnest({self._arrays(names)}))"
        return " AND ".join([*tests, listed] if names else tests)

    def ensure_replica_identity(self) -> None:
        """PostgreSQL refuses to delete from a published table that has none."""
        identity = "SELECT relreplident::text FROM pg_class WHERE oid = $1::regclass"
        if not self._key_name() and self._catalog(identity) == ["d"]:
            with self.database.savepoint(Denied, Rejected):  # another role may own the table
                self._alter("REPLICA IDENTITY FULL")

    def has_own_key(self) -> bool:
        return self._key_name().startswith(KEY_NAME)

    def add_key(self) -> None:
        if self._key_name() or self.has_null_key(str(self)):
            return
        required = self._catalog(
            "SELECT attname FROM pg_attribute WHERE attrelid = $1::regclass AND attnotnull"
        )
        # The name records which columns were nullable, so that a user's NOT NULL outlives it.
        nullable = sum((clipped(column) not in required) << n for n, column in enumerate(self.key))
        name = f"{KEY_NAME}_{uuid4().hex[:16]}_{nullable}"
        self._alter(f"ADD CONSTRAINT {name} PRIMARY KEY ({identifiers(self.key)})")

    def drop_key(self) -> None:
        self._drop_key(self._key_name())

    def is_duplicate_key(self, error: Rejected) -> bool:
        return f'"{KEY_NAME}_' in str(error) and "index row" not in str(error)

    def _drop_key(self, original_name: str) -> None:
        """Drop a primary key of ours, or a copy of one, with each NOT NULL that it added."""
        if not original_name.startswith(KEY_NAME):
            return
        columns = self._catalog(
            "SELECT attname FROM pg_constraint JOIN pg_attribute ON attrelid = conrelid "
            "AND attnum = ANY (conkey) WHERE conrelid = $1::regclass AND contype = 'p' "
            "ORDER BY array_position(conkey, attnum)"
        )
        self._alter(f"DROP CONSTRAINT {identifier(self._key_name())}")
        for index, column in enumerate(columns):
            if int(original_name.rpartition("_")[2]) >> index & 1:
                self._alter(f"ALTER {identifier(column)} DROP NOT NULL")

    def _key_name(self) -> str:
        query = "SELECT conname FROM pg_constraint WHERE conrelid = $1::regclass AND contype = 'p'"
        return next(iter(self._catalog(query)), "")

    def _catalog(self, query: str) -> list[str]:
        return [value for (value,) in self.database.rows(query, str(self))]

    def _alter(self, action: str) -> None:
        self.database.execute(f"ALTER TABLE {self} {action}")
