"""Rewrites a query so that SQLite never takes a decimal through floating point.

Invariant: an expression of kind DECIMAL gives text and has the `decimal` collation, so SQLite's
own comparing, sorting, grouping, DISTINCT, min and max are exact. Arithmetic goes to `functions`.
"""

from sqlglot import exp
from sqlglot.optimizer.scope import Scope, traverse_scope

from gapless.errors import InvalidInput
from gapless.tables.query.catalog import ValueKind
from gapless.tables.query.kinds import align, call, collated, converted, kind_of, marked
from gapless.tables.query.statement import BY_CODE_POINT, Statement

_WHOLE = (ValueKind.BIGINT, ValueKind.INTEGER)
_OPERATORS = (exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Mod)
_OF_ONE_NUMBER = (exp.Neg, exp.Abs, exp.Sign, exp.Round, exp.Trunc, exp.Floor, exp.Ceil)
_COMPARISONS = (exp.EQ, exp.NEQ, exp.GT, exp.GTE, exp.LT, exp.LTE, exp.NullSafeEQ, exp.NullSafeNEQ)
_CHOICES = (exp.Coalesce, exp.Nullif, exp.Greatest, exp.Least, exp.Min, exp.Max)
_PICKS = (exp.Lag, exp.Lead, exp.FirstValue, exp.LastValue, exp.NthValue, exp.Filter, exp.Window)
_COUNTS = (exp.Count, exp.RowNumber, exp.Rank, exp.DenseRank)
_TESTS = (exp.Predicate, exp.Connector, exp.Not, exp.Boolean, exp.LogicalAnd, exp.LogicalOr)


def make_exact(statement: Statement) -> list[ValueKind]:
    """Rewrites the statement's tree in slot, and returns the kinds of its result's columns."""
    for scope in traverse_scope(statement.tree):  # inner queries come first
        query = scope.expression
        if isinstance(query, exp.SetOperation):
            for outputs in zip(*(branch.selects for branch in _branches(query)), strict=False):
                align(outputs)
        elif isinstance(query, exp.Select):
            rewriter = _Rewriter(statement, scope)
            # The SELECT list is first, since ORDER BY may use its aliases.
            for part in sorted(query.iter_expressions(), key=lambda c: c.arg_key != "expressions"):
                rewriter.visit(part)
    return [kind_of(output) for output in statement.tree.selects]


def _branches(query: exp.Expr) -> list[exp.Query]:
    query = query.unnest()
    if isinstance(query, exp.SetOperation):
        return _branches(query.left) + _branches(query.right)
    return [query] if isinstance(query, exp.Query) else []


class _Rewriter:
    def __init__(self, statement: Statement, scope: Scope) -> None:
        self.tables, self.scope = statement.tables, scope

    def visit(self, node: exp.Expr) -> None:
        if isinstance(node, exp.Query):
            # Its own scope is done, but as a single value it does not keep its collation.
            is_value = isinstance(node, exp.Subquery) and node.arg_key != "query"
            is_source = isinstance(node.parent, exp.From | exp.Join | exp.CTE | exp.Any)
            if is_value and not is_source and kind_of(node) is ValueKind.DECIMAL:
                node.replace(exp.Null()).replace(collated(converted(node, ValueKind.DECIMAL)))
            return
        for child in list(node.iter_expressions()):
            self.visit(child)
        if isinstance(node, exp.Column):
            marked(node, self._column(node))
            return
        is_decorated = isinstance(node.parent, exp.Window | exp.Filter) and node.arg_key == "this"
        slot = node.replace(exp.Null())
        new = _rewritten(node, slot.parent if is_decorated else None)
        slot.replace(new if is_decorated else collated(new))

    def _column(self, column: exp.Column) -> ValueKind:
        scope: Scope | None = self.scope
        while column.table and scope and column.table not in scope.sources:
            scope = scope.parent
        source = scope.sources.get(column.table, scope) if scope else None
        if isinstance(source, exp.Table) and source.name in self.tables:
            declared = self.tables[source.name].columns
            kinds = {name.lower(): ValueKind.declared_as(kind) for name, kind in declared.items()}
        elif isinstance(source, Scope) and isinstance(source.expression, exp.Query):
            kinds = {each.alias_or_name: kind_of(each) for each in source.expression.selects}
        else:
            kinds = {}
        return kinds.get(column.name, ValueKind.OTHER)


def _rewritten(node: exp.Expr, decoration: exp.Expr | None) -> exp.Expr:
    """The exact form of a node whose children are exact. `decoration` is its FILTER or OVER."""
    if isinstance(node, exp.Literal) and node.is_number:
        if not node.is_int or int(node.name) >= 2**63:
            return call("decimal", ValueKind.DECIMAL, exp.Literal.string(node.name))
        return marked(node, ValueKind.INTEGER if int(node.name) < 2**31 else ValueKind.BIGINT)
    if isinstance(node, _OPERATORS):
        return _arithmetic(node)
    if isinstance(node, _OF_ONE_NUMBER):
        if kind_of(node.this) is ValueKind.DECIMAL or node.args.get("decimals"):
            return call(node.key, ValueKind.DECIMAL, node.this, node.args.get("decimals"))
        return marked(node, kind_of(node.this))
    if isinstance(node, exp.Sum | exp.Avg):
        return _sum_or_average(node, decoration)
    if isinstance(node, exp.Cast):
        return _cast(node)
    if isinstance(node, exp.Collate) and node.text("expression") == BY_CODE_POINT:
        if kind_of(node.this) is not ValueKind.OTHER:  # a decimal would be compared as text
            raise InvalidInput("Only text has a collation. Remove COLLATE, or cast to text.")
        node.set("expression", exp.var("binary"))
    if isinstance(node, exp.TimestampTrunc | exp.DateTrunc):
        unit = exp.Literal.string(node.text("unit").lower())
        return call("date_trunc", ValueKind.TIMESTAMP, unit, node.this)
    if isinstance(node, exp.Extract):
        unit = exp.Literal.string(node.name.lower())
        return call("extract", ValueKind.DECIMAL, unit, node.expression)
    if isinstance(node, exp.Window) and (finish := node.meta.get("finish")):
        return call(finish, ValueKind.DECIMAL, node)
    return marked(node, _aligned(node))


def _aligned(node: exp.Expr) -> ValueKind:
    """Brings the values that a node compares or chooses from to one kind, and gives its own."""
    if isinstance(node, (*_COMPARISONS, exp.Between, exp.In)):
        align(list(node.iter_expressions()))
    if isinstance(node, _TESTS):
        return ValueKind.BOOLEAN
    if isinstance(node, _CHOICES):
        return align(list(node.iter_expressions()))
    if isinstance(node, exp.Case):
        branches = node.args["ifs"]
        if node.this:
            align([node.this, *(branch.this for branch in branches)])
        return align([*(branch.args["true"] for branch in branches), node.args.get("default")])
    if isinstance(node, _PICKS):
        return align([node.this, node.args.get("default")])
    if isinstance(node, exp.Date):
        return ValueKind.DATE
    return ValueKind.BIGINT if isinstance(node, _COUNTS) else ValueKind.OTHER


def _arithmetic(node: exp.Binary) -> exp.Expr:
    known = ValueKind.OTHER not in (kind_of(node.left), kind_of(node.right))
    kind = align([node.left, node.right])
    if kind is ValueKind.DECIMAL:
        return call(node.key, kind, node.left, node.right)
    if isinstance(node, exp.Div | exp.Mod):
        node.set("expression", call("divisor", kind, node.right))
    if kind in _WHOLE and known:
        return call("bigint", kind, node)
    return marked(node, kind if kind is ValueKind.FLOAT else ValueKind.OTHER)


def _sum_or_average(node: exp.Sum | exp.Avg, decoration: exp.Expr | None) -> exp.Expr:
    kind = kind_of(node.this)
    if kind is ValueKind.INTEGER and isinstance(node, exp.Sum):
        return marked(node, ValueKind.BIGINT)
    if kind not in (ValueKind.DECIMAL, *_WHOLE):
        return marked(node, kind)
    window = decoration.parent if isinstance(decoration, exp.Filter) else decoration
    if isinstance(window, exp.Window) and _may_start_empty(window):
        window.meta["finish"] = f"{node.key}_of_list"
        return exp.Anonymous(this="group_concat", expressions=[node.this])
    return call(node.key, ValueKind.DECIMAL, node.this)


def _may_start_empty(window: exp.Window) -> bool:
    """Whether the frame can be empty at first, on which Python's sqlite3 would crash."""
    frame = window.args.get("spec")
    without_current = frame and (
        "CURRENT ROW" not in frame.sql().upper() or frame.args.get("exclude")
    )
    return bool(without_current or window.args.get("alias") or isinstance(window.this, exp.Filter))


def _cast(node: exp.Cast) -> exp.Expr:
    to, value = node.to, node.this
    if to.is_type("decimal"):
        if not to.expressions:
            return converted(value, ValueKind.DECIMAL)
        scale = to.expressions[1].name if len(to.expressions) > 1 else 0
        return call("round", ValueKind.DECIMAL, value, exp.Literal.number(scale))
    if to.is_type(*exp.DataType.INTEGER_TYPES):
        if kind_of(value) is ValueKind.DECIMAL:
            whole, zero = call("round", ValueKind.DECIMAL, value), exp.Literal.number(0)
            return call("bigint", ValueKind.BIGINT, exp.Add(this=whole, expression=zero))
        return marked(node, ValueKind.BIGINT if to.is_type("bigint") else ValueKind.INTEGER)
    if to.is_type("varchar") and to.expressions:
        length = exp.Literal.number(to.expressions[0].name)
        return exp.Substring(this=node, start=exp.Literal.number(1), length=length)
    if to.is_type("timestamp", "timestamptz"):
        return converted(value, ValueKind.TIMESTAMP)
    kinds = {"date": ValueKind.DATE, "float": ValueKind.FLOAT, "double": ValueKind.FLOAT}
    return marked(node, next((k for name, k in kinds.items() if to.is_type(name)), ValueKind.OTHER))
