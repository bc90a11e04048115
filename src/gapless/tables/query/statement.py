"""Reads a user's SELECT, and resolves its names the same way for every database.

The language is PostgreSQL's, but names match in any letter case and may be in backticks.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import sqlglot
from sqlglot import exp
from sqlglot.errors import OptimizeError, ParseError, SqlglotError, UnsupportedError
from sqlglot.optimizer.qualify import qualify
from sqlglot.optimizer.scope import traverse_scope

from gapless.core.database import identifier
from gapless.core.limits.sql import check_text, check_tokens, check_tree
from gapless.errors import InvalidInput, did_you_mean
from gapless.tables.query.catalog import QueryTable
from gapless.tables.query.clauses import require_carried, require_no_pipes

BY_CODE_POINT = '"C"'
"""PostgreSQL's collation that SQLite calls `binary`."""


@dataclass(frozen=True)
class Statement:
    tree: exp.Query
    """All names are in lower case, every column names its table, and stars are expanded."""
    tables: dict[str, QueryTable]
    headings: dict[str, str]
    """How to print the name of a result's column."""

    def expanded(self, *, text_collation: str = "", has_inheritance: bool = False) -> exp.Query:
        """A copy of the tree, over subqueries that give each table's columns lower-case names."""
        tree = self.tree.copy()
        for node in _stored_tables(tree):
            table = self.tables[node.name]
            source = exp.table_(table.name, quoted=True)
            source.set("only", has_inheritance and bool(node.args.get("only")))
            renamed = exp.select(*_in_lower_case(table, text_collation)).from_(source)
            alias, joins = node.args.get("alias"), node.args.get("joins")
            node.replace(exp.Subquery(this=renamed, alias=alias, joins=joins))
        return tree


def to_sql(tree: exp.Query, dialect: str) -> str:
    try:
        return tree.sql(dialect, unsupported_level=sqlglot.ErrorLevel.IMMEDIATE, comments=False)
    except UnsupportedError as error:
        raise InvalidInput(
            f"The database cannot be given all of this query: {str(error).rstrip('.')}. "
            "Write the query without that."
        ) from error


def parse(text: str) -> exp.Query:
    check_text(text)
    postgres = sqlglot.Dialect.get_or_raise("postgres")
    try:
        text = _without_backticks(text)
        check_tokens(tokens := postgres.tokenize(text))
        require_no_pipes(tokens)
        trees = postgres.parser().parse(tokens, text)
    except SqlglotError as error:
        found = error.errors if isinstance(error, ParseError) else []
        where = f"near {found[0]['highlight']!r}" if found else "where a quote is never closed"
        raise InvalidInput(
            f"The query is not valid SQL {where}. A name with spaces or punctuation, or one that "
            'is a keyword, goes in "double quotes".'
        ) from error
    trees = [tree for tree in trees if tree and not isinstance(tree, exp.Semicolon)]
    tree = trees[0] if len(trees) == 1 else None
    if not isinstance(tree, exp.Query) or tree.find(exp.DML, exp.Into, exp.Lock):
        raise InvalidInput(
            "`gapless query` only reads: give it one SELECT. Tables change through events."
        )
    check_tree(tree)
    require_carried(tree)
    for node in list(tree.find_all(exp.RespectNulls)):  # both databases do that unasked
        node.replace(node.this)
    return tree


def resolve(tree: exp.Query, find_table: Callable[[str], QueryTable]) -> Statement:
    """Resolves the tree's names in place. `find_table` raises for an unknown table."""
    typed = {name.name.lower(): name.name for name in tree.find_all(exp.Identifier)}
    aliases = _name_outputs(tree)
    _keep_collations(tree)
    for name in tree.find_all(exp.Identifier):
        name.set("this", name.name.lower())
        name.set("quoted", True)
    for ordered in tree.find_all(exp.Ordered):
        if ordered.this.is_int:  # qualifying would make it a name, which two columns may share
            ordered.set("this", exp.var(ordered.this.name))
    try:
        tables = {node.name: find_table(node.name) for node in _stored_tables(tree)}
        spelled = {name.lower(): name for table in tables.values() for name in table.columns}
        _require_known_columns(tree, spelled)
        schema: dict[str, object] = {
            identifier(name): {identifier(column.lower()): "unknown" for column in table.columns}
            for name, table in tables.items()
        }
        qualify(tree, "postgres", schema=schema, validate_qualify_columns=False)
    except OptimizeError as error:
        raise InvalidInput(f"{error}. Check the query's names.") from error
    return Statement(tree, tables, typed | spelled | aliases)


def _in_lower_case(table: QueryTable, text_collation: str) -> Iterator[exp.Expr]:
    for name, declared in table.columns.items():
        column: exp.Expr = exp.column(name, quoted=True)
        if text_collation and declared == "text":
            column = exp.Collate(this=column, expression=exp.to_identifier(text_collation, True))
        yield exp.alias_(column, name.lower(), quoted=True)


def _without_backticks(text: str) -> str:
    if "`" not in text:
        return text
    for token in reversed(sqlglot.tokenize(text, "sqlite")):
        if text[token.start] == "`":
            text = text[: token.start] + identifier(token.text) + text[token.end + 1 :]
    return text


def _name_outputs(tree: exp.Query) -> dict[str, str]:
    """Gives each unnamed result an alias, and returns the heading for every alias."""
    headings = {}
    for index, output in enumerate(list(tree.selects)):
        if isinstance(output, exp.Alias):
            headings[output.alias.lower()] = output.alias
        elif not isinstance(output, exp.Column | exp.Star):
            alias = f"_gapless_{index}"
            headings[alias] = output.sql("postgres", normalize_functions="lower", comments=False)
            output.replace(exp.alias_(output, alias))
    return headings


def _keep_collations(tree: exp.Query) -> None:
    """A collation's name is not a column's, and its letter case matters to PostgreSQL."""
    for given in [collate.expression for collate in tree.find_all(exp.Collate)]:
        if isinstance(given, exp.Column | exp.Identifier | exp.Var):
            is_standard = given.name.upper() in ("C", "POSIX")
            given.replace(exp.var(BY_CODE_POINT if is_standard else given.sql("postgres")))


def _stored_tables(tree: exp.Query) -> list[exp.Table]:
    """The references to plain tables: not those to a WITH, a function or another schema."""
    found = {
        id(table): table
        for scope in traverse_scope(tree)
        for table in scope.tables
        if isinstance(table.this, exp.Identifier) and not table.db
        if table.name not in scope.cte_sources
    }
    return list(found.values())


def _require_known_columns(tree: exp.Query, columns: dict[str, str]) -> None:
    has_other_sources = tree.find(exp.Values, exp.Unnest, exp.Lateral) or any(
        table.db or not isinstance(table.this, exp.Identifier) for table in tree.find_all(exp.Table)
    )
    if has_other_sources:
        return
    defined = {
        n.name for n in tree.find_all(exp.Identifier) if not isinstance(n.parent, exp.Column)
    }
    for column in tree.find_all(exp.Column):
        if not column.is_star and column.name not in columns and column.name not in defined:
            raise InvalidInput(
                f"There is no column {column.name!r}. {did_you_mean(column.name, columns.values())}"
                + (" Text goes in 'single quotes'." if column.find_ancestor(exp.Predicate) else "")
            )
