"""Chooses the operator for each node of Spark's optimized plan."""

from collections.abc import Callable, Mapping, Sequence
from functools import singledispatchmethod
from typing import TypeVar

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import types as t

from gapless.errors import InvalidInput
from gapless.tables.changes import Relation
from gapless.tables.operators import encoding, partials
from gapless.tables.operators.aggregate import Aggregate, Measure
from gapless.tables.operators.base import Branch, Column, Flow, Operator, Source, Step
from gapless.tables.operators.distinct import Distinct
from gapless.tables.operators.flows import columns_of, joined_key, selected, with_key
from gapless.tables.operators.general import General
from gapless.tables.operators.graph import Graph
from gapless.tables.operators.inputs import Inputs
from gapless.tables.operators.join import Join
from gapless.tables.operators.sort_keys import SortColumn
from gapless.tables.operators.top_n import TopN
from gapless.tables.projections.sql.functions import not_deterministic, number_of_aggregate
from gapless.tables.projections.views import View
from gapless.tables.spark.catalyst import nodes, optimizer, reading
from gapless.tables.spark.catalyst.expressions import (
    WEIGHT,
    Expression,
    Transform,
    numbered,
)

Kind = TypeVar("Kind", bound=Operator)


class Builder:
    def __init__(
        self,
        spark: SparkSession,
        views: Sequence[View],
        relations: Mapping[str, Relation],
        is_quick: bool = True,
    ) -> None:
        optimizer.make_exact(spark)
        self._spark, self._views = spark, {view.name: view for view in views}
        self._relations, self._is_quick = relations, is_quick
        self._operators: list[Operator] = []
        self._opaque: dict[str, tuple[View, Transform]] = {}

    def opaque(self, name: str, view: View, function: Transform, schema: t.StructType) -> DataFrame:
        """A placeholder for a function of a log that shows Spark no plan, as one through an RDD.

        It is called for each batch, so it must treat each event by itself.
        """
        self._opaque[name] = view, function
        return optimizer.placeholder(self._spark, name, schema)

    def graph(self, query: DataFrame, kind: Callable[..., Graph] = Graph) -> Graph:
        """The graph of a query over placeholders that are named after the views."""
        root = reading.read(query)
        scans = [node for node in root.walk() if isinstance(node, nodes.Scan)]
        self._inputs = Inputs(self._relations, list(map(self._use, scans)))
        flow = self._flow(root)
        operators = [*self._inputs.operators, *self._operators]
        for operator in operators:
            _require_savable(operator)
        return kind(self._spark, query.schema.toNullable(), flow, operators, self._inputs.read)

    @singledispatchmethod
    def _flow(self, node: nodes.Node) -> Flow:
        raise NotImplementedError(node)

    @_flow.register
    def _(self, node: nodes.Scan) -> Flow:
        view, names = self._use(node)
        flow = self._inputs.flow(view, names)
        if node.name not in self._opaque:
            return flow

        def apply(change: DataFrame) -> DataFrame:
            rows = self._opaque[node.name][1](change.drop(WEIGHT).toDF(*names))
            values = (f"c{place} AS c{index}" for index, place in enumerate(node.places))
            return rows.toDF(*numbered(len(rows.columns))).selectExpr(*values, f"1L AS {WEIGHT}")

        return flow.then(Step("python", "", apply), columns_of(node.columns))

    @_flow.register
    def _(self, node: nodes.Constant) -> Flow:
        def rows() -> DataFrame:
            frame = node.rows(self._spark).toDF(*numbered(len(node.columns)))
            return frame.selectExpr("*", f"1L AS {WEIGHT}")

        return Flow(columns_of(node.columns), (Branch(Source("constant rows", rows=rows)),))

    @_flow.register
    def _(self, node: nodes.Stateless) -> Flow:
        rows, key = self._flow(node.child), None
        origins = [None if at is None else rows.columns[at].origin for at in node.copies]
        is_one_to_one = node.kind not in ("explode", "expand")
        if is_one_to_one and rows.key is not None and set(rows.key) <= set(node.identifies):
            key = tuple(map(node.identifies.index, rows.key))
        copies = [at for at in node.copies if at is not None]
        only_picks = node.kind == "project" and len(copies) == len(node.columns)
        step = Step(node.kind, node.text, node.apply, places=copies if only_picks else None)
        return rows.then(step, columns_of(node.columns, origins), key)

    @_flow.register
    def _(self, node: nodes.Union) -> Flow:
        branches = (branch for child in node.children for branch in self._flow(child).branches)
        return Flow(columns_of(node.columns), tuple(branches))

    @_flow.register
    def _(self, node: nodes.Join) -> Flow:
        children, flows = (node.left, node.right), [self._flow(node.left), self._flow(node.right)]
        keys = zip(flows, children, (node.left_keys, node.right_keys), strict=True)
        inputs = [with_key(*each) for each in keys]
        origins = [c.origin for c in (*flows[0].columns, *flows[1].columns)][: len(node.columns)]
        if node.kind == "exists":
            origins[len(node.left.columns) :] = [None]
        columns = columns_of(node.columns, origins)
        if self._is_quick:
            operator: Operator = self._add(Join, inputs, columns, node)
        else:
            widths = [len(child.columns) for child in children]
            operator = self._add(General, inputs, columns, widths, node.rerun, f"{node.kind} join")
        return Flow.of(operator, joined_key(node, flows[0].key, flows[1].key))

    @_flow.register
    def _(self, node: nodes.Window) -> Flow:
        rows = self._flow(node.child)
        columns = columns_of(node.columns, [each.origin for each in rows.columns])
        return Flow.of(self._general(node, rows, node.partition, columns, node.text), rows.key)

    @_flow.register
    def _(self, node: nodes.Limit) -> Flow:
        rows, own = self._flow(node.child), node.child.columns
        if not self._is_quick:
            return (
                rows
                if not node.rerun
                else Flow.of(self._general(node, rows, [], rows.columns, "limit"), rows.key)
            )
        _require_plain(node.partition)
        values = [
            *own,
            *(
                v
                for v in (*node.partition, *(o.value for o in node.order))
                if v.index_in(own) is None
            ),
        ]

        def place(value: Expression) -> int:
            return values.index(value) if (at := value.index_in(own)) is None else at

        order = [
            SortColumn(place(o.value), o.value.type, o.is_descending, o.nulls_first)
            for o in node.order
        ]
        partition = list(map(place, node.partition))
        top = self._add(TopN, selected(rows, own, values), partition, order, node.skip, node.stop)
        is_single = node.stop == node.skip + 1 and partition and max(partition) < len(own)
        kept = Step("read", "", lambda change: change.select(*numbered(len(own)), WEIGHT))
        return Flow.of(top).then(kept, rows.columns, tuple(partition) if is_single else rows.key)

    @_flow.register
    def _(self, node: nodes.Aggregate) -> Flow:
        rows, own, count = self._flow(node.child), node.child.columns, len(node.groups)
        _require_plain(node.groups)
        groups = selected(rows, own, node.groups).columns
        columns = [*groups, *(Column(call.text, call.result.type) for call in node.calls)]
        is_mergeable = all(partials.is_mergeable(call, rows.is_append_only) for call in node.calls)
        operator: Operator
        if self._is_quick and is_mergeable and not node.session:
            operator = self._merging(node, rows, columns)
        else:
            title = f"aggregate {', '.join(call.text for call in node.calls)}"
            key = [group for group in node.groups if group is not node.session]
            operator = self._general(node, rows, key, columns, title)
            operator.starts = not node.groups
        operator.rounds = _rounds(
            [call.result.type for call in node.calls if call.function not in partials.EXTREMES]
        )
        return Flow.of(operator, range(count))

    def _merging(self, node: nodes.Aggregate, rows: Flow, columns: Sequence[Column]) -> Aggregate:
        own, count, values = node.child.columns, len(node.groups), list(node.groups)
        shared = f"d{self._prefix()}"
        inputs, measures = [], []
        for name, call in zip(_partial_names(node.calls), node.calls, strict=True):
            start, is_extreme = count, call.function in partials.EXTREMES
            if is_apart := not rows.is_append_only if is_extreme else call.is_distinct:
                apart = selected(rows, own, [*node.groups, *call.arguments])
                if is_extreme:
                    self._extreme(call, apart, count)
                else:
                    self._operators.append(Distinct(shared, apart, count, name))
                inputs.append(Flow.of(self._operators[-1]))
            else:
                start = len(values)
                values += call.arguments
            arguments = numbered(start + len(call.arguments))[start:]
            split = partials.split(call, name, arguments, rows.is_append_only)
            measures.append(Measure(call, name, len(inputs) if is_apart else 0, split))
        return self._add(Aggregate, [selected(rows, own, values), *inputs], columns, measures)

    def _extreme(self, call: nodes.Call, rows: Flow, groups: int) -> None:
        last = len(rows.columns) - 1
        present = Step("read", "", lambda change: change.where(f"c{last} IS NOT NULL"))
        order = SortColumn(last, rows.columns[last].type, call.function.startswith("Max"))
        self._add(TopN, rows.then(present, rows.columns), range(groups), [order], 0, 1)

    def _general(
        self,
        node: nodes.Aggregate | nodes.Window | nodes.Limit,
        rows: Flow,
        key: Sequence[Expression],
        columns: Sequence[Column],
        title: str,
    ) -> General:
        inputs, widths = [with_key(rows, node.child, key)], [len(rows.columns)]
        operator = self._add(General, inputs, columns, widths, node.rerun, title)
        operator.rounds = _rounds([each.type for each in columns[len(rows.columns) :]])
        return operator

    def _add(self, kind: Callable[..., Kind], *arguments: object) -> Kind:
        self._operators.append(operator := kind(self._prefix(), *arguments))
        return operator

    def _prefix(self) -> str:
        return f"{len(self._operators)}:"

    def _use(self, scan: nodes.Scan) -> tuple[View, list[str]]:
        view = self._opaque[scan.name][0] if scan.name in self._opaque else self._views[scan.name]
        names = self._relations[view.source].schema.names
        return view, names if scan.name in self._opaque else [names[at] for at in scan.places]


def _partial_names(calls: Sequence[nodes.Call]) -> list[str]:
    """Where it can, it numbers the calls as release 0.1 did, whose digests include these names."""
    numbers = [call.place and number_of_aggregate(*call.place) for call in calls]
    if None in numbers or len(set(numbers)) < len(numbers):
        return [f"p{index}" for index in range(len(calls))]
    return [f"_gapless_{number}" for number in numbers]


def _rounds(kinds: Sequence[t.DataType]) -> bool:
    return any(encoding.contains(each, t.DoubleType, t.FloatType, t.ArrayType) for each in kinds)


def _require_savable(operator: Operator) -> None:
    rows = [] if isinstance(operator, Aggregate) else operator.inputs
    for column in (*operator.columns, *(column for each in rows for column in each.columns)):
        if encoding.contains(
            column.type, t.VariantType, t.YearMonthIntervalType, t.CalendarIntervalType
        ):
            raise InvalidInput(
                f"{column.name} has the type {column.type.simpleString()}, which saved state "
                "cannot hold. CAST it to another type before it is joined, grouped or sorted."
            )


def _require_plain(groups: Sequence[Expression]) -> None:
    for group in (each for each in groups if encoding.is_collated(each.type)):
        what = f"Which spelling of a collated value stands for its group ({group.text})"
        raise not_deterministic(what, "Group by lower(...) of it")
