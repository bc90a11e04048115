"""Erases events by writing their chunks again, one microsecond after the copies that they replace.

The new chunk follows from the old one alone, so two processes write the same cells, and one that
comes late overwrites nothing. Its commit id is the next number, by which a second attempt finds the
pieces that the first has left.
"""

from collections import defaultdict
from collections.abc import Sequence
from uuid import UUID

from msgspec.structs import replace

from gapless.store.cassandra import packing
from gapless.store.cassandra.packing import Chunk
from gapless.store.cassandra.tables import Tables
from gapless.store.store import Erase


def erase_events(tables: Tables, ids: Sequence[str], erase: Erase) -> None:
    positions: dict[int, list[int]] = defaultdict(list)
    for event in tables.find(ids).values():
        positions[event.partition].append(event.position)
    wanted, chunks = set(ids), tables.chunks
    for partition, each in positions.items():
        tables.heads.drop_commit(partition)
        for last in (chunk.last for chunk in chunks.holding(partition, sorted(each))):
            chunk, stamp = chunks.with_stamp(partition, last)
            chunks.drop_pieces(_successor(chunk, -1), stamp)
            events = next(chunks.events(partition, [chunk]))
            new = [erase(event) if event.id in wanted else event for event in events]
            if new != events:
                made = packing.chunk_of(new, _successor(chunk, 1).commit_id, chunk.stored_at)
                chunks.replace(partition, made, stamp + 1)
                chunks.drop_pieces(chunk, stamp + 1)


def _successor(chunk: Chunk, steps: int) -> Chunk:
    return replace(chunk, commit_id=UUID(int=(chunk.commit_id.int + steps) % 2**128))
