"""The first rows of each key: ORDER BY with LIMIT, `row_number() <= n`, and min and max.

The input is saved in order. If a batch removes d rows of a key, the new first n are among the
batch's rows and the saved first n + d, so only those are read. Where rows never leave, only the
first n are saved.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame

from gapless.tables.changes import State
from gapless.tables.operators import bags, encoding
from gapless.tables.operators.bags import NEW, OLD, ROW
from gapless.tables.operators.base import (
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
from gapless.tables.operators.sort_keys import SortColumn, sort_key
from gapless.tables.spark.catalyst.expressions import WEIGHT, numbered


class TopN(Operator):
    """Gives each key's rows from `skip` up to `stop`, in an order in which only equal rows tie."""

    def __init__(
        self,
        prefix: str,
        rows: Flow,
        partition: Sequence[int],
        order: Sequence[SortColumn],
        skip: int,
        stop: int | None,
    ) -> None:
        super().__init__(prefix, [rows], rows.columns)
        self._partition, self._order, self._skip, self._stop = partition, order, skip, stop
        self._trims = rows.is_append_only and stop is not None

    def describe(self) -> Description:
        names = (self.columns[c.index].name + " DESC" * c.is_descending for c in self._order)
        per = ", ".join(self.columns[index].name for index in self._partition)
        span = f"top {self._stop}" if self._stop is not None else "all rows"
        return Description(
            span
            + f" after {self._skip}" * bool(self._skip)
            + f" per {per}" * bool(per)
            + f" by {', '.join(names)}" * bool(self._order),
            f"the {span}" if self._trims else "its input, in order",
            f"reading the {span}".replace("the all", "all") + " of its key" * bool(per),
        )

    def keyed(self, index: int, change: DataFrame) -> DataFrame:
        values = [f"c{index}" for index in self._partition]
        if self._trims:
            window = f"PARTITION BY {', '.join(values)}" * bool(values) + self._order_by("1")
            ranked = change.selectExpr("*", f"row_number() OVER ({window}) AS place")
            change = ranked.where(f"place <= {self._stop}")
        key = encoding.identity(values, (self.columns[index].type for index in self._partition))
        return bags.keyed(change, self.columns, self.prefix, key, sort_key(self._order))

    def step(self, rows: Rows, evaluator: Evaluator) -> Rows:
        found = evaluator.with_state(partial(_first_rows, self.prefix, self._stop), rows)
        result = evaluator.run(self, self._change, found)
        evaluator.save(result)
        return evaluator.change(result, self.columns)

    def decoded(self, entries: DataFrame) -> list[DataFrame]:
        return [bags.audited(entries, self.prefix, self.columns)]

    def _order_by(self, last: str) -> str:
        return f" ORDER BY {', '.join([*map(str, self._order), last])}"

    def _change(self, found: DataFrame) -> DataFrame:
        over = f"OVER (PARTITION BY {KEY}{self._order_by(ENTRY)} ROWS UNBOUNDED PRECEDING)"
        rows = bags.decoded(found, self.columns, "*")
        rows = rows.selectExpr("*", *(f"sum({n}) {over} AS {n}_end" for n in (OLD, NEW)))

        def taken(copies: str, skip: int) -> str:
            end = f"{copies}_end" if self._stop is None else f"least({copies}_end, {self._stop})"
            return f"greatest(0, {end} - greatest({copies}_end - {copies}, {skip}))"

        kept = taken(NEW, 0) if self._trims else NEW
        weight = f"{taken(NEW, self._skip)} - {taken(OLD, self._skip)}"
        return rows.where(f"{weight} != 0 OR {kept} != {OLD}").selectExpr(
            *numbered(len(self.columns)),
            f"{weight} AS {WEIGHT}",
            ENTRY,
            f"{bags.state(kept)} AS {STATE}",
            f"{kept} != {OLD} AS {IS_WRITTEN}",
        )


def _first_rows(prefix: str, stop: int | None, state: State, changes: pa.Table) -> pa.Table:
    end, changes = len(prefix) + 32, bags.consolidated(changes)
    entries, removed = changes[ENTRY].to_pylist(), defaultdict[str, int](int)
    for entry, weight in zip(entries, changes[WEIGHT].to_pylist(), strict=True):
        removed[entry[:end]] += weight < 0
    by_count = defaultdict[int | None, list[str]](list)
    for start, count in removed.items():  # rounded up, so that a few queries serve all keys
        by_count[None if stop is None else stop + (1 << count.bit_length()) - 1].append(start)
    saved = state.get(entries)
    for first, starts in by_count.items():
        saved |= state.scan(starts, first)
    rows = bags.merged(changes, saved).select([ENTRY, ROW, OLD, NEW])
    return rows.append_column(KEY, pc.utf8_slice_codeunits(rows[ENTRY], len(prefix), end))
