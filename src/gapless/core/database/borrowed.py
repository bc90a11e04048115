"""A user's open transaction, as a `Database`. It is never begun, committed or closed here."""

import asyncio
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path
from typing import Any

import psycopg
from psycopg.pq import ExecStatus, TransactionStatus
from psycopg.rows import tuple_row

from gapless.core.database.base import Database, Names, Row, Rows, identifier, identifiers
from gapless.core.database.postgres import Postgres
from gapless.core.database.sqlite import Sqlite
from gapless.errors import InvalidInput

_NO_TRANSACTION = "The connection is in autocommit mode. Begin a transaction, then join it."
_ROWS_PER_INSERT = 500


def driver_connection(given: Any, *, flush: bool = True) -> Any:
    """The driver's connection, also from under a SQLAlchemy session or connection."""
    if not type(given).__module__.startswith("sqlalchemy") and not hasattr(given, "get_bind"):
        return given
    if hasattr(given, "flush"):
        if flush:
            given.flush()  # its rows must be locked before ours, or two writers could deadlock
        given = given.connection()
    if not given.in_transaction():
        given.begin()
    return given.connection.driver_connection


def borrow(connection: Any, loop: asyncio.AbstractEventLoop | None = None) -> Database:
    """Wraps a connection. An async one runs on `loop`, and must be called from another thread."""
    if isinstance(connection, sqlite3.Connection):
        return _BorrowedSqlite(connection)
    if not isinstance(connection, psycopg.AsyncConnection if loop else psycopg.Connection):
        kind = type(connection)
        raise InvalidInput(
            f"A {kind.__module__}.{kind.__name__} cannot be joined. Use psycopg 3 or sqlite3, "
            "directly or under SQLAlchemy (postgresql+psycopg://), and `async with` if it is async."
        )
    if connection.autocommit and connection.info.transaction_status == TransactionStatus.IDLE:
        raise InvalidInput(_NO_TRANSACTION)
    return _BorrowedPostgres(connection, loop)


def rows_at_once(connection: psycopg.AsyncConnection[Any], sql: str) -> list[Row]:
    """Runs a short statement on an async connection without awaiting. Its values are text."""
    if connection.lock.locked():
        raise InvalidInput("Another task is using this connection. Append when it has finished.")
    if connection.info.transaction_status == TransactionStatus.IDLE:
        if connection.autocommit:
            raise InvalidInput(_NO_TRANSACTION)
        level = connection.isolation_level
        isolation = f"ISOLATION LEVEL {level.name.replace('_', ' ')}" if level else ""
        sql = f"BEGIN {isolation} {'READ ONLY' * bool(connection.read_only)}; {sql}"
    with _BorrowedPostgres(connection, None).holding():
        result = connection.pgconn.exec_(sql.encode())
        if result.status != ExecStatus.TUPLES_OK:
            raise psycopg.errors.error_from_result(result)
    values = (result.get_value(0, column) for column in range(result.nfields))
    return [tuple(value and value.decode() for value in values)]


class _BorrowedSqlite(Sqlite):
    def __init__(self, connection: sqlite3.Connection) -> None:
        super().__init__(Path("the joined connection"))
        if not connection.in_transaction:
            if connection.isolation_level is None or getattr(connection, "autocommit", 0) is True:
                raise InvalidInput(_NO_TRANSACTION)
            with self.translating():  # sqlite3 would begin one only at the first write
                connection.execute("BEGIN IMMEDIATE")
        self._cursor = connection.cursor()
        self._cursor.row_factory = None

    def _lend(self) -> AbstractContextManager[Any]:
        return nullcontext(self._cursor)


@dataclass(frozen=True)
class _Result:
    rowcount: int
    rows: list[Row]

    def fetchall(self) -> list[Row]:
        return self.rows


class _BorrowedPostgres(Postgres):
    """The connection's row factory, cursor class and session stay the user's own."""

    def __init__(self, connection: Any, loop: asyncio.AbstractEventLoop | None) -> None:
        super().__init__("", 1)
        self._server.options |= {"host": connection.info.host, "dbname": connection.info.dbname}
        self._borrowed, self._loop, self._keeps_sessions = connection, loop, False

    @contextmanager
    def migrating(self) -> Iterator[None]:
        yield

    def claim_transaction(self) -> bool:
        if self.rows("SELECT current_setting('gapless.joined', true)") == [("yes",)]:
            return False
        self.rows(  # writers that wait for a partition outlast a transaction that idles on it
            "SELECT set_config('gapless.joined', 'yes', true), "
            "set_config('lock_timeout', '30s', true), "
            "set_config('idle_in_transaction_session_timeout', '20s', true)"
        )
        return True

    def _lend(self) -> AbstractContextManager[Any]:
        return nullcontext(self._borrowed)

    def _execute(self, connection: Any, sql: str, parameters: Sequence[object]) -> _Result:
        if self._loop:
            running = self._execute_on_loop(connection, sql, parameters)
            return asyncio.run_coroutine_threadsafe(running, self._loop).result()
        with psycopg.RawCursor(connection, row_factory=tuple_row) as cursor:
            cursor.execute(sql.encode(), parameters or None)
            return _Result(cursor.rowcount, cursor.fetchall() if cursor.description else [])

    def many_rows(self, sql: str, *parameters: object) -> list[Row]:
        return self.rows(sql, *parameters)

    @staticmethod
    async def _execute_on_loop(connection: Any, sql: str, parameters: Sequence[object]) -> _Result:
        async with psycopg.AsyncRawCursor(connection, row_factory=tuple_row) as cursor:
            await cursor.execute(sql.encode(), parameters or None)
            return _Result(cursor.rowcount, await cursor.fetchall() if cursor.description else [])

    def insert(self, table: str, columns: Names, rows: Rows, types: Names = ()) -> None:
        into, remaining = f"{identifier(table)} ({identifiers(columns)})", iter(rows)
        while chunk := list(islice(remaining, _ROWS_PER_INSERT)):
            numbers = count(1)
            slots = (f"({', '.join(f'${next(numbers)}' for _ in row)})" for row in chunk)
            values = [value for row in chunk for value in row]
            self.execute(f"INSERT INTO {into} VALUES {', '.join(slots)}", *values)
