"""Brings tables that have come to commit together to the same cursors. It does no I/O.

A batch starts at the lowest cursor of those that read the log. A table that is further on ignores
the events that it has, and joins the others once a batch passes its cursor.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence

from msgspec.structs import replace

from gapless.core.events import Head
from gapless.tables.models.cursor import Cursor
from gapless.tables.models.models import Generation
from gapless.tables.projections.definitions import Definition


def lowest(cursors: Iterable[Cursor]) -> Cursor:
    """Among equal ones, one with a loss comes first, and then one that knows its Kafka offset."""
    return min(cursors, key=lambda c: (c.head.position, not c.diverged, c.next_offset is None))


def is_at(own: Cursor, start: Cursor) -> bool:
    return own.head == start.head and _topic(own) == _topic(start)


def joins(own: Cursor, start: Cursor, end: Cursor, has: Callable[[Head], bool]) -> bool:
    """Whether a table takes the batch's events beyond its cursor. `has` looks in the batch."""
    if is_at(own, start):
        return True
    is_passed = max(start.head.position, end.origin) < own.head.position <= end.head.position
    if not is_passed or own.diverged:
        return False
    return _topic(own) == _topic(end) if own.foreign else has(own.head)


def moved(own: Cursor, start: Cursor, end: Cursor) -> Cursor:
    """The cursor of a table that has joined a batch. It keeps its own start."""
    if end.head.position < own.head.position and not is_at(own, start):
        return own  # the batch has stopped early, at a bad event
    end = replace(end, erasure=own.erasure_after(end.erasure))
    if own.origin == start.origin or not own.head.position:
        return end
    foreign = end.foreign and replace(end.foreign, origin=own.origin)
    return replace(end, origin=own.origin, foreign=foreign)


def common(tables: Sequence[Mapping[int, Cursor]]) -> dict[int, Cursor]:
    """The cursors of a table that gets a log's events through these others."""
    partitions = sorted({partition for each in tables for partition in each})
    found = {p: [each.get(p, Cursor()) for each in tables] for p in partitions}
    erasures = {p: [c.erasure for c in each if c.has_read] for p, each in found.items()}
    return {p: replace(lowest(found[p]), erasure=min(erasures[p], default=0)) for p in partitions}


def is_in_step(definition: Definition, found: Mapping[str, Generation]) -> bool:
    """Whether the table has had every change of those that it reads."""
    stamps = {name: found[name].stamp for name in definition.parents if name in found}
    return len(stamps) == len(definition.parents) and found[definition.name].follows == stamps


def beyond(positions: Mapping[int, int]) -> str:
    """A Spark SQL test for the events of these partitions that come after these positions."""
    tests = (f"partition = {p} AND position > {at}" for p, at in positions.items())
    return " OR ".join(tests) or "false"


def _topic(cursor: Cursor) -> str:
    return cursor.foreign.offset_history.topic_id if cursor.foreign else ""
