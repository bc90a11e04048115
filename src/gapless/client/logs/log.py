"""One log, as an application writes and reads it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import lru_cache, partial
from itertools import takewhile
from typing import Any, TypeAlias, TypeVar, Unpack, overload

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
        snapshots = self._snapshots(reducer) if snapshot_after and as_of is None else None
        state, version = snapshots.load(stream) if snapshots else (None, 0)
        stored = self._stored(stream, version, as_of)
        for recorded in self._recorded(stored, types):
            state = reducer(state, recorded.event, recorded.__getattribute__)
        if snapshots and snapshot_after and len(stored) >= snapshot_after:
            snapshots.save(state, stored[-1])
        return state, version + len(stored)

    @overload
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
    ) -> Receipt: ...

    @overload
    def execute(
        self,
        stream: list[N] | tuple[N, ...],
        evolve: Callable[..., S],
        decide: Callable[[dict[N, S | None]], Mapping[N, Decision] | None],
        *,
        expected_version: Mapping[N, int] | None = None,
        attempts: int = 20,
        snapshot_after: int | None = None,
        **options: Unpack[AppendOptions],
    ) -> list[Receipt]: ...

    def execute(
        self,
        stream: Name | Sequence[Name],
        evolve: Callable[..., S],
        decide: Callable[[Any], Any],
        *,
        expected_version: Any = None,
        attempts: int = 20,
        snapshot_after: int | None = None,
        **options: Unpack[AppendOptions],
    ) -> Receipt | list[Receipt]:
        """Append what `decide(state)` returns, and decide again if the stream moved meanwhile.

        For a list of streams, `decide` maps their states to their events, both by stream, and
        all are stored or none. A command whose `id` is stored is not decided again.
        """
        if joining.is_inside_block():
            raise InvalidInput(
                "`execute` commits by itself, so it cannot be part of a `joining` block. Call "
                "`load`, and pass its version to the block's `append` as expected_version."
            )
        is_several = isinstance(stream, list | tuple)
        given: list[Any] = [*stream] if isinstance(stream, list | tuple) else [stream]
        names = [name_of(each) for each in given]
        if is_several:
            self._check_together(names, expected_version)
        elif expected_version is not None:
            expected_version = {names[0]: expected_version}
        id = options.get("id")
        command = Command(
            *(self._store, self.name, names, name_of(id, "An id") if id else None),
            partial(self.load, evolve=evolve, snapshot_after=snapshot_after),
            partial(_decide_together if is_several else _decide_alone, decide, given),
            partial(self._append, options),
        )
        receipts = command.run(
            attempts, {name_of(s): v for s, v in (expected_version or {}).items()}
        )
        return receipts if is_several else receipts[0]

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

    def _check_together(self, names: Sequence[str], expected: object) -> None:
        if not names or len(set(names)) < len(names):
            raise InvalidInput(
                f"A command needs distinct streams, and has {names}. Name each once."
            )
        if len(names) > 1 and not isinstance(self._store, SqlStore):
            raise InvalidInput(
                "Only a SQL event store can write several streams atomically, and this project's "
                "is Cassandra. Append to one stream, and let a consumer append to the others."
            )
        if expected is not None and not (
            isinstance(expected, Mapping) and {*map(name_of, expected)} <= {*names}
        ):
            raise InvalidInput("Give expected_version as a dict, by the command's own streams.")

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


def _decide_alone(decide: Callable[[Any], Any], _: object, states: list[Any]) -> list[Any]:
    return [() if (events := decide(states[0])) is None else events]


def _decide_together(
    decide: Callable[[Any], Any], streams: list[Name], states: list[Any]
) -> list[Any]:
    decided = decide(dict(zip(streams, states, strict=True)))
    if decided is not None and not isinstance(decided, Mapping):
        raise InvalidInput("A command over a list of streams returns a dict of events by stream.")
    events = {name_of(stream): each for stream, each in (decided or {}).items() if each is not None}
    for stream in events.keys() - set(map(name_of, streams)):
        raise InvalidInput(f"The command has events for {stream!r}. Add that to its streams.")
    return [events.get(name_of(stream), ()) for stream in streams]
