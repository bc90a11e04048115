"""The interface of an event store. tests/store runs one contract suite on every implementation."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeAlias

from msgspec import Struct

from gapless.core.events import Append, Head, PartitionHeld, Receipt, StoredEvent, event_hash
from gapless.core.notes import Notes
from gapless.core.settings import LogSettings
from gapless.errors import GaplessError, InvalidInput, did_you_mean

PAGE_EVENTS, PAGE_BYTES = 10_000, 16_000_000
Pages = Iterator[list[StoredEvent]]
ERASED_FORMAT = 2
"""A store's format from its first erasure on, since release 0.1 would take that for damage."""
Branches: TypeAlias = Mapping[int, Sequence[StoredEvent]]
Erase: TypeAlias = Callable[[StoredEvent], StoredEvent]
"""Gives an event its new payload and metadata. It is deterministic, and changes none twice."""


class LogInfo(Struct, frozen=True):
    id: int
    name: str
    partitions: int
    max_event_bytes: int
    epoch: int
    """It rises when `gapless recover` accepts a loss, after which positions mean other events."""
    fence: str | None
    """Why appends are refused, if they are."""


class Store(ABC):
    """A thread-safe event store. A range of positions is `after + 1` to `until`."""

    notes: Notes

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def logs(self) -> list[LogInfo]:
        """All logs, in the order of their names."""

    @abstractmethod
    def find_log(self, name: str) -> LogInfo | None: ...

    @abstractmethod
    def create_log(self, name: str, settings: LogSettings) -> LogInfo:
        """Make the log if it is new. Its size limit follows the settings; its partitions stay."""

    @abstractmethod
    def drop_log(self, name: str) -> None:
        """Delete the log, if it is there, and its events. After a failure, repeat the call.

        It leaves the notes about the log to the caller. No later log gets the same id.
        """

    @abstractmethod
    def append(self, name: str, appends: Sequence[Append]) -> list[Receipt]:
        """Stores each append atomically. In a SQL store, the whole call is atomic too.

        After `Unavailable`, repeat the call with the same ids.
        """

    @abstractmethod
    def heads(self, name: str) -> dict[int, Head]:
        """Each partition's head, in order. Every position up to a head can be read."""

    @abstractmethod
    def find(self, name: str, ids: Sequence[str]) -> dict[str, StoredEvent]: ...

    @abstractmethod
    def read_stream(
        self, name: str, stream: str, after: int = 0, limit: int | None = None
    ) -> list[StoredEvent]:
        """The stream's events after a version: all of them, or the first `limit`."""

    @abstractmethod
    def page(self, name: str, partition: int, after: int, until: int) -> list[StoredEvent]:
        """The range's events in order, unchecked and all at once."""

    @abstractmethod
    def last_position_within(
        self, name: str, partition: int, after: int, events: int, size: int
    ) -> int:
        """The last position of a read within both limits. It covers at least one event, if any."""

    @abstractmethod
    def end_of_append(self, name: str, partition: int, position: int) -> Head | None:
        """The head at the last event of the append that contains this position."""

    @abstractmethod
    def checksums(self, name: str, partition: int, after: int, until: int) -> dict[int, int]:
        """The checksums by position, for as much of the range as is stored."""

    @abstractmethod
    def stored_at(self, name: str, partition: int, position: int) -> float | None:
        """When a position was appended, in seconds since 1970 by the writer's clock."""

    @abstractmethod
    def fence(self, name: str, reason: str) -> None: ...

    @abstractmethod
    def reopen(self, name: str, epoch: int) -> None: ...

    @abstractmethod
    def restore_events(self, name: str, epoch: int, branches: Branches) -> list[StoredEvent]:
        """Put lost events back at their positions in a fenced log, and reopen it.

        `branches` has each partition's lost events, which continue its history from just before
        their first position. The stored events from there on are displaced, and appended again.
        Returns the displaced events at their old positions, less any that were lost too.
        """

    @abstractmethod
    def erase(self, name: str, ids: Sequence[str], erase: Erase) -> None:
        """Replace the content of these events, each atomically. After a failure, repeat it."""

    def log(self, name: str) -> LogInfo:
        if log := self.find_log(name):
            return log
        names = (log.name for log in self.logs())
        raise InvalidInput(f"There is no log {name!r}. {did_you_mean(name, names)}")

    def streams(self, name: str, prefix: str = "") -> Iterator[str]:
        """The names of the streams that start so, in order. Without an index, it reads the log."""
        events = (
            e for p, at in self.heads(name).items() for e in self.read(name, p, 0, at.position)
        )
        return iter(
            sorted(e.stream for e in events if e.version == 1 and e.stream.startswith(prefix))
        )

    def heads_together(self, names: Sequence[str]) -> dict[str, dict[int, Head]]:
        """The heads of several logs, from one snapshot if the store supports that."""
        return {name: self.heads(name) for name in names}

    def head_at(self, name: str, partition: int, position: int) -> Head:
        """The partition's history up to a position; the empty one if it has no such position."""
        checksum = self.checksums(name, partition, position - 1, position).get(position)
        return Head() if checksum is None else Head(position, checksum)

    def has(self, name: str, partition: int, head: Head) -> bool:
        """Whether a head lies on the partition's history."""
        return self.head_at(name, partition, head.position) == head

    def has_lost(self, name: str, partition: int, head: Head) -> bool:
        """Whether the partition ends before a head, or has another event there.

        A row that was only damaged is no such loss, and raises `PartitionHeld`.
        """
        if self.has(name, partition, head):
            return False
        if self.heads(name).get(partition, Head()).position >= head.position:
            next(self.read(name, partition, head.position - 1, head.position))
        return True

    def read(
        self, name: str, partition: int, after: int, until: int, *, ahead: bool = False
    ) -> Iterator[StoredEvent]:
        """The range's events in bounded memory, each checked against the last.

        With `ahead`, another thread fetches the next page, outside any transaction of the caller's.
        """
        head = self.head_at(name, partition, after)
        if head.position != after:
            raise damaged(name, partition, after)
        position, checksum = head.position, head.checksum
        pages = self._pages(name, partition, after, until)
        for page in _one_ahead(pages) if ahead and until - after > PAGE_EVENTS else pages:
            for event in page:
                position += 1
                checksum ^= event_hash(event)
                if event.checksum != checksum or event.position != position:
                    raise damaged(name, partition, position)
                yield event

    def _pages(self, name: str, partition: int, after: int, until: int) -> Pages:
        while after < until:
            most = min(PAGE_EVENTS, until - after)
            end = self.last_position_within(name, partition, after, most, PAGE_BYTES)
            if not (page := self.page(name, partition, after, min(until, end))):
                raise damaged(name, partition, after + 1)
            yield page
            after += len(page)


def _one_ahead(pages: Pages) -> Pages:
    with ThreadPoolExecutor(1, "read-ahead") as thread:
        coming = thread.submit(next, pages, None)
        while page := coming.result():
            coming = thread.submit(next, pages, None)
            yield page


def damaged(log: str, partition: int, position: int) -> PartitionHeld:
    return PartitionHeld(
        f"The store's event at {log} {partition}:{position} is missing or does not match "
        "its checksum. Something other than Gapless changed it: restore that row from a backup.",
        partition,
        position,
    )


def damage_in(error: GaplessError) -> PartitionHeld | None:
    """Recognizes a `damaged` error that has come back from a Spark executor as text."""
    found = re.match(r"The store's event at (\w+) (\d+):(\d+) is missing", str(error))
    return damaged(found[1], int(found[2]), int(found[3])) if found else None
