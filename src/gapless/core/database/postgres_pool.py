"""One process's connections to a PostgreSQL server, in psycopg's pool.

That pool connects in the background and keeps trying, while our callers want the server's refusal
at once. And when one connection breaks, the idle ones have most likely broken too. Both are met
in one way: the pool is closed, and the next call opens another.
"""

import logging
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import copy
from typing import Any, cast

from psycopg_pool import ConnectionPool, PoolClosed, PoolTimeout

from gapless.core import fair_semaphore
from gapless.core.database.postgres_connection import Connection, is_full
from gapless.core.database.postgres_server import PostgresServer
from gapless.core.forks import this_process
from gapless.errors import GaplessError, Unavailable

IDLE_SECONDS = 3.0
"""Each time that a connection has been spare for so long, one is closed. The last one stays."""
_NAME = "gapless-pool"


def _is_about_another_pool(record: logging.LogRecord) -> bool:
    """Filters out psycopg's logs about our pool, whose errors are all raised to a caller."""
    return not any(
        isinstance(each, Connection) or str(each).startswith(_NAME) for each in record.args or ()
    )


logging.getLogger("psycopg.pool").addFilter(_is_about_another_pool)


class PostgresPool:
    def __init__(self, server: PostgresServer, size: int) -> None:
        self._server, self._size = server, size
        self._lock = threading.Lock()
        self._current: _Pool | None = None

    @contextmanager
    def lend(self) -> Iterator[Connection]:
        pool, connection = self._take()
        try:
            yield connection
        finally:
            if this_process() == pool.owner:
                if connection.closed:
                    pool.close(timeout=0)
                pool.putconn(connection)

    def close(self) -> None:
        if pool := self._current:
            pool.close(timeout=0)

    def _take(self) -> tuple["_Pool", Connection]:
        deadline = time.monotonic() + fair_semaphore.WAIT_SECONDS
        while True:
            with self._lock:
                if self._current is None or self._current.closed or self._current.has_failed:
                    self._current = _Pool(self._server, self._size)
                pool = self._current
            try:
                connection = pool.getconn(deadline - time.monotonic())
            except PoolClosed:
                if pool.has_failed and (refusal := pool.connector.refusal):
                    raise copy(refusal) from refusal.__cause__
            except PoolTimeout:
                if pool.connector.is_connecting and pool.get_stats()["pool_size"] == 1:
                    raise Unavailable(
                        f"{self._server} cannot be reached: no connection was made in "
                        f"{fair_semaphore.WAIT_SECONDS:g} s. Check that it is running."
                    ) from None
                raise fair_semaphore.exhausted(self._server, self._size) from pool.connector.refusal
            else:
                if not pool.min_size:  # from the start, it would open two for the first caller
                    pool.resize(1, self._size)
                return pool, connection


class _Connector:
    """Replaces the pool's connection class, to keep the error that the pool would drop."""

    def __init__(self, server: PostgresServer) -> None:
        self._server = server
        self.refusal: GaplessError | None = None
        self.is_connecting = False

    def connect(self, *_: object) -> Connection:
        self.is_connecting = True
        try:
            return self._server.connect()
        except GaplessError as error:
            self.refusal = error
            raise
        except Exception as error:
            self.refusal = GaplessError(f"{self._server}: connecting raised {error!r}.")
            raise
        finally:
            self.is_connecting = False


class _Pool(ConnectionPool[Connection]):
    def __init__(self, server: PostgresServer, size: int) -> None:
        self.owner, self.connector, self.has_failed = this_process(), _Connector(server), False
        super().__init__(
            connection_class=cast(Any, self.connector),
            name=_NAME,
            min_size=0,
            max_size=size,
            max_idle=IDLE_SECONDS,
            reconnect_timeout=-1,  # one attempt
            num_workers=1,
            open=True,
        )

    def reconnect_failed(self) -> None:
        """Closes the pool, unless the server is only full and there are connections to share."""
        cause = self.connector.refusal and self.connector.refusal.__cause__
        if not (cause and is_full(cause) and self.get_stats()["pool_size"]):
            self.has_failed = True
            # This is the pool's own thread, which `close` joins.
            threading.Thread(target=self.close, args=(0,), name=_NAME, daemon=True).start()

    def __del__(self, is_exiting: Any = sys.is_finalizing, pid: Any = os.getpid) -> None:
        """Skips clean-up at exit and in a forked child, where psycopg's threads are gone."""
        if not is_exiting() and pid() == self.owner[0]:
            with suppress(RuntimeError):  # the collector may run on one of those threads
                super().__del__()
