"""One log, as an application writes and reads it."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import lru_cache, partial
from itertools import takewhile
from typing import Any, TypeAlias, TypeVar, Unpack

from gapless.client.logs import joining, metrics, scanning
from gapless.client.logs.commands import Command
from gapless.client.logs.drafting import AppendOptions, Name, drafts, event_id, micros, name_of
from gapless.client.logs.joining import Joined
from gapless.client.logs.snapshots import Snapshots
from gapless.core.events import Receipt, StoredEvent
from gapless.core.forks import postponed
from gapless.core.telemetry import tracing
from gapless.errors import IdReused, InvalidInput
from gapless.schema.catalog import Catalog
from gapless.schema.event import Event, Recorded
from gapless.schema.reducer import Reducer
from gapless.store import SqlStore, Store

S = TypeVar("S")
N = TypeVar("N", bound=Name)
Decision: TypeAlias = Event | Iterable[Event] | None


class Log:
    """A thread-safe log. From asyncio, call `await asyncio.to_thread(log.append, ...)`."""

    name: str

    def __init__(self, store: Store, catalog: Catalog) -> None:
        self.name, self._store, self._catalog = catalog.log, store, catalog
        self._reducer = lru_cache(Reducer)
        self._snapshots = lru_cache(lambda reducer: Snapshots(store, catalog, reducer))
        metrics.begin(self.name)

    def append(
        self,
        stream: Name,
        events: Event | Iterable[Event],
        *,
        expected_version: int | None = None,
        **options: Unpack[AppendOptions],
    ) -> Receipt:
        """Store all of these or none. After `Unavailable`, repeat the call with the same `id`."""
        return self._append(options, [(stream, events, expected_version)])[0]

    def joining(self, connection: object) -> Joined:
        """Appends that commit or roll back with this psycopg or SQLAlchemy transaction."""
        if not isinstance(self._store, SqlStore):
            raise InvalidInput(
                "Only a SQL event store can join your transaction, and this project's is "
                "Cassandra. Call `append` with an `id` after your commit, or keep the store in "
                "that database."
            )
        return Joined(self._catalog, connection)

    def read(
        self, stream: Name, *, after: int = 0, as_of: int | datetime | None = None
    ) -> "list[Recorded[Event]]":
        """The events after a version, upcast. `as_of` is a version or a time."""
        return self._recorded(self._stored(name_of(stream), after, as_of))

    def scan(
        self, after: str | None = None, *, limit: int = 1000
    ) -> "tuple[list[Recorded[Event]], str]":
        """The log's next events, if any, and the token to pass for those after them."""
        if limit < 1:
            raise InvalidInput("A scan's limit is 1 or more.")
        while True:
            stored, after = scanning.page(self._store, self.name, after, limit)
            if (events := self._recorded(stored)) or not stored:  # upcasters may drop a whole page
                return events, after

    def streams(self, prefix: str = "") -> Iterator[str]:
        """The names of the streams that start so, in order."""
        return self._store.streams(self.name, prefix)

    def load(
        self,
        stream: Name,
        evolve: Callable[..., S],
        *,
        snapshot_after: int | None = None,
        as_of: int | datetime | None = None,
    ) -> tuple[S | None, int]:
        """The stream's state and version. `evolve(state, event)` starts from None."""
        reducer, stream = self._reducer(evolve), name_of(stream)
        types = self._catalog.types_of(reducer.takes)
        is_saving = snapshot_after and as_of is None and not self._may_hold_write_lock()
        snapshots = self._snapshots(reducer) if is_saving else None
        began = time.monotonic()
        state, version = snapshots.load(stream) if snapshots else (None, 0)
        stored = self._stored(stream, version, as_of)
        for recorded in self._recorded(stored, types):
            state = reducer(state, recorded.event, recorded.__getattribute__)
        if snapshots and snapshot_after and len(stored) >= snapshot_after:
            snapshots.save(state, stored, began)
        return state, version + len(stored)

    def execute(
        self,
        stream: Name,
        evolve: Callable[..., S],
        decide: Callable[[S | None], Decision],
        *,
        expected_version: int | None = None,
        attempts: int = 20,
        snapshot_after: int | None = None,
        **options: Unpack[AppendOptions],
    ) -> Receipt:
        """Append what `decide(state)` returns, and decide again if the stream moved meanwhile.

        A command whose `id` is stored already is not decided again, and gives its receipt.
        """
        if isinstance(stream, list | tuple):
            raise InvalidInput("`execute` takes one stream. For several, call `execute_across`.")
        return self.execute_across(
            [stream],
            evolve,
            lambda states: {stream: decide(states[stream])},
            expected_version=None if expected_version is None else {stream: expected_version},
            attempts=attempts,
            snapshot_after=snapshot_after,
            **options,
        )[0]

    def execute_across(
        self,
        streams: Sequence[N],
        evolve: Callable[..., S],
        decide: Callable[[dict[N, S | None]], Mapping[N, Decision] | None],
        *,
        expected_version: Mapping[N, int] | None = None,
        attempts: int = 20,
        snapshot_after: int | None = None,
        **options: Unpack[AppendOptions],
    ) -> list[Receipt]:
        """`execute` for several streams: `decide` maps their states to their events, both by
        stream. All are stored or none, and only if none of the streams has moved."""
        if joining.is_inside_block():
            raise InvalidInput(
                "A command commits by itself, so it cannot be part of a `joining` block. Call "
                "`load`, and pass its version to the block's `append` as expected_version."
            )
        load = partial(self.load, evolve=evolve, snapshot_after=snapshot_after)
        id = name_of(given, "An id") if (given := options.get("id")) else None
        command = Command(self._store, self.name, streams, id, expected_version)
        return command.run(load, decide, partial(self._append, options), attempts)

    def _append(
        self, options: AppendOptions, parts: Sequence[tuple[Name, Any, int | None]]
    ) -> list[Receipt]:
        # Metrics, tracing and the store take locks that a forked child must not inherit.
        with postponed, metrics.measuring(self.name), tracing.appending(self.name):
            appends = drafts(self._catalog, parts, options)
            if (id := options.get("id")) and not any(each.events for each in appends):
                for used in self._store.find(self.name, [event_id(str(id), 1)]):
                    raise IdReused(used)
            return self._store.append(self.name, appends)

    def _may_hold_write_lock(self) -> bool:
        """Whether a write could wait for the caller's own transaction, as SQLite has one lock."""
        is_sqlite = isinstance(self._store, SqlStore) and self._store.database.dialect == "sqlite"
        return is_sqlite and joining.is_inside_block()

    def _stored(self, stream: str, after: int, as_of: int | datetime | None) -> list[StoredEvent]:
        if as_of is None:
            return self._store.read_stream(self.name, stream, after)
        if isinstance(as_of, datetime):
            moment, stored = micros(as_of), self._store.read_stream(self.name, stream)
            return list(takewhile(lambda event: event.time <= moment, stored))[max(after, 0) :]
        if type(as_of) is not int or as_of < 0:
            raise InvalidInput(f"as_of is {as_of!r}. Pass a version, or a datetime with a zone.")
        return (
            self._store.read_stream(self.name, stream, after, as_of - after)
            if as_of > after
            else []
        )

    def _recorded(
        self, stored: Iterable[StoredEvent], types: frozenset[str] | None = None
    ) -> list[Recorded[Any]]:
        sources = self._catalog.sources(types)
        return [
            Recorded.of(each, event, part)
            for each in stored
            if sources is None or each.type in sources
            for part, event in self._catalog.decode(each, types)
        ]
