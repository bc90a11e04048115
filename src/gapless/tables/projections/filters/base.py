"""A method over some of a topic's records."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from gapless.schema.types import quote
from gapless.tables.projections.plan import Plan

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

PLACE = ("_partition", "_position")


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
        """The topic's settings are in its decoder's."""
        return self.inner.fingerprint


def only(events: DataFrame, places: Sequence[Sequence[Any]], how: str = "semi") -> DataFrame:
    """The events at these places, each of which begins with `PLACE`; with "anti", the others."""
    import pyarrow as pa

    from gapless.tables.spark import frames

    table = pa.table({name: [place[index] for place in places] for index, name in enumerate(PLACE)})
    return frames.matching(events, table, how).select(*map(quote, events.columns))
