"""Deletes the rows of a log that is no longer listed. Each step can be repeated after a crash.

The indexes and the pieces can be found only through the chunks, and the chunks only through the
head. So they are deleted in that order.
"""

from contextlib import suppress

from gapless.core.events import PartitionHeld, StoredEvent
from gapless.store.cassandra.packing import BUCKET, bucket
from gapless.store.cassandra.session import spread
from gapless.store.cassandra.tables import Tables
from gapless.store.cassandra.writer import now

_DELETE = "DELETE FROM {{keyspace}}.gapless_{} USING TIMESTAMP ? WHERE {}"
_IDS = _DELETE.format("ids", "log = ? AND id IN ?")
_STREAM = _DELETE.format("streams", "log = ? AND stream = ? AND bucket = ?")
_PIECE = _DELETE.format("pieces", "commit_id = ? AND last = ? AND piece = ?")
_BUCKET = _DELETE.format("chunks", "log = ? AND partition = ? AND bucket = ?")
_HEAD = "DELETE FROM {keyspace}.gapless_heads WHERE log = ? AND partition = ? IF EXISTS"


def purge(tables: Tables, log: int) -> None:
    session = tables.session
    for partition, row in tables.heads.read(list(range(tables.partitions))).items():
        stamp = max(now(), row.commit.stamp + 2)  # its writer's clock may be ahead of ours
        for after in range(0, row.commit.head.position, BUCKET):
            chunks = list(tables.chunks.within(partition, after, after + BUCKET))
            for chunk in chunks:
                with suppress(PartitionHeld):  # an earlier attempt has got as far as its pieces
                    _unindex(tables, log, next(tables.chunks.events(partition, [chunk])), stamp)
            session.each(
                (_PIECE, (stamp, chunk.commit_id, chunk.last, piece))
                for chunk in chunks
                for piece in range(chunk.pieces)
            )
            session.rows(_BUCKET, stamp, log, partition, bucket(after + 1))
        session.rows(_HEAD, log, partition)


def _unindex(tables: Tables, log: int, events: list[StoredEvent], stamp: int) -> None:
    streams = {(event.stream, bucket(event.version)) for event in events}
    ids = spread(_IDS, stamp, log, keys=[event.id for event in events])
    tables.session.each([*ids, *((_STREAM, (stamp, log, *key)) for key in streams)])
