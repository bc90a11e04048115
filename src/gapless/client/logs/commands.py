"""Runs a command: it loads its streams, decides, and appends at the versions that it loaded."""

import random
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count, takewhile
from typing import Any

from gapless.client.logs.drafting import event_id
from gapless.core.backoff import Backoff
from gapless.core.events import Append, Receipt, StoredEvent
from gapless.errors import IdReused, VersionConflict
from gapless.store import Store

_AFTER_CONFLICT = Backoff(first=0.005, longest=0.5)
_FIRST_LOOKUP, _LARGEST_LOOKUP = 4, 4096


@dataclass(frozen=True)
class Command:
    store: Store
    log: str
    streams: Sequence[str]
    id: str | None
    load: Callable[[str], tuple[Any, int]]
    decide: Callable[[list[Any]], Sequence[Any]]
    """From the states of the streams to the events of each."""
    append: Callable[[list[tuple[str, Any, int | None]]], list[Receipt]]
    """It takes each stream with its events and its expected version, and stores all or none."""

    def run(self, attempts: int, expected: Mapping[str, int]) -> list[Receipt]:
        attempt = 0
        while True:
            attempt += 1
            states, versions = zip(*map(self.load, self.streams), strict=True)
            # After the load, so that the expected versions catch a duplicate that wins later.
            if receipts := self._earlier():
                return receipts
            for stream, version in zip(self.streams, versions, strict=True):
                if expected.get(stream, version) != version:
                    raise VersionConflict(stream, expected[stream], version)
            decided = self.decide(list(states))
            try:
                return self.append(list(zip(self.streams, decided, versions, strict=True)))
            except (VersionConflict, IdReused):
                if attempt >= attempts:
                    if receipts := self._earlier():
                        return receipts
                    raise
            time.sleep(random.uniform(0, _AFTER_CONFLICT.delay(attempt)))

    def _earlier(self) -> list[Receipt]:
        """The receipts of the command that is stored with this id, if there is one."""
        last = {event.stream: event for event in self._stored(self.id)} if self.id else {}
        for stream in last.keys() - set(self.streams):
            raise IdReused(last[stream].id)
        receipts = {
            stream: Receipt(self.log, stream, e.version, e.partition, e.position, 0)
            for stream, e in last.items()
        }
        if last and (untouched := [Append(s, []) for s in self.streams if s not in last]):
            receipts |= {each.stream: each for each in self.store.append(self.log, untouched)}
        return [receipts[stream] for stream in self.streams] if last else []

    def _stored(self, id: str) -> list[StoredEvent]:
        events: list[StoredEvent] = []
        for lookup in count():
            size = min(_FIRST_LOOKUP**lookup, _LARGEST_LOOKUP)
            ids = [event_id(id, len(events) + number) for number in range(1, size + 1)]
            found = self.store.find(self.log, ids)
            events += [found[each] for each in takewhile(found.__contains__, ids)]
            if len(found) < size:
                break
        return events
