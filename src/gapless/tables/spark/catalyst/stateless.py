"""Reads the nodes of Spark's plan whose result for one row depends on no other."""

from collections.abc import Sequence
from functools import reduce

from pyspark.sql import DataFrame

from gapless.tables.spark.catalyst.bridge import Java, items, literal, logical, seq
from gapless.tables.spark.catalyst.expressions import (
    WEIGHT,
    Expression,
    as_child,
    as_frame,
    expressions,
    named,
    transform,
)
from gapless.tables.spark.catalyst.nodes import Node, Stateless, Union

EXPLODING = ("Generate", "ArrowEvalPythonUDTF", "BatchEvalPythonUDTF")
CALLING = ("ArrowEvalPython", "BatchEvalPython")
MAPPING = ("MapInPandas", "MapInArrow")


def project(node: Java, child: Node) -> Stateless:
    named_values = items(node.projectList())
    values = [Expression(v.child() if v.nodeName() == "Alias" else v) for v in named_values]
    return Stateless(
        expressions(node.output()),
        "project",
        child,
        transform(child.columns, values),
        [value.index_in(child.columns) for value in values],
        [_whole_window(value, child).index_in(child.columns) for value in values],
        ", ".join(value.text for value in values),
    )


def filter(node: Java, child: Node) -> Stateless:
    # Sorted, since the optimizer infers conditions in no fixed order.
    text = " AND ".join(sorted(Expression(each).text for each in _conjuncts(node.condition())))
    return passing("filter", node, child, text)


def passing(kind: str, node: Java, child: Node, text: str) -> Stateless:
    """A node that passes on the columns that it does not know, and so the weight."""
    columns = child.columns if kind == "filter" else expressions(node.output())
    copies = [column.index_in(child.columns) for column in columns]
    apply = transform(child.columns, columns, lambda rows: node.withNewChildren(seq([rows])))
    return Stateless(columns, kind, child, apply, copies, copies, text)


def expand(node: Java, child: Node) -> Stateless:
    def rebuilt(rows: Java) -> Java:
        lists = (seq([*items(each), named(WEIGHT)]) for each in items(node.projections()))
        weight = rows.child().output().last().withName(WEIGHT).newInstance()
        return logical("Expand")(seq(lists), seq([*items(node.output()), weight]), rows)

    columns = expressions(node.output())
    unknown: list[int | None] = [None] * len(columns)
    rows = ("|".join(e.text for e in expressions(each)) for each in items(node.projections()))
    apply = transform(child.columns, columns, rebuilt)
    return Stateless(columns, "expand", child, apply, unknown, unknown, "; ".join(rows))


def mapping(node: Java, child: Node) -> Stateless:
    """Python code that takes whole rows cannot pass on a weight, so each sign is run apart."""

    def of_sign(frame: DataFrame, sign: int) -> DataFrame:
        rows = frame.where(f"{WEIGHT} * {sign} > 0")
        rows = rows.selectExpr("*", f"explode(sequence(1L, abs({WEIGHT}))) AS copy")
        plan = node.withNewChildren(seq([as_child(rows, child.columns, [])]))
        mapped = as_frame(frame, plan, items(node.output()), literal(sign))
        return mapped.withColumn(WEIGHT, mapped[WEIGHT].cast("bigint"))

    def apply(frame: DataFrame) -> DataFrame:
        return reduce(lambda a, b: a.union(b), (of_sign(frame, sign) for sign in (1, -1)))

    columns = expressions(node.output())
    unknown: list[int | None] = [None] * len(columns)
    return Stateless(columns, "explode", child, apply, unknown, unknown, node.nodeName())


def _whole_window(value: Expression, child: Node) -> Expression:
    """Either edge determines a time window, unless a union has mixed those of two lengths."""
    if value.java.nodeName() == "GetStructField" and Union not in map(type, child.walk()):
        window = Expression(value.java.child())
        if window.id is not None and window.java.metadata().contains("spark.timeWindow"):
            return window
    return value


def _conjuncts(condition: Java) -> Sequence[Java]:
    if condition.nodeName() != "And":
        return [condition]
    return [*_conjuncts(condition.left()), *_conjuncts(condition.right())]
