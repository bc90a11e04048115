"""What a projection's query may not contain, and what to do instead."""

from collections.abc import Iterable, Mapping

from sqlglot import exp

from gapless.errors import InvalidInput
from gapless.schema.types import Columns
from gapless.tables.projections.sql import functions
from gapless.tables.projections.sql.source import Call, TextSpan, calls

_MOVING_DATES = ("now", "today", "tomorrow", "yesterday")
_TABLE_PARTS = ("this", "db", "catalog", "alias", "joins", "laterals", "pivots", "sample")


def require_distinct_names(names: Iterable[str]) -> None:
    seen: dict[str, str] = {}
    for name in names:
        if name.lower() in seen:
            raise InvalidInput(
                f"The columns {seen[name.lower()]!r} and {name!r} would be one column in a "
                "database. Rename one of them with AS."
            )
        seen[name.lower()] = name


def refuse_quoted_columns(query: TextSpan, logs: Mapping[str, Columns]) -> None:
    """Refuses "Unit Price", which is a string to Spark, and would silently give a constant."""
    for word in query.words:
        if word.startswith('"') and any(word[1:-1] in columns for columns in logs.values()):
            raise InvalidInput(
                f"In Spark SQL {word} is a string, not a column. Write `{word[1:-1]}` for the "
                f"column, or '{word[1:-1]}' for the string."
            )


def require_repeatable(query: TextSpan, tree: exp.Query) -> None:
    """Refuses a query whose answer could depend on anything but the events."""
    every = list(calls(query))
    sorted_at = {
        c.arguments[0].start for c in every if c.name in functions.ORDER_BLIND and c.arguments
    }
    for call in every:
        if call.name in functions.OPAQUE:
            raise InvalidInput(
                f"{call.name}() is not allowed, since what it does cannot be read from the query. "
                "Use Spark's built-in functions, and write names out."
            )
        reads_clock = call.name == "unix_timestamp" and not call.arguments
        if call.name in functions.NON_DETERMINISTIC or reads_clock:
            raise functions.not_deterministic(f"{call.name}()")
        if call.name in functions.ORDER_DEPENDENT and not call.windowed:
            raise functions.not_deterministic(
                f"{call.name}()", "Use min_by or max_by, say by _version"
            )
        if call.name in functions.COLLECTING and not _is_sorted(call, query, sorted_at):
            raise functions.not_deterministic(
                f"The order within {call.name}()", "Use sort_array(collect_list(...))"
            )
    for word in query.words:
        if word.lower() in functions.WITHOUT_PARENTHESES:
            raise functions.not_deterministic(word)
    for node in tree.walk():
        if isinstance(node, exp.Cast) and node.this.is_string:
            moving = node.this.name.strip().lower() in _MOVING_DATES
            if moving and node.to.is_type(*exp.DataType.TEMPORAL_TYPES):
                raise functions.not_deterministic(f"The date {node.this.name!r}")
        if isinstance(node, exp.TableSample):
            raise functions.not_deterministic("TABLESAMPLE", "Filter on a hash of _id")
        if isinstance(node, exp.Limit) and node.parent and not _may_limit(node.parent):
            raise functions.not_deterministic(
                "LIMIT without ORDER BY", "Add an ORDER BY with no ties"
            )
        has_clause = any(value and part not in _TABLE_PARTS for part, value in node.args.items())
        if node.args.get("locks") or (isinstance(node, exp.Table) and has_clause):
            raise InvalidInput(
                "A projection reads its whole log, with no time travel (AS OF), lock or table "
                "option. Remove that clause, and filter with WHERE."
            )
        if isinstance(node, exp.QueryTransform):
            raise InvalidInput("TRANSFORM ... USING runs a program. Use Spark's own functions.")


def refuse_recursion(tree: exp.Query) -> None:
    if any(each.recursive for each in tree.find_all(exp.With)):
        raise InvalidInput(
            "WITH RECURSIVE cannot be kept up to date incrementally. To recompute the table, set "
            '`recompute_every = "5m"` under the projection\'s section in gapless.toml.'
        )


def _may_limit(query: exp.Expr) -> bool:
    return bool(query.args.get("order")) or isinstance(query.parent, exp.Exists)


def _is_sorted(call: Call, query: TextSpan, sorted_at: set[int]) -> bool:
    within_group = query[sum(t.start < call.span.end for t in query.tokens) :].starts_with("WITHIN")
    return call.windowed or within_group or call.span.start in sorted_at
