"""The interface that every sink's destination implements. Importing it imports no Spark."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


@dataclass(frozen=True)
class DestinationState:
    """The state of a destination at one moment."""

    revision: tuple[str, ...]
    progress: str | None = None
    """None for a table that is new, or was emptied by being made again."""
    has_untracked_rows: bool = False
    """Whether it has rows and no progress that accounts for them."""


class Destination(Protocol):
    def load(self) -> DestinationState: ...

    def commit(
        self, before: DestinationState, rows: "DataFrame", key: str | None, progress: str
    ) -> DestinationState:
        """Add the rows whose key the table lacks, and save the progress: both or neither.

        No two rows have one key, unless it is null. It raises `Superseded` if the destination is
        no longer as it was `before`. After any other error, only `load` can tell what happened.
        """

    def close(self) -> None: ...
