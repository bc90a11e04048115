"""A stream's state as of a version, so that a command need not read the stream from its start."""

from collections.abc import Sequence
from typing import Any

import msgspec

from gapless.core import formats
from gapless.core.events import ERASED, Head, StoredEvent
from gapless.errors import InvalidInput
from gapless.schema.catalog import Catalog
from gapless.schema.fingerprints import Fingerprint, code_of, digest, former
from gapless.schema.fingerprints.fingerprint import in_ascii, spelled_schema
from gapless.schema.reducer import Reducer
from gapless.store import Store, erasures

FORMAT = 1


class _Saved(msgspec.Struct, frozen=True):
    fingerprint: str
    version: int
    partition: int
    head: Head
    state: str
    erasure: int = 0
    """Its events were read after this erasure."""


class Snapshots:
    """A reducer's snapshots. One is valid for the same code, while its last event is stored."""

    def __init__(self, store: Store, catalog: Catalog, reducer: Reducer) -> None:
        self._store, self._log, self._reducer = store, catalog.log, reducer
        types = catalog.types_of(reducer.takes)
        kinds = catalog.kinds_for(types)
        upcasters = [kind.cls.upcast for kind in kinds if hasattr(kind.cls, "upcast")]
        roots = (reducer.function, reducer.state_class, *upcasters)
        schemas = [spelled_schema(kind.schema) for kind in kinds]
        # Release 0.1 called no upcaster that renames, splits or drops, and saved other states.
        reshaping = (k for k in kinds if (u := catalog.upcasters.get(k.key)) and u.reshapes)
        schemas += [f"{k.key} is read as {sorted(catalog.successors[k.name])}" for k in reshaping]
        earlier = {digest(FORMAT, text, *schemas) for text in former.texts(*roots).values()}
        code = code_of(roots, tuple(kind.cls for kind in kinds))
        current = digest(FORMAT, code.digest, *map(in_ascii, schemas))
        is_first = self._first_seen(current) == current
        self._fingerprint = Fingerprint(current, frozenset(earlier if is_first else ()))

    def load(self, stream: str) -> tuple[Any, int]:
        note = self._store.notes.get(_kind(self._log, stream), self._reducer.name)
        saved = msgspec.json.decode(note.text, type=_Saved) if note else None
        if (
            saved is None
            or not self._fingerprint.matches(saved.fingerprint)
            or not self._store.has(self._log, saved.partition, saved.head)
        ):
            return None, 0
        return self._reducer.load(saved.state), saved.version

    def save(self, state: Any, folded: Sequence[StoredEvent], began: float) -> None:
        """`began` is when the state was first read. An erasure since may have missed this copy."""
        last = folded[-1]
        notes, key = self._store.notes, (_kind(self._log, last.stream), self._reducer.name)
        if (erasure := erasures.settled_for(notes, self._log, began)) is None:
            return
        try:
            saved = self._reducer.dump(state).decode()
        except (ValueError, TypeError) as error:
            if any(event.metadata.startswith(ERASED) for event in folded):
                return  # it may have an erased field's None, which must not stop commands
            raise InvalidInput(f"{self._reducer.name}() can have no snapshot: {error}.") from None
        head = Head(last.position, last.checksum)
        note = _Saved(self._fingerprint.current, last.version, last.partition, head, saved, erasure)
        notes.put(*key, formats.encode(note))
        if erasures.progress(notes, self._log).last != erasure:
            notes.drop(*key)

    def _first_seen(self, current: str) -> str | None:
        """The fingerprint that stands for release 0.1's in all the log's snapshots of this name.

        One note replaces them all at once, so an edit is noticed in streams not loaded since, too.
        """
        notes, key = self._store.notes, (f"snapshots {self._log}", self._reducer.name)
        if notes.get(*key) is None:
            notes.swap(*key, None, current)
        return note.text if (note := notes.get(*key)) else None


def older(store: Store, log: str, stream: str, version: int, erasure: int) -> list[tuple[str, str]]:
    """The kind and key of each snapshot that read this version before an erasure."""
    kind = _kind(log, stream)
    found = {k: msgspec.json.decode(n.text, type=_Saved) for k, n in store.notes.all(kind).items()}
    return [
        (kind, k) for k, each in found.items() if each.version >= version and each.erasure < erasure
    ]


def _kind(log: str, stream: str) -> str:
    return f"snapshot {log} {stream}"
