"""Checks the columns that a query reads, so that a mistake is found before Spark starts."""

from collections.abc import Iterator, Mapping, Sequence

from sqlglot import exp

from gapless.errors import InvalidInput, did_you_mean
from gapless.schema.types import Columns, StructType, Type, quote
from gapless.tables.projections.sql.grouping import GroupKey
from gapless.tables.projections.sql.names import Output, Scope
from gapless.tables.projections.sql.source import Call, TextSpan, calls, offset_of

_IMPLICIT_NAMES = ("window", "session_window", "col", "pos", "key", "value")
"""Columns that Spark's windows and generators bring with them."""


def column_names(outputs: Sequence[Output], scope: Scope) -> Iterator[str]:
    for output in outputs:
        node = output.node
        if not (isinstance(node, exp.Star | exp.Column) and node.is_star):
            yield output.name
            continue
        star: exp.Expr = node
        kind: Type = StructType(scope.columns)
        if isinstance(node, exp.Column):
            star, kind = node.this, scope.resolve(node).type
        left_out = {column.name.lower() for column in star.args.get("except_") or ()}
        if isinstance(kind, StructType):
            yield from (name for name in kind.fields if name.lower() not in left_out)


def used_fields(
    query: TextSpan,
    select: exp.Select,
    scope: Scope,
    outputs: Sequence[Output],
    aggregates: Sequence[Call],
) -> dict[str, str]:
    """The type of every field that the query reads. An unknown one is refused."""
    implicit = {call.name for call in calls(query)} & {"window"}
    aliases = {node.alias.lower() for node in select.expressions}
    used = {}
    for column in select.find_all(exp.Column):
        root, at = scope.path(column)[0], offset_of(column)
        reads_event = column.find_ancestor(exp.Where) or any(a.span.holds(at) for a in aggregates)
        is_derived = root.lower() in implicit or (
            root.lower() in aliases
            and not any(o.expression.holds(at) and o.name.lower() == root.lower() for o in outputs)
        )
        if scope.has(root) or reads_event or not is_derived:
            field = scope.resolve(column)
            used[".".join(map(quote, field.path))] = str(field.type)
    if any(
        not isinstance(star.parent, exp.Count | exp.Column) for star in select.find_all(exp.Star)
    ):
        used[""] = str(StructType(scope.columns))
    return used


def require_grouped(
    select: exp.Select,
    scope: Scope,
    source: TextSpan,
    keys: Sequence[GroupKey],
    aggregates: Sequence[Call],
) -> None:
    if any(node.is_star for node in select.expressions):
        raise InvalidInput("SELECT * cannot be combined with aggregates. Name the columns.")
    if any(source.holds(call.span.start) for call in aggregates):
        raise InvalidInput("WHERE cannot hold an aggregate. Move that condition to HAVING.")
    for call in aggregates:
        if any(other is not call and other.span.holds(call.span.start) for other in aggregates):
            raise InvalidInput(f"{call.span} is inside another aggregate. Remove one of the two.")
    grouped = {name.lower() for key in keys for name in key.reads}
    aliases = {node.alias.lower() for node in select.expressions}
    for column in select.find_all(exp.Column):
        root, at = scope.path(column)[0], offset_of(column)
        if source.holds(at) or any(call.span.holds(at) for call in aggregates):
            continue
        is_alias = root.lower() in aliases and column.find_ancestor(exp.Having)
        if scope.has(root) and root.lower() not in grouped and not is_alias:
            raise InvalidInput(
                f"Column {root!r} is neither grouped nor aggregated. Add it to GROUP BY, or take "
                f"its latest value with max_by({quote(root)}, _version)."
            )


def require_known_names(tree: exp.Query, logs: Mapping[str, Columns]) -> None:
    """Refuses a name that nothing defines. Spark checks that the others are in scope."""
    if tree.find(exp.Pivot, exp.Values) or any(c.is_star for c in tree.find_all(exp.Column)):
        return
    columns = [name for each in logs.values() for name in each]
    defined = (
        n.name for n in tree.find_all(exp.Identifier) if not isinstance(n.parent, exp.Column)
    )
    known = {name.lower() for name in (*columns, *defined, *_IMPLICIT_NAMES)}
    known |= {column.name.lower() for column in tree.find_all(exp.Column) if column.table}
    for column in tree.find_all(exp.Column):
        if not column.table and column.name.lower() not in known:
            hint = did_you_mean(column.name, columns)
            raise InvalidInput(f"The query's logs have no column {column.name!r}. {hint}")
