"""What a projection's query may not contain, and what to do instead."""

from collections.abc import Iterable, Mapping

from sqlglot import exp

from gapless.errors import InvalidInput
from gapless.schema.types import Columns
from gapless.tables.projections.sql import functions
from gapless.tables.projections.sql.source import Call, TextSpan, calls

_RECOMPUTE = 'set `recompute_every = "5m"` under the projection\'s section in gapless.toml'
_MOVING_DATES = ("now", "today", "tomorrow", "yesterday")
_TABLE_PARTS = ("this", "db", "catalog", "alias", "joins", "laterals", "pivots", "sample")
_INCREMENTAL_CLAUSES = ("expressions", "from_", "where", "group", "having")

_CONSTRUCTS: dict[type[exp.Expr], str] = {
    exp.With: "WITH",
    exp.Union: "UNION",
    exp.Intersect: "INTERSECT",
    exp.Except: "EXCEPT",
    exp.Join: "A JOIN",
    exp.Window: "A window function (OVER)",
    exp.Lateral: "LATERAL VIEW",
    exp.Pivot: "PIVOT or UNPIVOT",
    exp.Rollup: "ROLLUP",
    exp.Cube: "CUBE",
    exp.GroupingSets: "GROUPING SETS",
    exp.Limit: "LIMIT",
    exp.Collate: "COLLATE",
    exp.Values: "VALUES",
}


def not_incremental(construct: str, instead: str = "") -> InvalidInput:
    fix = f"{instead}, or {_RECOMPUTE}" if instead else f"To recompute the table, {_RECOMPUTE}"
    return InvalidInput(f"{construct} cannot be kept up to date incrementally. {fix}.")


def nested_key(expression: str) -> InvalidInput:
    return InvalidInput(
        f"GROUP BY {expression} groups by an array, a map or a struct, which cannot identify a "
        "row in a database. Group by its fields, or by to_json(...) of it."
    )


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
            raise _not_deterministic(f"{call.name}()")
        if call.name in functions.ORDER_DEPENDENT and not call.windowed:
            raise _not_deterministic(f"{call.name}()", "Use min_by or max_by, say by _version")
        if call.name in functions.COLLECTING and not _is_sorted(call, query, sorted_at):
            raise _not_deterministic(
                f"The order within {call.name}()", "Use sort_array(collect_list(...))"
            )
    for word in query.words:
        if word.lower() in functions.WITHOUT_PARENTHESES:
            raise _not_deterministic(word)
    for node in tree.walk():
        if isinstance(node, exp.Cast) and node.this.is_string:
            moving = node.this.name.strip().lower() in _MOVING_DATES
            if moving and node.to.is_type(*exp.DataType.TEMPORAL_TYPES):
                raise _not_deterministic(f"The date {node.this.name!r}")
        if isinstance(node, exp.TableSample):
            raise _not_deterministic("TABLESAMPLE", "Filter on a hash of _id")
        if isinstance(node, exp.Limit) and node.parent and not node.parent.args.get("order"):
            raise _not_deterministic("LIMIT without ORDER BY", "Add an ORDER BY with no ties")
        has_clause = any(value and part not in _TABLE_PARTS for part, value in node.args.items())
        if node.args.get("locks") or (isinstance(node, exp.Table) and has_clause):
            raise InvalidInput(
                "A projection reads its whole log, with no time travel (AS OF), lock or table "
                "option. Remove that clause, and filter with WHERE."
            )
        if isinstance(node, exp.QueryTransform):
            raise InvalidInput("TRANSFORM ... USING runs a program. Use Spark's own functions.")


def require_incremental(query: TextSpan, tree: exp.Query) -> exp.Select:
    """Refuses all but a filter, a map and a decomposable aggregation over one log."""
    for kind, construct in _CONSTRUCTS.items():
        if tree.find(kind):
            raise not_incremental(construct)
    if not isinstance(tree, exp.Select) or len(list(tree.find_all(exp.Query))) > 1:
        raise not_incremental("A subquery")
    if tree.args.get("distinct"):
        raise not_incremental("SELECT DISTINCT", "Write it as GROUP BY ALL")
    if tree.args.get("order"):
        raise InvalidInput("ORDER BY has no effect on a table. Remove it, and sort when you read.")
    for clause, value in tree.args.items():
        if value and clause not in _INCREMENTAL_CLAUSES:
            raise not_incremental(f"The {clause.rstrip('_s').upper()} clause")
    if any(alias.columns for alias in tree.find_all(exp.TableAlias)):
        raise not_incremental("Renaming a log's columns in FROM", "Rename them in SELECT")
    for call in calls(query):
        _require_decomposable(call)
    return tree


def _require_decomposable(call: Call) -> None:
    name, arguments = call.name, call.arguments
    if name in functions.INCREMENTAL:
        if call.distinct and name != "count":
            raise not_incremental(f"{name}(DISTINCT ...)")
        wanted = 2 if name.endswith("_by") else 1
        if len(arguments) != wanted and not (name == "count" and arguments):
            raise not_incremental(f"{name}() with {len(arguments)} arguments", f"Give it {wanted}")
    elif name in functions.AGGREGATES:
        supported = ", ".join(functions.INCREMENTAL)
        raise not_incremental(f"The aggregate {name}()", f"Express it with {supported}")
    elif name in functions.GENERATORS or name in ("session_window", "collate"):
        raise not_incremental(f"{name}()")
    elif name == "window" and len(arguments) > 2 and arguments[1].words != arguments[2].words:
        raise not_incremental("A sliding window()", "Use a tumbling one")


def _is_sorted(call: Call, query: TextSpan, sorted_at: set[int]) -> bool:
    within_group = query[sum(t.start < call.span.end for t in query.tokens) :].starts_with("WITHIN")
    return call.windowed or within_group or call.span.start in sorted_at


def _not_deterministic(
    what: str, fix: str = "Use a value from the events, such as _time or _id"
) -> InvalidInput:
    return InvalidInput(
        f"{what} is not deterministic, so the same events could give another table. {fix}."
    )
