"""The interface that SQLite and PostgreSQL implement."""

# ruff: noqa: B027  (an empty method is a step that SQLite does not need)

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any, ClassVar, TypeAlias

from gapless.core.forks import PerProcess, this_process
from gapless.errors import GaplessError

Row: TypeAlias = tuple[Any, ...]
Rows: TypeAlias = Iterable[Sequence[object]]
Names: TypeAlias = Sequence[str]


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def identifiers(names: Iterable[str]) -> str:
    return ", ".join(map(identifier, names))


class _Held(threading.local):
    connection: Any = None


class Database(ABC):
    """A SQL database, to which each process has its own bounded pool of connections.

    A thread holds one for a statement, or for a whole `transaction` or `snapshot`, and never two.
    So nothing may be left in a session, and a holder must not wait for another thread that needs
    one. A child that is forked inside a transaction is outside it: the parent alone ends it.

    Statements take `$1`, `$2`... as parameters. Drivers' errors become `Unavailable` (wait),
    `Rejected` (these values) or `GaplessError` (someone must act).
    """

    dialect: ClassVar[str]
    driver_error: ClassVar[type[Exception]]
    for_update: ClassVar[str]
    """Ends a SELECT whose rows must stay locked until the transaction ends."""
    now: ClassVar[str]
    """Seconds since 1970, by the database's clock."""
    json_pairs: ClassVar[str]
    """A table of the `key` and `value` of each member of the JSON object `$1`."""
    list_tables: ClassVar[str]
    """A query for the names of all tables and views, in order."""
    has_booleans: ClassVar[bool] = False
    exports_snapshots: ClassVar[bool] = False
    """Whether other processes can read the same `snapshot`."""
    _begin_write: ClassVar[str]
    _begin_read: ClassVar[str]

    def __init__(self, make_pool: Callable[[], Any]) -> None:
        self._pool = PerProcess(make_pool)
        self._held = PerProcess(_Held)

    @property
    def connection(self) -> Any:
        """The driver's connection, inside a `transaction`, a `snapshot` or `holding`."""
        if (connection := self._held.get().connection) is None:
            raise RuntimeError("A thread holds a connection only inside a transaction.")
        return connection

    def holding(self) -> AbstractContextManager[Any]:
        """Holds a connection from the pool for a block, and translates the driver's errors."""
        return _Hold(self, self.driver_error)

    def rows(self, sql: str, *parameters: object) -> list[Row]:
        with self.holding() as connection:
            return list(self._execute(connection, sql, parameters).fetchall())

    def many_rows(self, sql: str, *parameters: object) -> list[Row]:
        """The same as `rows`, but faster for a large result of numbers, text and bytes."""
        return self.rows(sql, *parameters)

    def execute(self, sql: str, *parameters: object) -> int:
        """Run a statement, and return how many rows it changed."""
        with self.holding() as connection:
            return int(self._execute(connection, sql, parameters).rowcount)

    def transaction(self, *, commit: bool = True) -> AbstractContextManager[None]:
        """A write transaction. If its commit raises `Unavailable`, the outcome is unknown."""
        return self._between(self._begin_write, "COMMIT" if commit else "ROLLBACK")

    def snapshot(self) -> AbstractContextManager[None]:
        """A read-only transaction with snapshot isolation, which blocks no writer."""
        return self._between(self._begin_read, "ROLLBACK")

    @contextmanager
    def translating(self) -> Iterator[None]:
        try:
            yield
        except self.driver_error as error:
            raise self._translate(error) from error

    @contextmanager
    def savepoint(self, *tolerated: type[GaplessError]) -> Iterator[None]:
        """An error undoes only this block. It is raised again unless it is `tolerated`."""
        self.execute("SAVEPOINT gapless")
        try:
            yield
        except tolerated:
            self.execute("ROLLBACK TO gapless")
        except BaseException:
            with suppress(GaplessError):
                self.execute("ROLLBACK TO gapless")
            raise
        self.execute("RELEASE gapless")

    def allow_pause(self, seconds: int) -> None:
        """Let this transaction be idle for so long before the server ends it."""

    def check_constraints_now(self) -> None:
        """Check deferred constraints at each statement of this transaction, where that can be."""

    def lock_schema(self) -> None:
        """Keep other migrations out until this transaction ends."""

    def lock_definitions(self, *tables: str) -> None:
        """Keep ALTER TABLE away from these tables until this transaction ends."""

    def claim_transaction(self) -> bool:
        """Prepare a user's transaction for our locks. False if a second claim could deadlock."""
        return True

    def wipe_free_space(self) -> None:
        """Remove what deleted rows have left in its files, where a client can."""

    def canonical_name(self, table: str) -> str:
        """The same text for all the spellings that name one table."""
        return table

    def adapt_ddl(self, script: str) -> str:
        """A migration that was written for PostgreSQL, in this database's words."""
        return script

    def migrating(self) -> AbstractContextManager[None]:
        """Surrounds a migration. Gapless's own tables must exist from then on."""
        return nullcontext()

    @contextmanager
    def _between(self, begin: str, end: str) -> Iterator[None]:
        owner = this_process()
        with _Hold(self, translated=()):
            self.execute(begin)
            try:
                yield
                if this_process() == owner:
                    self.execute(end)
            except BaseException:
                if this_process() == owner:
                    with suppress(GaplessError):  # the database may have rolled back by itself
                        self.execute("ROLLBACK")
                raise

    @property
    def has_durable_writing_ctes(self) -> bool:
        """Whether `WITH ... UPDATE` works, and is durable outside a `transaction`."""
        return False

    @property
    @abstractmethod
    def in_transaction(self) -> bool: ...

    def close(self) -> None:
        """Close this process's connections. One that is in use is closed when it is returned."""
        if pool := self._pool.peek():
            pool.close()

    @abstractmethod
    def _lend(self) -> AbstractContextManager[Any]:
        """A connection from the pool. It goes back only in the process that took it."""

    @abstractmethod
    def _execute(self, connection: Any, sql: str, parameters: Sequence[object]) -> Any: ...

    @abstractmethod
    def _translate(self, error: Any) -> GaplessError: ...

    @abstractmethod
    def insert(self, table: str, columns: Names, rows: Rows, types: Names = ()) -> None:
        """Bulk-insert rows. With their PostgreSQL `types`, COPY can use its binary format."""

    @abstractmethod
    def stream(self, sql: str, size: int) -> Iterator[list[Row]]:
        """Yields a large result in batches of `size` rows. Call it inside `snapshot`."""

    @abstractmethod
    def each(self, parameter: str) -> str:
        """A table of the texts in a list parameter, with the one column `value`."""

    @abstractmethod
    def among(self, column: str, parameter: str) -> str:
        """A test for the texts in a list parameter, which the column's index serves."""

    @abstractmethod
    def for_each(self, parameter: str, columns: str, table: str, test: str) -> str:
        """A query that searches the table's index once for each `value` in a list parameter."""

    @abstractmethod
    def columns(self, table: str) -> dict[str, str]:
        """A table's columns and their types; nothing if there is no such table."""


class _Hold:
    """Borrows a connection unless the thread has one. A generator here would slow appends."""

    def __init__(self, database: Database, translated: type[Exception] | tuple[()]) -> None:
        self._database, self._translated, self._held = database, translated, database._held.get()
        self._loan = database._lend() if self._held.connection is None else None

    def __enter__(self) -> Any:
        if self._loan:
            self._held.connection = self._loan.__enter__()
        return self._held.connection

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        try:
            if isinstance(error, self._translated):
                raise self._database._translate(error) from error
        finally:
            if self._loan:
                self._held.connection = None
                self._loan.__exit__(None, None, None)
