"""Assigns versions, positions and checksums to new events. It does no I/O and takes no locks."""

from collections.abc import Mapping, Sequence

from gapless.core.events import (
    ERASED,
    Append,
    Head,
    NewEvent,
    Receipt,
    StoredEvent,
    digest,
    hash_at,
)
from gapless.errors import IdReused, VersionConflict


class Sequencer:
    """Starts from what is stored, and gathers in `added` and `heads` what must be written.

    `versions` has the versions of each partition's streams, and is updated in place.
    """

    def __init__(
        self,
        log: str,
        heads: Mapping[int, Head],
        versions: Mapping[int, dict[str, int]],
        known: Mapping[str, StoredEvent],
        now: int,
    ) -> None:
        self.heads = dict(heads)
        self.added: list[StoredEvent] = []
        self._versions = {partition: versions.get(partition, {}) for partition in heads}
        self._log, self._known, self._now = log, dict(known), now

    def take(self, append: Append, partition: int) -> Receipt:
        stream, events, known = append.stream, append.events, self._known
        is_plain = len(events) == 1 and events[0].id not in known
        fresh = events if is_plain else self._fresh(append)
        versions, head = self._versions[partition], self.heads[partition]
        version = versions.get(stream, 0)
        # A retry with no new event has succeeded already, whatever the stream's version is now.
        if append.expected_version is not None and (fresh or not events):
            repeated = 0 if is_plain else len({event.id for event in events}) - len(fresh)
            if version != append.expected_version + repeated:
                raise VersionConflict(stream, append.expected_version, version)
        if not events:
            return Receipt(self._log, stream, version, partition, head.position, 0)
        if not fresh:
            last = known[events[-1].id]
            return Receipt(self._log, stream, last.version, partition, last.position, 0)
        position, checksum = head.position, head.checksum
        for event in fresh:
            position, version, ends_append = position + 1, version + 1, event is fresh[-1]
            time = self._now if event.time is None else event.time
            checksum ^= hash_at(digest(stream, event, time, ends_append), position, version)
            known[event.id] = stored = StoredEvent(
                partition,
                position,
                stream,
                version,
                event.id,
                event.type,
                event.schema_version,
                event.content_type,
                time,
                event.metadata,
                event.payload,
                ends_append,
                checksum,
            )
            self.added.append(stored)
        self.heads[partition], versions[stream] = Head(position, checksum), version
        return Receipt(self._log, stream, version, partition, position, len(fresh))

    def _fresh(self, append: Append) -> list[NewEvent]:
        fresh: dict[str, NewEvent] = {}
        for event in append.events:
            stored = self._known.get(event.id)
            earlier = stored or fresh.setdefault(event.id, event)
            if earlier is not event and (
                not _repeats(earlier, event) or (stored and stored.stream != append.stream)
            ):
                raise IdReused(event.id)
        stored_ids = [event.id for event in append.events if event.id in self._known]
        if stored_ids and append.repeats != "each":
            is_whole = not fresh and self._known[stored_ids[-1]].ends_append
            if append.repeats == "never" or not is_whole:
                raise IdReused(stored_ids[0])
        return list(fresh.values())


def _repeats(earlier: NewEvent | StoredEvent, event: NewEvent) -> bool:
    """Time and metadata may differ in a retry, and an erased payload cannot be compared."""
    is_erased = earlier.metadata.startswith(ERASED) or event.metadata.startswith(ERASED)
    is_of_type = (earlier.type, earlier.schema_version) == (event.type, event.schema_version)
    return is_of_type and (is_erased or earlier.payload == event.payload)


def as_appends(events: Sequence[StoredEvent]) -> list[Append]:
    """The appends that would store these events again."""
    appends, pending = [], []
    for event in events:
        pending.append(NewEvent(**{f: getattr(event, f) for f in NewEvent.__struct_fields__}))
        if event.ends_append:
            appends.append(Append(event.stream, pending))
            pending = []
    return appends
