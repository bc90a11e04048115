"""Notices a table that is ahead of the store, which means that the store was rewound."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from gapless.core.events import PartitionHeld
from gapless.store import Store, identity, lost_cursors
from gapless.store.lost_cursors import LostCursor
from gapless.tables.models.models import Generation, Models


def ahead(store: Store, live: Generation, log: str) -> Iterator[LostCursor]:
    """Its cursors in a log that are not on the store's history."""
    own = identity.load(store.notes, log).id
    for partition, cursor in live.cursors.get(log, {}).items():
        is_of_this_log = not cursor.place and (not own or cursor.identity in ("", own))
        with suppress(PartitionHeld):
            if is_of_this_log and store.has_lost(log, partition, cursor.head):
                yield LostCursor(live.name, partition, cursor.head)


def report(store: Store, tables: Iterable[Generation], log: str) -> None:
    for live in tables:
        for cursor in ahead(store, live, log):
            lost_cursors.report(store, log, cursor)


def fence_if_ahead(store: Store, live: Generation) -> None:
    """Raises `StoreRewound`, unless `gapless recover` has dealt with these cursors."""
    for log in filter(store.find_log, live.cursors):
        report(store, [live], log)
        lost_cursors.fence_if_any(store, log)


def live_tables(models: Models) -> list[Generation]:
    return [live for name in models.names() if (live := models.find(name))]
