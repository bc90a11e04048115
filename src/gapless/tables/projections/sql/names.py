"""Resolves the names in a query: its logs, the columns that it reads and those that it gives."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from sqlglot import exp
from sqlglot.tokenizer_core import TokenType

from gapless.errors import InvalidInput, did_you_mean
from gapless.schema.types import ArrayType, Columns, StructType, Type
from gapless.tables.projections.sql.source import TextSpan, offset_of
from gapless.tables.projections.views import LATEST, View


def views_of(tree: exp.Query, is_table: Callable[[str], bool]) -> list[tuple[exp.Table, View]]:
    """What each name after a FROM or a JOIN stands for, in the order of the text."""
    views = []
    for table in sorted(tree.find_all(exp.Table), key=offset_of):
        is_latest = table.db.lower() == LATEST[:-1] and not table.catalog
        if (table.db and not is_latest) or not isinstance(table.this, exp.Identifier):
            raise InvalidInput(
                f"{table.sql('spark')} is not a log. A projection reads logs and other projections "
                "by their plain names, or latest.LOG; bring a file in with `gapless import`."
            )
        if is_latest or is_input(table):
            views.append((table, View.named(LATEST * is_latest + table.name, is_table)))
    if not views:
        raise InvalidInput("The query reads no log. Name one after FROM.")
    return views


def is_input(source: exp.Expr) -> bool:
    """Whether this is a table that no WITH in scope defines."""
    child = source
    while parent := child.parent:
        visible = parent.ctes if isinstance(parent, exp.Query) and child.arg_key != "with_" else []
        if isinstance(parent, exp.With):
            visible = parent.expressions[: None if parent.recursive else child.index]
        if any(cte.alias.lower() == source.name.lower() for cte in visible):
            return False
        child = parent
    return isinstance(source, exp.Table)


@dataclass(frozen=True)
class QueryField:
    """A log's column, or a field nested in one, spelled as the schema spells it."""

    path: tuple[str, ...]
    type: Type


@dataclass(frozen=True)
class Scope:
    """The one log that a SELECT reads."""

    log: str
    alias: str
    columns: Columns

    def path(self, column: exp.Column) -> list[str]:
        parts = [part.name for part in column.parts]
        qualified = len(parts) > 1 and parts[0].lower() == self.alias.lower()
        if qualified and (self.has(parts[1]) or not self.has(parts[0])):
            return parts[1:]
        return parts

    def has(self, name: str) -> bool:
        return _spelling(name, self.columns) is not None

    def resolve(self, column: exp.Column) -> QueryField:
        found = QueryField((), StructType(self.columns))
        for name in self.path(column)[: -1 if column.is_star else None]:
            found = self._field(found, name)
        return found

    def _field(self, parent: QueryField, name: str) -> QueryField:
        holder = parent.type.element if isinstance(parent.type, ArrayType) else parent.type
        fields = holder.fields if isinstance(holder, StructType) else {}
        if (spelled := _spelling(name, fields)) is None:
            dotted = ".".join(parent.path)
            owner = f"{dotted!r} has no field" if dotted else f"Log {self.log!r} has no column"
            hint = did_you_mean(name, fields) if fields else f"It is of type {parent.type}."
            raise InvalidInput(f"{owner} {name!r}. {hint}")
        found = fields[spelled] if holder is parent.type else ArrayType(fields[spelled])
        return QueryField((*parent.path, spelled), found)


@dataclass(frozen=True)
class Output:
    """One item of the SELECT list."""

    expression: TextSpan
    """The expression without its alias."""
    node: exp.Expr
    name: str
    named: bool
    """Whether Spark gives it that name too. If not, it is named after its text."""


def outputs_of(query: TextSpan, select: exp.Select) -> list[Output]:
    items = query[query.find(TokenType.SELECT) + 1 :]
    if items.tokens and items.tokens[0].token_type == TokenType.HINT:
        items = items[1:]
    if items.starts_with("DISTINCT") or items.starts_with("ALL"):
        items = items[1:]
    spans = items[: items.find(TokenType.FROM)].split()
    if not spans or len(spans) != len(select.expressions):
        raise InvalidInput(
            "The SELECT list cannot be read. Look for a stray comma, and put any column that is "
            "named like a keyword in `backticks`."
        )
    return [_output(span, node) for span, node in zip(spans, select.expressions, strict=True)]


def _output(span: TextSpan, node: exp.Expr) -> Output:
    if isinstance(node, exp.Alias):
        expression = span[: -2 if span[-2:].starts_with("AS") else -1]
        return Output(expression, node.this.unnest(), node.alias, named=True)
    node = node.unnest()
    if isinstance(node, exp.Column | exp.Star | exp.Aliases):
        return Output(span, node, node.name, named=True)
    if isinstance(node, exp.Dot) and isinstance(node.expression, exp.Identifier):
        return Output(span, node, node.name, named=True)
    return Output(span, node, _tidy(span), named=False)


def _tidy(span: TextSpan) -> str:
    """The text with uniform spacing, so that reformatting a query renames no column."""
    name = ""
    for token, word in zip(span.tokens, span.words, strict=True):
        is_call = word == "(" and name[-1:].isalnum()
        joined = not name or name[-1] in "([." or word in (")", "[", "]", ",", ".") or is_call
        name += ("" if joined else " ") + (token.text if word.startswith("`") else word)
    return name


def _spelling(name: str, known: Iterable[str]) -> str | None:
    return next((each for each in known if each.lower() == name.lower()), None)
