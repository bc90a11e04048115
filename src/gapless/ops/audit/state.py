"""Compares saved state with what its plan saves from nothing, over the same events.

That is the whole check for a plan whose state is a function of its events. The other plans
register here how their state depends on batch boundaries, which does not count as a difference.
"""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import reduce, singledispatch
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.functions import expr

from gapless.ops.audit.folds import fold_differences
from gapless.ops.audit.rounding import agree
from gapless.schema.types import quote
from gapless.tables.projections.filters import repeats
from gapless.tables.projections.filters.deduplicated import Deduplicated
from gapless.tables.projections.filters.latest import Latest
from gapless.tables.projections.plan import Distributable, Plan
from gapless.tables.projections.python.fold import FoldPlan
from gapless.tables.projections.python.frame import FramePlan
from gapless.tables.projections.sql.aggregates import digest
from gapless.tables.projections.sql.aggregation import TIE, Aggregation
from gapless.tables.spark import frames

_EVENTS_PER_STEP = 250_000
_SIDES = ("saved", "expected")


@dataclass(frozen=True)
class Context:
    stack: ExitStack
    """Keeps what was computed until the comparison has been read."""
    is_compacted: bool = False
    clock: int = 0
    """The latest timestamp that the cursors have seen in a foreign topic."""
    has_copies: bool = False
    """Whether the order of reading has chosen between equal records at different offsets."""


@singledispatch
def differences(plan: Plan, events: DataFrame, saved: DataFrame, at: Context) -> DataFrame:
    """Return the entries that differ: `key`, `saved` and `expected`. A missing side is null."""
    return unequal(saved, _from_nothing(plan, events, at))


def unequal(saved: DataFrame, expected: DataFrame | None) -> DataFrame:
    if expected is None:
        return saved.toDF("key", "saved").selectExpr("*", "string(NULL) AS expected")
    both = saved.toDF("key", "saved").join(expected.toDF("key", "expected"), "key", "full")
    return both.where("NOT saved <=> expected OR expected IS NULL")


def _from_nothing(plan: Plan, events: DataFrame, at: Context) -> DataFrame | None:
    if isinstance(plan, Distributable):
        return at.stack.enter_context(plan.distribute(events, _nothing)).state
    state = plan.step(events, _nothing).state
    columns = [pa.array(each, pa.string()) for each in (list(state), list(state.values()))]
    return events.sparkSession.createDataFrame(pa.table(columns, names=["key", "state"]))


def _nothing(keys: Sequence[str]) -> dict[str, str]:
    return {}


@differences.register
def _(plan: Aggregation, events: DataFrame, saved: DataFrame, at: Context) -> DataFrame:
    """Any event of a group may be the one it saves, and sums of floats are rounded as they grow."""
    found = unequal(saved, _from_nothing(plan, events, at))
    found = at.stack.enter_context(frames.pinned(found))
    pairs = found.where("length(key) = 32 AND saved IS NOT NULL AND expected IS NOT NULL")
    if pairs.isEmpty():
        return found
    ours, theirs = (plan.decoded(events, pairs.select("key", s)) for s in _SIDES)
    tests = [
        agree(f"a.{quote(name)}", f"b.{quote(name)}", kind)
        for name, kind in ours.dtypes
        if not (at.has_copies and name.endswith(TIE))
    ]
    equal = ours.alias("a").join(theirs.alias("b"), "key").where(" AND ".join(tests[1:]))
    return found.join(equal.select("key"), "key", "anti")


@differences.register
def _(plan: FramePlan, events: DataFrame, saved: DataFrame, at: Context) -> DataFrame:
    """Its state is that of the SQL plan that merges its rows."""
    if plan.key is None:
        return unequal(saved, None)
    return differences(*plan._merging(plan._rows(events)), saved, at)


@differences.register
def _(plan: FoldPlan, events: DataFrame, saved: DataFrame, at: Context) -> DataFrame:
    return fold_differences(plan, events, saved)


@differences.register
def _(plan: Latest, events: DataFrame, saved: DataFrame, at: Context) -> DataFrame:
    """A step runs on the driver, so it takes some keys at a time.

    Compaction drops deleted keys, and replaced records whose times a key's state still has. The
    first release saved the time of a key's last record, which need not be its greatest.
    """
    steps = events.count() // _EVENTS_PER_STEP + 1
    shares = (events.where(f"pmod(xxhash64(_stream), {steps}) = {n}") for n in range(steps))
    states = [state for share in shares if (state := _from_nothing(plan, share, at)) is not None]
    found = unequal(saved, reduce(lambda a, b: a.union(b), states))
    if at.is_compacted:
        found = found.where("expected IS NOT NULL")
    lasts = events.selectExpr(f"{digest(['_stream'])} AS key", "_partition", "_position", "_time")
    last = expr("unix_micros(max_by(_time, _position))").alias("last")
    had, has = (f"try_cast(substring_index({side}, ' ', 1) AS bigint)" for side in _SIDES)
    is_excused = (
        f"saved = concat({had}, ' ', _partition) AND expected = concat({has}, ' ', _partition) "
        f"AND {had} >= last AND ({had} <= {has} OR {at.is_compacted})"
    )
    excused = found.join(lasts.groupBy("key", "_partition").agg(last), "key").where(is_excused)
    return found.join(excused.select("key"), "key", "anti")


@differences.register
def _(plan: Deduplicated, events: DataFrame, saved: DataFrame, at: Context) -> DataFrame:
    """A value that has left the window may be forgotten, and then be seen at an earlier time."""
    unwrapped: Any = _Unchanged(plan.topic)
    kept = replace(plan, inner=unwrapped).answer({plan.topic: events})
    kept = at.stack.enter_context(frames.pinned(kept))
    [(count, clock)] = events.selectExpr("count(*)", "max(unix_micros(_time))").collect()
    now = int(time.time() * 1e6)
    horizon = repeats.spelled(min(now, max(clock or 0, at.clock)) - plan.window)
    seen = events.where(f"{plan.value} IS NOT NULL").selectExpr(
        f"concat('{repeats.SEEN}', {digest([plan.value])}) AS key",
        "lpad(string(greatest(0, unix_micros(_time))), 19, '0') AS state",
    )
    removed = events.sparkSession.sql(f"SELECT '{repeats.COUNT}', '{count - kept.count()}'")
    is_own = f"startswith(key, '{repeats.SEEN}') OR key <=> '{repeats.COUNT}'"
    own = unequal(saved.where(is_own), seen.groupBy("key").agg({"state": "max"}).union(removed))
    is_old = (
        f"expected < '{horizon}' AND (saved IS NULL OR saved < expected AND saved RLIKE '^[0-9]+$')"
    )
    is_excused = f"IF(key = '{repeats.COUNT}', saved IS NULL AND expected = '0', {is_old})"
    rest = saved.where(f"({is_own}) IS NOT TRUE")
    inner = differences(plan.inner, kept, rest, replace(at, has_copies=True))
    return own.where(f"{is_excused} IS NOT TRUE").union(inner)


@dataclass(frozen=True)
class _Unchanged:
    """An inner plan whose answer is the events that reach it."""

    log: str

    def answer(self, logs: Mapping[str, DataFrame]) -> DataFrame:
        return logs[self.log]
