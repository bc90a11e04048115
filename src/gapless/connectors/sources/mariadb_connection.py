"""Wraps a PyMySQL connection so that every wait has a timeout."""

import socket
import threading
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import Any

import pymysql

from gapless.connectors.sources.mariadb_url import MariadbAddress
from gapless.core.database import silence
from gapless.core.database.silence import Activity, Silence
from gapless.errors import Unavailable

_UNREACHABLE = {2003, 2006, 2013}


class WatchedConnection:
    """A connection with a watchdog thread for each statement, since PyMySQL blocks in its reads."""

    def __init__(self, address: MariadbAddress) -> None:
        self._address = address
        self._connection = self._connect()
        # It has logged in, and reads its timeouts anew for each packet.
        self._connection._read_timeout = silence.UNEXPLAINED_SECONDS
        self._connection._write_timeout = silence.UNEXPLAINED_SECONDS

    def close(self) -> None:
        self._connection.close()

    def query(self, sql: str) -> Sequence[Sequence[Any]]:
        done, given_up, quiet = threading.Event(), threading.Event(), Silence(self._activity)
        threading.Thread(target=self._watch, args=(quiet, done, given_up), daemon=True).start()
        try:
            with self._connection.cursor() as cursor:
                cursor.execute(sql)
                return list(cursor.fetchall())
        except pymysql.Error:
            if given_up.is_set():
                raise Unavailable(
                    f"{self._address} cannot be reached: {quiet}. Check that it is running."
                ) from None
            raise
        finally:
            done.set()

    def _connect(self) -> Any:
        waits = ("connect_timeout", "read_timeout", "write_timeout")
        options = self._address.pymysql_options()
        options.update(dict.fromkeys(waits, silence.SILENCE_SECONDS))
        return pymysql.connect(**options, autocommit=True)

    def _watch(self, quiet: Silence, done: threading.Event, given_up: threading.Event) -> None:
        while not done.wait(0.1):
            if quiet.is_hopeless() and not done.is_set():
                given_up.set()
                with suppress(OSError, AttributeError):  # it may have broken meanwhile
                    socket.socket.shutdown(self._connection._sock, socket.SHUT_RDWR)
                return

    def _activity(self) -> Activity:
        try:
            with closing(self._connect()) as other, other.cursor() as cursor:
                is_working = cursor.execute(
                    "SELECT 1 FROM information_schema.processlist WHERE id = %s "
                    "AND command <> 'Sleep'",
                    [self._connection.thread_id()],
                )
        except pymysql.Error as error:
            return Activity.STOPPED if error.args[0] in _UNREACHABLE else Activity.UNKNOWN
        return Activity.WORKING if is_working else Activity.STOPPED
