"""Which schema versions each projection and consumer reads, as it said when it last started."""

import msgspec

from gapless.schema.catalog import Reads
from gapless.store.store import Store

_KIND = "readers"


def record(store: Store, log: str, reader: str, reads: Reads) -> None:
    """Saves the versions that a reader, `projection NAME` or `consumer GROUP`, accepts."""
    store.notes.put(_KIND, f"{log} {reader}", msgspec.json.encode(reads).decode())


def of(store: Store, log: str) -> dict[str, Reads]:
    return {
        key.removeprefix(f"{log} "): msgspec.json.decode(note.text, type=Reads)
        for key, note in store.notes.all(_KIND).items()
        if key.startswith(f"{log} ")
    }


def forget(store: Store, reader: str) -> bool:
    keys = [key for key in store.notes.all(_KIND) if key.partition(" ")[2] == reader]
    for key in keys:
        store.notes.drop(_KIND, key)
    return bool(keys)
