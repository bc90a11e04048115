"""Notices a table that is ahead of the store, which means that the store was rewound."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

from gapless.events import PartitionHeld
from gapless.models.models import Generation, Models
from gapless.store import Store, identity, witnesses
from gapless.store.witnesses import Witness


def ahead(store: Store, live: Generation, log: str) -> Iterator[Witness]:
    """Its cursors in a log that are not on the store's history."""
    own = identity.load(store.notes, log).id
    for partition, cursor in live.cursors.get(log, {}).items():
        is_of_this_log = not cursor.place and (not own or cursor.identity in ("", own))
        with suppress(PartitionHeld):
            if is_of_this_log and store.has_lost(log, partition, cursor.head):
                yield Witness(live.name, partition, cursor.head)


def report(store: Store, tables: Iterable[Generation], log: str) -> None:
    for live in tables:
        for witness in ahead(store, live, log):
            witnesses.report(store, log, witness)


def fence_if_ahead(store: Store, live: Generation) -> None:
    """Raises `StoreRewound`, unless `gapless recover` has dealt with these cursors."""
    for log in filter(store.find_log, live.cursors):
        report(store, [live], log)
        witnesses.fence_if_any(store, log)


def tables_of(store: Store, log: str, models: Models, defined: Collection[str]) -> list[Generation]:
    """Those that the project defines, and any whose cursors have this log's identity.

    Other projects may keep tables in the same database, from logs of the same name.
    """
    own = identity.load(store.notes, log).id
    return [
        live
        for live in filter(None, map(models.find, models.names()))
        if live.name in defined
        or (own and any(cursor.identity == own for cursor in live.cursors.get(log, {}).values()))
    ]
