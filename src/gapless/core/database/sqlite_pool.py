"""One process's connections to a SQLite file. None of them crosses a fork.

SQLite keeps one record for each file of the locks that its process holds. A child inherits that
record and not the locks, so even a new connection of the child would go unseen by other processes,
which could delete the WAL under its commits. So a fork waits for the connections in use and closes
them all, and a child that has inherited one all the same refuses that file.
"""

import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from weakref import WeakValueDictionary

from gapless.core.fair_semaphore import FairSemaphore
from gapless.core.forks import PerProcess, postponed, this_process
from gapless.errors import GaplessError

_FIRST_PROCESS = this_process()


class SqlitePool:
    def __init__(self, path: Path, size: int) -> None:
        self._path, self._turns, self._owner = path, FairSemaphore(size), this_process()
        self._idle: list[sqlite3.Connection] = []
        self._lent: dict[sqlite3.Connection, bool] = {}
        """The connections in use, and whether each may be reused."""
        _pools.get()[id(self)] = self

    @contextmanager
    def lend(self, connect: Callable[[], sqlite3.Connection]) -> Iterator[sqlite3.Connection]:
        with postponed:
            self._turns.take(f"SQLite ({self._path})")
            connection = None
            try:
                connection = self._take_idle()
                if connection is None:
                    _refuse_if_inherited(self._path)
                    connection = connect()
                self._lent[connection] = True
                yield connection
            finally:
                if this_process() == self._owner:
                    self._take_back(connection)

    def close(self) -> None:
        with postponed:
            for connection in self._lent.copy():
                self._lent[connection] = False
            self.close_idle()

    def close_idle(self) -> None:
        while connection := self._take_idle():
            with suppress(sqlite3.Error):
                connection.close()

    def _take_idle(self) -> sqlite3.Connection | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def _take_back(self, connection: sqlite3.Connection | None) -> None:
        try:
            with suppress(sqlite3.Error):  # a consumer's handler may have closed it
                if connection and self._lent.pop(connection) and not connection.in_transaction:
                    self._idle.append(connection)
                elif connection:
                    connection.close()
        finally:
            self._turns.give()


def _open_files() -> dict[int, os.stat_result]:
    """The open files by descriptor. In a child that has just begun, they are all inherited."""
    files = {}
    with suppress(OSError):
        for entry in Path("/dev/fd").iterdir() if this_process() != _FIRST_PROCESS else ():
            with suppress(OSError):
                files[int(entry.name)] = os.fstat(int(entry.name))
    return files


_pools: PerProcess[WeakValueDictionary[int, SqlitePool]] = PerProcess(WeakValueDictionary)
_inherited = PerProcess(_open_files)


def _refuse_if_inherited(path: Path) -> None:
    inherited = _inherited.get()
    for descriptor, then in inherited.copy().items():
        if not _is_same(then, path):
            continue
        if _is_same(then, descriptor):
            raise GaplessError(
                f"This process was forked while a connection to {path} was open, and SQLite could "
                "lose its writes. Fork outside a transaction, and close your own connections to "
                "that file first; or open the project after the fork, or use PostgreSQL."
            )
        inherited.pop(descriptor, None)  # it was closed, and a new connection may get its number


def _is_same(then: os.stat_result, file: Path | int) -> bool:
    try:
        return os.path.samestat(then, os.fstat(file) if isinstance(file, int) else file.stat())
    except OSError:
        return False


def _close_idle() -> None:
    for reference in _pools.get().valuerefs():  # a copy, as another thread may add one
        if pool := reference():
            pool.close_idle()


postponed.before_fork(_close_idle)
os.register_at_fork(after_in_child=_inherited.get)
