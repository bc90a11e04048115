"""Runs a query against the read models, read-only, and streams its rows as Python values."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from sqlglot import exp

from gapless.core.database import Database, connect
from gapless.core.database.sqlite import Sqlite
from gapless.errors import InvalidInput
from gapless.tables.query import functions
from gapless.tables.query.catalog import ValueKind, find_table
from gapless.tables.query.clauses import require_on_sqlite
from gapless.tables.query.distinct_on import rewrite_distinct_on
from gapless.tables.query.exact import make_exact
from gapless.tables.query.parameters import bind
from gapless.tables.query.statement import Statement, parse, resolve, to_sql

_PAGE = 2000
_QUERY_MISTAKES = ("0A", "21", "22", "25006", "3F", "42", "54")  # classes of SQLSTATE
_POSTGRES_KINDS = {
    **dict.fromkeys(("int2", "int4", "int8"), ValueKind.BIGINT),
    **dict.fromkeys(("float4", "float8"), ValueKind.FLOAT),
    "numeric": ValueKind.DECIMAL,
    "bool": ValueKind.BOOLEAN,
    "timestamptz": ValueKind.TIMESTAMP,
    "date": ValueKind.DATE,
}


class JsonText(str):
    """A nested value, as JSON text."""


@dataclass(frozen=True)
class Result:
    columns: list[str]
    rows: Iterator[Sequence[object]]
    kinds: Sequence[ValueKind] = ()
    """What is known of the columns' types without their values."""


@contextmanager
def read(url: str, sql: str, parameters: Sequence[object] = ()) -> Iterator[Result]:
    """The query's result as of one moment. Its rows can be taken until the block ends."""
    tree = parse(sql)
    values, database = bind(tree, parameters), connect(url)
    run = _on_postgres
    if isinstance(database, Sqlite):
        run = _on_sqlite
        if not database.path.exists():
            database = Sqlite(Path(":memory:"))  # just as empty, and reading creates no file
    try:
        with closing(database), database.snapshot():
            statement = resolve(tree, partial(find_table, database))
            with database.translating(), run(database, statement, values) as result:
                first = list(islice(result.rows, 1))  # most errors come before any output
                columns = [statement.headings.get(name, name) for name in result.columns]
                yield Result(columns, chain(first, result.rows), result.kinds)
    except RecursionError:  # exact arithmetic on SQLite nests a call for each operator
        raise _refused("an expression nests too deep") from None


@contextmanager
def _on_sqlite(database: Database, statement: Statement, values: list[object]) -> Iterator[Result]:
    connection = database.connection
    failures = functions.register(connection)
    connection.execute("PRAGMA query_only = ON")
    connection.execute("PRAGMA case_sensitive_like = ON")
    require_on_sqlite(statement.tree)
    kinds = make_exact(statement)
    named = {str(number): value for number, value in enumerate(values, 1)}
    try:
        with closing(connection.execute(_sqlite_sql(statement), named)) as cursor:
            names = [column[0] for column in cursor.description]
            if len(kinds) != len(names):  # a star over a table function
                kinds = [ValueKind.OTHER] * len(names)
            yield Result(names, _decoded(cursor, [_FROM_SQLITE.get(kind) for kind in kinds]), kinds)
    except database.driver_error as error:
        code = getattr(error, "sqlite_errorname", "SQLITE_ERROR")
        if failures or code in ("SQLITE_ERROR", "SQLITE_ERROR_MISSING_COLLSEQ", "SQLITE_MISMATCH"):
            raise _refused(failures[0] if failures else str(error)) from error
        raise


def _sqlite_sql(statement: Statement) -> str:
    rewrite_distinct_on(tree := statement.expanded())
    for alias in (values.args.get("alias") for values in tree.find_all(exp.Values)):
        if alias and alias.columns and alias.columns[0].name == "_col_0":  # made by qualify
            alias.set("columns", None)
    # In SQLite, an unknown name in double quotes would be a string.
    for column in [c for c in tree.find_all(exp.Column) if not (c.table or c.is_star)]:
        column.set("this", exp.var("`" + column.name.replace("`", "``") + "`"))
    return to_sql(tree, "sqlite")


@contextmanager
def _on_postgres(
    database: Database, statement: Statement, values: list[object]
) -> Iterator[Result]:
    from psycopg import Error
    from psycopg.postgres import types
    from psycopg.types.string import TextLoader

    connection = database.connection
    connection.adapters.register_loader("jsonb", TextLoader)
    fetch = partial(connection.execute, f"FETCH {_PAGE} FROM result", prepare=False)
    try:
        # Text sorts by code point, as in SQLite and Spark.
        tree = statement.expanded(text_collation="C", has_inheritance=True)
        declare = f"DECLARE result NO SCROLL CURSOR FOR {to_sql(tree, 'postgres')}"
        connection.execute(declare, values or None)
        first = fetch()
        rows = chain(first.fetchall(), chain.from_iterable(iter(lambda: fetch().fetchall(), [])))
        nested = (types["json"].oid, types["jsonb"].oid)
        decoders = [JsonText if each.type_code in nested else None for each in first.description]
        by_oid = {types[name].oid: kind for name, kind in _POSTGRES_KINDS.items()}
        kinds = [by_oid.get(each.type_code, ValueKind.OTHER) for each in first.description]
        yield Result([column.name for column in first.description], _decoded(rows, decoders), kinds)
    except Error as error:
        if (error.sqlstate or "").startswith(_QUERY_MISTAKES):
            raise _refused(error.diag.message_primary or str(error)) from error
        raise


def _decoded(
    rows: Iterator[Sequence[Any]], decoders: Sequence[Callable[[Any], object] | None]
) -> Iterator[Sequence[object]]:
    for row in rows:
        yield [
            value if value is None or decode is None else decode(value)
            for value, decode in zip(row, decoders, strict=True)
        ]


def _refused(reason: str) -> InvalidInput:
    return InvalidInput(f"The database cannot answer this: {reason}. Correct the query.")


def _or_as_stored(decode: Callable[[Any], object]) -> Callable[[Any], object]:
    """Makes a decoder lenient, since SQLite lets a CASE or a UNION mix kinds in one column."""

    def lenient(value: object) -> object:
        try:
            return decode(value)
        except (ValueError, TypeError, ArithmeticError):
            return value

    return lenient


_FROM_SQLITE: dict[ValueKind, Callable[[Any], object]] = {
    ValueKind.DECIMAL: _or_as_stored(lambda text: Decimal(str(text))),
    ValueKind.TIMESTAMP: _or_as_stored(lambda t: datetime.fromisoformat(t).replace(tzinfo=UTC)),
    ValueKind.DATE: _or_as_stored(date.fromisoformat),
    ValueKind.FLOAT: _or_as_stored(float),
    ValueKind.BOOLEAN: lambda value: bool(value) if value in (0, 1) else value,
    ValueKind.JSON: JsonText,
}
