"""Spark's own operators, run on the rows of some keys. The general rule is built on them."""

from collections.abc import Callable, Sequence

from pyspark.sql import DataFrame

from gapless.tables.spark.catalyst.bridge import (
    Java,
    expression,
    items,
    literal,
    logical,
    option,
    seq,
)
from gapless.tables.spark.catalyst.expressions import (
    WEIGHT,
    as_child,
    as_frame,
    expressions,
    fresh,
    named,
)
from gapless.tables.spark.catalyst.nodes import Rerun
from gapless.tables.spark.catalyst.optimizer import in_window_order

NO_KEY = "0" * 16
"""The key of all rows, where an operator has none."""


def of_aggregate(node: Java) -> Rerun:
    def rebuilt(child: Java, _: DataFrame) -> tuple[Java, Java]:
        groups, key = items(node.groupingExpressions()), named(WEIGHT)
        if not groups:  # it has a row even where its input has none
            return node.withNewChildren(seq([child])), literal(NO_KEY)
        values = seq([*items(node.aggregateExpressions()), key])
        return logical("Aggregate")(seq([*groups, key]), values, child, option()), key

    return _of_one(node.child(), node, rebuilt)


def of_window(node: Java) -> Rerun:
    def rebuilt(child: Java, frame: DataFrame) -> tuple[Java, Java]:
        partitioning = frame._jdf.queryExecution().sparkPlan().outputPartitioning()
        rows = in_window_order(node, child, partitioning.toString() != "SinglePartition")
        return node.withNewChildren(seq([rows])), named(WEIGHT)

    return _of_one(node.child(), node, rebuilt)


def of_limit(child: Java, order: Sequence[Java], skip: int, stop: int | None) -> Rerun:
    def rebuilt(rows: Java, _: DataFrame) -> tuple[Java, Java]:
        rows = logical("Sort")(seq(order), True, rows, option()) if order else rows
        if stop is not None:
            rows = logical("Limit").apply(literal(stop), rows)
        return logical("Offset")(literal(skip), rows), literal(NO_KEY)

    return _of_one(child, child, rebuilt)


def of_join(node: Java, has_right_columns: bool) -> Rerun:
    def rerun(frames: Sequence[DataFrame]) -> DataFrame:
        keys = [fresh(named(WEIGHT), f"_gapless_key{side}") for side in range(2)]
        children = [
            as_child(frame, expressions(child.output()), [key])
            for frame, child, key in zip(frames, items(node.children()), keys, strict=True)
        ]
        present = [named(key.name()) for key in keys[: 1 + has_right_columns]]
        joined = node.withNewChildren(seq(children))
        return as_frame(
            frames[0], joined, items(node.output()), expression("Coalesce")(seq(present))
        )

    return rerun


def _of_one(
    child: Java, node: Java, rebuilt: Callable[[Java, DataFrame], tuple[Java, Java]]
) -> Rerun:
    def rerun(frames: Sequence[DataFrame]) -> DataFrame:
        [frame] = frames
        plan, key = rebuilt(as_child(frame, expressions(child.output()), [named(WEIGHT)]), frame)
        return as_frame(frame, plan, items(node.output()), key)

    return rerun
