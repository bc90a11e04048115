"""A semaphore that serves its waiters in order."""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from gapless.core.forks import this_process
from gapless.errors import Unavailable

WAIT_SECONDS = 30.0
"""How long a call waits for a free connection."""


class FairSemaphore:
    """A FIFO semaphore. With `threading.Semaphore`, a busy thread can starve the others."""

    def __init__(self, count: int) -> None:
        self._count = self._free = count
        self._lock, self._owner = threading.Lock(), this_process()
        self._waiting: deque[threading.Event] = deque()

    @contextmanager
    def turn(self, database: object = None) -> Iterator[None]:
        self.take(database)
        try:
            yield
        finally:
            if this_process() == self._owner:
                self.give()

    def take(self, database: object = None) -> None:
        """Acquire it. The wait times out only if it is for a connection to a `database`."""
        if not self._take(None if database is None else WAIT_SECONDS):
            raise exhausted(database, self._count)

    def _take(self, timeout: float | None) -> bool:
        with self._lock:
            if self._free:
                self._free -= 1
                return True
            self._waiting.append(called := threading.Event())
        is_served = False
        try:
            is_served = called.wait(timeout)
        finally:
            if not is_served:
                self._withdraw(called)
        return is_served

    def _withdraw(self, called: threading.Event) -> None:
        with self._lock:
            if not called.is_set():
                self._waiting.remove(called)
                return
        self.give()

    def give(self) -> None:
        with self._lock:
            if self._waiting:
                self._waiting.popleft().set()
            else:
                self._free += 1


def exhausted(database: object, size: int) -> Unavailable:
    return Unavailable(
        f"{database}: no connection became free in {WAIT_SECONDS:g} s, with max_connections = "
        f"{size}. Look for a long transaction, or raise that setting in gapless.toml."
    )
