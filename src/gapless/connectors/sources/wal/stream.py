"""Reads a replication slot over PostgreSQL's streaming protocol, in batches of bounded size."""

import selectors
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from struct import Struct as Packed

import psycopg
from psycopg.errors import error_from_result
from psycopg.pq import ExecStatus

from gapless.connectors.sources.postgres import SESSION
from gapless.connectors.sources.wal.pgoutput import Change, Decoder, lsn_text
from gapless.connectors.sources.wal.slot import Slot
from gapless.core.database.postgres_server import PostgresServer, message_of
from gapless.core.database.silence import Silence
from gapless.errors import GaplessError, Unavailable

BATCH_CHANGES, BATCH_BYTES = 20_000, 8_000_000
HEARTBEAT_SECONDS = 2.0
_LINGER_SECONDS = 0.005
_DATA, _KEEPALIVE = b"wk"
_HEADER_BYTES = 25
_lsn = Packed("!Q").unpack_from
_status = Packed("!cQQQq?").pack
_IN_USE, _UNDEFINED = "55006", "42704"


class Stream:
    """One replication connection. A thread answers the server while the owner is busy."""

    def __init__(self, slot: Slot, lsn: int) -> None:
        self._slot, self._decoder = slot, Decoder(lsn)
        self.lsn = lsn
        """Every transaction that committed before this has been returned by `read`."""
        self._server = PostgresServer(slot.url)
        self._server.options["replication"] = "database"
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._silence: Silence | None = None
        with ExitStack() as resources:
            self._connection = resources.enter_context(self._connected())
            self._pgconn, self._pid = self._connection.pgconn, self._connection.info.backend_pid
            self._selector = resources.enter_context(selectors.DefaultSelector())
            self._selector.register(self._pgconn.socket, selectors.EVENT_READ)
            with self._translating():
                self._start(lsn)
            heartbeat = threading.Thread(target=self._beat, name="wal heartbeat", daemon=True)
            heartbeat.start()
            resources.callback(heartbeat.join)
            resources.callback(self._closed.set)
            self.close = resources.pop_all().close

    def read(self, seconds: float, until: int | None = None) -> list[Change]:
        """Waits so long for changes. It takes none of a transaction that commits after `until`."""
        decoder, size = self._decoder, 0
        deadline = time.monotonic() + seconds
        with self._lock, self._translating():
            while len(decoder.changes) < BATCH_CHANGES and size < BATCH_BYTES:
                if until is not None and decoder.lsn >= until:
                    break
                length, data = self._pgconn.get_copy_data(1)
                if length > 0:
                    size += length
                    self._take(bytes(data))
                elif length < 0:
                    raise self._error(self._result())
                elif not self._wait(_LINGER_SECONDS if decoder.changes else seconds, deadline):
                    break
        changes, decoder.changes, self.lsn = decoder.changes, [], decoder.lsn
        return changes

    def acknowledge(self, lsn: int) -> None:
        """Lets the server discard what committed before this."""
        with self._lock, self._translating():
            self._send(flushed=lsn)

    def ask_position(self) -> None:
        """Has the server say how far it has read, even if none of that was for us."""
        with self._lock, self._translating():
            self._send(flushed=0, wants_reply=True)

    def _take(self, message: bytes) -> None:
        decoder = self._decoder
        if message[0] == _DATA:
            decoder.decode(_lsn(message, 1)[0], message[_HEADER_BYTES:])
        elif message[0] == _KEEPALIVE:
            if decoder.transaction is None:
                decoder.lsn = max(decoder.lsn, _lsn(message, 1)[0])
            # A server that shuts down waits until all is flushed or, if no flush is reported,
            # received. So a held source does not keep it from stopping.
            self._send(flushed=0)

    def _send(self, flushed: int, wants_reply: bool = False) -> None:
        self._pgconn.put_copy_data(_status(b"r", self._decoder.lsn, flushed, 0, 0, wants_reply))
        self._pgconn.flush()

    def _wait(self, seconds: float, deadline: float) -> bool:
        if (left := deadline - time.monotonic()) < 0:
            return False
        if self._selector.select(min(seconds, left)):
            self._silence = None
            self._pgconn.consume_input()
            return True
        self._silence = self._silence or Silence(lambda: self._slot.activity(self._pid))
        if self._silence.is_hopeless():
            raise psycopg.OperationalError(str(self._silence))
        return False

    def _beat(self) -> None:
        while not self._closed.wait(HEARTBEAT_SECONDS):
            with suppress(GaplessError):  # the next read meets it too
                self.ask_position()

    @contextmanager
    def _connected(self) -> Iterator[psycopg.Connection[tuple[object, ...]]]:
        try:
            connection = self._server.connect()
        except Unavailable as error:
            if "start walsender" in str(error) or "start WAL sender" in str(error):
                raise self._slot.needs_replication() from error
            raise
        try:
            yield connection
        finally:
            connection.close()

    def _start(self, lsn: int) -> None:
        self._connection.execute(f"{SESSION}; SET statement_timeout = 0")
        name = self._slot.name
        self._pgconn.send_query(
            f"START_REPLICATION SLOT {name} LOGICAL {lsn_text(lsn)} "
            f"(proto_version '1', publication_names '{name}')".encode()
        )
        self._pgconn.flush()
        if (result := self._result()) is None or result.status != ExecStatus.COPY_BOTH:
            raise self._error(result)

    def _result(self) -> psycopg.pq.abc.PGresult | None:
        while self._pgconn.is_busy():
            self._wait(1.0, time.monotonic() + 1.0)
        return self._pgconn.get_result()

    def _error(self, result: psycopg.pq.abc.PGresult | None) -> Exception:
        if result is None or result.status != ExecStatus.FATAL_ERROR:
            return psycopg.OperationalError("it has ended the replication")
        error = error_from_result(result)
        text = f"{self._server}: {message_of(error)}."
        if error.sqlstate == _IN_USE:
            return Unavailable(f"{text} It is free once that process ends or times out.")
        if error.sqlstate == _UNDEFINED and "publication" in text:
            self._connection.close()
            self._slot.drop()  # it can never get past a change from when there was no publication
            return Unavailable(f"{text} The slot is created again.")
        return error

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            raise self._server.unreachable(error) from error
