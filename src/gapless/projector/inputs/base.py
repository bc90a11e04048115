"""The interface behind which logs and foreign topics differ. Importing it imports no Spark."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from msgspec import Struct

from gapless.core.settings import ProjectionSettings
from gapless.errors import Unavailable
from gapless.schema.catalog import Reads
from gapless.schema.decoding import Decoder
from gapless.tables.context import ProjectContext
from gapless.tables.models.cursor import Cursor, Cursors, PartitionCursors
from gapless.tables.models.models import Generation
from gapless.tables.projections.views import Deduplication

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

    from gapless.projector.inputs.reader import Reader


class Lag(Struct, frozen=True):
    """A log's lag counts from the store's head, so that it also grows while the relay is down."""

    events: int = 0
    seconds: float = 0.0
    """The age of the oldest of those events."""


@dataclass(frozen=True)
class InputStatus:
    lag: Lag | None = None
    """None if the input's end is unknown."""
    hold: str | None = None
    """A loss at which the next batch will stop."""
    failure: str | None = None
    """Why Kafka did not answer."""
    relay_holds: Sequence[str] = ()
    skipped: Mapping[str, int] = field(default_factory=dict)


class Input(ABC):
    """A log or a foreign topic. It holds no connection, and the defaults ask no server."""

    has_positions = True
    """Whether equal cursors mean equal events, so that two generations can be compared."""
    is_divisible = True
    """Whether several processes may share its partitions."""
    dedupe_by: str | None = None

    def __init__(self, project: ProjectContext, name: str) -> None:
        self._project, self.name = project, name

    @abstractmethod
    def reader(
        self, spark: SparkSession, settings: ProjectionSettings, relay_is_away: Callable[[], bool]
    ) -> Reader: ...

    @staticmethod
    @abstractmethod
    def pin(project: ProjectContext, names: Sequence[str]) -> Cursors:
        """Return cursors at the current ends of inputs of this kind."""

    @abstractmethod
    def events(
        self, spark: SparkSession, cursors: PartitionCursors, decoder: Decoder | None = None
    ) -> DataFrame:
        """Read again all events that these cursors have passed, and decode them if asked to."""

    def exists(self) -> bool:
        return True

    def fence_reason(self) -> str | None:
        """Return why the input is fenced, if it is."""
        return None

    def ends(self, cursors: PartitionCursors) -> dict[int, int]:
        """Return the last position of each partition for which the store or a cursor knows it."""
        return {}

    def is_caught_up(self, cursors: PartitionCursors) -> bool:
        """Return whether it is certain, without asking Kafka, that there is nothing to read."""
        return False

    def status(self, live: Generation | None, outages: list[Unavailable]) -> InputStatus:
        """The inputs of one report share `outages`, so that it waits for Kafka only once."""
        return InputStatus()

    def unapplied_erasures(self, cursors: PartitionCursors) -> dict[int, int]:
        """Return each partition's last erasure, if its cursor has read events from before it."""
        return {}

    def can_apply(self, erasures: Mapping[int, int]) -> bool:
        """Return whether reading these partitions again gives no event from before an erasure."""
        return True

    def erased_events(
        self, spark: SparkSession, cursors: PartitionCursors
    ) -> AbstractContextManager[DataFrame]:
        """Read the events that have been erased since these cursors passed them."""
        raise NotImplementedError(f"{self.name} has no erasures.")

    def register(self, reader: str, versions: Reads) -> None:
        """Record which schema versions a reader understands."""
        return

    def prune_state(self, generation: Generation, dedupe: Deduplication) -> None:
        """Delete the saved state that no batch needs any more."""
        return

    def rebuild_reader(self, spark: SparkSession, settings: ProjectionSettings) -> Reader:
        return self.reader(spark, settings, lambda: False)

    def must_reach(self, partition: int, live: Cursor, shadow: Cursor) -> bool:
        """Return whether a rebuild that ends before the live cursor has fallen short."""
        return True

    def cursor_after_rebuild(self, live: Cursor, shadow: Cursor) -> Cursor:
        return shadow

    def missing_history(self, cursors: PartitionCursors, *, by_key: bool = False) -> str | None:
        """Return why `events` may lack some that were applied. `by_key` allows for compaction."""
        return None

    def is_compacted(self) -> bool:
        return False

    def audit_doubt(self, cursors: PartitionCursors, has_quarantine: bool) -> str | None:
        """Return why a correct table could differ from what `events` gives now."""
        return None
