"""A log's events by position. Callers read only up to a head whose commit has been copied."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import count, takewhile

from msgspec.structs import astuple

from gapless.core.events import StoredEvent
from gapless.store.cassandra import packing
from gapless.store.cassandra.packing import CHUNK_EVENTS, Chunk, HeadCommit, Packed, bucket
from gapless.store.cassandra.session import CassandraSession, Request
from gapless.store.store import LogInfo, damaged

_FIELDS = ", ".join(Chunk.__struct_fields__)
_CHUNKS, _PIECES = "{keyspace}.gapless_chunks", "{keyspace}.gapless_pieces"
_FROM = "WHERE log = ? AND partition = ? AND bucket = ? AND last >= ?"
_SELECT = f"SELECT {_FIELDS} FROM {_CHUNKS} {_FROM} AND last < ? LIMIT ?"
_INSERT = (
    f"INSERT INTO {_CHUNKS} (log, partition, bucket, {_FIELDS}) "
    "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?) USING TIMESTAMP ?"
)
_PIECE = "WHERE commit_id = ? AND last = ? AND piece = ?"
_STORE_PIECE = f"UPDATE {_PIECES} USING TIMESTAMP ? SET data = ? {_PIECE}"
_DROP_PIECE = f"DELETE FROM {_PIECES} USING TIMESTAMP ? {_PIECE}"
_AT_ONCE = 32


class Chunks:
    def __init__(self, session: CassandraSession, log: LogInfo) -> None:
        self._session, self._log = session, log

    def within(self, partition: int, after: int, until: int) -> Iterator[Chunk]:
        """The chunks that hold any position of the range, in order."""
        for number in range(bucket(after + 1), bucket(until) + 1) if after < until else ():
            key = (self._log.id, partition, number)
            most = min(until - after, packing.BUCKET)
            rows = self._session.rows(_SELECT, *key, after + 1, until + CHUNK_EVENTS, most)
            yield from (chunk for row in rows if (chunk := Chunk(*row)).first <= until)

    def events(self, partition: int, chunks: Sequence[Chunk]) -> Iterator[list[StoredEvent]]:
        """Yields the events of each chunk."""
        select = f"SELECT data FROM {_PIECES} {_PIECE}"
        for start in range(0, len(chunks), _AT_ONCE):
            some = chunks[start : start + _AT_ONCE]
            keys = [(each.commit_id, each.last, n) for each in some for n in range(each.pieces)]
            answers = iter(self._session.each((select, key) for key in keys))
            for chunk in some:
                pieces = [row[0] for _ in range(chunk.pieces) for row in next(answers)]
                if not (events := packing.unpack(chunk.data or b"".join(pieces))):
                    if [chunk] == (now := self.holding(partition, [chunk.last])):
                        raise damaged(self._log.name, partition, chunk.first)
                    events = next(self.events(partition, now))  # an erasure has replaced it
                yield events

    def around(self, partition: int, positions: Iterable[int]) -> Iterator[StoredEvent]:
        """All events of the chunks that hold these positions, once and in order."""
        wanted, reached = sorted(set(positions)), 0
        for start in range(0, len(wanted), _AT_ONCE):
            chunks = self.holding(partition, wanted[start : start + _AT_ONCE])
            for events in self.events(partition, [each for each in chunks if each.last > reached]):
                yield from events
            reached = chunks[-1].last

    def holding(self, partition: int, positions: Sequence[int]) -> list[Chunk]:
        answers = self._session.each(
            (_SELECT, (self._log.id, partition, bucket(at), at, at + CHUNK_EVENTS, 1))
            for at in positions
        )
        chunks = {}
        for position, rows in zip(positions, answers, strict=True):
            if not rows or (chunk := Chunk(*rows[0])).first > position:
                raise damaged(self._log.name, partition, position)
            chunks[chunk.last] = chunk
        return list(chunks.values())

    def with_stamp(self, partition: int, last: int) -> tuple[Chunk, int]:
        """A chunk, and the timestamp at which it was written."""
        select = f"SELECT {_FIELDS}, writetime(first) FROM {_CHUNKS} {_FROM} LIMIT 1"
        [(*fields, stamp)] = self._session.rows(select, self._log.id, partition, bucket(last), last)
        return Chunk(*fields), stamp

    def replace(self, partition: int, chunk: Chunk, stamp: int) -> None:
        if len(chunk.data) > packing.INLINE_BYTES:
            chunk, pieces = packing.in_pieces(chunk)
            self._session.each(
                (_STORE_PIECE, (stamp, data, chunk.commit_id, chunk.last, number))
                for number, data in enumerate(pieces)
            )
        key = (self._log.id, partition, bucket(chunk.last))
        self._session.rows(_INSERT, *key, *astuple(chunk), stamp)

    def drop_pieces(self, chunk: Chunk, stamp: int) -> None:
        """Delete whatever pieces a replaced chunk still has. The first goes last."""
        select, key = f"SELECT piece FROM {_PIECES} {_PIECE}", (chunk.commit_id, chunk.last)
        left = list(takewhile(lambda number: self._session.rows(select, *key, number), count()))
        for number in reversed(left):
            self._session.rows(_DROP_PIECE, stamp, *key, number)

    def storing_pieces(self, packed: Packed) -> Iterator[Request]:
        commit = packed.commit
        for key, data in packed.pieces.items():
            yield _STORE_PIECE, (commit.stamp, data, commit.chunks[0].commit_id, *key)

    def dropping_pieces(self, packed: Packed) -> Iterator[Request]:
        """The requests that delete a commit's pieces. That commit must be unable to succeed."""
        commit = packed.commit
        for key in packed.pieces:
            yield _DROP_PIECE, (commit.stamp + 1, commit.chunks[0].commit_id, *key)

    def copying(self, partition: int, commit: HeadCommit) -> Iterator[Request]:
        key, first = (self._log.id, partition), commit.chunks[0].first
        if commit.replaces:
            delete = f"DELETE FROM {_CHUNKS} USING TIMESTAMP ? {_FROM}"
            for number in range(bucket(first), bucket(commit.replaces) + 1):
                yield delete, (commit.stamp - 1, *key, number, first)
        for chunk in commit.chunks:
            yield _INSERT, (*key, bucket(chunk.last), *astuple(chunk), commit.stamp)
