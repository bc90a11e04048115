"""The head row of each partition. A compare-and-set on it is the only commit point."""

from collections.abc import Mapping, Sequence
from itertools import chain
from uuid import UUID, uuid4

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from gapless.core.events import StoredEvent
from gapless.store.cassandra.chunks import Chunks
from gapless.store.cassandra.indexes import Streams
from gapless.store.cassandra.packing import HeadCommit
from gapless.store.cassandra.session import CassandraSession, Row

_HEADS = "{keyspace}.gapless_heads"
_ONE = "WHERE log = ? AND partition = ?"
_SELECT = f"SELECT partition, revision, last_commit, copied, turn FROM {_HEADS}"
_COMMITS = msgspec.msgpack.Decoder(HeadCommit)


class HeadRow(Struct, frozen=True):
    """A head row as it was read."""

    revision: UUID | None = None
    commit: HeadCommit = HeadCommit()
    turn: int | None = None
    """When a writer began to try, if one has asked the others to wait."""


class Heads:
    def __init__(
        self, session: CassandraSession, log: int, chunks: Chunks, streams: Streams
    ) -> None:
        self._session, self._log, self._chunks, self._streams = session, log, chunks, streams

    def read(self, partitions: Sequence[int]) -> dict[int, HeadRow]:
        """Reads head rows. All that they cover is then in the chunks and the streams' index.

        Whoever finds a commit not yet copied copies it, since its writer may be dead. No writer
        commits on a head that it has not read, so only the last commit can be in that state.
        """
        select = f"{_SELECT} WHERE log = ? AND partition IN ?"
        rows = self._session.among(select, self._log, keys=partitions)
        return dict.fromkeys(partitions, HeadRow()) | {row[0]: self._settled(row) for row in rows}

    def commit(self, seen: Mapping[int, HeadRow], commits: Mapping[int, HeadCommit]) -> set[int]:
        """Returns the partitions whose commit succeeded. The other commits never will."""
        update = f"UPDATE {_HEADS} SET revision = ?, last_commit = ? {_ONE} IF revision = ?"
        answers = self._session.each(
            (update, (uuid4(), msgspec.msgpack.encode(commit), self._log, p, seen[p].revision))
            for p, commit in commits.items()
        )
        return {
            partition
            for (partition, commit), [(applied, *_)] in zip(commits.items(), answers, strict=True)
            if applied or self._has(partition, commit)
        }

    def copy(
        self,
        commits: Mapping[int, HeadCommit],
        groups: Mapping[int, Sequence[Sequence[StoredEvent]]],
    ) -> None:
        copies = (
            chain(self._chunks.copying(p, commit), self._streams.copying(groups[p], commit.stamp))
            for p, commit in commits.items()
        )
        self._session.each(chain.from_iterable(copies))
        done = f"UPDATE {_HEADS} USING TIMESTAMP ? SET copied = ? {_ONE}"
        self._session.each((done, (c.stamp, c.stamp, self._log, p)) for p, c in commits.items())

    def interrupt(self, partition: int, row: HeadRow) -> HeadRow | None:
        """Make every commit fail that builds on this row. None if the head has left it already."""
        revision = uuid4()
        [(applied, *_)] = self._session.rows(
            f"UPDATE {_HEADS} SET revision = ? {_ONE} IF revision = ?",
            *(revision, self._log, partition, row.revision),
        )
        return replace(row, revision=revision) if applied else None

    def drop_commit(self, partition: int) -> None:
        """Remove the events from a head row, once they are copied. Any other commit does so too."""
        update = f"UPDATE {_HEADS} SET revision = ?, last_commit = ? {_ONE} IF revision = ?"
        row = self.read([partition])[partition]
        stamp = row.commit.stamp
        while row.commit.chunks and row.commit.stamp == stamp:
            emptied = msgspec.msgpack.encode(HeadCommit(row.commit.head, stamp))
            self._session.rows(update, uuid4(), emptied, self._log, partition, row.revision)
            row = self.read([partition])[partition]

    def set_turn(self, partitions: Sequence[int], since: int | None, seconds: int = 0) -> None:
        update = f"UPDATE {_HEADS} USING TTL ? SET turn = ? WHERE log = ? AND partition IN ?"
        self._session.among(update, seconds, since, self._log, keys=partitions)

    def _has(self, partition: int, commit: HeadCommit) -> bool:
        """Whether a refused commit is stored: a retry after a lost response refuses itself."""
        for row in self._session.rows(f"{_SELECT} {_ONE}", self._log, partition, serial=True):
            self._settled(row)
        ours = commit.chunks[0]
        stored = self._chunks.within(partition, ours.first - 1, ours.first)
        return any(chunk.commit_id == ours.commit_id for chunk in stored)

    def _settled(self, row: Row) -> HeadRow:
        partition, revision, encoded, copied, turn = row
        commit = _COMMITS.decode(encoded) if encoded else HeadCommit()
        if (copied or 0) < commit.stamp:
            groups = list(self._chunks.events(partition, commit.chunks))
            self.copy({partition: commit}, {partition: groups})
        return HeadRow(revision, commit, turn)
