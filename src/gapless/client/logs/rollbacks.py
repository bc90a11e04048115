"""Tells which of a block's buffered appends the user has rolled back since.

Each append leaves a mark in the user's transaction: a number that replaces the one before it, and
that a rollback restores like any other write. The mark that stands at the end names the last append
that counts, which knows the mark that it replaced, and so on back to the first.
"""

import logging
import random
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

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
        return _AsyncSession(connection.sync_session)
    return _Marks(getattr(connection, "sync_connection", None) or connection)


class _Marks(Rollbacks):
    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self._replaced: dict[int, int] = {}
        self._last_of: dict[str, int] = {}
        """The last mark of each PostgreSQL transaction, by its id."""

    def mark(self) -> int:
        mark, (rows, is_sqlite) = random.SystemRandom().randrange(1, 2**31), self._open()
        if is_sqlite:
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
        rows, is_sqlite = self._open()
        if is_sqlite:
            ends = [mark for (mark,) in rows("PRAGMA temp.user_version")]
        else:
            statuses = "".join(f", txid_status({each})" for each in self._last_of)
            [(current, *found)] = rows(f"SELECT {_SETTING}{statuses}")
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

    def _open(self) -> tuple[Callable[[str], list[Any]], bool]:
        """A session may have another connection after a rollback, so this is never kept."""
        driver = driver_connection(self._connection, flush=False)
        if hasattr(driver, "pgconn") and hasattr(driver, "__aenter__"):
            return lambda sql: rows_at_once(driver, sql), False
        return borrow(driver).rows, isinstance(driver, sqlite3.Connection)


class _AsyncSession(Rollbacks):
    """SQLAlchemy sends a savepoint only with the next awaited statement, so ask it instead."""

    def __init__(self, session: Any) -> None:
        from sqlalchemy import event

        self._session = session
        self._marked: list[Any] = []
        self._undone: list[Any] = []
        event.listen(session, "after_soft_rollback", self._note)

    def mark(self) -> int:
        session = self._session
        if not session.is_active:
            raise InvalidInput("The session's transaction has failed. Roll it back, then append.")
        self._marked.append(
            session.get_nested_transaction() or session.get_transaction() or session.begin()
        )
        return len(self._marked)

    def standing(self) -> set[int]:
        return {mark for mark, each in enumerate(self._marked, 1) if self._stands(each)}

    def close(self) -> None:
        from sqlalchemy import event

        event.remove(self._session, "after_soft_rollback", self._note)

    def _stands(self, transaction: Any) -> bool:
        return transaction is None or (
            transaction not in self._undone and self._stands(transaction.parent)
        )

    def _note(self, _: object, transaction: Any) -> None:
        self._undone.append(transaction)
