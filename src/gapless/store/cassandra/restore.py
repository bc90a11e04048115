"""Puts lost events back. Each partition changes in one commit, which rewrites its tail."""

from collections.abc import Mapping, Sequence

from gapless.core.events import Head, StoredEvent
from gapless.errors import IdReused
from gapless.store.cassandra import writer
from gapless.store.cassandra.tables import Tables
from gapless.store.sequencing import Sequencer, as_appends


def restore_events(
    tables: Tables, chains: Mapping[int, Sequence[StoredEvent]]
) -> list[StoredEvent]:
    """The events that moved behind a chain, as they were."""
    left, moved = dict(chains), {}
    while left:
        tips, tails = tables.heads.read(list(left)), {}
        _check_ids(tables, left)
        for partition, chain in left.items():
            end = tips[partition].commit.head.position
            tails[partition], moved[partition] = _tail(tables, chain, end)
        left = {partition: left[partition] for partition in writer.commit(tables, tips, tails)}
    return [event for events in moved.values() for event in events]


def _check_ids(tables: Tables, chains: Mapping[int, Sequence[StoredEvent]]) -> None:
    lost = {event.id: event for chain in chains.values() for event in chain}
    for id, stored in tables.find(list(lost)).items():
        if stored.stream != lost[id].stream:
            raise IdReused(id)


def _tail(
    tables: Tables, chain: Sequence[StoredEvent], end: int
) -> tuple[list[StoredEvent], list[StoredEvent]]:
    """The partition's new events from the start of a chunk on, and those that moved."""
    partition, fork = chain[0].partition, chain[0].position - 1
    around = tables.chunks.around(partition, [fork + 1] if fork < end else [])
    kept = [event for event in around if event.position <= fork]
    moved = list(tables.page(partition, fork, end))
    versions = {event.stream: event.version - 1 for event in reversed(moved)}
    versions |= {event.stream: event.version for event in chain}
    heads = {partition: Head(chain[-1].position, chain[-1].checksum)}
    known = {event.id: event for event in chain}
    sequencer = Sequencer(tables.name, heads, versions, known, writer.now())
    receipts = [sequencer.take(append, partition) for append in as_appends(moved)]
    streams = {receipt.stream for receipt in receipts if receipt.added}
    return [*kept, *chain, *sequencer.added], [e for e in moved if e.stream in streams]
