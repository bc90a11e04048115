"""The base of a plan that passes only some of a topic's records to an inner plan."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from gapless.schema.types import quote
from gapless.tables.projections.plan import Plan

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

POSITION = ("_partition", "_position")


@dataclass(frozen=True)
class InputFilter:
    inner: Plan
    topic: str

    @property
    def logs(self) -> tuple[str, ...]:
        return self.inner.logs

    @property
    def key(self) -> tuple[str, ...] | None:
        return self.inner.key

    @property
    def ordered(self) -> bool:
        return self.inner.ordered

    @property
    def fingerprint(self) -> str:
        """The inner plan's. The topic's settings are in the decoder's fingerprint."""
        return self.inner.fingerprint


def only(events: DataFrame, positions: Sequence[Sequence[Any]], how: str = "semi") -> DataFrame:
    """The events at these positions, which begin with `POSITION`; with "anti", the others."""
    import pyarrow as pa

    from gapless.tables.spark import frames

    table = pa.table({name: [each[n] for each in positions] for n, name in enumerate(POSITION)})
    return frames.matching(events, table, how).select(*map(quote, events.columns))
