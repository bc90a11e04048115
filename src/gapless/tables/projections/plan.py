"""The contract between a projection and the projector. Importing it imports no Spark."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gapless.tables.changes import Relation
from gapless.tables.projections.views import View

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

    from gapless.tables.operators.graph import Graph


@dataclass(frozen=True)
class Plan(ABC):
    """How one read model is computed.

    A log's DataFrame has its payload's columns, then `META_COLUMNS`, in no particular order of
    rows. Each caller has a SparkSession of its own, so a plan may name temporary views freely.
    """

    views: tuple[View, ...]
    fingerprint: str
    """Changes when the same events could give other rows."""
    logic: str
    """A hash of the query or the code alone, without the types of the columns that it reads."""
    is_ordered: bool
    """Whether a stream's later events should wait behind one that cannot be applied."""

    @property
    def logs(self) -> tuple[str, ...]:
        """The logs and foreign topics that it reads itself."""
        return tuple({view.source: None for view in self.views if not view.is_table})

    @property
    def tables(self) -> tuple[str, ...]:
        return tuple({view.source: None for view in self.views if view.is_table})

    @abstractmethod
    def answer(self, inputs: Mapping[str, DataFrame]) -> DataFrame:
        """The whole table as one plain batch computation, which uses no operator."""

    @abstractmethod
    def graph(self, spark: SparkSession, inputs: Mapping[str, Relation]) -> Graph:
        """The operators that keep it. Raises `InvalidInput` if none can."""
