"""Defines the interface to a source's destination, which is a log or a topic."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from gapless.connectors.sources.rows import Row
from gapless.schema.types import Columns


class SourceOutput(ABC):
    drops_repeats: bool
    """Whether it is idempotent: a row that it already has adds nothing."""

    @abstractmethod
    def prepare(self, columns: Columns) -> Columns:
        """Prepares for a table with these columns, and returns the types that they are to have."""

    @abstractmethod
    def alter(self, change: Callable[[Columns], Columns]) -> None:
        """Changes its saved schema, if it has one."""

    @abstractmethod
    def deliver(self, rows: Sequence[Row], confirm: Callable[[], None]) -> int:
        """Writes rows and counts the new events. `confirm` raises if the rows may be stale."""

    @abstractmethod
    def close(self) -> None: ...
