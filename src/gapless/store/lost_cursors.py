"""Tables that have applied events which the store no longer has.

After a restore, a table's cursor can be the only sign that events were lost. Each such cursor is a
note in the store, which fences the log until `gapless recover` settles it. A settled note stays, so
that a table which awaits its rebuild does not fence the log again.
"""

from collections.abc import Iterable
from contextlib import suppress

from msgspec import Struct

from gapless.core.events import Head
from gapless.errors import Denied, StoreRewound
from gapless.store.store import Store


class LostCursor(Struct, frozen=True):
    table: str
    partition: int
    head: Head


def report(store: Store, log: str, cursor: LostCursor) -> None:
    store.notes.swap(_kind(log), _key(cursor), None, cursor.table)


def unsettled(store: Store, log: str) -> list[LostCursor]:
    found = []
    for key, note in store.notes.all(_kind(log)).items():
        partition, position, checksum = map(int, key.split())
        if note.text:
            found.append(LostCursor(note.text, partition, Head(position, checksum)))
    return found


def settle(store: Store, log: str, lost_cursors: Iterable[LostCursor]) -> None:
    for cursor in lost_cursors:
        store.notes.put(_kind(log), _key(cursor), "")


def fence_if_any(store: Store, log: str) -> None:
    """Fences and raises `StoreRewound`. A role that may not fence leaves that to the relay."""
    for cursor in unsettled(store, log):
        if not store.has(log, cursor.partition, cursor.head):
            reason = (
                f"The table {cursor.table} has applied an event at {log} {cursor.partition}:"
                f"{cursor.head.position} that the store lacks or knows differently, as after a "
                f"restore from an older backup. Appends are fenced. Run `gapless recover {log}`."
            )
            with suppress(Denied):
                store.fence(log, reason)
            raise StoreRewound(reason)


def _kind(log: str) -> str:
    return f"lost {log}"


def _key(cursor: LostCursor) -> str:
    return f"{cursor.partition} {cursor.head.position} {cursor.head.checksum}"
