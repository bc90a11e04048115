"""Asks one question again and again, so that no request ever waits for a server."""

import logging
import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from msgspec import Struct

from gapless.errors import GaplessError

T = TypeVar("T")

_log = logging.getLogger(__name__)
_RETRY_SECONDS = 30.0


class Observation(Struct, Generic[T], frozen=True):
    value: T | None = None
    """The last answer, which stays when a later try fails."""
    at: float | None = None
    """When it came, in seconds since 1970."""
    error: str | None = None


class Poller(threading.Thread, Generic[T]):
    """A daemon, since a frozen server must not keep the command from ending."""

    def __init__(self, name: str, ask: Callable[[], T], every: float, patience: float) -> None:
        super().__init__(name=name, daemon=True)
        self._ask, self._every, self._patience = ask, every, patience
        self._last: Observation[T] = Observation()
        self._asked_at: float | None = None
        self._woken, self._has_ended = threading.Event(), False

    @property
    def reading(self) -> Observation[T]:
        last, asked_at = self._last, self._asked_at
        waited = 0.0 if asked_at is None else time.monotonic() - asked_at
        if waited > self._patience and not last.error:
            return Observation(
                last.value, last.at, f"There has been no answer for {waited:,.0f} s."
            )
        return last

    def wake(self) -> None:
        """Ask again without waiting for the interval."""
        self._woken.set()

    def end(self) -> None:
        self._has_ended = True
        self.wake()

    def run(self) -> None:
        while not self._has_ended:
            self._asked_at = time.monotonic()
            try:
                self._last = Observation(self._ask(), time.time())
            except Exception as error:
                self._last = Observation(self._last.value, self._last.at, described(error))
            self._asked_at = None
            self._woken.wait(min(self._every, _RETRY_SECONDS) if self._last.error else self._every)
            self._woken.clear()


def described(error: Exception) -> str:
    """Only our own messages are known to hold no secret."""
    if isinstance(error, GaplessError):
        return str(error)
    _log.debug("The error in full:", exc_info=error)
    return f"An unexpected {type(error).__name__}. `gapless ui --verbose` prints it in full."
