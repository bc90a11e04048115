"""Appends captured changes, and the rows of a load beside them, to a log.

Each event's metadata has its place in the WAL, so the LSN is stored with the event in any store.
A change that the server sends again is at or below its row's last event, and is skipped.

A load reads no snapshot. Before its rows are stored, the stream catches up with the moment they
were read. A row that the stream has changed since the load began is left to the stream. Any other
has not changed in all that time, so what was read is its present state.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import islice
from typing import TypeAlias, TypeVar

import msgspec

from gapless.connectors.sources.rows import Row
from gapless.connectors.sources.to_log import DELETED, NO_STATE, RowState, ToLog, fields_of, only
from gapless.connectors.sources.wal.pgoutput import Change
from gapless.connectors.sources.wal.rows import ChangeEncoder, RowChange
from gapless.core.events import NewEvent
from gapless.errors import Superseded
from gapless.store import erasures
from gapless.tables.context import ProjectContext

_RESELECTED = '"reselected":"true"}'
_CACHE_BYTES, _STATE_BYTES = 32_000_000, 300
_SLICE_BYTES, _SLICE_ROWS, _FIRST_SLICE_ROWS = 16_000_000, 10_000, 32

T = TypeVar("T")
Confirm: TypeAlias = Callable[[], None]


class CapturedLog(ToLog):
    def __init__(
        self, project: ProjectContext, source: str, history: str, encoder: ChangeEncoder
    ) -> None:
        settings = project.settings.sources[source]
        super().__init__(project, source, settings.log or source)
        self._history, self._encoder = f'{{"lsn":"{history} ', encoder
        self.since: int | None = None
        """The LSN at which the load or reconcile that is under way began."""
        self._catch_up: Callable[[], None] | None = None
        self._passed_over: set[str] = set()
        self._was_truncated = False
        self._deleted = NO_STATE
        """The row that the last change deleted, which the next inserts if its key has changed."""
        self._cache: dict[str, RowState] = {}
        self._erasures = erasures.ErasureProgress()
        self._cached_bytes, self._slice_rows = 0, _FIRST_SLICE_ROWS

    def is_empty(self) -> bool:
        return not any(head.position for head in self._store.heads(self._log).values())

    def apply(self, changes: Sequence[RowChange], confirm: Confirm) -> int:
        """Appends the changes that the log does not have yet, and counts them."""
        return sum(self._apply(some, confirm) for some in self._slices(changes))

    def truncate(self, change: Change, key: Sequence[str], confirm: Confirm) -> int:
        from gapless.tables.spark.session import translating  # other changes need no Spark

        self._was_truncated = True
        stamp = self._stamp(change.transaction.lsn, change.lsn)
        with translating():
            keys = self.vanished(self._project.spark(), None)
            return self._delete(keys, key, stamp, change.transaction.time, confirm)

    def read_chunks(self, step: Callable[[], None], catch_up: Callable[[], None]) -> None:
        """Runs one step of a load, which reads rows and then calls `deliver` or `delete`."""
        self._catch_up, self._was_truncated = catch_up, False
        try:
            step()
        finally:
            self._catch_up, self._passed_over = None, set()

    def deliver(self, rows: Sequence[Row], confirm: Confirm) -> int:
        stamp, added = self._reach_the_load(), 0
        for some in self._slices(rows):
            batch = _Batch(self.states(row.key for row in some), self._id)
            for row in some:
                last = batch.states.get(row.key, NO_STATE)
                is_streamed = self._is_at(last, stamp) or row.key in self._passed_over
                if not is_streamed and not last.has(row.payload):
                    batch.put(row, row.payload, row.time, stamp + "}")
            added += self._store_batch(batch, confirm)
        return added

    def delete(self, keys: Sequence[str], columns: Iterable[str], confirm: Confirm) -> int:
        return self._delete(keys, list(columns), self._reach_the_load(), None, confirm)

    def states(self, keys: Iterable[str]) -> dict[str, RowState]:
        """The cache is safe because every append is fenced by the checkpoint."""
        if self._erasures != (now := erasures.progress(self._store.notes, self._log)):
            self._erasures, self._cache, self._cached_bytes = now, {}, 0
        wanted, cached = set(keys), {} if now.pending else self._cache
        found = super().states(key for key in wanted if key not in cached)
        return found | {key: cached[key] for key in wanted if key in cached}

    def _apply(self, changes: Sequence[RowChange], confirm: Confirm) -> int:
        batch = _Batch(self.states(each.row.key for each in changes), self._id)
        reselect = cache(partial(self._encoder.reselect, [c for c in changes if c.unchanged]))
        for each in changes:
            row, transaction = each.row, each.change.transaction
            stamp = self._stamp(transaction.lsn, each.change.lsn)
            last = batch.states.get(row.key, NO_STATE)
            is_stored = self._is_at(last, stamp)
            if each.is_delete:
                self._deleted = NO_STATE if is_stored else last
            if is_stored:
                continue
            time = transaction.time if row.time is None else row.time
            if each.is_delete:
                batch.delete(row.key, last.stream or row.stream, row.payload, time, stamp)
            elif not each.unchanged:
                batch.put(row, row.payload, time, stamp + "}")
            elif whole := self._whole(each, self._deleted if each.former_key else last, reselect):
                batch.put(row, whole[0], time, stamp + whole[1])
            elif self._catch_up:
                self._passed_over.add(row.key)
        return self._store_batch(batch, confirm)

    def _whole(
        self, each: RowChange, before: RowState, reselect: Callable[[], dict[str, bytes]]
    ) -> tuple[bytes, str] | None:
        """Completes a row with its unchanged values. Returns it, and the end of its metadata.

        They come from the row's last event, unless that is erased or a load has yet to check it.
        They then come from the table, where a later change may have replaced them: that change is
        still to come.
        A row that neither has is skipped, since a change that deletes or moves it is to come too.
        """
        known = fields_of(before.payload) if before.is_live else {}
        was_reselected = before.metadata.endswith(_RESELECTED)
        is_unchecked = (
            self.since is not None
            and each.change.transaction.lsn >= self.since
            and not self._is_at(before, self._stamp(self.since, 0))
        )
        # Another row may have had the former key by the time that it was reselected.
        is_doubtful = is_unchecked or before.erased or (was_reselected and each.former_key)
        if is_doubtful or not known.keys() >= set(each.unchanged):
            was_reselected = True
            if present := reselect().get(each.row.key):
                known = fields_of(present)
            elif not known.keys() >= set(each.unchanged):
                return None
        fields = fields_of(each.row.payload) | {n: known[n] for n in each.unchanged if n in known}
        ordered = {name: fields[name] for name in self._encoder.columns if name in fields}
        return msgspec.json.encode(ordered), f",{_RESELECTED}" if was_reselected else "}"

    def _delete(
        self, keys: Iterable[str], key: Sequence[str], stamp: str, time: int | None, ok: Confirm
    ) -> int:
        added = 0
        for some in self._slices(keys):
            batch = _Batch(self.states(some), self._id)
            for name, last in list(batch.states.items()):
                if last.is_live and not self._is_at(last, stamp):
                    batch.delete(name, last.stream, only(key, last.payload), time, stamp)
            added += self._store_batch(batch, ok)
        return added

    def _reach_the_load(self) -> str:
        """Catches up with the rows that a load has read, and returns their place in the WAL."""
        assert self._catch_up and self.since is not None
        self._catch_up()
        if self._was_truncated:
            raise Superseded("The table was truncated while these rows were read.")
        return self._stamp(self.since, 0)

    def _stamp(self, commit: int, change: int) -> str:
        """The start of an event's metadata. Stamps of one history sort in commit order."""
        return f'{self._history}{commit:016X} {change:016X}"'

    def _is_at(self, state: RowState, stamp: str) -> bool:
        return state.metadata >= stamp and state.metadata.startswith(self._history)

    def _slices(self, items: Iterable[T]) -> Iterator[list[T]]:
        """A small change can stand for a large row, so slices follow the size of recent rows."""
        rest = iter(items)
        while some := list(islice(rest, self._slice_rows)):
            yield some

    def _store_batch(self, batch: "_Batch", confirm: Confirm) -> int:
        added = self._append(batch.events, confirm)
        size = batch.read_bytes + sum([len(event.payload) for _, event in batch.events])
        fitting = _SLICE_BYTES * max(len(batch.events), len(batch.states)) // (size + 1)
        self._slice_rows = max(1, min(fitting, 4 * self._slice_rows, _SLICE_ROWS))
        self._cached_bytes += size + _STATE_BYTES * len(batch.states)
        if self._cached_bytes > _CACHE_BYTES:
            self._cache, self._cached_bytes = {}, size + _STATE_BYTES * len(batch.states)
        self._cache |= batch.states
        return added


class _Batch:
    """Events to append, and the states that their rows will then have."""

    def __init__(self, states: dict[str, RowState], id_of: Callable[[str, int], str]) -> None:
        self.states, self._id = states, id_of
        self.read_bytes = sum([len(state.payload) for state in states.values()])
        self.events: list[tuple[str, NewEvent]] = []

    def put(self, row: Row, payload: bytes, time: int | None, metadata: str) -> None:
        if (last := self.states.get(row.key, NO_STATE)).erased and last.has(payload):
            return
        type = row.type or ("updated" if last.is_live else "inserted")
        self._add(row.key, row.stream, type, payload, time, metadata)

    def delete(self, key: str, stream: str, payload: bytes, time: int | None, stamp: str) -> None:
        self._add(key, stream, "deleted", payload, time, f"{stamp},{DELETED}")

    def _add(
        self, key: str, stream: str, type: str, payload: bytes, time: int | None, metadata: str
    ) -> None:
        number = self.states.get(key, NO_STATE).number + 1
        self.states[key] = RowState(number, stream, metadata, payload)
        event = NewEvent(self._id(key, number), type, payload, time, metadata=metadata)
        self.events.append((stream, event))
