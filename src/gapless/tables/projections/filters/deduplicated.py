"""`dedupe_by`: records with one value of a field count once."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from gapless.schema.types import quote
from gapless.tables.projections.filters import repeats
from gapless.tables.projections.filters.base import POSITION, InputFilter, only
from gapless.tables.projections.plan import Changes, StateLookup
from gapless.tables.projections.sql.aggregates import digest

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


@dataclass(frozen=True)
class Deduplicated(InputFilter):
    """Drops duplicates. The values seen are saved state, which commits with the rows."""

    field: tuple[str, ...]
    window: int

    def explain(self) -> str:
        return (
            f"{self.inner.explain()}\nRecords of {self.topic!r} with one {'.'.join(self.field)} "
            f"count once, within {self.window / 1e6:,g} s by their timestamps."
        )

    def answer(self, logs: Mapping[str, DataFrame]) -> DataFrame:
        before = (
            f"max(unix_micros(_time)) OVER (PARTITION BY {self.value} ORDER BY _partition, "
            "_position ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)"
        )
        is_repeat = f"{self.value} IS NOT NULL AND unix_micros(_time) - {before} <= {self.window}L"
        marked = logs[self.topic].selectExpr("*", f"{is_repeat} AS _gapless_repeat")
        kept = marked.where("_gapless_repeat IS NOT TRUE").drop("_gapless_repeat")
        return self.inner.answer({**logs, self.topic: kept})

    def step(self, events: DataFrame, look_up_state: StateLookup) -> Changes:
        hashed = f"concat('{repeats.SEEN}', {digest([self.value])})"
        named = events.where(f"{self.value} IS NOT NULL")
        found = named.selectExpr(*POSITION, hashed, "unix_micros(_time)").toArrow()
        copies = list(map(repeats.Copy, *(column.to_pylist() for column in found.columns)))
        entries = look_up_state([repeats.COUNT, *{copy.value for copy in copies}])
        saved = {key: int(number) for key, number in entries.items()}
        count = saved.pop(repeats.COUNT, 0)
        removed, seen = repeats.find(copies, saved, self.window)
        changes = self.inner.step(only(events, removed, "anti"), look_up_state)
        state = {value: repeats.spelled(at) for value, at in seen.items() if at != saved.get(value)}
        state[repeats.COUNT] = str(count + len(removed))
        return replace(changes, state={**changes.state, **state})

    @property
    def value(self) -> str:
        """The field in Spark SQL. A record in which it is null is never a duplicate."""
        path = ".".join(map(quote, self.field))
        return "nullif(_stream, '')" if self.field == ("_stream",) else path
