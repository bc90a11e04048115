"""Detects a table that is ahead of the store, which means that the store was rewound."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from gapless.core.events import Head, PartitionHeld
from gapless.store import Store, erasures, identity, lost_cursors
from gapless.store.lost_cursors import LostCursor
from gapless.tables.context import ProjectContext
from gapless.tables.models.cursor import Cursor
from gapless.tables.models.models import Generation, Models
from gapless.tables.models.quarantine import State


class Ahead(NamedTuple):
    """A cursor at an event that the store does not have."""

    log: str
    partition: int
    cursor: Cursor
    damage: str | None = None
    """Set if the event's row is only damaged, which is no rewind."""


def ahead(store: Store, log: str, cursors: Iterable[tuple[int, Cursor]]) -> Iterator[Ahead]:
    """Yield those of these cursors, by partition, that are not on the store's history."""
    begun = [(p, cursor) for p, cursor in cursors if cursor.head.position and not cursor.foreign]
    is_there = begun and store.find_log(log)
    for partition, cursor in begun:
        try:
            if not is_there or store.has_lost(log, partition, cursor.head):
                yield Ahead(log, partition, cursor)
        except PartitionHeld as damage:
            yield Ahead(log, partition, cursor, damage.reason)


def first_ahead(project: ProjectContext, generation: Generation) -> Ahead | None:
    """Return the first cursor that is ahead of the store, or None if there is no store to ask."""
    logs = generation.cursors.items() if project.has_store else ()
    return next((a for log, each in logs for a in ahead(project.store, log, each.items())), None)


def lost_position(project: ProjectContext, generation: Generation) -> str | None:
    """Return where it has applied, or holds in quarantine, an event that the store has lost."""
    # Any other entry lies behind a cursor, or is discarded, and so outlives every rebuild.
    entries = project.models.quarantine(generation).entries([State.HELD])
    for log, cursors in generation.cursors.items():
        events = (entry.event for entry in entries if entry.log == log)
        held = [(event.partition, Cursor(Head(event.position, event.checksum))) for event in events]
        if any(cursor.foreign for cursor in cursors.values()):
            continue
        lost: Iterable[Ahead] = [Ahead(log, p, c) for p, c in cursors.items() if c.diverged]
        if project.has_store:
            lost = ahead(project.store, log, [*cursors.items(), *held])
        for _, partition, cursor, damage in lost:
            # A damaged row counts if it has another checksum. An unreadable one raises.
            if not (damage and project.store.has(log, partition, cursor.head)):
                return f"{log} {partition}:{cursor.head.position}"
    return None


def report(store: Store, tables: Iterable[Generation], log: str) -> None:
    """Leave a note in the store for each cursor that proves this log to have been rewound."""
    for live in tables:
        own = identity.load(store.notes, log).id
        for _, partition, cursor, damage in ahead(store, log, live.cursors.get(log, {}).items()):
            if not damage and (not own or cursor.identity in ("", own)):
                lost_cursors.report(store, log, LostCursor(live.name, partition, cursor.head))


def fence_if_ahead(project: ProjectContext, live: Generation) -> None:
    """Raise `StoreRewound` if it is ahead, unless `gapless recover` has dealt with its cursors."""
    for log in filter(project.store.find_log, live.cursors) if project.has_store else ():
        report(project.store, [live], log)
        lost_cursors.fence_if_any(project.store, log)
        erasures.fence_if_lost(project.store, log, project.models.notes)


def tables_of(store: Store, log: str, models: Models, defined: Collection[str]) -> list[Generation]:
    """Return the tables that the project defines, and any whose cursors have this log's identity.

    Other projects may keep tables in the same database, from logs of the same name.
    """
    own = identity.load(store.notes, log).id
    return [
        live
        for live in models.live_generations()
        if live.name in defined
        or (own and any(cursor.identity == own for cursor in live.cursors.get(log, {}).values()))
    ]
