"""Decides how a query's table is kept, or refuses the query. It needs no Spark."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence

from sqlglot import exp
from sqlglot.tokenizer_core import TokenType

from gapless.schema.types import Columns, quote
from gapless.tables.projections.plan import Plan
from gapless.tables.projections.sql import columns, functions, refusals
from gapless.tables.projections.sql.aggregates import EVENT_ORDER, tie_broken
from gapless.tables.projections.sql.aggregation import Aggregation
from gapless.tables.projections.sql.batch import Recomputed, RowByRow
from gapless.tables.projections.sql.grouping import keys_of
from gapless.tables.projections.sql.names import Output, Scope, is_log, logs_of, outputs_of
from gapless.tables.projections.sql.source import Edit, TextSpan, calls, offset_of, parse

_STATE_FORMAT = 1
"""This is in every fingerprint. It rises when saved state changes its layout or meaning."""


def make_plan(text: str, columns_of: Callable[[str], Columns], *, recomputed: bool = False) -> Plan:
    """The plan for this query's table. Raises `InvalidInput` with the cause and the fix.

    `columns_of` gives the payload columns of a log.
    """
    query, tree = parse(text)
    refusals.require_repeatable(query, tree)
    logs = logs_of(tree, columns_of)
    refusals.refuse_quoted_columns(query, logs)
    if recomputed:
        return _recomputed(query, tree, logs)
    return _incremental(query, refusals.require_incremental(query, tree), logs)


def _incremental(query: TextSpan, select: exp.Select, logs: Mapping[str, Columns]) -> Plan:
    (log,) = logs
    scope = Scope(log, select.args["from_"].this.alias_or_name, logs[log])
    outputs = outputs_of(query, select)
    refusals.require_distinct_names(columns.column_names(outputs, scope))
    aggregates = [call for call in calls(query) if call.name in functions.INCREMENTAL]
    used = columns.used_fields(query, select, scope, outputs, aggregates)
    fingerprint, naming = _fingerprint(query, used), _naming(outputs)
    whole = query.edited([*naming, *_tie_breaks(query, select)])
    if not (aggregates or select.args.get("group") or select.args.get("having")):
        return RowByRow((log,), fingerprint, whole)

    rest = query[query.find(TokenType.FROM) :]
    source = rest[: rest.find(TokenType.GROUP_BY, TokenType.HAVING)]
    group_by = rest[rest.find(TokenType.GROUP_BY) + 1 : rest.find(TokenType.HAVING)]
    keys = keys_of(group_by, outputs, select, scope)
    columns.require_grouped(select, scope, source, keys, aggregates)
    return Aggregation(
        (log,), fingerprint, whole, query, source, scope.alias, keys, aggregates, naming
    )


def _recomputed(query: TextSpan, tree: exp.Query, logs: Mapping[str, Columns]) -> Plan:
    first = tree
    while isinstance(first, exp.SetOperation):
        first = first.left
    outputs = []
    if isinstance(first, exp.Select) and first.args.get("from_"):
        outputs = outputs_of(query, first)
    refusals.require_distinct_names(o.name for o in outputs if o.name and not o.node.is_star)
    columns.require_known_names(tree, logs)
    mentioned = {token.text.lower() for token in query.tokens}
    everything = "natural" in mentioned or any(
        not isinstance(star.parent, exp.Count) for star in tree.find_all(exp.Star)
    )
    used = {
        f"{log}.{name}": str(kind)
        for log in logs
        for name, kind in logs[log].items()
        if everything or name.lower() in mentioned
    }
    whole = query.edited([*_naming(outputs), *_tie_breaks(query, tree)])
    return Recomputed(tuple(logs), _fingerprint(query, {"": "recomputed", **used}), whole)


def _naming(outputs: Sequence[Output]) -> list[Edit]:
    """Aliases for the expressions that have none, so that their names are known without Spark."""
    return [
        (output.expression.end, output.expression.end, f" AS {quote(output.name)}")
        for output in outputs
        if not output.named
        and not any(call.name in functions.GENERATORS for call in calls(output.expression))
    ]


def _tie_breaks(query: TextSpan, tree: exp.Query) -> Iterator[Edit]:
    """Ties in min_by and max_by go by position, or by value where rows are not single events."""
    over_events = set()
    for node in tree.find_all(exp.ArgMin, exp.ArgMax):
        select = node.parent_select
        source = select and select.args.get("from_")
        multiplied = select and (select.args.get("joins") or select.args.get("laterals"))
        if source and is_log(source.this) and not multiplied:
            over_events.add(offset_of(node))
    for call in calls(query):
        if call.name in ("min_by", "max_by") and len(call.arguments) >= 2:
            value, ordering = call.arguments[:2]
            by_position = not call.windowed and any(map(call.span.holds, over_events))
            ties = EVENT_ORDER if by_position else [str(value)]
            yield ordering.replaced_by(tie_broken(str(ordering), ties))


def _fingerprint(query: TextSpan, types: Mapping[str, str]) -> str:
    described = [_STATE_FORMAT, " ".join(query.words), types]
    return hashlib.sha256(json.dumps(described, sort_keys=True).encode()).hexdigest()[:32]
