"""Checks the columns that a query reads, so that a mistake is found before Spark starts."""

from collections.abc import Iterator, Mapping, Sequence

from sqlglot import exp

from gapless.errors import InvalidInput, did_you_mean
from gapless.schema.types import Columns, StructType, Type, quote
from gapless.tables.projections.sql import functions
from gapless.tables.projections.sql.names import Output, Scope
from gapless.tables.projections.sql.source import Call, TextSpan, calls, offset_of

_SIMPLE_CLAUSES = {"expressions", "from_", "where", "group", "having"}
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


def is_simple(query: TextSpan, tree: exp.Query) -> bool:
    """Whether it is one SELECT from one name, so that each column's owner is known."""
    if not isinstance(tree, exp.Select) or len(list(tree.find_all(exp.Query))) > 1:
        return False
    clauses = {clause for clause, value in tree.args.items() if value}
    has_aliases = any(alias.columns for alias in tree.find_all(exp.TableAlias))
    adds_columns = any(c.name in (*functions.GENERATORS, "session_window") for c in calls(query))
    is_nested = tree.find(exp.Join, exp.Lateral, exp.Pivot, exp.Values, exp.Window)
    return clauses <= _SIMPLE_CLAUSES and not (has_aliases or adds_columns or is_nested)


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
