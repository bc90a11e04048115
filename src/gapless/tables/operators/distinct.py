"""The different values of each group, for aggregates such as count(DISTINCT).

A value's entry counts its rows, and the value comes or goes when that count leaves or reaches
zero. The entry holds only a digest, since the row that changes it brings the value.
"""

from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql.functions import expr

from gapless.errors import GaplessError
from gapless.tables.changes import State
from gapless.tables.operators import encoding
from gapless.tables.operators.base import (
    DAMAGED,
    ENTRY,
    IS_WRITTEN,
    KEY,
    STATE,
    Description,
    Evaluator,
    Flow,
    Operator,
    Rows,
)
from gapless.tables.spark.catalyst.expressions import WEIGHT, numbered


class Distinct(Operator):
    """The first `groups` columns are the group. Those of one aggregation share a prefix."""

    is_divisible = True

    def __init__(self, prefix: str, rows: Flow, groups: int, salt: str) -> None:
        super().__init__(prefix, [rows], rows.columns)
        self._groups, self.is_append_only = groups, rows.is_append_only
        self.salt = salt
        """Keeps its digests apart from the others' under the prefix."""

    def describe(self) -> Description:
        return Description(
            f"distinct {', '.join(each.name for each in self.columns[self._groups :])}",
            "a small entry for each group and value",
            "one entry",
        )

    @property
    def layout(self) -> list[str]:
        return [self.salt]  # the aggregation's covers the rest

    def keyed(self, index: int, change: DataFrame) -> DataFrame:
        names, kinds, at = numbered(len(self.columns)), [c.type for c in self.columns], self._groups
        group = encoding.identity(names[:at], kinds[:at])
        value = encoding.identity(names[at:], kinds[at:], f"'{self.salt}'")
        rows = change.where(" AND ".join(f"{name} IS NOT NULL" for name in names[at:]))
        rows = rows.groupBy(*names).agg(expr(f"sum({WEIGHT}) AS {WEIGHT}"))
        return rows.selectExpr("*", f"concat('{self.prefix}', {group}, {value}) AS {KEY}")

    def step(self, rows: Rows, evaluator: Evaluator) -> Rows:
        found = evaluator.with_state(partial(_counted, self.is_append_only), rows)
        evaluator.save(found)
        return evaluator.change(found, self.columns)

    def decoded(self, entries: DataFrame) -> list[DataFrame]:
        """Digests of rounded values cannot be compared, but their number can."""
        own = entries.where(f"startswith({ENTRY}, '{self.prefix}')")
        copies = f"coalesce(try_cast({STATE} AS bigint), 1) AS {WEIGHT}"
        return [] if self.is_exact else [own.selectExpr(ENTRY, copies, "0 AS c0")]


def _counted(is_append_only: bool, state: State, rows: pa.Table) -> pa.Table:
    places = rows.select([KEY, WEIGHT]).append_column("at", pa.array(range(len(rows)), pa.int64()))
    totals = places.group_by(KEY, use_threads=False).aggregate([("at", "min"), (WEIGHT, "sum")])
    saved = state.get(entries := totals[KEY].to_pylist())
    try:  # where rows never leave, an entry needs no count
        old = pa.array([int(saved.get(entry, "0") or "1") for entry in entries], pa.int64())
    except ValueError as error:
        raise GaplessError(DAMAGED) from error
    new = pc.add(old, totals[f"{WEIGHT}_sum"])
    if (pc.min(new).as_py() or 0) < 0:
        raise GaplessError(DAMAGED)
    weight = pc.subtract(pc.sign(new), pc.sign(old)).cast(pa.int64())
    counts = pa.repeat("", len(entries)) if is_append_only else new.cast(pa.string())
    values = rows.drop_columns([KEY, WEIGHT]).take(totals["at_min"])
    return pa.table(
        {
            **dict(zip(values.column_names, values.columns, strict=True)),
            WEIGHT: weight,
            ENTRY: totals[KEY],
            STATE: pc.if_else(pc.greater(new, 0), counts, None),
            IS_WRITTEN: pc.not_equal(weight, 0) if is_append_only else pc.not_equal(old, new),
        }
    )
