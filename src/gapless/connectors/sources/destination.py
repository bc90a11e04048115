"""Where a source's rows go."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from gapless.connectors.sources.rows import Row
from gapless.schema.types import Columns


class SourceOutput(ABC):
    drops_repeats: bool
    """Whether a row that it has already adds nothing."""

    @abstractmethod
    def prepare(self, columns: Columns) -> Columns:
        """Make ready for a table with these columns. Returns the types that they are to have."""

    @abstractmethod
    def deliver(self, rows: Sequence[Row], confirm: Callable[[], None]) -> int:
        """Returns how many events that made. `confirm` raises if the rows may be out of date."""

    @abstractmethod
    def close(self) -> None: ...
