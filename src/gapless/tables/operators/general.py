"""The general rule, which is correct for any operator whose rows fall into independent keys.

Its inputs and its result are saved by key. For the keys that a batch touches, Spark's own operator
runs on the new input rows, and the saved result is subtracted:

    Δout = op(in_new where key is touched) - out_saved

The result is saved, and not computed again, since a sum of doubles need not come out the same.
"""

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
    KEY,
    Column,
    Description,
    Evaluator,
    Flow,
    Operator,
    Rows,
)
from gapless.tables.spark.catalyst.expressions import WEIGHT, numbered
from gapless.tables.spark.catalyst.nodes import Rerun
from gapless.tables.spark.catalyst.reruns import NO_KEY

_RESULT = "o"


class General(Operator):
    """Each input has as many columns as `widths` says, and after them the values of its key."""

    def __init__(
        self,
        prefix: str,
        inputs: Sequence[Flow],
        columns: Sequence[Column],
        widths: Sequence[int],
        rerun: Rerun,
        title: str,
    ) -> None:
        super().__init__(prefix, inputs, columns)
        self._rerun, self._title = rerun, title
        self._sides = [each.columns[:width] for each, width in zip(inputs, widths, strict=True)]

    def describe(self) -> Description:
        key = ", ".join(each.name for each in self.inputs[0].columns[len(self._sides[0]) :])
        return Description(
            f"{self._title}, by the general rule",
            "its input and its result" + f" by {key}" * bool(key),
            "computing its key's rows again" if key else "computing all rows again",
        )

    def keyed(self, index: int, change: DataFrame) -> DataFrame:
        columns = self._sides[index]
        key = encoding.bucket(numbered(len(self.inputs[index].columns))[len(columns) :])
        return bags.keyed(change, columns, f"{self.prefix}{index}", key)

    def step(self, rows: Rows, evaluator: Evaluator) -> Rows:
        fetch = partial(_whole_keys, self.prefix, len(self.inputs), self.starts)
        found = evaluator.with_state(fetch, rows)
        evaluator.save(found)
        difference = evaluator.run((self, "rerun"), self._difference, found)
        changed = evaluator.with_state(_changed, difference)
        evaluator.save(changed)
        return evaluator.run(self, self._change, changed)

    def decoded(self, entries: DataFrame) -> list[DataFrame]:
        parts = [*enumerate(self._sides), (_RESULT, self.columns)]
        return [bags.audited(entries, f"{self.prefix}{part}", columns) for part, columns in parts]

    def _difference(self, found: DataFrame) -> DataFrame:
        inputs = []
        for index, columns in enumerate(self._sides):
            rows = found.where(f"startswith({ENTRY}, '{self.prefix}{index}') AND {NEW} > 0")
            rows = rows.selectExpr(KEY, ROW, f"explode(sequence(1L, {NEW})) AS copy")
            inputs.append(bags.decoded(rows, columns, f"{KEY} AS {WEIGHT}"))
        result = (
            self._rerun(inputs).withColumnRenamed(WEIGHT, KEY).selectExpr("*", f"1L AS {WEIGHT}")
        )
        new = bags.keyed(result, self.columns, self.prefix + _RESULT, KEY)
        old = found.where(f"startswith({ENTRY}, '{self.prefix}{_RESULT}')")
        return new.union(old.selectExpr(KEY, ENTRY, ROW, f"-{OLD}"))

    def _change(self, changed: DataFrame) -> DataFrame:
        return bags.decoded(changed, self.columns, f"{NEW} - {OLD} AS {WEIGHT}")


def _whole_keys(
    prefix: str, inputs: int, is_whole: bool, state: State, changes: pa.Table
) -> pa.Table:
    """All rows of the keys that have changed, in one order whatever the batches were."""
    start, changes = len(prefix) + 1, bags.consolidated(changes)
    keys = pc.unique(pc.utf8_slice_codeunits(changes[ENTRY], start, start + 16)).to_pylist()
    keys = [NO_KEY] if is_whole else keys  # it has a result even with no rows
    ranges = [f"{prefix}{part}{key}" for part in (*range(inputs), _RESULT) for key in keys]
    rows = bags.with_writes(bags.merged(changes, state.scan(ranges))).sort_by(ENTRY)
    return rows.append_column(KEY, pc.utf8_slice_codeunits(rows[ENTRY], start, start + 16))


def _changed(state: State, changes: pa.Table) -> pa.Table:
    changes = bags.consolidated(changes)
    return bags.with_writes(bags.merged(changes, state.get(changes[ENTRY].to_pylist())))
