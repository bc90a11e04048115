"""A table whose changes are captured, and what the stream leaves out."""

import json
import time
from collections.abc import Collection, Sequence
from typing import Any

from xxhash import xxh3_64_hexdigest

from gapless.connectors.sources.postgres import BASE_TYPE, PostgresTable, postgres_column
from gapless.connectors.sources.wal import requirements
from gapless.core.database import Database
from gapless.core.settings.sources import SourceSettings
from gapless.errors import Unavailable

# No query of the catalog here waits for a table's lock.
_ATTRIBUTES = f"""
    SELECT attname, attgenerated <> '', attnum, atttypid,
        ARRAY(SELECT enumlabel::text FROM pg_enum WHERE enumtypid = base.oid ORDER BY oid)
    FROM pg_attribute CROSS JOIN LATERAL ({BASE_TYPE.format("atttypid")}) base
    WHERE attrelid = $1 AND attname IN (SELECT json_array_elements_text($2::json)) ORDER BY attnum
"""
# The table, and the partitioned tables that it is a part of.
_MEMBERSHIP = """
    WITH RECURSIVE above AS (
        SELECT $2::oid AS oid
        UNION SELECT inhparent FROM above JOIN pg_inherits ON inhrelid = above.oid
        JOIN pg_class c ON c.oid = inhrelid AND relispartition
    )
    SELECT r.oid, p.xmin::text, nullif(prrelid, $2)::regclass::text
    FROM pg_publication p JOIN pg_publication_rel r ON prpubid = p.oid
    WHERE pubname = $1 AND prrelid IN (SELECT oid FROM above) ORDER BY 1
"""
_WRITERS = """
    SELECT DISTINCT coalesce(pid::text, 'prepared') || ' ' || virtualtransaction FROM pg_locks
    WHERE relation = ANY ($1::oid[]) AND mode IN ('RowExclusiveLock', 'AccessExclusiveLock')
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""
_RUNNING = """
    SELECT 1 FROM pg_locks WHERE locktype = 'transactionid' AND transactionid::text = ANY ($1)
"""
_TYPE = f"SELECT typname, is_array FROM ({BASE_TYPE.format('$1::oid')}) base"
_OWN_CASTS = ("bool", "bpchar", "inet", "money", "box")
"""The types that are printed differently from how they are cast to text, alone or in an array."""
_TRUTHS = {"t": "true", "f": "false"}
_VISIBLE_SECONDS = 10.0
_KEYS_AT_ONCE = 500  # a long list of rows overflows the server's stack


class CapturedTable(PostgresTable):
    def __init__(self, settings: SourceSettings, database: Database) -> None:
        super().__init__(settings, database)
        self.quoted_name = self._name
        self._types: dict[int, tuple[str, bool]] = {}
        self._parts = requirements.parts_of(database, self._name)
        requirements.check(database, settings.table, self.layout, self._parts)
        generated = requirements.generated_columns(database, self.oid)
        self.streamed_columns = [name for name in self._described if name not in generated]

    def storage(self, publication: str) -> str:
        """A hash that changes with whatever changes rows and sends none.

        That is a rewrite, a partition that comes or goes, a column that takes another's name, an
        enum's new label, or a time outside the publication or without its primary key.
        """
        membership = self._database.rows(_MEMBERSHIP, publication, self.oid)
        files = [(part.oid, part[3:]) for part in requirements.parts_of(self._database, self._name)]
        return xxh3_64_hexdigest(json.dumps([files, self._attributes(), membership]).encode())

    def has_partition(self, oid: int) -> bool:
        return any(part.oid == oid for part in self._parts)

    def published_parent(self, publication: str) -> str | None:
        """The table above this partition under whose name its changes are sent, if there is one."""
        membership = self._database.rows(_MEMBERSHIP, publication, self.oid)
        return next((parent for *_, parent in membership if parent), None)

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
        listed = [f"({', '.join(map(self.literal, self._key, key))})" for key in keys]
        names, rows = ", ".join(column.ordered for column in self._key), list[Any]()
        for start in range(0, len(listed), _KEYS_AT_ONCE):
            where = f"({names}) IN ({', '.join(listed[start : start + _KEYS_AT_ONCE])})"
            rows += self.query(self._select(self._columns, [where], self._key))
        return [*zip(*rows, strict=True)] or [()] * len(self._columns)

    def _attributes(self) -> list[tuple[Any, ...]]:
        return self._database.rows(_ATTRIBUTES, self.oid, json.dumps([*self.layout.columns]))
