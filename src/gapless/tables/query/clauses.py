"""The clauses that a query may have. Any other is refused, so that none is ever dropped.

sqlglot reads the clauses of many databases in every dialect, and leaves out some of those that it
cannot write. A clause is listed here only if it reaches the database, or is rewritten exactly.
"""

from collections.abc import Iterable

from sqlglot import exp
from sqlglot.tokenizer_core import Token, TokenType

from gapless.errors import InvalidInput

_OF_ANY_QUERY = "with_ order limit offset"
_CARRIED: dict[type[exp.Expr], str] = {
    exp.Select: f"{_OF_ANY_QUERY} expressions distinct from_ joins where group having windows "
    "qualify",
    exp.Subquery: f"{_OF_ANY_QUERY} this alias joins",
    exp.SetOperation: f"{_OF_ANY_QUERY} this expression distinct",
    exp.With: "expressions recursive search cycle",
    exp.CTE: "this alias materialized",
    exp.Table: "this db catalog alias joins only ordinality rows_from sample",
    exp.Values: "expressions alias order limit offset",
    exp.Lateral: "this alias ordinality cross_apply",
    exp.Join: "this on using side kind method",
    exp.Group: "expressions grouping_sets cube rollup all",
    exp.Order: "this expressions",
    exp.Ordered: "this desc nulls_first",
    exp.Limit: "this expression offset",
    exp.Offset: "this expression",
    exp.LimitOptions: "rows with_ties",
    exp.Window: "this partition_by order spec alias over",
    exp.Star: "except_ replace rename ilike",
    exp.Column: "this table db catalog",
    exp.Cast: "this to format",
}
_OF_A_PLAIN_TABLE = "this alias joins only"
"""A subquery takes the place of a read model's name, and keeps only these."""
_NAMES = {
    **dict.fromkeys(("version", "system_time", "when"), "Time travel (AS OF)"),
    "sample": "TABLESAMPLE",
    "pivots": "PIVOT or UNPIVOT",
    "hints": "A table hint",
    "laterals": "LATERAL VIEW",
    "safe": "TRY_CAST",
    "kind": "SELECT AS",
    "limit_options": "PERCENT or WITH TIES after LIMIT",
    **{name: f"{name.upper()} BY" for name in ("sort", "cluster", "distribute", "connect")},
}


def require_carried(tree: exp.Query) -> None:
    """Refuses a clause that neither database would be given."""
    for node in tree.walk():
        carried = next((names for kind, names in _CARRIED.items() if isinstance(node, kind)), "")
        if isinstance(node, exp.Table) and isinstance(node.this, exp.Identifier) and not node.db:
            carried = _OF_A_PLAIN_TABLE
        for clause, value in node.args.items() if carried else ():
            if value and clause not in carried.split():
                raise _unsupported(_name(node, clause))
        # Its rewriting would apply these first.
        if node.args.get("qualify") and any(map(node.args.get, ("distinct", "limit", "offset"))):
            raise _unsupported("QUALIFY beside DISTINCT, LIMIT or OFFSET")


def require_no_pipes(tokens: Iterable[Token]) -> None:
    """Refuses pipe syntax, whose steps the parser merges into one SELECT in any order."""
    if any(token.token_type == TokenType.PIPE_GT for token in tokens):
        raise _unsupported("The pipe operator |>")


def require_on_sqlite(tree: exp.Query) -> None:
    """Refuses what PostgreSQL is given, and the rewriting for SQLite would lose."""
    for node in tree.walk():
        if lost := _lost_on_sqlite(node):
            raise InvalidInput(
                f"{lost} is not supported on SQLite. Write the query without it, or keep the "
                "read models in PostgreSQL."
            )


def _unsupported(what: str) -> InvalidInput:
    return InvalidInput(f"{what} is not supported in a query. Write the query without it.")


def _name(node: exp.Expr, clause: str) -> str:
    if clause == "expressions":
        return f"{node.key.upper()} BY"
    return _NAMES.get(clause) or clause.strip("_").replace("_", " ").upper()


def _lost_on_sqlite(node: exp.Expr) -> str | None:
    match node:
        case exp.LimitOptions() if node.args.get("with_ties"):
            return "WITH TIES"
        case exp.TimestampTrunc() | exp.DateTrunc() if node.args.get("zone"):
            return "A time zone in date_trunc"
        case exp.GroupConcat() if node.find(exp.Distinct) and node.text("separator") != ",":
            return "string_agg(DISTINCT ...) with another separator than a comma"
        case exp.Escape(this=exp.ILike()) if node.text("expression").isupper():
            return "A capital letter as the ESCAPE of ILIKE"
        case exp.Cast() if node.to.expressions and not node.to.is_type("decimal", "varchar"):
            return f"A cast to {node.to.sql('postgres')}"
    return None
