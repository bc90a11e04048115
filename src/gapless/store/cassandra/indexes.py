"""The indexes that find the chunks with a stream's events, and the chunk with an event id.

An entry is only a hint, and the chunk is the truth. So no entry ever has to be deleted, neither
after a commit that failed nor after events have moved.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from gapless.core.events import StoredEvent
from gapless.store.cassandra.packing import bucket
from gapless.store.cassandra.session import CassandraSession, Request, spread

_STREAMS, _IDS = "{keyspace}.gapless_streams", "{keyspace}.gapless_ids"
_INSERT = (
    f"INSERT INTO {_STREAMS} (log, stream, bucket, version, stamp, latest, chunks) "
    "VALUES (?, ?, ?, ?, ?, ?, ?) USING TIMESTAMP ?"
)
_ADVANCE = (
    f"UPDATE {_STREAMS} USING TIMESTAMP ? SET latest = ? "
    "WHERE log = ? AND stream = ? AND bucket = 0"
)


class Streams:
    """The index by stream, which is written after the commit, as part of its copy."""

    def __init__(self, session: CassandraSession, log: int) -> None:
        self._session, self._log = session, log

    def versions(self, streams: Sequence[str]) -> dict[str, int]:
        select = (
            f"SELECT stream, latest FROM {_STREAMS} "
            "WHERE log = ? AND bucket = 0 AND stream IN ? PER PARTITION LIMIT 1"
        )
        return dict(self._session.among(select, self._log, keys=streams))

    def chunks(self, stream: str, after: int, latest: int) -> set[int]:
        select = (
            f"SELECT chunks FROM {_STREAMS} "
            "WHERE log = ? AND stream = ? AND bucket = ? AND version > ?"
        )
        buckets = range(bucket(after + 1), bucket(latest) + 1)
        answers = self._session.each((select, (self._log, stream, n, after)) for n in buckets)
        return {chunk for rows in answers for (chunks,) in rows for chunk in chunks}

    def copying(self, groups: Sequence[Sequence[StoredEvent]], stamp: int) -> Iterator[Request]:
        """One row for each stream and bucket, named by the last version that it covers."""
        chunks: dict[tuple[str, int], set[int]] = defaultdict(set)
        last, latest = {}, {}
        for group in groups:
            for event in group:
                key = (event.stream, bucket(event.version))
                chunks[key].add(group[-1].position)
                last[key] = latest[event.stream] = event.version
        for key, version in last.items():
            row = (self._log, *key, version, stamp, latest[key[0]], sorted(chunks[key]))
            yield _INSERT, (*row, stamp)
        for stream, version in latest.items():
            if bucket(version):
                yield _ADVANCE, (stamp, version, self._log, stream)


class Ids:
    """The index by id, written before the commit as claims that other writers can see."""

    def __init__(self, session: CassandraSession, log: int) -> None:
        self._session, self._log = session, log

    def claims(self, ids: Sequence[str]) -> list[tuple[str, int, int]]:
        """The claims on these ids, each as an id, a partition and a chunk."""
        select = f"SELECT id, partition, chunk FROM {_IDS} WHERE log = ? AND id IN ?"
        return self._session.among(select, self._log, keys=ids)

    def claiming(self, groups: Sequence[Sequence[StoredEvent]]) -> Iterator[Request]:
        update = (
            f"UPDATE {_IDS} SET claimed = true "
            "WHERE log = ? AND partition = ? AND chunk = ? AND id IN ?"
        )
        for group in groups:
            key = (self._log, group[-1].partition, group[-1].position)
            yield from spread(update, *key, keys=[event.id for event in group])
