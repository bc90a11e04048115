"""Every Kafka client of the process is made and closed here, and never by the garbage collector.

The collector runs on whichever thread allocates, and that includes the thread on which librdkafka
completes an admin client's futures. Destroying the client there aborts the process. In a forked
child, destroying one waits for threads that the child does not have. So each client has a reference
that Python does not know of, which only its own process gives up, once it has closed the client.
"""

import atexit
import ctypes
import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self

from confluent_kafka import KafkaException, Producer

from gapless.core.forks import PerProcess, this_process
from gapless.errors import GaplessError

_log = logging.getLogger(__name__)
CLOSE_SECONDS = 10.0


class _Native:
    """confluent-kafka's client. It is closed on a thread of its own, so a wait for that can end."""

    def __init__(self, client: Any) -> None:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(client))
        self.client, self.process = client, this_process()
        self.is_exiting = False
        self.closed = threading.Event()
        self._closing = threading.Lock()
        _open.get().add(self)

    def start_closing(self, *, is_forgotten: bool = False) -> None:
        if self.process != this_process() or not self._closing.acquire(blocking=False):
            return
        closer = threading.Thread(
            target=self._close, args=[is_forgotten], name="gapless-close", daemon=True
        )
        try:
            closer.start()
        except RuntimeError:  # from 3.12 on, Python starts no thread while it exits
            if is_forgotten:
                self._closing.release()
            else:
                self._close(is_forgotten)

    def _close(self, is_forgotten: bool) -> None:
        client = self.client
        if is_forgotten:
            _log.debug("Closing a Kafka %s that its owner left open.", type(client).__name__)
        try:
            if isinstance(client, Producer):
                purge(client)  # or closing would wait for Kafka to take every record
            client.__exit__(None, None, None)
        except (Exception, SystemExit) as error:  # from a callback
            _log.debug("Closing a Kafka client: %r", error)
        else:
            ctypes.pythonapi.Py_DecRef(ctypes.py_object(client))
        finally:
            _open.get().discard(self)
            self.closed.set()


_open: PerProcess[set[_Native]] = PerProcess(set)


class Closing:
    """Gives a class with a `close` method its `with` statement."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        raise NotImplementedError


class Client(Closing):
    """A Producer, Consumer or AdminClient, with that class's methods. Its owner closes it."""

    def __init__(self, kind: Callable[[dict[str, Any]], Any], settings: dict[str, Any]) -> None:
        self._native = _Native(kind(settings))

    def __del__(self) -> None:
        if native := vars(self).get("_native"):
            native.start_closing(is_forgotten=True)

    def __getattr__(self, name: str) -> Any:
        native = self._native
        if native.process != this_process():
            raise GaplessError(
                "This Kafka client is the parent process's. Make one after the fork."
            )
        if native.is_exiting:
            raise SystemExit  # which ends a daemon thread without a traceback
        return getattr(native.client, name)

    def close(self) -> None:
        """A producer drops what it has not delivered. In a forked child, this does nothing."""
        native = self._native
        native.start_closing()
        if native.process == this_process() and not native.closed.wait(CLOSE_SECONDS):
            _log.debug("A Kafka client is still closing in the background.")


def purge(producer: Any) -> None:
    """Fail every record that is not acknowledged yet, and call its delivery callback.

    librdkafka keeps a request that is partly sent until `socket.timeout.ms` is over, and then
    queues its records again. So one purge is not enough.
    """
    while producer.__len__():
        producer.purge()
        with suppress(KafkaException):
            producer.poll(0.01)


def count() -> int:
    """How many clients this process has open."""
    return len(_open.get())


class _AtExit:
    """Closes all clients when Python frees it: after every exit handler, as any may use Kafka."""

    def __del__(self) -> None:
        natives, deadline = list(_open.get()), time.monotonic() + CLOSE_SECONDS
        for native in natives:
            native.is_exiting = True
        for native in natives:
            native.start_closing()
        for native in natives:
            native.closed.wait(max(0.0, deadline - time.monotonic()))


atexit.register(id, _AtExit())
