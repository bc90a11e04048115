"""Decides which records of a window continue a read model's history, and what the store must add.

It walks from the cursor, one position at a time, and takes a record only if the running checksum
proves it to be the next event, unaltered. So repeats, disorder, holes and strangers need no cases
of their own. No Spark and no Kafka here: the simulation runs this very code.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from gapless.events import Head
from gapless.models.cursor import Cursor
from gapless.topic.trail import Window
from gapless.topic.wire import Mark


class History(Protocol):
    """One partition in the store."""

    def has(self, head: Head) -> bool: ...

    def reach(self, after: int, events: int) -> Head:
        """The end of an append, about so many events on; fewer where they are large."""


class Reading(Struct, frozen=True):
    """One partition's part of a round."""

    cursor: Cursor
    """Where it stands once all of this is applied."""
    offsets: Sequence[int] = ()
    """The records to take from Kafka."""
    backfill: Sequence[range] = ()
    """The positions to take from the store."""
    has_more: bool = False
    trouble: str | None = None
    """Why the store cannot give the next events."""


@dataclass(frozen=True)
class Backfill:
    history: History
    epoch: int
    owed: int
    """Kafka will bring nothing more up to this position, once it has been read to its end."""
    budget: int
    identity: str


def with_store(cursor: Cursor, window: Window, marks: Sequence[Mark], fill: Backfill) -> Reading:
    if not fill.history.has(cursor.head):
        return Reading(replace(cursor, diverged=True))
    own = [mark for mark in marks if mark.epoch == fill.epoch and mark.may_be_of(fill.identity)]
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
    is_cut_short = budget <= 0 and at < goal
    trail = window.trail if is_cut_short else window.read_to(walk.settled.position, walk.resume)
    after = Cursor(walk.settled, trail, fill.epoch, origin=cursor.origin, identity=fill.identity)
    return Reading(after, walk.taken, backfill, is_cut_short or not window.reaches_end)


def without_store(cursor: Cursor, window: Window, found: Sequence[Mark], identity: str) -> Reading:
    """Records beyond a hole are passed over: the relay publishes the whole suffix again."""
    possible = [mark for mark in found if mark.may_be_of(identity)]
    # Once format 2 has come, a record of format 1 may continue the history and raises no doubt.
    named = (mark.offset for mark in possible if identity and mark.identity)
    since = -1 if cursor.identity else min(named, default=window.offsets.stop)
    marks = [mark for mark in possible if mark.identity or mark.offset < since]
    epoch = max([cursor.epoch, *(mark.epoch for mark in marks)])
    walk = _Walk(cursor.head, [mark for mark in possible if mark.epoch == epoch])
    walk.advance()
    current = [mark for mark in marks if mark.epoch == epoch]
    here = [mark.checksum for mark in current if mark.position == cursor.head.position]
    is_replaced = window.is_first and not possible and any(mark.identity for mark in found)
    is_confirmed = not cursor.head.position or walk.head != cursor.head
    is_confirmed = is_confirmed or cursor.head.checksum in here
    is_in_doubt = cursor.diverged or epoch > cursor.epoch or bool(here) or is_replaced
    beyond = max((mark.position for mark in current), default=0)
    after = replace(
        cursor,
        head=walk.settled,
        trail=window.read_to(walk.settled.position, walk.resume),
        epoch=epoch,
        seen=max(cursor.seen * (epoch == cursor.epoch), beyond * (beyond > walk.head.position)),
        missed=window.skips_expired and not marks,
        diverged=is_in_doubt and not is_confirmed,
        hold=None,
        identity=cursor.identity or walk.identity,
    )
    return Reading(after, walk.taken, has_more=not window.reaches_end)


def from_store_alone(cursor: Cursor, history: History, until: int, budget: int) -> Reading:
    if not history.has(cursor.head):
        return Reading(replace(cursor, diverged=True))
    at = cursor.head.position
    end = history.reach(at, min(budget, until - at)) if at < until else cursor.head
    backfill = [range(at + 1, end.position + 1)] if end.position > at else []
    after = Cursor(end, cursor.trail, origin=cursor.origin, identity=cursor.identity)
    return Reading(after, (), backfill, at < end.position < until)


def is_inside_append(cursor: Cursor, marks: Sequence[Mark]) -> bool:
    """Whether these records begin the next append and end none, so that none could be applied."""
    ahead = [mark for mark in marks if mark.position > cursor.head.position]
    has_next = any(mark.position == cursor.head.position + 1 for mark in ahead)
    return has_next and not any(mark.ends_append for mark in ahead)


class _Walk:
    """`settled` trails `head` at the last end of an append; only `taken` lies up to there."""

    def __init__(self, head: Head, marks: Sequence[Mark]) -> None:
        self.head = self.settled = head
        self.taken: list[int] = []
        self.identity = ""
        """Of the records taken, if they name one."""
        self._unfinished: list[int] = []
        self.by_position: dict[int, list[Mark]] = {}
        for mark in marks:
            self.by_position.setdefault(mark.position, []).append(mark)

    @property
    def resume(self) -> int | None:
        return min(self._unfinished, default=None)

    def advance(self) -> None:
        while True:
            for mark in self.by_position.get(self.head.position + 1, ()):
                if self.head.is_followed_by(mark.position, mark.term, mark.checksum):
                    break
            else:
                return
            self.head = Head(mark.position, mark.checksum)
            self._unfinished.append(mark.offset)
            if mark.ends_append:
                self.identity = mark.identity or self.identity
                self.jump(self.head)

    def jump(self, end_of_append: Head) -> None:
        self.head = self.settled = end_of_append
        self.taken += self._unfinished
        self._unfinished.clear()
