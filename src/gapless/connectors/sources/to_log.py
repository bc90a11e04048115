"""Appends a table's rows to a log as events. The store is the only record of each row's history.

The states of a row have the ids `SOURCE:KEY:1`, `SOURCE:KEY:2` and so on. A row is stored only if
it differs from its last state, so any reading can be repeated, and of two writers that race for
the next state the store takes one.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, TypeVar

import msgspec
from msgspec import Struct

from gapless.connectors.importer.job import appends
from gapless.connectors.sources.destination import SourceOutput
from gapless.connectors.sources.rows import Row
from gapless.core.erased import had_payload, unmarked
from gapless.core.events import ERASED, NewEvent, StoredEvent
from gapless.errors import IdReused, Superseded
from gapless.schema import log_schema, widening
from gapless.schema.types import Columns, DecimalType, StructType
from gapless.tables.context import ProjectContext

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

DELETED = '"deleted":"true"}'
"""How the metadata of an event that deletes its row ends."""

T = TypeVar("T")


class RowState(Struct, frozen=True, gc=False):
    """A row's last event. Number 0 is a row that has none."""

    number: int = 0
    stream: str = ""
    metadata: str = DELETED
    payload: bytes = b"{}"
    erased: StoredEvent | None = None
    """The event, if it has been erased."""

    @classmethod
    def of(cls, number: int, event: StoredEvent) -> "RowState":
        if not event.metadata.startswith(ERASED):
            return cls(number, event.stream, event.metadata, event.payload)
        return cls(number, event.stream, unmarked(event.metadata), event.payload, event)

    def has(self, payload: bytes) -> bool:
        """Whether the row is unchanged, so that storing it would only undo an erasure."""
        is_same = self.payload == payload or (self.erased and had_payload(self.erased, payload))
        return self.is_live and bool(is_same)

    @property
    def is_live(self) -> bool:
        return not self.metadata.endswith(DELETED)


NO_STATE = RowState()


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

    def alter(self, change: Callable[[Columns], Columns]) -> None:
        saved = log_schema.load(self._project.root, self._log)
        if saved and (columns := change(saved)) != saved:
            log_schema.save(self._project.root, self._log, columns)

    def deliver(self, rows: Sequence[Row], confirm: Callable[[], None]) -> int:
        states = self.states(row.key for row in rows)
        events = []
        for row in rows:
            last = states.get(row.key, NO_STATE)
            if not last.has(row.payload):
                type = row.type or ("updated" if last.is_live else "inserted")
                event = NewEvent(self._id(row.key, last.number + 1), type, row.payload, row.time)
                events.append((row.stream, event))
        return self._append(events, confirm)

    def vanished(self, spark: "SparkSession", present: "DataFrame | None") -> Iterator[str]:
        """Yields the keys that are live in the log and not among these."""
        from gapless.tables.spark import frames

        heads = self._store.heads(self._log)
        spans = [(partition, range(1, head.position + 1)) for partition, head in heads.items()]
        live = self.live_rows(frames.from_store(spark, self._project.store_url, self._log, spans))
        gone = live if present is None else live.join(present, "key", "anti")
        return (row.key for row in gone.select("key").toLocalIterator())

    def live_rows(self, events: "DataFrame") -> "DataFrame":
        """The `key` and `payload` of each row's last event, unless that deletes it."""
        from pyspark.sql import functions as f

        pattern = rf"(?s)^{self._source}:(.*):(\d{{1,18}})\z"
        key, number = (f.regexp_extract("id", pattern, group) for group in (1, 2))
        number = number.cast("bigint")
        last = (f.max_by(name, number).alias(name) for name in ("metadata", "payload"))
        return (
            events.where(f.col("id").rlike(pattern))
            .groupBy(key.alias("key"))
            .agg(*last)
            .where(~f.col("metadata").endswith(DELETED))
        )

    def delete(
        self, keys: Sequence[str], columns: Iterable[str], confirm: Callable[[], None]
    ) -> int:
        """Appends a `deleted` event for each key. Its payload has only the key's `columns`."""
        events = []
        for key, last in self.states(keys).items():
            if last.is_live:
                id, payload = self._id(key, last.number + 1), only(columns, last.payload)
                event = NewEvent(id, "deleted", payload, metadata="{" + DELETED)
                events.append((last.stream, event))
        return self._append(events, confirm)

    def states(self, keys: Iterable[str]) -> dict[str, RowState]:
        """Returns the states of the keys that have one."""
        found = self.last_events(keys).items()
        return {key: RowState.of(*last) for key, last in found}

    def last_events(self, keys: Iterable[str]) -> dict[str, tuple[int, StoredEvent]]:
        """Returns each row's last event with its number."""
        return last_states(keys, self._id, partial(self._store.find, self._log))

    def close(self) -> None:
        """Leaves the store open, since the project owns it."""

    def _id(self, key: str, number: int) -> str:
        return f"{self._source}:{key}:{number}"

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


def fields_of(payload: bytes) -> dict[str, msgspec.Raw]:
    return msgspec.json.decode(payload, type=dict[str, msgspec.Raw])


def only(columns: Iterable[str], payload: bytes) -> bytes:
    fields = fields_of(payload)
    return msgspec.json.encode({name: fields[name] for name in columns if name in fields})


def last_states(
    keys: Iterable[str],
    id_of: Callable[[str, int], str],
    find: Callable[[Sequence[str]], Mapping[str, T]],
) -> dict[str, tuple[int, T]]:
    """Finds each key's last state by exponential search: forty lookups for a million states."""
    states: dict[str, tuple[int, T]] = {}
    absent: dict[str, int] = {}
    probes = dict.fromkeys(keys, 1)
    while probes:
        ids = [id_of(key, number) for key, number in probes.items()]
        found, tried, probes = find(ids), probes, {}
        for (key, number), id in zip(tried.items(), ids, strict=True):
            if id in found:
                states[key] = number, found[id]
            else:
                absent[key] = number
            known = states[key][0] if key in states else 0
            if key not in absent:
                probes[key] = 2 * known
            elif absent[key] > known + 1:
                probes[key] = (known + absent[key]) // 2
    return states
