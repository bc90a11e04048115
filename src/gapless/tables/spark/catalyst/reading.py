"""Reads Spark's optimized plan into `nodes`."""

from functools import partial

from pyspark.sql import DataFrame

from gapless.errors import InvalidInput
from gapless.tables.spark.catalyst import nodes, reruns, stateless
from gapless.tables.spark.catalyst.bridge import (
    Java,
    frame_of,
    items,
    java_class,
    logical,
    option,
    replacing,
    scala_object,
    seq,
    walk,
)
from gapless.tables.spark.catalyst.determinism import require_deterministic
from gapless.tables.spark.catalyst.expressions import Expression, alias, expressions, fresh
from gapless.tables.spark.catalyst.optimizer import (
    PLACEHOLDER,
    Limited,
    optimized,
    placeholder_name,
    with_ties,
)

_WITHOUT_EFFECT = ("Sort", "Repartition", "RepartitionByExpression", "RebalancePartitions")
_CONSTANT = ("LocalRelation", "OneRowRelation", "EmptyRelation", "Range", "LogicalRDD")
_JOINS: dict[str, nodes.JoinKind] = {
    "Inner": "inner",
    "Cross": "inner",
    "LeftOuter": "left",
    "RightOuter": "right",
    "FullOuter": "full",
    "LeftSemi": "semi",
    "LeftAnti": "anti",
    "ExistenceJoin": "exists",
    "LeftSingle": "single",
}


def read(query: DataFrame) -> nodes.Node:
    """The plan of a query over placeholders. Raises `InvalidInput` for what no rule can keep."""
    require_deterministic(query)
    return _read(optimized(query))


def _read(node: Java, needed: Java = None) -> nodes.Node:
    """An input is cut to the columns that are `needed` above it, if that is known."""
    kind, columns = node.nodeName(), expressions(node.output())
    if name := placeholder_name(node):
        places = [n for n, c in enumerate(columns) if needed is None or needed.contains(c.java)]
        return nodes.Scan([columns[n] for n in places], name, places)
    is_derived = kind == "LogicalRDD" and PLACEHOLDER in node.rdd().toDebugString()
    if kind in _CONSTANT and not is_derived:
        return nodes.Constant(columns, partial(frame_of, plan=node))
    if kind == "Aggregate":
        return _aggregate(node)
    if kind in ("GlobalLimit", "Offset"):
        return _limit(Limited.at(node))
    if kind == "Filter" and needed is not None:
        needed = getattr(needed, "$plus$plus")(node.references())
    else:
        needed = node.references() if kind in ("Project", "Expand") else None
    return _over(node, [_read(child, needed) for child in items(node.children())])


def _over(node: Java, children: list[nodes.Node]) -> nodes.Node:
    """Reads a node whose children have been read."""
    kind = node.nodeName()
    if kind == "Union":
        return nodes.Union(expressions(node.output()), children)
    if kind in _WITHOUT_EFFECT:
        return children[0]
    if not node.subqueries().isEmpty():
        changed, first = _without_subqueries(node, children[0])
        own = seq(c.java for c in children[0].columns) if kind == "Filter" else node.output()
        selected = logical("Project")(own, changed)
        return stateless.project(selected, _over(changed, [first, *children[1:]]))
    if kind == "Join":
        return _join(node, *children)
    if len(children) == 1 and (found := _unary(node, children[0])):
        return found
    raise InvalidInput(
        f"Spark's plan has a {kind}, which reads something other than the projection's inputs, or "
        "hides what it does with them. Use SQL, DataFrame methods and UDFs, or write a fold."
    )


def _unary(node: Java, child: nodes.Node) -> nodes.Node | None:
    kind = node.nodeName()
    if kind in ("Project", "Filter", "Expand"):
        read = {"Project": stateless.project, "Filter": stateless.filter}.get(
            kind, stateless.expand
        )
        return read(node, child)
    if kind in (*stateless.EXPLODING, *stateless.CALLING):
        text = Expression(node.generator()).text if kind == "Generate" else kind
        return stateless.passing(
            "python" if kind in stateless.CALLING else "explode", node, child, text
        )
    if kind in stateless.MAPPING:
        return stateless.mapping(node, child)
    if kind == "Window":
        text = ", ".join(Expression(each.child()).text for each in items(node.windowExpressions()))
        partition, rerun = expressions(node.partitionSpec()), reruns.of_window(node)
        return nodes.Window(expressions(node.output()), child, partition, text, rerun)
    if kind == "WindowGroupLimit" and node.rankLikeFunction().nodeName() == "RowNumber":
        order = _orderings(with_ties(items(node.orderSpec()), node.child()))
        partition = expressions(node.partitionSpec())
        return nodes.Limit(child.columns, child, partition, order, 0, node.limit(), None)
    return child if kind == "WindowGroupLimit" else None


def _without_subqueries(node: Java, child: nodes.Node) -> tuple[Java, nodes.Node]:
    """Joins each subquery to the first child, since those that remain are scalar and constant."""
    if node.subqueries().isEmpty():
        return node, child
    found = (each for root in items(node.expressions()) for each in walk(root))
    single, columns = scala_object("catalyst.plans.LeftSingle"), {}
    plan = logical("LocalRelation")(seq(c.java for c in child.columns), seq([]), False, option())
    for subquery in {each: None for each in found if each.nodeName() == "ScalarSubquery"}:
        value = fresh(subquery.plan().output().head(), "subquery")
        rows = logical("Project")(seq([value]), subquery.plan())
        plan = logical("Join")(plan, rows, single, option(), logical("JoinHint").NONE())
        child = _join(plan, child, _read(rows))
        columns[subquery] = child.columns[-1].java
    children = seq([plan, *items(node.children())[1:]])
    return node.transformExpressions(replacing(columns)).withNewChildren(children), child


def _join(node: Java, left: nodes.Node, right: nodes.Node) -> nodes.Join:
    kind = _JOINS[node.joinType().toString().partition("(")[0]]
    found = java_class("sql.catalyst.planning.ExtractEquiJoinKeys").unapply(node)
    keys = found.get() if found.isDefined() else None
    ours, theirs = (expressions(keys._2()), expressions(keys._3())) if keys else ([], [])
    condition = Expression(node.condition().get()) if node.condition().isDefined() else None
    rerun = reruns.of_join(node, has_right_columns=kind not in ("semi", "anti", "exists"))
    return nodes.Join(expressions(node.output()), kind, left, right, ours, theirs, condition, rerun)


def _aggregate(node: Java) -> nodes.Node:
    """Splits it into the groups' expressions, the bare aggregates, and what is computed of them."""
    parts = java_class("sql.catalyst.planning.PhysicalAggregation").unapply(node).get()
    named_groups, count = items(parts._1()), parts._1().size()
    groups = [each.toAttribute() for each in named_groups]
    values = [alias(call, call.resultAttribute()) for call in items(parts._2())]
    read = [
        c for c in items(node.child().output()) if any(v.references().contains(c) for v in values)
    ]
    selected = [*named_groups, *(column for column in read if column not in named_groups)]
    before = logical("Project")(seq(selected), node.child())
    bare = logical("Aggregate")(seq(groups), seq([*groups, *values]), before, option())
    bare, child = _without_subqueries(bare, _read(before))
    columns, named_calls = expressions(bare.output()), items(bare.aggregateExpressions())[count:]
    calls = [_call(each.child(), Expression(each.toAttribute())) for each in named_calls]
    is_session = (c for c in columns[:count] if c.java.metadata().contains("spark.sessionWindow"))
    session, rerun = next(is_session, None), reruns.of_aggregate(bare)
    aggregate = nodes.Aggregate(columns, child, columns[:count], calls, session, rerun)
    return _over(logical("Project")(parts._3(), bare), [aggregate])


def _call(call: Java, result: Expression) -> nodes.Call:
    function, text = call.aggregateFunction(), Expression(call).text
    test = Expression(call.filter().get()) if call.filter().isDefined() else None
    arguments = [each.only_if(test) for each in expressions(function.children())]
    name = "Other" if function.prettyName().startswith("try_") else function.nodeName()
    sql, start = call.origin().sqlText(), call.origin().startIndex()
    place = (sql.get(), start.get()) if sql.isDefined() and start.isDefined() else None
    return nodes.Call(name, arguments, call.isDistinct(), result, text, place)


def _limit(limited: Limited) -> nodes.Node:
    limited.require_order()
    skip, stop = 0, None
    for node in reversed(limited.stack):
        if node.nodeName() == "Offset":
            skip += node.offsetExpr().eval(None)
        elif node.nodeName() == "GlobalLimit":
            end = skip + node.limitExpr().eval(None)
            stop = end if stop is None else min(stop, end)
    projections = [node for node in reversed(limited.stack) if node.nodeName() == "Project"]
    if limited.is_sorted:
        sort, child = _without_subqueries(limited.below, _read(limited.below.child()))
        order, rows = items(sort.order()), sort.child()
    else:  # all rows are alike
        order, rows = [], _without_limits(limited)
        child, projections = _read(rows), []
    rerun = reruns.of_limit(rows, order, skip, stop)
    result: nodes.Node = nodes.Limit(child.columns, child, [], _orderings(order), skip, stop, rerun)
    for node in projections:
        result = _over(node, [result])
    return stateless.project(logical("Project")(limited.stack[0].output(), rows), result)


def _without_limits(limited: Limited) -> Java:
    rows = limited.below
    for node in (node for node in reversed(limited.stack) if node.nodeName() == "Project"):
        rows = node.withNewChildren(seq([rows]))
    return rows


def _orderings(order: list[Java]) -> list[nodes.Ordering]:
    return [
        nodes.Ordering(
            Expression(each.child()),
            not each.isAscending(),
            each.nullOrdering().sql() == "NULLS FIRST",
        )
        for each in order
    ]
