"""Compares saved state with what the operators save from nothing, over the same inputs.

That is the whole check for an operator whose state is a function of its input. For the others,
this module says how their state depends on batch boundaries, which is no difference.
"""

import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import reduce

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.functions import expr
from pyspark.sql.types import StructType

from gapless.ops.audit.folds import fold_differences
from gapless.ops.audit.rounding import flattened, surplus
from gapless.schema.types import quote
from gapless.tables.changes import NO_STATE, digest, storable
from gapless.tables.operators import repeats
from gapless.tables.operators.base import ENTRY, STATE, Operator
from gapless.tables.operators.dedupe import Dedupe
from gapless.tables.operators.fold import FoldGraph
from gapless.tables.operators.graph import Graph
from gapless.tables.operators.latest import Latest
from gapless.tables.projections.python.fold import FoldPlan
from gapless.tables.spark import frames, session
from gapless.tables.spark.catalyst.expressions import WEIGHT

_SIDES, _COLUMNS = ("saved", "expected"), ["key", "state"]
_FEW_ROWS = 100_000


@dataclass(frozen=True)
class Context:
    stack: ExitStack
    """Keeps what was computed until the comparison has been read."""
    logs: Mapping[str, DataFrame]
    tables: Mapping[str, DataFrame]
    rows: int
    """About how many these and the saved state have."""
    compacted: frozenset[str] = frozenset()
    clocks: Mapping[str, int] | None = None
    """The latest timestamp that the cursors have seen in each foreign topic."""


def differences(graph: Graph, saved: DataFrame, at: Context) -> DataFrame:
    """Return the entries that differ: `key`, `saved` and `expected`. A missing side is null."""
    if not (graph.operators or isinstance(graph, FoldGraph)):
        return unequal(saved, None)
    expected, folded = _from_nothing(graph, at) if graph.operators else None, None
    if isinstance(graph, FoldGraph) and isinstance(graph.plan, FoldPlan):
        is_own = f"startswith(key, '{repeats.SEEN}') OR key <=> '{repeats.COUNT}'"
        is_own = is_own if graph.operators else "false"
        [view] = graph.plan.views
        rest, saved = saved.where(f"({is_own}) IS NOT TRUE"), saved.where(is_own)
        folded = fold_differences(graph.plan, view.rows(at.logs[view.source]), rest)
    found = at.stack.enter_context(frames.pinned(unequal(saved, expected)))
    if not found.isEmpty():
        for operator in graph.operators:
            found = _without_excused(graph, operator, found, at)
    return found.union(folded) if folded else found


def _from_nothing(graph: Graph, at: Context) -> DataFrame | None:
    """The state that one batch of all inputs saves. Few rows take fewer jobs on the driver."""
    tables = {n: storable(t).selectExpr("*", f"1L AS {WEIGHT}") for n, t in at.tables.items()}
    if at.rows > _FEW_ROWS or session.is_cluster():
        spread = graph.distribute({**at.logs, **tables}, NO_STATE, is_first=True)
        written = at.stack.enter_context(spread).state
        return written and written.where("state IS NOT NULL")
    state = Graph.step(graph, {**at.logs, **tables}, NO_STATE, is_first=True).state
    columns = (pa.array(each, pa.string()) for each in (state, state.values()))
    return graph.spark.createDataFrame(pa.table(list(columns), _COLUMNS).drop_null())


def unequal(saved: DataFrame, expected: DataFrame | None) -> DataFrame:
    if expected is None:
        return saved.toDF("key", "saved").selectExpr("*", "string(NULL) AS expected")
    both = saved.toDF("key", "saved").join(expected.toDF("key", "expected"), "key", "full")
    return both.where("NOT saved <=> expected OR expected IS NULL")


def _without_excused(graph: Graph, operator: Operator, found: DataFrame, at: Context) -> DataFrame:
    if isinstance(operator, Dedupe):
        return found.where(f"({_forgotten(operator, at)}) IS NOT TRUE")
    if isinstance(operator, Latest):
        return _without_earlier_times(operator, found, at)
    has_copies = any(isinstance(each, Dedupe) for each in graph.operators)
    if operator.is_exact and not has_copies:
        return found
    sides = (
        found.where(f"{s} IS NOT NULL").selectExpr(f"key AS {ENTRY}", f"{s} AS {STATE}")
        for s in _SIDES
    )
    for ours, theirs in zip(*map(operator.decoded, sides), strict=True):
        if has_copies:
            ours, theirs = _without_positions(ours), _without_positions(theirs)
        if surplus(flattened(ours.drop(ENTRY)), flattened(theirs.drop(ENTRY))).isEmpty():
            agreeing = ours.select(ENTRY).union(theirs.select(ENTRY)).toDF("key")
            found = at.stack.enter_context(frames.pinned(found.join(agreeing, "key", "anti")))
    return found


def _without_positions(rows: DataFrame) -> DataFrame:
    """The order of reading has chosen between equal records at different offsets."""
    ranks = {
        f.name for f in rows.schema if isinstance(f.dataType, StructType) and f.name.endswith("_at")
    }
    return rows.selectExpr(*(f"{n}.v0 AS {n}" if n in ranks else quote(n) for n in rows.columns))


def _forgotten(operator: Dedupe, at: Context) -> str:
    """A value that has left the window may be forgotten, and then be seen at an earlier time."""
    topic, prefix = operator.log, operator.prefix
    [(clock,)] = at.logs[topic].selectExpr("max(unix_micros(_time))").collect()
    clock = min(int(time.time() * 1e6), max(clock or 0, (at.clocks or {}).get(topic, 0)))
    horizon = repeats.spelled(clock - operator.rule.window)
    is_earlier = "saved IS NULL OR saved < expected AND saved RLIKE '^[0-9]+$'"
    is_old = (
        f"startswith(key, '{prefix}{repeats.SEEN}') AND expected < '{horizon}' AND ({is_earlier})"
    )
    is_zero = "coalesce(saved, '0') = coalesce(expected, '0')"
    return f"IF(key = '{prefix}{repeats.COUNT}', {is_zero}, {is_old})"


def _without_earlier_times(operator: Latest, found: DataFrame, at: Context) -> DataFrame:
    """Compaction drops deleted keys, and replaced records whose times a key's state still has.

    The first release saved the time of a key's last record, which need not be its greatest.
    """
    is_compacted, prefix = operator.log in at.compacted, operator.prefix
    if is_compacted:
        is_gone = f"startswith(key, '{prefix}') AND expected IS NULL AND saved NOT LIKE '% % %'"
        found = found.where(f"({is_gone}) IS NOT TRUE")
    key = f"concat('{prefix}', {digest(['_stream'])}) AS key"
    lasts = at.logs[operator.log].selectExpr(key, "_partition", "_position", "_time")
    last = expr("unix_micros(max_by(_time, _position))").alias("last")
    had, has = (f"try_cast(substring_index({side}, ' ', 1) AS bigint)" for side in _SIDES)
    rests = reduce("{} = {}".format, (f"substring({s}, instr({s}, ' '))" for s in _SIDES))
    is_excused = (
        f"{rests} AND get(split(saved, ' ', 3), 1) = string(_partition) "
        f"AND {had} >= last AND ({had} <= {has} OR {is_compacted})"
    )
    excused = found.join(lasts.groupBy("key", "_partition").agg(last), "key").where(is_excused)
    return found.join(excused.select("key"), "key", "anti")
