"""PostgreSQL, through psycopg."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

import psycopg

from gapless.core.database.base import Database, Names, Row, Rows, identifier, identifiers
from gapless.core.database.postgres_connection import GUARDS
from gapless.core.database.postgres_pool import PostgresPool
from gapless.core.database.postgres_server import PostgresServer, message_of, own_tables
from gapless.errors import Denied, GaplessError, InvalidInput, Rejected, Unavailable

_BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED"
_ABOUT_VALUES = ("22", "23", "54", "P0")  # data, constraints, size limits, a trigger's RAISE
_TRANSIENT = ("08", "25", "40", "53", "55P03", "57", "58")
_INSUFFICIENT_PRIVILEGE, _READ_ONLY, _NO_TABLE = "42501", "25006", "42P01"
_OLDEST = 13
_SCHEMA_LOCK = int.from_bytes(b"gapless")


class Postgres(Database):
    dialect = "postgres"
    driver_error = psycopg.Error
    for_update = "FOR UPDATE"
    now = "extract(epoch FROM clock_timestamp())::float8"
    json_pairs = "json_each_text($1::json)"
    list_tables = (
        "SELECT relname FROM pg_class WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND relnamespace "
        "= (SELECT oid FROM pg_namespace WHERE nspname = current_schema()) ORDER BY relname"
    )
    has_booleans = exports_snapshots = True
    _begin_write = _BEGIN
    _begin_read = (
        "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; "
        "SET LOCAL idle_in_transaction_session_timeout = 0; SET LOCAL extra_float_digits = 3"
    )

    def __init__(self, url: str, max_connections: int, *, existing: bool = False) -> None:
        self._server = PostgresServer(url, existing=existing)
        super().__init__(partial(PostgresPool, self._server, max_connections))
        self._keeps_sessions: bool | None = None

    def __str__(self) -> str:
        return str(self._server)

    @property
    def in_transaction(self) -> bool:
        held = self._held.get().connection
        return bool(held and held.info.transaction_status != psycopg.pq.TransactionStatus.IDLE)

    @property
    def has_durable_writing_ctes(self) -> bool:
        """False behind a pooler, where only a `transaction` is sure to be durable."""
        if self._keeps_sessions is None:
            with self.holding() as connection:
                self._keeps_sessions = bool(connection.keeps_session)
        return self._keeps_sessions

    @contextmanager
    def migrating(self) -> Iterator[None]:
        with self.holding() as connection:
            if (version := connection.info.server_version // 10_000) < _OLDEST:
                raise InvalidInput(
                    f"{self} is version {version}, and Gapless keeps its tables in version "
                    f"{_OLDEST} or later. Upgrade it."
                )
            self._server.require_restored(connection)
            yield
            self._server.tables = own_tables(connection)

    def _lend(self) -> AbstractContextManager[Any]:
        pool: PostgresPool = self._pool.get()
        return pool.lend()

    def _execute(self, connection: Any, sql: str, parameters: Sequence[object]) -> Any:
        # Statements without parameters may name tables whose columns change: never prepare them.
        prepare = None if parameters else False
        self._keeps_sessions = connection.keeps_session
        if sql is _BEGIN and not connection.keeps_session:
            sql += f"; {GUARDS.format(local=True)}"
        return connection.reused_cursor.execute(sql, parameters or None, prepare=prepare)

    def many_rows(self, sql: str, *parameters: object) -> list[Row]:
        with self.holding() as connection:
            return list(connection.execute(sql, parameters, binary=True).fetchall())

    def _translate(self, error: psycopg.Error) -> GaplessError:
        connection, state, text = (
            self._held.get().connection,
            error.sqlstate or "",
            message_of(error),
        )
        if connection is None or connection.closed:
            return self._server.unreachable(error)
        if state == _INSUFFICIENT_PRIVILEGE:
            user = connection.info.user
            return Denied(f"{self}: {text}. A grant is missing: give it to the role {user}.")
        if state == _READ_ONLY:
            self.close()  # after a failover, a new connection finds the new primary
            return Unavailable(f"{self}: {text}. Check that its URL names the primary.")
        for table in self._server.tables if state == _NO_TABLE else ():
            if f'"{table}"' in text:
                self.close()  # a restore in place: new connections wait for its end
                return self._server.lacks(f"the table {table}")
        if state.startswith(_ABOUT_VALUES) or isinstance(error, psycopg.DataError):
            return Rejected(f"PostgreSQL refuses a row: {text}.")
        return (Unavailable if state.startswith(_TRANSIENT) else GaplessError)(f"{self}: {text}.")

    def insert(self, table: str, columns: Names, rows: Rows, types: Names = ()) -> None:
        with self._copy(table, columns, "binary" if types else "text") as copy:
            if types:
                copy.set_types(types)
            for row in rows:
                copy.write_row(row)

    def copy_csv(self, table: str, columns: Names, blocks: Iterable[memoryview]) -> None:
        with self._copy(table, columns, "csv") as copy:
            for block in blocks:
                copy.write(block)

    @contextmanager
    def _copy(self, table: str, columns: Names, format: str) -> Iterator[psycopg.Copy]:
        sql = f"COPY {identifier(table)} ({identifiers(columns)}) FROM STDIN (FORMAT {format})"
        with self.holding() as connection, connection.cursor().copy(sql) as copy:
            yield copy

    def stream(self, sql: str, size: int) -> Iterator[list[Row]]:
        self.execute(f"DECLARE gapless_stream NO SCROLL CURSOR FOR {sql}")
        while rows := self.rows(f"FETCH {size} FROM gapless_stream"):
            yield rows
        self.execute("CLOSE gapless_stream")

    def each(self, parameter: str) -> str:
        return f"(SELECT unnest({parameter}::text[]) AS value)"

    def among(self, column: str, parameter: str) -> str:
        return f"{column} = ANY ({parameter}::text[])"

    def for_each(self, parameter: str, columns: str, table: str, test: str) -> str:
        found = f"SELECT {columns} FROM {table} WHERE {test} ORDER BY 1 OFFSET 0"
        return f"SELECT {columns} FROM {self.each(parameter)} wanted, LATERAL ({found}) found"

    def columns(self, table: str) -> dict[str, str]:
        select = (
            "SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute "
            "WHERE attrelid = to_regclass(quote_ident(current_schema()) || '.' || $1) "
            "AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
        )
        return dict(self.rows(select, identifier(table)))

    def lock_schema(self) -> None:
        self.rows("SELECT pg_advisory_xact_lock($1)", _SCHEMA_LOCK)

    def lock_definitions(self, *tables: str) -> None:
        self.execute(f"LOCK TABLE {', '.join(tables)} IN ROW EXCLUSIVE MODE")

    def allow_pause(self, seconds: int) -> None:
        self.execute(f"SET LOCAL idle_in_transaction_session_timeout = '{seconds:d}s'")

    def check_constraints_now(self) -> None:
        self.execute("SET CONSTRAINTS ALL IMMEDIATE")
