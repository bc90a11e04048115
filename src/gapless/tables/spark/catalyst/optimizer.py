"""Optimizes a query over inputs that have no rows and no statistics, and settles its ties."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructType

from gapless.errors import InvalidInput
from gapless.tables.spark.catalyst.bridge import (
    Java,
    expression,
    frame_of,
    items,
    java_class,
    logical,
    option,
    plan_of,
    replacing,
    scala_object,
    seq,
    walk,
    walk_with_subqueries,
)
from gapless.tables.spark.catalyst.expressions import alias, fresh

PLACEHOLDER = "gapless input "
"""The start of the name of a placeholder's RDD."""

_CATALYST = "org.apache.spark.sql.catalyst.optimizer"
_EXCLUDED = "spark.sql.optimizer.excludedRules"
# This rule averages short decimals as doubles, which rounds some exact halves the wrong way.
_INEXACT = f"{_CATALYST}.DecimalAggregates"
# These only speed up one pass over all rows, and leave nodes that mean nothing by themselves.
_BATCH_ONLY = (
    *("LimitPushDown", "LimitPushDownThroughWindow", "MergeSubplans", "MergeScalarSubqueries"),
    *("InjectRuntimeFilter", "PartitionPruning", "RewriteDistinctAggregates", "ExtractPythonUDFs"),
    *("MarkSingleTaskExecution", "DecimalAggregates"),
)
_PLANNING = {
    "spark.sql.execution.topKSortFallbackThreshold": "0",
    "spark.sql.optimizer.windowGroupLimitThreshold": "100000",
}
_ABOVE_SORT = ("GlobalLimit", "LocalLimit", "Offset", "Project")


def make_exact(spark: SparkSession) -> None:
    """Switch off the optimizer's rule that would round."""
    if _INEXACT not in (excluded := spark.conf.get(_EXCLUDED, None) or ""):
        spark.conf.set(_EXCLUDED, f"{excluded},{_INEXACT}".lstrip(","))


def placeholder(spark: SparkSession, name: str, schema: StructType) -> DataFrame:
    """An input of which the optimizer knows the columns and nothing else."""
    session: Java = spark._jsparkSession
    rows = spark.sparkContext._jsc.emptyRDD().rdd().setName(PLACEHOLDER + name)
    kind = session.parseDataType(schema.toNullable().json())
    return DataFrame(session.internalCreateDataFrame(rows, kind, False), spark)


def placeholder_name(node: Java) -> str | None:
    name = node.rdd().name() if node.nodeName() == "LogicalRDD" else None
    return name.removeprefix(PLACEHOLDER) if name and name.startswith(PLACEHOLDER) else None


def has_placeholders(query: DataFrame) -> bool:
    return any(map(placeholder_name, walk_with_subqueries(plan_of(query))))


def is_deterministic(query: DataFrame) -> bool:
    return bool(plan_of(query).deterministic())


def described(query: DataFrame) -> str:
    return str(plan_of(query).treeString(True, False, 100_000, False, False))


def optimized(query: DataFrame) -> Java:
    """The optimized plan. The rules are applied here, since settings cannot exclude them all."""
    plan = plan_of(query)
    with _planning(query.sparkSession) as session:
        batches = [
            (batch.strategy().maxIterations(), {r.ruleName(): r for r in items(batch.rules())})
            for batch in items(session.sessionState().optimizer().batches())
        ]
        skipped = {n for _, rules in batches for n in rules if n.split(".")[-1] in _BATCH_ONLY}
        session.conf().set(_EXCLUDED, ",".join(skipped))  # which holds inside subqueries
        for rounds, rules in batches:
            for _ in range(rounds):
                before = plan
                for rule in (rule for name, rule in rules.items() if name not in skipped):
                    plan = rule.apply(plan)
                if plan.fastEquals(before):
                    break
    return _without_ties(plan)


def has_ties(query: DataFrame) -> bool:
    """Whether Spark's own answer could depend on the order in which it reads the rows."""
    patterns = java_class("sql.catalyst.trees.TreePattern")
    plan = plan_of(query)
    is_ranked = any(plan.containsPattern(getattr(patterns, p)()) for p in ("WINDOW", "SORT"))
    return is_ranked or any(map(_untied_calls, walk_with_subqueries(plan)))


def answer(query: DataFrame, inputs: Mapping[str, DataFrame]) -> DataFrame:
    """A query over placeholders, as one batch job over these inputs, under the rule for ties."""
    plan, changed = optimized(query), {}
    for node in walk_with_subqueries(plan):
        if name := placeholder_name(node):
            rows = plan_of(inputs[name])
            aliases = map(alias, items(rows.output()), items(node.output()))
            changed[node] = logical("Project")(seq(aliases), rows)
        elif node.nodeName() == "Window":
            child = node.child()
            child = child.child() if child.nodeName() == "WindowGroupLimit" else child
            changed[node] = node.withNewChildren(seq([in_window_order(node, child, True)]))
    spark = next(iter(inputs.values())).sparkSession
    spark.conf.set("spark.sql.optimizer.windowGroupLimitThreshold", "-1")
    plan = plan.transformDownWithSubqueries(replacing(changed))
    return frame_of(spark, plan).toDF(*query.columns)


def with_ties(order: Sequence[Java], node: Java) -> list[Java]:
    """The rule for ties: after the stated order come the node's columns, from left to right."""
    stated = [each.child() for each in order]
    rest = (c for c in items(node.output()) if not any(c.semanticEquals(s) for s in stated))
    return [*order, *(ascending(_orderable(column)) for column in rest)]


def ascending(value: Java) -> Java:
    direction = scala_object("catalyst.expressions.Ascending")
    return expression("SortOrder")(value, direction, direction.defaultNullOrdering(), seq([]))


def in_window_order(window: Java, rows: Java, shuffles: bool) -> Java:
    """Sorts for a window, which then keeps that order. Its own must stay: it defines peers."""
    partition = items(window.partitionSpec())
    if shuffles and partition:
        rows = logical("RepartitionByExpression")(seq(partition), rows, option(), option())
    elif shuffles:
        rows = logical("Repartition")(1, True, rows)
    order = [*map(ascending, partition), *with_ties(items(window.orderSpec()), window.child())]
    return logical("Sort")(seq(order), False, rows, option()) if order else rows


@dataclass(frozen=True)
class Limited:
    """A LIMIT or an OFFSET, down to the ORDER BY that it applies to."""

    stack: list[Java]
    """The limits, offsets and projections, from the top."""
    below: Java

    @classmethod
    def at(cls, node: Java) -> "Limited":
        stack = []
        while node.nodeName() in _ABOVE_SORT:
            stack.append(node)
            node = node.child()
        return cls(stack, node)

    @property
    def is_sorted(self) -> bool:
        return bool(self.below.nodeName() == "Sort" and getattr(self.below, "global")())

    def require_order(self) -> None:
        """Without one, all rows must be alike, as they are under EXISTS."""
        if not (self.is_sorted or any(map(_are_alike, [*self.stack, self.below]))):
            raise InvalidInput(
                "A LIMIT or OFFSET without ORDER BY is not deterministic, so the same events could "
                "give another table. Sort directly before it."
            )


def _are_alike(node: Java) -> bool:
    if (kind := node.nodeName()) == "Union":
        return all(map(_are_alike, items(node.children())))
    if kind in ("GlobalLimit", "LocalLimit", "Offset"):
        return _are_alike(node.child())
    is_constant = kind == "Project" and node.references().isEmpty()
    is_single = kind != "Project" and node.maxRows().isDefined() and node.maxRows().get() <= 1
    return bool(is_constant or is_single or node.output().isEmpty())


def _without_ties(plan: Java) -> Java:
    changed = {}
    for node in walk_with_subqueries(plan):
        if node.nodeName() in ("GlobalLimit", "Offset"):
            if (limited := Limited.at(node)).is_sorted:
                sort = limited.below
                order = seq(with_ties(items(sort.order()), sort.child()))
                changed[sort] = logical("Sort")(order, True, sort.child(), option())
        elif calls := _untied_calls(node):
            changed[node] = node.transformExpressions(replacing({e: _by_value(e) for e in calls}))
    return plan.transformDownWithSubqueries(replacing(changed)) if changed else plan


def _untied_calls(node: Java) -> list[Java]:
    """The calls of min_by, max_by and listagg whose ties the query has not broken already."""
    if node.nodeName() not in ("Aggregate", "Window"):
        return []
    if not re.search(r"(_by|listagg|string_agg)\(", node.argString(10_000)):
        return []
    return list(
        filter(_is_untied, (each for root in items(node.expressions()) for each in walk(root)))
    )


def _is_untied(call: Java) -> bool:
    if (name := call.nodeName()) == "ListAgg":
        order = [each.child() for each in items(call.orderExpressions())]
        return bool(order) and not any(
            map(_uncast(call.child()).semanticEquals, map(_uncast, order))
        )
    is_extreme = name in ("MinBy", "MaxBy")
    return is_extreme and not call.orderingExpr().dataType().sql().startswith("STRUCT<v0:")


def _by_value(call: Java) -> Java:
    if call.nodeName() == "ListAgg":
        order = [*items(call.orderExpressions()), ascending(call.child())]
        return call.withOrderingWithinGroup(seq(order))
    value, ordering = call.valueExpr(), call.orderingExpr()
    fields = [fresh(ordering, "v0"), fresh(_orderable(value), "v1")]
    both = expression("CreateStruct").create(seq(fields))
    both = both.transform(replacing({field: field.child() for field in fields}))
    null = expression("Literal")(None, both.dataType())
    total = expression("If")(expression("IsNull")(ordering), null, both)
    return call.withNewChildren(seq([value, total]))


def _uncast(value: Java) -> Java:
    return value.child() if value.nodeName() == "Cast" else value


def _orderable(value: Java) -> Java:
    if expression("RowOrdering").isOrderable(value.dataType()):
        return value
    return expression("Cast")(value, scala_object("types.StringType"), option("UTC"))


@contextmanager
def _planning(spark: SparkSession) -> Iterator[Java]:
    """A copy of the session is the active one, since rules read their settings from that."""
    sessions, session = java_class("sql.classic.SparkSession"), spark._jsparkSession.cloneSession()
    for key, value in _PLANNING.items():
        session.conf().set(key, value)
    before = sessions.getActiveSession()
    sessions.setActiveSession(session)
    try:
        yield session
    finally:
        sessions.setActiveSession(before.get() if before.isDefined() else None)
