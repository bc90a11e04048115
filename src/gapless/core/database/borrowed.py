"""A user's open transaction, as a `Database`. It is never begun, committed or closed here."""

import asyncio
import sqlite3
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from gapless.core.database.base import Database
from gapless.core.database.borrowed_postgres import NO_TRANSACTION, borrow_postgres
from gapless.core.database.sqlite import Sqlite
from gapless.errors import InvalidInput


def driver_connection(given: Any) -> Any:
    """The driver's connection, also from under a SQLAlchemy session or connection."""
    if not type(given).__module__.startswith("sqlalchemy") and not hasattr(given, "get_bind"):
        return given
    if hasattr(given, "flush"):
        given.flush()  # its rows must be locked before ours, or two writers could deadlock
        given = given.connection()
    if not given.in_transaction():
        given.begin()
    return given.connection.driver_connection


def borrow(connection: Any, loop: asyncio.AbstractEventLoop | None = None) -> Database:
    """An async connection's statements run on `loop`, and its caller must be on another thread."""
    if isinstance(connection, sqlite3.Connection):
        return _BorrowedSqlite(connection)
    return borrow_postgres(connection, loop)


class _BorrowedSqlite(Sqlite):
    def __init__(self, connection: sqlite3.Connection) -> None:
        super().__init__(Path("the joined connection"))
        if not connection.in_transaction:
            if connection.isolation_level is None or getattr(connection, "autocommit", 0) is True:
                raise InvalidInput(NO_TRANSACTION)
            with self.translating():  # sqlite3 would begin one only at the first write
                connection.execute("BEGIN IMMEDIATE")
        self._cursor = connection.cursor()
        self._cursor.row_factory = None

    def _lend(self) -> AbstractContextManager[Any]:
        return nullcontext(self._cursor)
