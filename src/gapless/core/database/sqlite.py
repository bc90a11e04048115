"""SQLite: one writer at a time, and every commit on disk before it returns."""

import json
import re
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from decimal import Decimal, InvalidOperation
from functools import lru_cache, partial
from pathlib import Path

from gapless.core.database.base import Database, Names, Row, Rows, identifier, identifiers
from gapless.core.database.sqlite_pool import SqlitePool
from gapless.core.settings import MAX_CONNECTIONS
from gapless.errors import Denied, GaplessError, Rejected, Unavailable

_BUSY_SECONDS = 30
_TRANSIENT = {
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_CANTOPEN,
}


class Sqlite(Database):
    dialect = "sqlite"
    driver_error = sqlite3.Error
    for_update = ""  # BEGIN IMMEDIATE locks the whole file, so no other lock is needed
    json_pairs = "json_each($1)"
    list_tables = "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') ORDER BY name"
    now = "((julianday('now') - 2440587.5) * 86400)"
    _begin_write = "BEGIN IMMEDIATE"
    _begin_read = "BEGIN"

    def __init__(self, path: Path, max_connections: int = MAX_CONNECTIONS) -> None:
        super().__init__(partial(SqlitePool, path, max_connections))
        self.path = path
        if sqlite3.sqlite_version_info < (3, 35):  # RETURNING
            raise GaplessError(
                f"This Python has SQLite {sqlite3.sqlite_version}, and Gapless needs 3.35. Use "
                "another build of Python, or PostgreSQL."
            )

    def __str__(self) -> str:
        return f"SQLite ({self.path})"

    @property
    def in_transaction(self) -> bool:
        held = self._held.get().connection
        return bool(held and held.in_transaction)

    def _lend(self) -> AbstractContextManager[sqlite3.Connection]:
        pool: SqlitePool = self._pool.get()
        return pool.lend(self._connect)

    def _connect(self) -> sqlite3.Connection:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.translating(), ExitStack() as on_failure:
            connection = sqlite3.connect(
                self.path, _BUSY_SECONDS, isolation_level=None, check_same_thread=False
            )
            on_failure.callback(connection.close)
            connection.create_collation("decimal", _compare_decimals)
            _enter_wal(connection)
            # Without `fullfsync`, macOS leaves a commit in the drive's cache.
            connection.executescript(
                "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA cache_size = -65536"
            )
            on_failure.pop_all()
        return connection

    def _execute(
        self, connection: sqlite3.Connection, sql: str, parameters: Sequence[object]
    ) -> sqlite3.Cursor:
        if not parameters:
            return connection.execute(sql)
        values = [json.dumps(value) if isinstance(value, list) else value for value in parameters]
        return connection.execute(_with_question_marks(sql), values)

    def _translate(self, error: sqlite3.Error) -> GaplessError:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if isinstance(error, sqlite3.IntegrityError | sqlite3.DataError):
            return Rejected(f"SQLite refuses a row: {error}.")
        if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
            return Unavailable(f"{self} is locked by another process. Let it finish, or end it.")
        if code == sqlite3.SQLITE_READONLY:
            return Denied(f"{self}: {error}. Let this user write the file and its folder.")
        if code in _TRANSIENT:
            return Unavailable(f"{self}: {error}. Check that its disk has room and is writable.")
        return GaplessError(f"{self}: {error}.")

    def insert(self, table: str, columns: Names, rows: Rows, types: Names = ()) -> None:
        names, slots = identifiers(columns), ", ".join("?" * len(columns))
        with self.holding() as connection:
            connection.executemany(
                f"INSERT INTO {identifier(table)} ({names}) VALUES ({slots})", rows
            )

    def stream(self, sql: str, size: int) -> Iterator[list[Row]]:
        with self.translating():
            cursor = self.connection.execute(sql)
            while rows := cursor.fetchmany(size):
                yield rows

    def each(self, parameter: str) -> str:
        return f"(SELECT value FROM json_each({parameter}))"

    def among(self, column: str, parameter: str) -> str:
        return f"{column} IN {self.each(parameter)}"

    def for_each(self, parameter: str, columns: str, table: str, test: str) -> str:
        return f"SELECT {columns} FROM {self.each(parameter)} CROSS JOIN {table} WHERE {test}"

    def columns(self, table: str) -> dict[str, str]:
        return dict(self.rows("SELECT name, type FROM pragma_table_info($1) ORDER BY cid", table))

    def wipe_free_space(self) -> None:
        self.execute("VACUUM")
        for _ in range(4):
            [(is_busy, *_)] = self.rows("PRAGMA wal_checkpoint(TRUNCATE)")
            if not is_busy:
                return
            time.sleep(0.2)  # it does not wait for another process's checkpoint
        raise Unavailable(f"A long read keeps old pages of {self}. Let it finish, or end it.")

    def canonical_name(self, table: str) -> str:
        return table.lower()

    def adapt_ddl(self, script: str) -> str:
        return script.replace("BYTEA", "BLOB").replace(' COLLATE "C"', "")


@lru_cache(maxsize=256)
def _with_question_marks(sql: str) -> str:
    return re.sub(r"\$(\d)", r"?\1", sql)


def _enter_wal(connection: sqlite3.Connection) -> None:
    """Switches to WAL mode. New processes race for that, and the busy timeout does not apply."""
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def _compare_decimals(left: str, right: str) -> int:
    """The `decimal` collation, which SQLite's own shell has too."""
    try:
        return int(Decimal(left).compare(Decimal(right)))
    except (InvalidOperation, ValueError):
        return (left > right) - (left < right)
