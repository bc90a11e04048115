"""The drill's own record of acknowledged appends, against which all damage is counted."""

import itertools
from collections.abc import Callable, Iterable, Sequence

import msgspec

from gapless.ops.drills.kit.report import Side

STREAMS = tuple(f"account-{number}" for number in range(20))


class Event(msgspec.Struct, frozen=True, order=True):
    """A drill's event, whose JSON is the payload. Numbers are unique and rise within a stream."""

    number: int
    stream: str


class AppendRecord:
    def __init__(self) -> None:
        self.acknowledged: set[Event] = set()
        self._numbers = itertools.count(1)

    def draft(self, count: int, streams: Sequence[str] = STREAMS) -> list[Event]:
        return [Event(next(self._numbers), streams[i % len(streams)]) for i in range(count)]

    def write(self, count: int, *sides: Callable[[list[Event]], object]) -> None:
        """Give the same new events to each side. A side acknowledges them by returning."""
        events = self.draft(count)
        for side in sides:
            side(events)
        self.acknowledged.update(events)

    def judge(self, name: str, applied: Sequence[Event], reads: int) -> Side:
        """The damage to a side that applied these events in this order."""
        distinct = dict.fromkeys(applied)
        invented = len(distinct.keys() - self.acknowledged)
        return Side(
            name,
            lost=len(self.acknowledged - distinct.keys()),
            repeated=len(applied) - len(distinct),
            misordered=overtaken(distinct),
            other={"invented": invented} if invented else {},
            reread=max(0, reads - len(distinct)),
        )


def overtaken(events: Iterable[Event]) -> int:
    """How many events come after a later one of their stream."""
    highest: dict[str, int] = {}
    count = 0
    for event in events:
        highest[event.stream] = max(event.number, highest.get(event.stream, 0))
        count += event.number < highest[event.stream]
    return count
