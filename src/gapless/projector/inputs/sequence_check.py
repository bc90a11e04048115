"""The sequence check decides which records are the next events, and what the store must backfill.

It walks from the cursor, one position at a time, and takes a record only if the running checksum
proves it to be the next event, unaltered. So duplicates, reordering, gaps and stray records need no
special cases. It uses neither Spark nor Kafka, so the simulation runs this very code.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec import Struct
from msgspec.structs import replace

from gapless.core.events import Head
from gapless.kafka.offset_history import OffsetWindow
from gapless.kafka.record_format import RecordHeader
from gapless.store import Store
from gapless.tables.models.cursor import Cursor


@dataclass(frozen=True)
class StoredHistory:
    """One partition of a log in the store."""

    store: Store
    log: str
    partition: int
    max_bytes: int = 2**62

    def has(self, head: Head) -> bool:
        return self.store.has(self.log, self.partition, head)

    def reach(self, after: int, events: int) -> Head:
        """Find the end of an append about so many events on, or fewer if they are large."""
        position = self.store.last_position_within(
            self.log, self.partition, after, events, self.max_bytes
        )
        end = self.store.end_of_append(self.log, self.partition, position)
        if end and position > after:
            return end
        return self.store.head_at(self.log, self.partition, after)


class PartitionRead(Struct, frozen=True):
    """One partition's part of a batch."""

    cursor: Cursor
    """The cursor after all of this is applied."""
    offsets: Sequence[int] = ()
    """The records to take from Kafka."""
    backfill: Sequence[range] = ()
    """The positions to take from the store."""
    has_more: bool = False
    trouble: str | None = None
    """Why the store cannot supply the next events."""


@dataclass(frozen=True)
class Backfill:
    history: StoredHistory
    epoch: int
    owed: int
    """Kafka will bring nothing more up to this position, once it has been read to its end."""
    budget: int
    identity: str


def with_store(
    cursor: Cursor, window: OffsetWindow, headers: Sequence[RecordHeader], fill: Backfill
) -> PartitionRead:
    if not fill.history.has(cursor.head):
        return PartitionRead(replace(cursor, diverged=True))
    own = [h for h in headers if h.epoch == fill.epoch and h.may_be_of(fill.identity)]
    walk = _Walk(cursor.head, own)
    goal = max([fill.owed if window.reaches_end else 0, *walk.by_position])
    backfill: list[range] = []
    budget, ahead = fill.budget, sorted(walk.by_position, reverse=True)
    while True:
        walk.advance()
        if not fill.history.has(walk.head):
            # A stray record, if the relay has verified another there. If not, the relay will say.
            return from_store_alone(cursor, fill.history, fill.owed, fill.budget)
        at = walk.head.position
        if at >= goal or budget <= 0:
            break
        while ahead and ahead[-1] <= at + 1:
            ahead.pop()
        wanted = min((ahead[-1] - 1 if ahead else goal) - at, budget)
        end = fill.history.reach(at, wanted)
        if end.position <= at:
            break
        backfill.append(range(at + 1, end.position + 1))
        budget = budget - len(backfill[-1]) if end.position >= at + wanted else 0
        walk.jump(end)
    is_over_budget = budget <= 0 and at < goal
    offsets = window.offset_history
    if not is_over_budget:
        offsets = window.read_to(walk.settled.position, walk.resume)
    after = Cursor(walk.settled, offsets, fill.epoch, origin=cursor.origin, identity=fill.identity)
    after = replace(after, erasure=cursor.erasure_after(*walk.erasures))
    return PartitionRead(after, walk.taken, backfill, is_over_budget or not window.reaches_end)


def without_store(
    cursor: Cursor, window: OffsetWindow, found: Sequence[RecordHeader], identity: str
) -> PartitionRead:
    """Skip the records beyond a gap, since the relay publishes the whole suffix again."""
    possible = [header for header in found if header.may_be_of(identity)]
    # Once format 2 has come, a record of format 1 may continue the history and raises no doubt.
    named = (header.offset for header in possible if identity and header.identity)
    since = -1 if cursor.identity else min(named, default=window.offsets.stop)
    headers = [header for header in possible if header.identity or header.offset < since]
    epoch = max([cursor.epoch, *(header.epoch for header in headers)])
    walk = _Walk(cursor.head, [header for header in possible if header.epoch == epoch])
    walk.advance()
    current = [header for header in headers if header.epoch == epoch]
    here = [header.checksum for header in current if header.position == cursor.head.position]
    is_replaced = window.is_first and not possible and any(header.identity for header in found)
    is_confirmed = not cursor.head.position or walk.head != cursor.head
    is_confirmed = is_confirmed or cursor.head.checksum in here
    is_in_doubt = cursor.diverged or epoch > cursor.epoch or bool(here) or is_replaced
    beyond = max((header.position for header in current), default=0)
    after = replace(
        cursor,
        head=walk.settled,
        offset_history=window.read_to(walk.settled.position, walk.resume),
        epoch=epoch,
        seen=max(cursor.seen * (epoch == cursor.epoch), beyond * (beyond > walk.head.position)),
        missed=window.skips_expired and not headers,
        diverged=is_in_doubt and not is_confirmed,
        hold=None,
        identity=cursor.identity or walk.identity,
        erasure=cursor.erasure_after(*walk.erasures),
        erasure_seen=max([cursor.erasure_seen, *(header.erasure for header in current)]),
    )
    return PartitionRead(after, walk.taken, has_more=not window.reaches_end)


def from_store_alone(
    cursor: Cursor, history: StoredHistory, until: int, budget: int
) -> PartitionRead:
    if not history.has(cursor.head):
        return PartitionRead(replace(cursor, diverged=True))
    at = cursor.head.position
    end = history.reach(at, min(budget, until - at)) if at < until else cursor.head
    backfill = [range(at + 1, end.position + 1)] if end.position > at else []
    after = Cursor(end, cursor.offset_history, origin=cursor.origin, identity=cursor.identity)
    after = replace(after, erasure=cursor.erasure)
    return PartitionRead(after, (), backfill, at < end.position < until)


def is_inside_append(cursor: Cursor, headers: Sequence[RecordHeader]) -> bool:
    """Return whether these records begin the next append and end none, so none can be applied."""
    ahead = [header for header in headers if header.position > cursor.head.position]
    has_next = any(header.position == cursor.head.position + 1 for header in ahead)
    return has_next and not any(header.ends_append for header in ahead)


class _Walk:
    """Follows the checksum. `settled` is the last end of an append, and `taken` goes up to it."""

    def __init__(self, head: Head, headers: Sequence[RecordHeader]) -> None:
        self.head = self.settled = head
        self.taken: list[int] = []
        self.identity = ""
        """The log identity in the records taken, if they name one."""
        self.erasures: set[int] = set()
        """The erasures that the records taken name."""
        self._unfinished: list[int] = []
        self.by_position: dict[int, list[RecordHeader]] = {}
        for header in headers:
            self.by_position.setdefault(header.position, []).append(header)

    @property
    def resume(self) -> int | None:
        return min(self._unfinished, default=None)

    def advance(self) -> None:
        while True:
            for header in self.by_position.get(self.head.position + 1, ()):
                if self.head.is_followed_by(header.position, header.event_hash, header.checksum):
                    break
            else:
                return
            self.head = Head(header.position, header.checksum)
            self._unfinished.append(header.offset)
            self.erasures.add(header.erasure)
            if header.ends_append:
                self.identity = header.identity or self.identity
                self.jump(self.head)

    def jump(self, end_of_append: Head) -> None:
        self.head = self.settled = end_of_append
        self.taken += self._unfinished
        self._unfinished.clear()
