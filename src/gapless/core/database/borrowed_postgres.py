"""A user's psycopg connection, whose row factory, cursor class and session are the user's own."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import count, islice
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus
from psycopg.rows import tuple_row

from gapless.core.database.base import Database, Names, Row, Rows, identifier, identifiers
from gapless.core.database.postgres import Postgres
from gapless.errors import InvalidInput

NO_TRANSACTION = "The connection is in autocommit mode. Begin a transaction, then join it."
_ROWS_PER_INSERT = 500


def borrow_postgres(connection: Any, loop: asyncio.AbstractEventLoop | None) -> Database:
    if not isinstance(connection, psycopg.AsyncConnection if loop else psycopg.Connection):
        kind = type(connection)
        raise InvalidInput(
            f"A {kind.__module__}.{kind.__name__} cannot be joined. Use psycopg 3 or sqlite3, "
            "directly or under SQLAlchemy (postgresql+psycopg://), and `async with` if it is async."
        )
    if connection.autocommit and connection.info.transaction_status == TransactionStatus.IDLE:
        raise InvalidInput(NO_TRANSACTION)
    return _BorrowedPostgres(connection, loop)


@dataclass(frozen=True)
class _Result:
    rowcount: int
    rows: list[Row]

    def fetchall(self) -> list[Row]:
        return self.rows


class _BorrowedPostgres(Postgres):
    def __init__(self, connection: Any, loop: asyncio.AbstractEventLoop | None) -> None:
        super().__init__("", 1)
        self._server.options |= {"host": connection.info.host, "dbname": connection.info.dbname}
        self._borrowed, self._loop = connection, loop

    @property
    def connection(self) -> Any:
        return self._borrowed

    @property
    def in_transaction(self) -> bool:
        return bool(self._borrowed.info.transaction_status != TransactionStatus.IDLE)

    @property
    def has_durable_writing_ctes(self) -> bool:
        return False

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
            marks = (f"({', '.join(f'${next(numbers)}' for _ in row)})" for row in chunk)
            values = [value for row in chunk for value in row]
            self.execute(f"INSERT INTO {into} VALUES {', '.join(marks)}", *values)
