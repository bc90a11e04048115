"""Runs a command: it loads its streams, decides, and appends at the versions that it loaded."""

import random
import time
from collections.abc import Callable, Mapping, Sequence
from itertools import count, takewhile
from typing import Any

from gapless.client.logs.drafting import Name, event_id, name_of
from gapless.core.backoff import Backoff
from gapless.core.events import Append, Receipt, StoredEvent
from gapless.errors import IdReused, InvalidInput, VersionConflict
from gapless.store import SqlStore, Store

_AFTER_CONFLICT = Backoff(first=0.005, longest=0.5)
_FIRST_LOOKUP, _LARGEST_LOOKUP = 4, 4096


class Command:
    def __init__(
        self, store: Store, log: str, streams: Sequence[Name], id: str | None, expected: object
    ) -> None:
        if isinstance(streams, str) or not isinstance(streams, Sequence):
            raise InvalidInput("A command's streams are a list. For one, call `execute`.")
        self._store, self._log, self._id = store, log, id
        self._given, self._streams = streams, [name_of(each) for each in streams]
        # In a dict of events, a stream's second entry would replace its first.
        if not streams or len(set(self._streams)) < len(streams):
            raise InvalidInput(f"A command needs distinct streams, and has {self._streams}.")
        if len(streams) > 1 and not isinstance(store, SqlStore):
            raise InvalidInput(
                "Only a SQL event store can write several streams atomically, and this project's "
                "is Cassandra. Append to one stream, and let a consumer append to the others."
            )
        self._expected = self._by_stream(expected, "expected_version")

    def run(
        self,
        load: Callable[[str], tuple[Any, int]],
        decide: Callable[[dict[Any, Any]], object],
        append: Callable[[list[tuple[str, Any, int]]], list[Receipt]],
        attempts: int,
    ) -> list[Receipt]:
        """`append` takes each stream with its events and its version, and stores all or none."""
        attempt = 0
        while True:
            attempt += 1
            states, loaded = zip(*map(load, self._streams), strict=True)
            versions = dict(zip(self._streams, loaded, strict=True))
            # After the load, so that the expected versions catch a duplicate that wins later.
            if receipts := self._earlier():
                return receipts
            for stream, expected in self._expected.items():
                if versions[stream] != expected:
                    raise VersionConflict(stream, expected, versions[stream])
            conflict: Exception | None
            try:
                decided = decide(dict(zip(self._given, states, strict=True)))
            except Exception:
                if not (conflict := self._moved_while_loading(versions)):
                    raise
            else:
                events = self._by_stream(decided, "A command's result")
                try:
                    return append([(s, events.get(s, ()), at) for s, at in versions.items()])
                except (VersionConflict, IdReused) as error:
                    conflict = error
            if attempt >= attempts:
                if receipts := self._earlier():
                    return receipts
                raise conflict
            time.sleep(random.uniform(0, _AFTER_CONFLICT.delay(attempt)))

    def _moved_while_loading(self, versions: dict[str, int]) -> VersionConflict | None:
        """Streams are loaded one by one, so a refusal may rest on states that never existed
        together. They did if no stream has moved, other than the last."""
        for stream, version in list(versions.items())[:-1]:
            if later := self._store.read_stream(self._log, stream, version):
                return VersionConflict(stream, version, later[-1].version)
        return None

    def _by_stream(self, given: object, what: str) -> dict[str, Any]:
        if given is not None and not isinstance(given, Mapping):
            raise InvalidInput(f"{what} must be a dict by stream, or None.")
        named: dict[str, Any] = {}
        for stream, each in (given or {}).items():
            if each is not None:
                if (name := name_of(stream)) in named:
                    raise InvalidInput(f"{what} names {name!r} twice, once as a UUID. Keep one.")
                named[name] = each
        for stream in named.keys() - set(self._streams):
            raise InvalidInput(f"{what} names {stream!r}. Add that to the command's streams.")
        return named

    def _earlier(self) -> list[Receipt]:
        """The receipts of the command that is stored with this id, if there is one."""
        last = {event.stream: event for event in self._stored(self._id)} if self._id else {}
        for stream in last.keys() - set(self._streams):
            raise IdReused(last[stream].id)
        receipts = {
            stream: Receipt(self._log, stream, e.version, e.partition, e.position, 0)
            for stream, e in last.items()
        }
        if last and (untouched := [Append(s, []) for s in self._streams if s not in last]):
            receipts |= {each.stream: each for each in self._store.append(self._log, untouched)}
        return [receipts[stream] for stream in self._streams] if last else []

    def _stored(self, id: str) -> list[StoredEvent]:
        events: list[StoredEvent] = []
        for lookup in count():
            size = min(_FIRST_LOOKUP**lookup, _LARGEST_LOOKUP)
            ids = [event_id(id, len(events) + number) for number in range(1, size + 1)]
            found = self._store.find(self._log, ids)
            events += [found[each] for each in takewhile(found.__contains__, ids)]
            if len(found) < size:
                break
        return events
