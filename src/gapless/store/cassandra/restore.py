"""Restores lost events. Each partition changes in one commit, which rewrites its tail."""

from collections.abc import Sequence

from gapless.core.events import Head, StoredEvent
from gapless.errors import IdReused
from gapless.store.cassandra import writer
from gapless.store.cassandra.tables import Tables
from gapless.store.sequencing import Sequencer, as_appends
from gapless.store.store import Branches


def restore_events(tables: Tables, branches: Branches) -> list[StoredEvent]:
    """Returns the events that moved behind a branch, as they were before."""
    left, moved = dict(branches), {}
    while left:
        seen, tails = tables.heads.read(list(left)), {}
        _check_ids(tables, left)
        for partition, branch in left.items():
            end = seen[partition].commit.head.position
            tails[partition], moved[partition] = _tail(tables, branch, end)
        left = {partition: left[partition] for partition in writer.commit(tables, seen, tails)}
    return [event for events in moved.values() for event in events]


def _check_ids(tables: Tables, branches: Branches) -> None:
    lost = {event.id: event for branch in branches.values() for event in branch}
    for id, stored in tables.find(list(lost)).items():
        if stored.stream != lost[id].stream:
            raise IdReused(id)


def _tail(
    tables: Tables, branch: Sequence[StoredEvent], end: int
) -> tuple[list[StoredEvent], list[StoredEvent]]:
    """The partition's new events from the start of a chunk on, and those that moved."""
    partition, fork = branch[0].partition, branch[0].position - 1
    around = tables.chunks.around(partition, [fork + 1] if fork < end else [])
    kept = [event for event in around if event.position <= fork]
    moved = list(tables.page(partition, fork, end))
    versions = {event.stream: event.version - 1 for event in reversed(moved)}
    versions |= {event.stream: event.version for event in branch}
    heads = {partition: Head(branch[-1].position, branch[-1].checksum)}
    known = {event.id: event for event in branch}
    sequencer = Sequencer(tables.name, heads, dict.fromkeys(heads, versions), known, writer.now())
    receipts = [sequencer.take(append, partition) for append in as_appends(moved)]
    streams = {receipt.stream for receipt in receipts if receipt.added}
    return [*kept, *branch, *sequencer.added], [e for e in moved if e.stream in streams]
