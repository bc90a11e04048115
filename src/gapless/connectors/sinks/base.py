"""The interface that every sink's destination implements. Importing it imports no Spark."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypeVar

if TYPE_CHECKING:
    import pyarrow as pa
    from pyspark.sql import DataFrame

T = TypeVar("T")

Positions: TypeAlias = Iterable[tuple[int, int]]
"""Events, each as its partition and position."""
_POSITIONS_PER_STATEMENT = 10_000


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

    def delete(self, before: DestinationState, events: Positions) -> DestinationState:
        """Delete these events' rows. It keeps the progress, and is fenced as `commit` is."""

    def erase(self, before: DestinationState, events: Positions) -> DestinationState:
        """The same, with the earlier versions that it can delete. After a failure, repeat it."""

    def read(self, events: Positions, wanted: Iterable[str]) -> Iterator[dict[str, Any]]:
        """These events' rows, with those of the log's columns that the table has."""

    def scan(self, like: "DataFrame") -> Iterator["pa.RecordBatch"]:
        """All rows as of one commit, with those of this frame's columns that the table has.

        A nested value may be JSON text. It refuses a column of a type that `commit` would refuse.
        """

    def close(self) -> None: ...


def conditions(events: Positions, partition: str = "_partition") -> Iterator[str]:
    """SQL conditions of a bounded length, which together select these events."""
    ordered = sorted(events)
    for start in range(0, len(ordered), _POSITIONS_PER_STATEMENT):
        by_partition: dict[int, list[str]] = {}
        for number, position in ordered[start : start + _POSITIONS_PER_STATEMENT]:
            by_partition.setdefault(number, []).append(f"{position:d}")
        yield " OR ".join(
            f"({partition} = {number:d} AND _position IN ({', '.join(positions)}))"
            for number, positions in by_partition.items()
        )


def grouped(parts: Iterable[T], size_of: Callable[[T], int], enough: int) -> Iterator[list[T]]:
    """Consecutive parts, in groups that end once they have reached a size."""
    held, size = [], 0
    for part in parts:
        held.append(part)
        if (size := size + size_of(part)) >= enough:
            yield held
            held, size = [], 0
    if held:
        yield held
