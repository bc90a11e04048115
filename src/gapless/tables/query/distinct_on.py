"""Rewrites `DISTINCT ON` for SQLite, which lacks it. sqlglot's own rewriting loses the order."""

from sqlglot import exp

from gapless.errors import InvalidInput

_RANK = "_gapless_rank"


def rewrite_distinct_on(tree: exp.Query) -> None:
    """Ranks each group's rows in a subquery, and then sorts and limits the first of each."""
    for select in reversed(list(tree.find_all(exp.Select))):  # inner queries come first
        if (distinct := select.args.get("distinct")) and (on := distinct.args.get("on")):
            _rewrite(select, on.expressions)


def _rewrite(select: exp.Select, groups: list[exp.Expr]) -> None:
    if select.is_star:
        raise InvalidInput("On SQLite, this DISTINCT ON cannot have a *. Name the columns.")
    outputs = select.selects
    orders = [
        _spelled_out(each, outputs)
        for each in (select.args.get("order") or exp.Order()).expressions
    ]
    rank = exp.Window(
        this=exp.RowNumber(),
        partition_by=[_spelled_out(each, outputs) for each in groups],
        order=exp.Order(expressions=[each.copy() for each in orders]) if orders else None,
    )
    columns = {f"_gapless_output_{n}": each.unalias().copy() for n, each in enumerate(outputs)}
    named = [
        exp.alias_(exp.column(name), each.alias_or_name or name, quoted=True)
        for name, each in zip(columns, outputs, strict=True)
    ]
    for n, ordered in enumerate(orders):
        columns[f"_gapless_order_{n}"] = ordered.this
        ordered.set("this", exp.column(f"_gapless_order_{n}"))
    inner = exp.select(*(exp.alias_(e, name) for name, e in (columns | {_RANK: rank}).items()))
    for clause in ("from_", "joins", "where", "group", "having", "windows"):
        inner.set(clause, select.args.pop(clause, None))
    select.set("distinct", None)
    select.set("expressions", named)
    select.set("from_", exp.From(this=inner.subquery(copy=False)))
    select.set("where", exp.Where(this=exp.column(_RANK).eq(1)))
    select.set("order", exp.Order(expressions=orders) if orders else None)


def _spelled_out(node: exp.Expr, outputs: list[exp.Expr]) -> exp.Expr:
    """A copy that has the outputs in place of their aliases and positions, as a window needs."""
    named = {output.alias_or_name: output for output in outputs}
    numbered = {str(number): output for number, output in enumerate(outputs, 1)}

    def resolved(each: exp.Expr) -> exp.Expr:
        if isinstance(each, exp.Var) and each.name.isdecimal():
            if each.name not in numbered:
                raise InvalidInput(f"ORDER BY {each.name} names no column. Count from 1.")
            return numbered[each.name].unalias().copy()
        is_alias = isinstance(each, exp.Column) and not each.table and each.name in named
        return named[each.name].unalias().copy() if is_alias else each

    return node.transform(resolved)
