"""Tells which of a block's buffered appends the user has rolled back since.

Each append leaves a mark in the user's transaction: a number that replaces the one before it, and
that a rollback restores like any other write. The mark that stands at the end names the last append
that counts, which knows the mark that it replaced, and so on back to the first.
"""

import logging
import random
import sqlite3
from abc import ABC, abstractmethod
from functools import partial
from typing import Any

import psycopg

from gapless.core.database.base import Row
from gapless.core.database.borrowed import borrow, driver_connection, rows_at_once
from gapless.errors import InvalidInput

_log = logging.getLogger(__name__)
_SETTING = "current_setting('gapless.append', true)"


class Rollbacks(ABC):
    @abstractmethod
    def mark(self) -> int:
        """Notes an append at this point of the transaction, and returns its mark."""

    @abstractmethod
    def standing(self) -> set[int]:
        """The marks that have not been rolled back."""

    def close(self) -> None:  # noqa: B027
        """Stops watching."""


def watching(connection: Any) -> Rollbacks:
    if hasattr(connection, "registry") and hasattr(connection, "session_factory"):
        connection = connection()  # a scoped session
    if hasattr(connection, "sync_session"):
        return _Session(connection.sync_session)
    if hasattr(connection, "get_bind") and connection.get_bind().dialect.name == "sqlite":
        return _Session(connection)
    return _Marks(getattr(connection, "sync_connection", None) or connection)


class _Marks(Rollbacks):
    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self._replaced: dict[int, int] = {}
        self._last_of: dict[str, int] = {}
        """The last mark of each PostgreSQL transaction, by its id."""

    def mark(self) -> int:
        # A session may have another connection after a rollback, so this one is never kept.
        driver = driver_connection(self._connection, flush=False)
        mark, rows = random.SystemRandom().randrange(1, 2**31), partial(_rows, driver)
        if isinstance(driver, sqlite3.Connection):
            [(before,)] = rows("PRAGMA temp.user_version")
            rows(f"PRAGMA temp.user_version = {mark}")
        else:
            [(before, transaction, _)] = rows(
                f"SELECT {_SETTING}, txid_current()::text, "
                f"set_config('gapless.append', '{mark}', true)"
            )
            self._last_of[transaction] = mark
        self._replaced[mark] = int(before or 0)
        return mark

    def standing(self) -> set[int]:
        if not self._replaced:
            return set()
        driver = driver_connection(self._connection, flush=False)
        if isinstance(driver, sqlite3.Connection):  # borrowing it would take the write lock anew
            ends = [mark for (mark,) in sqlite3.Cursor(driver).execute("PRAGMA temp.user_version")]
        else:
            statuses = "".join(f", txid_status({each})" for each in self._last_of)
            [(current, *found)] = _rows(driver, f"SELECT {_SETTING}{statuses}")
            lasts = zip(self._last_of.values(), found, strict=True)
            if ends := [mark for mark, status in lasts if status == "committed"]:
                _log.warning(
                    "A transaction was committed inside `joining`, so its events are written in "
                    "the next one. Commit after the block."
                )
            ends.append(int(current or 0))
        standing = set()
        for mark in ends:
            while mark in self._replaced and mark not in standing:
                standing.add(mark)
                mark = self._replaced[mark]
        return standing


def _rows(driver: Any, sql: str) -> list[Row]:
    if isinstance(driver, psycopg.AsyncConnection):
        return rows_at_once(driver, sql)
    return borrow(driver).rows(sql)


class _Session(Rollbacks):
    """Follows a SQLAlchemy session's own transactions, where a mark could go astray.

    An async session sends a savepoint only with its next awaited statement. On SQLite, a mark would
    stay with a connection that the session may give back.
    """

    def __init__(self, session: Any) -> None:
        from sqlalchemy import event

        self._session = session
        self._marked: list[Any] = []
        self._committed: list[Any] = []
        event.listen(session, "after_commit", self._note)

    def mark(self) -> int:
        if not self._session.is_active:
            raise InvalidInput("The session's transaction has failed. Roll it back, then append.")
        self._marked.append(self._innermost() or self._session.begin())
        return len(self._marked)

    def standing(self) -> set[int]:
        if self._marked and not self._session.is_active:
            raise InvalidInput("The session's transaction has failed. Roll it back in the block.")
        return {mark for mark, each in enumerate(self._marked, 1) if self._stands(each)}

    def close(self) -> None:
        from sqlalchemy import event

        event.remove(self._session, "after_commit", self._note)

    def _innermost(self) -> Any:
        return self._session.get_nested_transaction() or self._session.get_transaction()

    def _stands(self, transaction: Any) -> bool:
        return transaction is None or (
            (transaction.is_active or transaction in self._committed)
            and self._stands(transaction.parent)
        )

    def _note(self, _: object) -> None:
        self._committed.append(self._innermost())
