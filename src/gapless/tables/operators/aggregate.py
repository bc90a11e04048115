"""GROUP BY with sums, counts, averages and extremes, from one entry of partial results per group.

    partials_new = partials_old + Σ weight * term

A group's old row leaves and its new row comes. Where rows can leave, the group counts its rows and
goes with the last. DISTINCT calls read a `Distinct`, and extremes over leaving rows a `TopN`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.functions import expr
from pyspark.sql.types import DoubleType, FloatType

from gapless.tables.changes import State
from gapless.tables.operators import encoding
from gapless.tables.operators.base import (
    DAMAGED,
    ENTRY,
    IS_WRITTEN,
    KEY,
    STATE,
    Column,
    Description,
    Evaluator,
    Flow,
    Operator,
    Rows,
)
from gapless.tables.operators.partials import Partial, Split, count
from gapless.tables.spark.catalyst.expressions import WEIGHT, numbered
from gapless.tables.spark.catalyst.nodes import Call

_ROWS = "rows"


@dataclass(frozen=True)
class Measure:
    call: Call
    name: str
    input: int
    """The index of the input that has its arguments."""
    split: Split


class Aggregate(Operator):
    """Each input starts with the group's columns. The first input has all of the rows."""

    is_join = False

    def __init__(
        self,
        prefix: str,
        inputs: Sequence[Flow],
        columns: Sequence[Column],
        measures: Sequence[Measure],
    ) -> None:
        super().__init__(prefix, inputs, columns)
        self.measures, self.groups = measures, columns[: len(columns) - len(measures)]
        self._names, self.starts = numbered(len(self.groups)), not self.groups
        self._partials = [(each.input, p) for each in measures for p in each.split.partials]
        self.is_divisible = inputs[0].is_append_only
        self._counts_rows = bool(self.groups) and not inputs[0].is_append_only
        if self._counts_rows:
            self._partials.append((0, count(_ROWS, [])))
        self.saved: list[Partial] = [each for _, each in self._partials if each.is_saved]
        self.is_append_only = inputs[0].is_append_only and not measures

    def describe(self) -> Description:
        calls = ", ".join(each.call.text for each in self.measures)
        per = ", ".join(each.name for each in self.groups)
        return Description(
            f"aggregate {calls}" + f" per {per}" * bool(per) if calls else f"distinct {per}",
            "one entry of partial results" + " for each group" * bool(per),
            "one entry",
        )

    @property
    def layout(self) -> list[str]:
        """Filters are left out, so that a topic's totals outlive as many upgrades as they can."""
        steps = (s for each in self.inputs for b in each.branches for s in b.steps)
        filters = {s.text for s in steps if s.kind == "filter" and self.inputs[0].is_append_only}
        return [text for text in super().layout if text not in filters]

    @property
    def hashes_floats(self) -> bool:
        return any(encoding.contains(each.type, DoubleType, FloatType) for each in self.groups)

    @property
    def entry(self) -> str:
        """The key of a group's entry, in Spark SQL."""
        identity = encoding.identity(self._names, (each.type for each in self.groups))
        return f"concat('{self.prefix}', {identity})"

    def keyed(self, index: int, change: DataFrame) -> DataFrame:
        own = [expr(f"{p.of_rows} AS {p.name}") for at, p in self._partials if at == index]
        groups = change.groupBy(*self._names).agg(expr("count(*) AS changes"), *own)
        values = (
            p.name if at == index else f"{encoding.null(p.type)} AS {p.name}"
            for at, p in self._partials
        )
        return groups.selectExpr(*self._names, f"{self.entry} AS {KEY}", *values)

    def step(self, rows: Rows, evaluator: Evaluator) -> Rows:
        result = evaluator.run(self, self._change, evaluator.with_state(_with_saved, rows))
        evaluator.save(result)
        return evaluator.change(result, self.columns)

    def encoded(self, at: str) -> str:
        """The state, from the partials whose names start with this text."""
        return encoding.encoded([at + p.name for p in self.saved], (p.type for p in self.saved))

    def decoded(self, entries: DataFrame) -> list[DataFrame]:
        own = entries.where(f"startswith({ENTRY}, '{self.prefix}')")
        rows = self._with_old(own, "PERMISSIVE")
        group = ENTRY if all(each.is_exact for each in self.inputs) else "''"
        is_read = f"try_parse_json({STATE}) IS NOT NULL"
        values = (f"old_{each.name}" for each in self.saved)
        return [rows.selectExpr(ENTRY, f"1L AS {WEIGHT}", f"{group} AS group", is_read, *values)]

    def _with_old(self, rows: DataFrame, mode: str = "FAILFAST") -> DataFrame:
        kinds = [each.type for each in self.saved]
        old = (
            f"{encoding.field('old', n, p.type)} AS old_{p.name}" for n, p in enumerate(self.saved)
        )
        parsed = rows.selectExpr("*", f"{encoding.parsed(STATE, kinds, mode)} AS old")
        return parsed.selectExpr("*", *old)

    def _change(self, groups: DataFrame) -> DataFrame:
        if sum(len(each.branches) for each in self.inputs) > 1:
            merged = (expr(f"{p.of_parts} AS {p.name}") for _, p in self._partials)
            groups = groups.groupBy(KEY, STATE, *self._names).agg(expr("count(*)"), *merged)
        new = (f"{each.added} AS new_{each.name}" for each in self.saved)
        rows = self._with_old(groups).selectExpr("*", *new)
        state = self.encoded("new_")
        if self._counts_rows:
            gone = f"IF(new_{_ROWS} < 0, raise_error('{DAMAGED}'), NULL)"
            state = f"IF(new_{_ROWS} > 0, {state}, {gone})"
        rows = rows.selectExpr("*", f"{state} AS new_state")
        # The generator does the filtering, so that no optimizer computes the state twice.
        both = (
            f"IF(new_state <=> {STATE}, NULL, IF({STATE} IS NULL, array(true), array(false, true)))"
        )
        rows = rows.selectExpr("*", f"explode({both}) AS is_new")
        results = (
            f"CASE WHEN NOT is_new THEN {each.split.result('old_')} "
            f"WHEN new_state IS NOT NULL THEN {each.split.result('new_')} END AS c{index}"
            for index, each in enumerate(self.measures, len(self.groups))
        )
        return rows.selectExpr(
            *self._names,
            *results,
            f"IF(is_new, IF(new_state IS NULL, 0L, 1L), -1L) AS {WEIGHT}",
            f"IF(is_new, {KEY}, NULL) AS {ENTRY}",
            f"IF(is_new, new_state, NULL) AS {STATE}",
            f"is_new AS {IS_WRITTEN}",
        )


def _with_saved(state: State, groups: pa.Table) -> pa.Table:
    saved = state.get(entries := groups[KEY].to_pylist())
    return groups.append_column(STATE, pa.array(map(saved.get, entries), pa.string()))
