"""Notes the kind of each expression in a syntax tree, and converts between kinds."""

from collections.abc import Iterable

from sqlglot import exp

from gapless.tables.query.catalog import ValueKind

_WIDEST_FIRST = (
    ValueKind.FLOAT,
    ValueKind.DECIMAL,
    ValueKind.BIGINT,
    ValueKind.INTEGER,
    ValueKind.TIMESTAMP,
    ValueKind.DATE,
)
_CONVERTIBLE = (ValueKind.FLOAT, ValueKind.DECIMAL, ValueKind.TIMESTAMP)


def marked(node: exp.Expr, kind: ValueKind) -> exp.Expr:
    node.meta["kind"] = kind
    return node


def kind_of(node: exp.Expr) -> ValueKind:
    kind: ValueKind = _value_of(node).meta.get("kind", ValueKind.OTHER)
    return kind


def call(name: str, kind: ValueKind, *arguments: exp.Expr | None) -> exp.Expr:
    """A call of one of our SQLite functions."""
    given = [argument for argument in arguments if argument]
    return marked(exp.Anonymous(this=f"gapless_{name}", expressions=given), kind)


def converted(node: exp.Expr, kind: ValueKind) -> exp.Expr:
    if kind is ValueKind.FLOAT:
        return marked(exp.Cast(this=node, to=exp.DataType.build("double")), kind)
    return call(kind.name.lower(), kind, node)


def collated(node: exp.Expr) -> exp.Expr:
    """Sets a node's collation. SQLite propagates one upwards, so text must reset `decimal`."""
    kind = kind_of(node)
    if not isinstance(node, exp.Func | exp.Window | exp.Filter | exp.DPipe):
        return node
    may_inherit = kind is ValueKind.OTHER and not isinstance(node, exp.If | exp.Collate)
    if kind is not ValueKind.DECIMAL and not (may_inherit and _holds_decimal(node)):
        return node
    collation = "decimal" if kind is ValueKind.DECIMAL else "binary"
    return marked(exp.Collate(this=exp.Paren(this=node), expression=exp.var(collation)), kind)


def align(nodes: Iterable[exp.Expr | None]) -> ValueKind:
    """Converts these expressions, in slot, to the widest of their kinds, and returns it."""
    values = [_value_of(node) for node in nodes if node]
    kinds = {kind_of(value) for value in values} - {ValueKind.OTHER}
    widest = next((kind for kind in (*_WIDEST_FIRST, *kinds) if kind in kinds), ValueKind.OTHER)
    for value in values:
        differs = kind_of(value) is not widest and not isinstance(value, exp.Null)
        if widest in _CONVERTIBLE and differs:
            slot = value.replace(exp.Null())
            slot.replace(collated(converted(value, widest)))
    return widest


def _holds_decimal(node: exp.Expr) -> bool:
    return any(each.meta.get("kind") is ValueKind.DECIMAL for each in node.walk())


def _value_of(node: exp.Expr) -> exp.Expr:
    """The expression inside aliases, parentheses, DISTINCT and one-column subqueries."""
    if isinstance(node, exp.Alias | exp.Paren):
        return _value_of(node.this)
    if isinstance(node, exp.Distinct) and node.expressions:
        return _value_of(node.expressions[0])
    if isinstance(node, exp.Query) and node.selects:
        return _value_of(node.selects[0])
    return node
