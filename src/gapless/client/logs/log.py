"""One log, as an application writes and reads it."""

import random
import time
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, TypeVar, Unpack

from gapless.client.logs import metrics
from gapless.client.logs.drafting import AppendOptions, draft, event_id, stream_name
from gapless.client.logs.joining import Joined
from gapless.client.logs.snapshots import Snapshots
from gapless.core.backoff import Backoff
from gapless.core.events import Receipt
from gapless.core.forks import postponed
from gapless.core.telemetry import tracing
from gapless.errors import IdReused, InvalidInput, VersionConflict
from gapless.schema.catalog import Catalog
from gapless.schema.event import Event, Recorded
from gapless.schema.reducer import Reducer
from gapless.store import SqlStore, Store

S = TypeVar("S")

_AFTER_CONFLICT = Backoff(first=0.005, longest=0.5)


class Log:
    """A thread-safe log. From asyncio, call `await asyncio.to_thread(log.append, ...)`."""

    def __init__(self, store: Store, catalog: Catalog) -> None:
        self.name, self._store, self._catalog = catalog.log, store, catalog
        self._reducer = lru_cache(Reducer)
        self._snapshots = lru_cache(lambda reducer: Snapshots(store, catalog, reducer))
        metrics.begin(self.name)

    def append(
        self,
        stream: str,
        events: Event | Iterable[Event],
        *,
        expected_version: int | None = None,
        **options: Unpack[AppendOptions],
    ) -> Receipt:
        """Store all of these or none. After `Unavailable`, repeat the call with the same `id`."""
        # Metrics, tracing and the store take locks that a forked child must not inherit.
        with postponed, metrics.measuring(self.name), tracing.appending(self.name):
            append = draft(self._catalog, stream, events, expected_version, options)
            return self._store.append(self.name, [append])[0]

    def joining(self, connection: Any) -> Joined:
        """Appends that commit or roll back with this psycopg or SQLAlchemy transaction."""
        if not isinstance(self._store, SqlStore):
            raise InvalidInput(
                "Only a SQL event store can join your transaction, and this project's is "
                "Cassandra. Call `append` with an `id` after your commit, or keep the store in "
                "that database."
            )
        return Joined(self._catalog, connection)

    def read(self, stream: str, *, after: int = 0) -> list[Recorded]:
        """The events after a version, each as the newest class of its type."""
        stored = self._store.read_stream(self.name, stream_name(stream), after)
        return [Recorded.of(event, self._catalog.decode(event)) for event in stored]

    def load(
        self, stream: str, evolve: Callable[..., S], *, snapshot_after: int | None = None
    ) -> tuple[S | None, int]:
        """The stream's state and version. `evolve(state, event)` starts from None."""
        reducer, stream = self._reducer(evolve), stream_name(stream)
        types = self._catalog.types_of(reducer.takes)
        snapshots = self._snapshots(reducer) if snapshot_after else None
        state, version = snapshots.load(stream) if snapshots else (None, 0)
        stored = self._store.read_stream(self.name, stream, version)
        for event in stored:
            if types is None or event.type in types:
                recorded = Recorded.of(event, self._catalog.decode(event))
                state = reducer(state, recorded.event, recorded.__getattribute__)
        if snapshots and snapshot_after and len(stored) >= snapshot_after:
            snapshots.save(state, stored[-1])
        return state, version + len(stored)

    def execute(
        self,
        stream: str,
        evolve: Callable[..., S],
        decide: Callable[[S | None], Event | Iterable[Event] | None],
        *,
        expected_version: int | None = None,
        attempts: int = 20,
        snapshot_after: int | None = None,
        **options: Unpack[AppendOptions],
    ) -> Receipt:
        """Append what `decide(state)` returns, and decide again if the stream moved meanwhile.

        A command whose `id` is stored already is not decided again, and gives its receipt.
        """
        attempt = 0
        while True:
            attempt += 1
            state, version = self.load(stream, evolve, snapshot_after=snapshot_after)
            # After the load, so that the expected version catches a duplicate that wins later.
            if receipt := self._earlier(stream, options.get("id")):
                return receipt
            if expected_version is not None and version != expected_version:
                raise VersionConflict(stream, expected_version, version)
            decided = decide(state)
            events = () if decided is None else decided
            try:
                return self.append(stream, events, expected_version=version, **options)
            except (VersionConflict, IdReused):
                if attempt >= attempts:
                    raise
            time.sleep(random.uniform(0, _AFTER_CONFLICT.delay(attempt)))

    def _earlier(self, stream: str, id: str | None) -> Receipt | None:
        found = self._store.find(self.name, [event_id(id, 1)]) if id else {}
        for first in found.values():
            if first.stream != stream:
                raise IdReused(first.id)
            events = self._store.read_stream(self.name, stream, first.version - 1)
            last = next(event for event in events if event.ends_append)
            return Receipt(self.name, stream, last.version, last.partition, last.position, 0)
        return None
