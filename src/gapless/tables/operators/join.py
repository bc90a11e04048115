"""Joins of every kind, at a cost that follows the pairs that change.

Both inputs are saved by key. A pair of rows changes the result by

    new(l) * new(r) - old(l) * old(r)

copies, which is ΔL ⋈ R_old + L_new ⋈ ΔR with the terms that cancel left out. So only a changed
row and the other input's rows of its key are read, and the condition is evaluated only for rows
that exist together, before the batch or after it.

Outer, semi and anti joins also save each row's number of matches, and act when it leaves or
reaches zero.
"""

from collections.abc import Sequence
from functools import partial, reduce

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame

from gapless.tables.changes import State
from gapless.tables.operators import bags, encoding
from gapless.tables.operators.bags import MATCHES, NEW, OLD, ROW
from gapless.tables.operators.base import (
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
from gapless.tables.spark.catalyst import nodes
from gapless.tables.spark.catalyst.expressions import WEIGHT, numbered, transform

_SIDES = ("l", "r")
_COUNTED = {"inner": "", "right": "r", "full": "lr"}
"""The sides whose matches are counted. In all other joins, that is the left."""
_FILTERS = ("semi", "anti", "exists")
_SEVERAL = "A scalar subquery gives more than one row. Aggregate it, or add ORDER BY and LIMIT 1."


class Join(Operator):
    """Each input has its side's columns, and after them the values of its key."""

    def __init__(
        self, prefix: str, inputs: Sequence[Flow], columns: Sequence[Column], node: nodes.Join
    ) -> None:
        super().__init__(prefix, inputs, columns)
        self._kind, self._counted = node.kind, _COUNTED.get(node.kind, "l")
        widths = len(node.left.columns), len(node.right.columns)
        self.sides = [each.columns[:width] for each, width in zip(inputs, widths, strict=True)]
        self._text = node.condition.text if node.condition else ""
        both = [*node.left.columns, *node.right.columns]
        self._test = transform(both, [*both, node.condition]) if node.condition else None
        self.is_append_only = node.kind in ("inner", "semi") and all(
            each.is_append_only for each in inputs
        )

    def describe(self) -> Description:
        names = {"exists": "existence", "single": "scalar subquery"}
        key = ", ".join(each.name for each in self.inputs[0].columns[len(self.sides[0]) :])
        counts = ", and each row's number of matches" * bool(self._counted)
        return Description(
            f"{names.get(self._kind, self._kind)} join" + f" on {self._text}" * bool(self._text),
            f"both inputs by {key}{counts}" if key else f"both inputs, with no key{counts}",
            f"the other input's rows {'of its key' if key else '(all of them)'}",
        )

    def keyed(self, index: int, change: DataFrame) -> DataFrame:
        side, columns = _SIDES[index], self.sides[index]
        values = numbered(len(self.inputs[index].columns))[len(columns) :]
        is_null = " OR ".join(f"{value} IS NULL" for value in values) or "false"
        key = f"IF({is_null}, '{side * 16}', {encoding.bucket(values)})"  # a null matches nothing
        return bags.keyed(change, columns, self.prefix + side, key)

    def step(self, rows: Rows, evaluator: Evaluator) -> Rows:
        found = self.with_matching(rows, evaluator)
        evaluator.save(found)
        result = evaluator.run(self, self.change, found)
        if self._counted:
            evaluator.save(result)
        return evaluator.change(result, self.columns)

    def with_matching(self, rows: Rows, evaluator: Evaluator) -> Rows:
        merge = partial(_with_matching, self.prefix, self._counted, self._kind in _FILTERS)
        return evaluator.with_state(merge, rows)

    def decoded(self, entries: DataFrame) -> list[DataFrame]:
        sides = zip(_SIDES, self.sides, strict=True)
        return [bags.audited(entries, self.prefix + side, columns) for side, columns in sides]

    def rows_of(self, found: DataFrame, side: str) -> DataFrame:
        """One side's rows, with the side's letter before each column's name."""
        columns, kept = self.sides[_SIDES.index(side)], (ENTRY, OLD, NEW)
        rows = found.where(f"startswith({ENTRY}, '{self.prefix}{side}')")
        names = [side + name for name in numbered(len(columns))]
        renamed = (f"{name} AS {side}{name}" for name in kept)
        return bags.decoded(rows, columns, KEY, *renamed, names=names)

    def change(self, found: DataFrame) -> DataFrame:
        pairs, parts = self._pairs(found), []
        if self._kind not in _FILTERS:
            written = self._no_write if self._counted else []
            values = numbered(len(self.columns))
            parts.append(
                pairs.selectExpr(*values, f"lnew * rnew - lold * rold AS {WEIGHT}", *written)
            )
        parts += [self._by_matches(found, pairs, side) for side in self._counted]
        return reduce(lambda first, second: first.union(second), parts)

    def _pairs(self, found: DataFrame) -> DataFrame:
        """The matching pairs in which a row has changed. Unchanged rows never meet."""
        left, right = self.rows_of(found, "l"), self.rows_of(found, "r")
        pairs = left.where("lold != lnew").join(right, KEY)
        pairs = pairs.union(left.where("lold = lnew").join(right.where("rold != rnew"), KEY))
        counts = [side + name for side in _SIDES for name in (ENTRY, OLD, NEW)]
        values = [
            f"{s}{name}"
            for s, side in zip(_SIDES, self.sides, strict=True)
            for name in numbered(len(side))
        ]
        names = numbered(len(values))
        pairs = pairs.where("lold > 0 AND rold > 0 OR lnew > 0 AND rnew > 0").selectExpr(
            *(f"{value} AS {name}" for value, name in zip(values, names, strict=True)),
            f"struct({', '.join(counts)}) AS {WEIGHT}",
        )
        if self._test:
            # In this form the optimizer cannot move a part of the condition below the join.
            left_copies, right_copies = (f"({WEIGHT}.{s}old + {WEIGHT}.{s}new)" for s in _SIDES)
            is_match = f"IF(c{len(names)}, {left_copies}, 0) * {right_copies} > 0"
            pairs = self._test(pairs).where(is_match)
        return pairs.selectExpr(*names, f"{WEIGHT}.*")

    @property
    def _no_write(self) -> list[str]:
        return [f"'' AS {ENTRY}", f"'' AS {STATE}", f"false AS {IS_WRITTEN}"]

    def _by_matches(self, found: DataFrame, pairs: DataFrame, side: str) -> DataFrame:
        """The rows that depend on how many matches each of one side's rows has, and its state."""
        other, columns = "r" if side == "l" else "l", self.sides[_SIDES.index(side)]
        gained = f"{other}new - IF({side}old > 0, {other}old, 0) AS gained"
        own = found.where(f"startswith({ENTRY}, '{self.prefix}{side}')")
        gains = pairs.selectExpr(f"{side}{ENTRY} AS {ENTRY}", gained).groupBy(ENTRY).sum("gained")
        now = f"{MATCHES} + coalesce(`sum(gained)`, 0)"
        if self._kind == "single":
            now = f"IF({NEW} > 0 AND {now} > 1, raise_error('{_SEVERAL}'), {now})"
        rows = own.join(gains, ENTRY, "left").selectExpr(
            ENTRY, ROW, OLD, NEW, MATCHES, f"{now} AS now"
        )
        rows = bags.decoded(rows.where(f"{OLD} != {NEW} OR {MATCHES} != now"), columns, "*")
        with_match = f"IF(now > 0, {NEW}, 0) - IF({MATCHES} > 0, {OLD}, 0)"
        without = f"IF(now > 0, 0, {NEW}) - IF({MATCHES} > 0, 0, {OLD})"
        values, is_written = numbered(len(columns)), "true"
        weight = with_match if self._kind == "semi" else without
        if self._kind == "exists":
            rows = rows.selectExpr("*", "explode(array(true, false)) AS has_match")
            values, is_written = [*values, "has_match"], "has_match"
            weight = f"IF(has_match, {with_match}, {without})"
        elif self._kind not in _FILTERS:
            nulls = [encoding.null(each.type) for each in self.sides[_SIDES.index(other)]]
            values = [*values, *nulls] if side == "l" else [*nulls, *values]
        return rows.selectExpr(
            *(f"{value} AS c{index}" for index, value in enumerate(values)),
            f"{weight} AS {WEIGHT}",
            ENTRY,
            f"{bags.state(NEW, 'now')} AS {STATE}",
            f"{is_written} AS {IS_WRITTEN}",
        )


def _with_matching(
    prefix: str, counted: str, is_filter: bool, state: State, changes: pa.Table
) -> pa.Table:
    """The changed rows, and the other side's rows of their keys."""
    at, changes = len(prefix), bags.consolidated(changes)
    saved = state.get(entries := changes[ENTRY].to_pylist())
    if is_filter:  # only the first copy of a row on the right matters
        counts = zip(
            *(bags.merged(changes, saved)[n].to_pylist() for n in (ENTRY, OLD, NEW)), strict=True
        )
        entries = [entry for entry, old, new in counts if entry[at] == "l" or not (old and new)]
    other = {"l": f"{prefix}r", "r": f"{prefix}l"}
    ranges = {other[entry[at]] + entry[at + 1 : at + 17] for entry in entries}
    rows = bags.with_writes(bags.merged(changes, saved | state.scan(ranges)))
    sides = pc.utf8_slice_codeunits(rows[ENTRY], at, at + 1)
    is_counted = pc.is_in(sides, pa.array(list(counted), pa.string()))  # Spark gives their state
    columns = dict(zip(rows.column_names, rows.columns, strict=True))
    columns[IS_WRITTEN] = pc.and_not(rows[IS_WRITTEN], is_counted)
    columns[KEY] = pc.utf8_slice_codeunits(rows[ENTRY], at + 1, at + 17)
    for name in (OLD, NEW) if is_filter else ():
        columns[name] = pc.if_else(is_counted, rows[name], pc.min_element_wise(rows[name], 1))
    return pa.table(columns)
