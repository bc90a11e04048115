"""Appends a table's rows to a log as events. The store is the only record of each row's history.

The states of a row have the ids `SOURCE:KEY:1`, `SOURCE:KEY:2` and so on. A row is stored only if
it differs from its last state, so any reading can be repeated, and of two writers that race for
the next state the store takes one.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from gapless.connectors.importer.job import appends
from gapless.connectors.sources.destination import SourceOutput
from gapless.connectors.sources.rows import Row
from gapless.core.events import NewEvent, StoredEvent
from gapless.errors import IdReused, Superseded
from gapless.schema import log_schema, widening
from gapless.schema.types import Columns, DecimalType, StructType
from gapless.tables.context import ProjectContext

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_DELETED = '{"deleted":"true"}'


class RowState(NamedTuple):
    number: int
    event: StoredEvent


class ToLog(SourceOutput):
    drops_repeats = True

    def __init__(self, project: ProjectContext, source: str, log: str) -> None:
        self._project, self._store, self._source, self._log = project, project.store, source, log

    def prepare(self, columns: Columns) -> Columns:
        """Saves the schema. A saved type may be a user's choice, so only a wider one wins."""
        fix = "Leave the table's out of `columns`, or read a view that renames it."
        log_schema.check_reserved(columns, fix)
        saved = log_schema.load(self._project.root, self._log)
        merged = dict(saved or {})
        for name, of in columns.items():
            can_grow = isinstance(of, DecimalType | StructType)
            if name not in merged or (can_grow and widening.holds(of, merged[name])):
                merged[name] = of
        if merged != saved:
            log_schema.save(self._project.root, self._log, merged)
        self._store.create_log(self._log, self._project.settings.log(self._log))
        return {name: merged[name] for name in columns}

    def deliver(self, rows: Sequence[Row], confirm: Callable[[], None]) -> int:
        states = self._states([row.key for row in rows])
        events = []
        for row in rows:
            number, last = states.get(row.key, (0, None))
            stored = None if last is None or last.metadata == _DELETED else last.payload
            if stored != row.payload:
                type = row.type or ("inserted" if stored is None else "updated")
                event = NewEvent(self._id(row.key, number + 1), type, row.payload, row.time)
                events.append((row.stream, event))
        return self._append(events, confirm)

    def vanished(self, present: "DataFrame") -> Iterator[str]:
        """Yields the keys that are live in the log and not among these."""
        from pyspark.sql import functions as f

        from gapless.tables.spark import frames

        heads = self._store.heads(self._log)
        spans = [(partition, range(1, head.position + 1)) for partition, head in heads.items()]
        events = frames.from_store(present.sparkSession, self._project.store_url, self._log, spans)
        pattern = rf"(?s)^{self._source}:(.*):(\d{{1,18}})\z"
        key, number = (f.regexp_extract("id", pattern, group) for group in (1, 2))
        live = (
            events.where(f.col("id").rlike(pattern))
            .groupBy(key.alias("key"))
            .agg(f.max_by("metadata", number.cast("bigint")).alias("metadata"))
            .where(f.col("metadata") != _DELETED)
        )
        gone = live.join(present, "key", "anti").select("key")
        return (row.key for row in gone.toLocalIterator())

    def delete(
        self, keys: Sequence[str], columns: Iterable[str], confirm: Callable[[], None]
    ) -> int:
        """Appends a `deleted` event for each key. Its payload has only the key's `columns`."""
        events = []
        for key, (number, last) in self._states(keys).items():
            if last.metadata != _DELETED:
                fields = msgspec.json.decode(last.payload, type=dict[str, msgspec.Raw])
                payload = msgspec.json.encode({n: fields[n] for n in columns if n in fields})
                event = NewEvent(self._id(key, number + 1), "deleted", payload, metadata=_DELETED)
                events.append((last.stream, event))
        return self._append(events, confirm)

    def close(self) -> None:
        """Leaves the store open, since the project owns it."""

    def _id(self, key: str, number: int) -> str:
        return f"{self._source}:{key}:{number}"

    def _states(self, keys: Sequence[str]) -> dict[str, RowState]:
        return last_states(keys, self._id, partial(self._store.find, self._log))

    def _append(self, events: list[tuple[str, NewEvent]], confirm: Callable[[], None]) -> int:
        if not events:
            return 0
        grouped = appends(events)
        # The states were looked up before this, so a writer that comes after it takes the same ids.
        confirm()
        try:
            return sum(receipt.added for receipt in self._store.append(self._log, grouped))
        except IdReused as error:
            raise Superseded(f"Another process has stored {error.id}.") from None


def last_states(
    keys: Iterable[str],
    id_of: Callable[[str, int], str],
    find: Callable[[Sequence[str]], Mapping[str, StoredEvent]],
) -> dict[str, RowState]:
    """Finds each key's last state by exponential search: forty lookups for a million states."""
    states: dict[str, RowState] = {}
    absent: dict[str, int] = {}
    probes = dict.fromkeys(keys, 1)
    while probes:
        ids = [id_of(key, number) for key, number in probes.items()]
        found, tried, probes = find(ids), probes, {}
        for (key, number), id in zip(tried.items(), ids, strict=True):
            if id in found:
                states[key] = RowState(number, found[id])
            else:
                absent[key] = number
            known = states[key].number if key in states else 0
            if key not in absent:
                probes[key] = 2 * known
            elif absent[key] > known + 1:
                probes[key] = (known + absent[key]) // 2
    return states
