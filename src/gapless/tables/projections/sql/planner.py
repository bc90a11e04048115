"""Makes the plan of a SQL query, or refuses the query. It needs no Spark."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from sqlglot import exp

from gapless.schema.decoding import with_part
from gapless.schema.types import META_COLUMNS, Columns, quote
from gapless.tables.projections.query_plan import QueryPlan
from gapless.tables.projections.sql import columns, functions, refusals
from gapless.tables.projections.sql.names import Output, Scope, is_input, outputs_of, views_of
from gapless.tables.projections.sql.source import Edit, TextSpan, calls, offset_of, parse
from gapless.tables.projections.sql.sums import order_independent
from gapless.tables.projections.views import LATEST, View

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_MEANING = 1
"""This is in every fingerprint. It rises when the same text comes to mean other rows."""


@dataclass(frozen=True)
class SqlPlan(QueryPlan):
    text: str
    """As its author wrote it."""
    sql: str

    def query(self, views: Mapping[str, DataFrame]) -> DataFrame:
        for name, rows in views.items():
            rows.createOrReplaceTempView(_view_name(name))
        frame = rows.sparkSession.sql(self.sql)
        refusals.require_distinct_names(frame.columns)
        return frame

    def batch_query(self, views: Mapping[str, DataFrame]) -> DataFrame:
        frame = self.query(views)
        exact = order_independent(frame.sparkSession, self.sql)
        return frame if exact == self.sql else frame.sparkSession.sql(exact).toDF(*frame.columns)


def make_plan(
    text: str,
    columns_of: Callable[[str], Columns],
    *,
    recomputed: bool = False,
    is_table: Callable[[str], bool] = lambda _: False,
) -> SqlPlan:
    """The plan for this query's table. Raises `InvalidInput` with the cause and the fix.

    `columns_of` gives the payload columns of a log. Only Spark knows those of a projection.
    """
    query, tree = parse(text)
    refusals.require_repeatable(query, tree)
    if not recomputed:
        refusals.refuse_recursion(tree)
    named = views_of(tree, is_table)
    views = tuple({view: None for _, view in named})
    logs = {v.source: columns_of(v.source) | META_COLUMNS for v in views if not v.is_table}
    refusals.refuse_quoted_columns(query, logs)
    outputs = _outputs(query, tree)
    refusals.require_distinct_names(o.name for o in outputs if o.name and not o.node.is_star)
    if logs and not recomputed and columns.is_simple(query, tree):
        used = _fields_of_one_log(query, tree, logs, outputs)
    else:
        if len(logs) == len({view.source for view in views}):
            columns.require_known_names(tree, logs)
        used = {"": "recomputed", **_mentioned_columns(query, tree, logs)}
    edits = [*_naming(outputs), *_tie_breaks(query, tree, logs), *_latest_views(named)]
    is_ordered = not recomputed and any(c.name in ("min_by", "max_by") for c in calls(query))
    hashes = _fingerprint(query, used), _fingerprint(query, {})
    return SqlPlan(views, *hashes, is_ordered, recomputed, text, query.edited(edits))


def _outputs(query: TextSpan, tree: exp.Query) -> list[Output]:
    while isinstance(tree, exp.SetOperation):
        tree = tree.left
    return (
        outputs_of(query, tree) if isinstance(tree, exp.Select) and tree.args.get("from_") else []
    )


def _fields_of_one_log(
    query: TextSpan, select: exp.Query, logs: Mapping[str, Columns], outputs: Sequence[Output]
) -> dict[str, str]:
    assert isinstance(select, exp.Select)
    [(log, available)] = logs.items()
    scope = Scope(log, select.args["from_"].this.alias_or_name, available)
    refusals.require_distinct_names(columns.column_names(outputs, scope))
    aggregates = [call for call in calls(query) if call.name in functions.BASIC]
    return columns.used_fields(query, select, scope, outputs, aggregates)


def _mentioned_columns(
    query: TextSpan, tree: exp.Query, logs: Mapping[str, Columns]
) -> dict[str, str]:
    mentioned = {token.text.lower() for token in query.tokens}
    everything = "natural" in mentioned or any(
        not isinstance(star.parent, exp.Count) for star in tree.find_all(exp.Star)
    )
    return {
        f"{log}.{name}": str(kind)
        for log in logs
        for name, kind in logs[log].items()
        if everything or name.lower() in mentioned
    }


def _latest_views(named: Sequence[tuple[exp.Table, View]]) -> Iterator[Edit]:
    """A temporary view's name has one part, so `latest.orders` gets another, and an alias."""
    for table, view in (each for each in named if each[1].is_latest):
        start, end = table.args["db"].meta["start"], table.this.meta["end"] + 1
        alias = "" if table.alias or table.args.get("pivots") else f" AS {quote(view.source)}"
        yield start, end, _view_name(view.name) + alias


def _view_name(name: str) -> str:
    return quote(name.replace(LATEST, "_gapless_latest_") if name.startswith(LATEST) else name)


def _naming(outputs: Sequence[Output]) -> list[Edit]:
    """Aliases for the expressions that have none, so that their names are known without Spark."""
    return [
        (output.expression.end, output.expression.end, f" AS {quote(output.name)}")
        for output in outputs
        if not output.named
        and not any(call.name in functions.GENERATORS for call in calls(output.expression))
    ]


def _tie_breaks(query: TextSpan, tree: exp.Query, logs: Mapping[str, Columns]) -> Iterator[Edit]:
    """Ties in min_by and max_by go by position, or by value where rows are not single events."""
    over_events = {}
    for node in tree.find_all(exp.ArgMin, exp.ArgMax):
        select = node.parent_select
        source = select and select.args.get("from_")
        multiplied = select and (select.args.get("joins") or select.args.get("laterals"))
        table = source and source.this
        if (
            table
            and (table.args.get("db") or is_input(table))
            and table.name in logs
            and not multiplied
        ):
            over_events[offset_of(node)] = logs[table.name]
    for call in calls(query):
        if call.name in ("min_by", "max_by") and len(call.arguments) >= 2:
            value, ordering = call.arguments[:2]
            log = next((each for at, each in over_events.items() if call.span.holds(at)), None)
            by_position = with_part(["_partition", "_position"], log or ())
            ties = by_position if log and not call.windowed else [value]
            fields = ", ".join(f"'v{n}', {each}" for n, each in enumerate([ordering, *ties]))
            # Rows whose ordering is null are still skipped.
            total = f"CASE WHEN ({ordering}) IS NOT NULL THEN named_struct({fields}) END"
            yield ordering.replaced_by(total)


def _fingerprint(query: TextSpan, types: Mapping[str, str]) -> str:
    described = [_MEANING, " ".join(query.words), types]
    return hashlib.sha256(json.dumps(described, sort_keys=True).encode()).hexdigest()[:32]
