"""Refuses a plan whose result depends on chance, or on the order in which Spark reads rows."""

from pyspark.sql import DataFrame

from gapless.tables.projections.sql import functions
from gapless.tables.spark.catalyst.bridge import Java, items, plan_of, walk_with_subqueries


def require_deterministic(query: DataFrame) -> None:
    for node in walk_with_subqueries(plan_of(query)):
        kind = node.nodeName()
        if kind in ("Sample", "Tail"):
            raise functions.not_deterministic(f"{kind.lower()}()", "Filter on a hash of _id")
        if kind == "Deduplicate" and node.keys().size() < node.output().size():
            what = "dropDuplicates() by some of the columns"
            raise functions.not_deterministic(what, "Use row_number() over a window, or max_by")
        for value in items(node.aggregateExpressions()) if kind == "Aggregate" else ():
            _require_unordered(value, is_sorted=False)


def _require_unordered(value: Java, is_sorted: bool) -> None:
    name = value.prettyName()
    if value.nodeName() == "AggregateExpression":
        function = value.aggregateFunction()
        name = function.prettyName()
        has_order = name in ("listagg", "string_agg") and function.orderingFilled()
        has_order |= name == "mode" and function.reverseOpt().isDefined()
        if name in functions.ORDER_DEPENDENT:
            raise functions.not_deterministic(f"{name}()", "Use min_by or max_by, say by _version")
        if name in functions.COLLECTING and not (is_sorted or has_order):
            fix = "Use sort_array(collect_list(...))"
            raise functions.not_deterministic(f"The order within {name}()", fix)
        if name in functions.ESTIMATING and not has_order:
            raise functions.not_deterministic(f"{name}()", functions.ESTIMATING[name])
    for child in items(value.children()):
        _require_unordered(child, name in functions.ORDER_BLIND)
