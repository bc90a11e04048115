"""A small key-value store for metadata that processes share: leases, progress and reports.

The store and the read models' database each have their own. This is all that a store must offer
beside its events.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

from msgspec import Struct


class Note(Struct, frozen=True):
    text: str
    revision: int
    """1 when the note is made, and one more after each change."""
    age: float
    """Seconds since it was written, by the database's clock."""


class Notes(ABC):
    """Notes, grouped by kind. Each call commits by itself, unless a transaction is open."""

    @abstractmethod
    def get(self, kind: str, key: str) -> Note | None: ...

    @abstractmethod
    def all(self, kind: str) -> dict[str, Note]:
        """All notes of a kind by key, in the keys' order."""

    @abstractmethod
    def put(self, kind: str, key: str, text: str) -> None: ...

    @abstractmethod
    def swap(self, kind: str, key: str, before: Note | None, text: str) -> bool:
        """Compare-and-set: write the note only if it is still as it was read."""

    @abstractmethod
    def drop(self, kind: str, key: str) -> None: ...

    @abstractmethod
    def kinds(self, prefix: str) -> list[str]:
        """The kinds that start so and have a note, in order."""

    def drop_kind(self, kind: str) -> None:
        for key in self.all(kind):
            self.drop(kind, key)

    def drop_kinds(self, prefix: str) -> None:
        for kind in self.kinds(prefix):
            self.drop_kind(kind)

    def update(self, kind: str, key: str, change: Callable[[Note | None], str]) -> None:
        """Read, change and compare-and-set a note, until no other writer comes between."""
        while not self.swap(kind, key, note := self.get(kind, key), change(note)):
            pass
