"""How an append commits, with no lock and no transaction.

1. Read the heads, then the versions and the known ids, and number the new events.
2. Claim their ids, and store the events ahead if they are too large for a head row.
3. Read the claims back, and stop any writer that wants one of the ids in another partition.
4. Compare-and-set each head. If it has moved since step 1, begin again for that partition.
5. Copy the commit to the chunks and the streams' index, as any later reader would.
"""

import random
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import chain, count
from uuid import uuid4

from gapless.core.backoff import Backoff
from gapless.core.events import Append, Receipt, StoredEvent, partition_of
from gapless.errors import IdReused, StoreRewound, Unavailable, VersionConflict
from gapless.store.cassandra.heads import HeadRow
from gapless.store.cassandra.packing import Packed, pack
from gapless.store.cassandra.tables import Tables
from gapless.store.sequencing import Sequencer

_AFTER_LOSS = Backoff(first=0.005, longest=0.2)
_FEWEST_ATTEMPTS = 5


class Writer:
    """Writes one call's appends. `fence` returns why the log refuses appends now, if it does."""

    def __init__(
        self, tables: Tables, appends: Sequence[Append], fence: Callable[[], str | None]
    ) -> None:
        self._tables, self._appends, self._fence = tables, appends, fence
        self._left = {n: partition_of(a.stream, tables.partitions) for n, a in enumerate(appends)}
        self._receipts: dict[int, Receipt] = {}
        self._since = now()
        self._turns: set[int] = set()

    @property
    def partitions(self) -> list[int]:
        """The partitions that still have appends to write, in order."""
        return sorted(set(self._left.values()))

    def write(self) -> list[Receipt]:
        try:
            self._persist()
        finally:
            with suppress(Unavailable):
                seen = self._tables.heads.read(sorted(self._turns))
                ours = [partition for partition, row in seen.items() if row.turn == self._since]
                self._tables.heads.set_turn(ours, None)
        return [self._receipts[index] for index in range(len(self._appends))]

    def _persist(self) -> None:
        address = self._tables.session.address
        deadline = time.monotonic() + address.timeout
        for attempt in count(1):
            began, seen = time.monotonic(), self._tables.heads.read(self.partitions)
            # After the heads: an append that misses the fence then loses to the restore's commit.
            if reason := self._fence():
                raise StoreRewound(reason)
            if not any(map(self._must_wait, seen.values())):
                self._attempt(seen)
                if not self._left:
                    return
                self._ask_for_turn(time.monotonic() - began)
            if attempt >= _FEWEST_ATTEMPTS and time.monotonic() > deadline:
                raise Unavailable(
                    f"{address}: other writers keep {self._tables.name} busy. Repeat the append "
                    "with the same ids."
                )
            time.sleep(random.uniform(0, _AFTER_LOSS.delay(attempt)))

    def _ask_for_turn(self, needed: float) -> None:
        """Asks newer writers to wait, or else small appends could starve a large one.

        Writers wait only for an older one, so they cannot deadlock. Only speed depends on it.
        """
        seen = self._tables.heads.read(self.partitions)
        free = [partition for partition, row in seen.items() if not self._must_wait(row)]
        self._turns.update(free)
        self._tables.heads.set_turn(free, self._since, seconds=2 + int(3 * needed))

    def _must_wait(self, row: HeadRow) -> bool:
        return row.turn is not None and row.turn < self._since

    def _attempt(self, seen: dict[int, HeadRow]) -> None:
        tables, appends = self._tables, [self._appends[index] for index in self._left]
        versions = tables.streams.versions(list({append.stream for append in appends}))
        known = tables.find([event.id for append in appends for event in append.events])
        heads = {partition: row.commit.head for partition, row in seen.items()}
        sequencer = Sequencer(tables.name, heads, dict.fromkeys(heads, versions), known, now())
        try:
            receipts = {n: sequencer.take(self._appends[n], p) for n, p in self._left.items()}
        except (VersionConflict, IdReused):
            fresh = tables.heads.read(list(seen))
            if any(fresh[p].commit.stamp != row.commit.stamp for p, row in seen.items()):
                return  # the versions and the ids may be of different moments
            raise
        added: dict[int, list[StoredEvent]] = defaultdict(list)
        for event in sequencer.added:
            added[event.partition].append(event)
        lost = commit(tables, seen, added)
        self._receipts |= receipts
        self._left = {n: partition for n, partition in self._left.items() if partition in lost}


def commit(
    tables: Tables, seen: dict[int, HeadRow], events: Mapping[int, Sequence[StoredEvent]]
) -> set[int]:
    """Steps 2 to 5. Returns the partitions that took none of their events."""
    packed = {p: pack(seen[p].commit, some, uuid4(), now()) for p, some in events.items()}
    ahead = (
        chain(tables.ids.claiming(each.groups), tables.chunks.storing_pieces(each))
        for each in packed.values()
    )
    tables.session.each(chain.from_iterable(ahead))
    commits = {partition: each.commit for partition, each in packed.items()}
    won = tables.heads.commit(seen, commits) if _stop_rivals(tables, seen, packed) else set()
    with suppress(Unavailable):  # the outcome stands, and the next reader makes the copy
        tables.heads.copy({p: commits[p] for p in won}, {p: packed[p].groups for p in won})
        for partition in packed.keys() - won:
            tables.session.each(tables.chunks.dropping_pieces(packed[partition]))
    return packed.keys() - won


def _stop_rivals(tables: Tables, seen: dict[int, HeadRow], packed: Mapping[int, Packed]) -> bool:
    """Whether no other partition has, or can still get, one of these ids.

    Each writer claims before it looks, so of two rivals at least one sees the other. It changes
    the revision of the other's head: that commit then fails, and its next attempt sees our claim.
    """
    if tables.partitions == 1:
        return True
    ours = {e.id: p for p, each in packed.items() for group in each.groups for e in group}
    rivals = {(id, p) for id, p, _ in tables.ids.claims(list(ours)) if p != ours[id]}
    partitions = sorted({partition for _, partition in rivals})
    theirs = tables.heads.read([p for p in partitions if p not in seen])
    if any(e.partition != ours[e.id] for e in tables.find([id for id, _ in rivals]).values()):
        return False
    for partition in partitions:
        if not (row := tables.heads.interrupt(partition, (theirs | seen)[partition])):
            return False
        if partition in seen:
            seen[partition] = row
    return True


def now() -> int:
    return time.time_ns() // 1000
