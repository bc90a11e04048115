"""A generation's saved state: entries of text, in the order of their keys."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass

import msgspec

from gapless.core.database import Database, connect
from gapless.tables.models.shape import Column, Shape
from gapless.tables.models.table import ModelTable

STATE = Shape((Column("key", "string"), Column("state", "string")), ("key",))
_MANY = 1000
"""For more keys than this, it is worth asking first whether anything is saved."""


@dataclass(frozen=True)
class SavedState:
    """It implements `plan.State`. Every look-up goes through the index, however many there are."""

    database: Database
    table: str

    def get(self, keys: Sequence[str]) -> dict[str, str]:
        return self._matching(keys, "key = value")

    def scan(self, prefixes: Collection[str], first: int | None = None) -> dict[str, str]:
        start, end = "key >= value", "value || '~'"
        if first is not None:
            last = "SELECT substr(key, 1, length(key) - 32) || '~'"
            place = f"ORDER BY key LIMIT 1 OFFSET {max(0, first - 1):d}"
            end = (
                f"coalesce(({last} FROM {self.table} WHERE {start} AND key < {end} {place}), {end})"
            )
        return self._matching(prefixes, f"{start} AND key < {end}")

    def after(self, key: str, count: int) -> dict[str, str]:
        select = f"SELECT key, state FROM {self.table} WHERE key > $1 ORDER BY key LIMIT {count:d}"
        return dict(self.database.rows(select, key))

    def save(self, entries: Mapping[str, str | None]) -> None:
        """Write inside the caller's transaction. None deletes an entry."""
        database = self.database
        if gone := sorted(key for key, state in entries.items() if state is None):
            database.execute(f"DELETE FROM {self.table} WHERE {database.among('key', '$1')}", gone)
            entries = {key: state for key, state in entries.items() if state is not None}
        if len(entries) > _MANY and not self.after("", 1):
            self._copy(entries)
        elif entries:
            # msgspec's own sort recurses, and overflows the stack on some large batches.
            in_order = {key: entries[key] for key in sorted(entries)}
            database.execute(
                f"INSERT INTO {self.table} SELECT key, value FROM {database.json_pairs} WHERE true "
                "ON CONFLICT (key) DO UPDATE SET state = excluded.state",
                msgspec.json.encode(in_order).decode(),
            )

    def _copy(self, entries: Mapping[str, str | None]) -> None:
        """Where no key can conflict, COPY takes a third of an upsert's time."""
        import pyarrow as pa

        columns = [pa.array(each, pa.string()) for each in (list(entries), list(entries.values()))]
        ModelTable(self.database, self.table, STATE).insert(pa.table(columns, STATE.names))

    def _matching(self, values: Collection[str], test: str) -> dict[str, str]:
        if not values or (len(values) > _MANY and not self.after("", 1)):
            return {}
        select = self.database.for_each("$1", "key, state", self.table, test)
        return dict(self.database.many_rows(select, sorted(values)))


@dataclass(frozen=True)
class RemoteState:
    """The same look-ups in a form that can be sent to executors."""

    url: str
    table: str

    def get(self, keys: Sequence[str]) -> dict[str, str]:
        with closing(connect(self.url, existing=True)) as database:
            return SavedState(database, self.table).get(keys)

    def scan(self, prefixes: Collection[str], first: int | None = None) -> dict[str, str]:
        with closing(connect(self.url, existing=True)) as database:
            return SavedState(database, self.table).scan(prefixes, first)
