"""Assigns versions, positions and checksums to new events. It does no I/O and takes no locks."""

from collections.abc import Mapping, Sequence

from gapless.core.events import Append, Head, NewEvent, Receipt, StoredEvent, digest, hash_at
from gapless.errors import IdReused, VersionConflict


class Sequencer:
    """Starts from what is stored, and gathers in `added` and `heads` what must be written."""

    def __init__(
        self,
        log: str,
        heads: Mapping[int, Head],
        versions: Mapping[str, int],
        known: Mapping[str, StoredEvent],
        now: int,
    ) -> None:
        self.heads = dict(heads)
        self.added: list[StoredEvent] = []
        self._log, self._versions, self._known, self._now = log, dict(versions), dict(known), now

    def take(self, append: Append, partition: int) -> Receipt:
        stream = append.stream
        is_plain = len(append.events) == 1 and append.events[0].id not in self._known
        fresh = append.events if is_plain else self._fresh(append)
        version = self._versions.get(stream, 0)
        # A retry with no new event has succeeded already, whatever the stream's version is now.
        if append.expected_version is not None and (fresh or not append.events):
            repeated = 0 if is_plain else len({event.id for event in append.events}) - len(fresh)
            if version != append.expected_version + repeated:
                raise VersionConflict(stream, append.expected_version, version)
        for event in fresh:
            self._add(stream, partition, event, event is fresh[-1])
        if not append.events:
            return Receipt(self._log, stream, version, partition, self.heads[partition].position, 0)
        last = self._known[(fresh or append.events)[-1].id]
        return Receipt(self._log, stream, last.version, partition, last.position, len(fresh))

    def _fresh(self, append: Append) -> list[NewEvent]:
        fresh: dict[str, NewEvent] = {}
        for event in append.events:
            stored = self._known.get(event.id)
            earlier = stored or fresh.setdefault(event.id, event)
            if earlier is not event and (
                _content(earlier) != _content(event) or (stored and stored.stream != append.stream)
            ):
                raise IdReused(event.id)
        return list(fresh.values())

    def _add(self, stream: str, partition: int, event: NewEvent, ends_append: bool) -> None:
        head = self.heads[partition]
        self._versions[stream] = version = self._versions.get(stream, 0) + 1
        position, time = head.position + 1, self._now if event.time is None else event.time
        stored = StoredEvent(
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
            head.checksum ^ hash_at(digest(stream, event, time, ends_append), position, version),
        )
        self.heads[partition] = Head(stored.position, stored.checksum)
        self._known[event.id] = stored
        self.added.append(stored)


def _content(event: NewEvent | StoredEvent) -> tuple[str, str, bytes]:
    """What a retry must repeat. Time and metadata are left out, since they may differ."""
    return event.type, event.schema_version, event.payload


def as_appends(events: Sequence[StoredEvent]) -> list[Append]:
    """The appends that would store these events again."""
    appends, pending = [], []
    for event in events:
        pending.append(NewEvent(**{f: getattr(event, f) for f in NewEvent.__struct_fields__}))
        if event.ends_append:
            appends.append(Append(event.stream, pending))
            pending = []
    return appends
