"""A table whose changes are captured: whether it can be, and what the stream leaves out."""

import json
import time
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from xxhash import xxh3_64_hexdigest

from gapless.connectors.sources.postgres import PostgresTable, postgres_column
from gapless.core.database import Database, identifier, identifiers
from gapless.core.settings.sources import SourceSettings
from gapless.errors import InvalidInput, Unavailable

# The table first, and then its partitions or children. No query here waits for a table's lock.
_TREE = """
    WITH RECURSIVE tree AS (
        SELECT to_regclass($1)::oid AS oid
        UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = tree.oid
    )
    SELECT c.oid, c.oid::regclass::text, relkind::text, relpersistence = 'p', relfilenode,
        relreplident = 'f', ARRAY(
            SELECT attname::text FROM pg_index JOIN pg_attribute ON attrelid = indrelid
                AND array_position(indkey::int2[], attnum) < indnkeyatts
            WHERE indrelid = c.oid AND indimmediate AND CASE relreplident
                WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END ORDER BY 1)
    FROM tree JOIN pg_class c USING (oid) ORDER BY c.oid <> to_regclass($1), c.oid
"""
_UNIQUE = """
    SELECT ARRAY(
        SELECT attname::text FROM pg_attribute
        WHERE attrelid = indrelid AND array_position(indkey::int2[], attnum) < indnkeyatts)
    FROM pg_index WHERE indrelid = $1 AND indisunique AND indimmediate AND indisvalid
    AND indpred IS NULL AND indexprs IS NULL
"""
_ATTRIBUTES = """
    SELECT attname, attgenerated <> '', attnum, atttypid, ARRAY(
        SELECT enumlabel::text FROM pg_enum WHERE enumtypid IN (t.oid, t.typelem, t.typbasetype)
        ORDER BY oid)
    FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
    WHERE attrelid = $1 AND attname IN (SELECT json_array_elements_text($2::json)) ORDER BY attnum
"""
_MEMBERSHIP = """
    SELECT r.oid, p.xmin::text FROM pg_publication p JOIN pg_publication_rel r ON prpubid = p.oid
    WHERE pubname = $1 AND prrelid = $2
"""
_WRITERS = """
    SELECT DISTINCT coalesce(pid::text, 'prepared') || ' ' || virtualtransaction FROM pg_locks
    WHERE relation = ANY ($1::oid[]) AND mode IN ('RowExclusiveLock', 'AccessExclusiveLock')
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""
_RUNNING = """
    SELECT 1 FROM pg_locks WHERE locktype = 'transactionid' AND transactionid::text = ANY ($1)
"""
_TYPE = """
    SELECT coalesce(e.typname, b.typname), e.oid IS NOT NULL
    FROM pg_type t JOIN pg_type b ON b.oid = coalesce(nullif(t.typbasetype, 0), t.oid)
    LEFT JOIN pg_type e ON e.typarray = b.oid WHERE t.oid = $1
"""
_OWN_CASTS = ("bool", "bpchar", "inet", "money", "box")
"""The types that are printed differently from how they are cast to text, alone or in an array."""
_TRUTHS = {"t": "true", "f": "false"}
_VISIBLE_SECONDS = 10.0


class _Part(NamedTuple):
    oid: int
    name: str
    kind: str
    is_logged: bool
    file: int
    identity_is_row: bool
    identity: list[str]


class CapturedTable(PostgresTable):
    def __init__(self, settings: SourceSettings, database: Database) -> None:
        super().__init__(settings, database)
        self.quoted_name = self._name
        self._types: dict[int, tuple[str, bool]] = {}
        self._parts = self._tree()
        self._check()

    def storage(self, publication: str) -> str:
        """A hash that changes with whatever changes rows and sends none.

        That is a rewrite, a partition that comes or goes, a column that takes another's name, an
        enum's new label, or a time outside the publication.
        """
        membership = self._database.rows(_MEMBERSHIP, publication, self.oid)
        files = [(part.oid, *part[3:]) for part in self._tree()]
        return xxh3_64_hexdigest(json.dumps([files, self._attributes(), membership]).encode())

    def writers(self) -> frozenset[str]:
        """The transactions that have written to it and are not yet visible, each with its PID."""
        oids = [part.oid for part in self._parts]
        return frozenset(name for (name,) in self._database.rows(_WRITERS, oids))

    def as_selected(self, type_oid: int, values: Sequence[str | None]) -> Sequence[str | None]:
        """Converts a column's values from the stream's text to that which a load reads."""
        if type_oid not in self._types:
            [self._types[type_oid]] = self._database.rows(_TYPE, type_oid) or [("text", False)]
        name, is_array = self._types[type_oid]
        if not is_array:
            if name == "bool":
                return [value and _TRUTHS[value] for value in values]
            if name == "bpchar":
                return [value and value.rstrip(" ") for value in values]
            if name not in _OWN_CASTS:
                return values
        cast = (name if name in _OWN_CASTS else "text") + "[]" * is_array
        select = (
            f"SELECT printed, {postgres_column('value', name, is_array).text} FROM "
            f"(SELECT printed, printed::{cast} AS value FROM unnest($1::text[]) printed) AS cast_"
        )
        converted = dict(map(tuple, self.query(select, list(set(values) - {None}))))
        return [converted.get(value) for value in values]

    def reselect(self, keys: Collection[Sequence[str]], xids: Collection[int]) -> list[Any]:
        """Reads these keys' rows by column, once these committed transactions are visible.

        A commit reaches the stream first, by as long as it waits for a synchronous standby.
        """
        deadline = time.monotonic() + _VISIBLE_SECONDS
        while self._database.rows(_RUNNING, list(map(str, xids))):
            if time.monotonic() > deadline:
                raise Unavailable(f"{self._database} has a commit that waits for its standby.")
            time.sleep(0.01)
        listed = ", ".join(f"({', '.join(map(self.literal, self._key, key))})" for key in keys)
        where = f"({', '.join(column.ordered for column in self._key)}) IN ({listed})"
        rows = self.query(self._select(self._columns, [where], self._key))
        return [*zip(*rows, strict=True)] or [()] * len(self._columns)

    def _tree(self) -> list[_Part]:
        return [_Part(*row) for row in self._database.rows(_TREE, self._name)]

    def _attributes(self) -> list[tuple[Any, ...]]:
        return self._database.rows(_ATTRIBUTES, self.oid, json.dumps([*self.layout.columns]))

    def _check(self) -> None:
        """Refuses a table whose changes would not all arrive, or whose writes would fail."""
        table, key, root = self._settings.table, self.layout.key, self._parts[0]
        is_parent = root.kind == "r" and len(self._parts) > 1
        if is_parent or not all(part.kind in "rp" and part.is_logged for part in self._parts):
            raise InvalidInput(
                f"{table} is a view, an unlogged or foreign table, or one that others inherit "
                "from, so not all of its changes are in the WAL. Use `poll` for `capture`."
            )
        if not any(
            set(columns) <= set(key) for (columns,) in self._database.rows(_UNIQUE, self.oid)
        ):
            raise InvalidInput(
                f"Changes are applied by key, and {table} has no unique index on {', '.join(key)} "
                f"that is checked at once. Run: CREATE UNIQUE INDEX CONCURRENTLY ON {self._name} "
                f"({identifiers(key)});"
            )
        for part in self._parts:
            if part.kind == "r" and not (part.identity_is_row or set(key) <= set(part.identity)):
                raise InvalidInput(
                    f"The replica identity of {part.name} lacks its key, so a change would not "
                    f"name its row. Run: ALTER TABLE {part.name} REPLICA IDENTITY FULL;"
                )
        if generated := [name for name, is_generated, *_ in self._attributes() if is_generated]:
            others = [name for name in self.layout.columns if name not in generated]
            raise InvalidInput(
                f"The WAL does not give the generated column {identifier(generated[0])} of "
                f"{table}. Compute it in a projection, and set columns = "
                f"{json.dumps(others, ensure_ascii=False)}."
            )
