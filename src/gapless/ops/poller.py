"""Calls a slow function on a background thread, so that a hung server blocks no HTTP request."""

import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from msgspec import Struct
from msgspec.structs import replace

T = TypeVar("T")

_RETRY_SECONDS = 30.0


class Observation(Struct, Generic[T], frozen=True):
    value: T | None = None
    """The last result, which is kept when a later call fails."""
    at: float | None = None
    """When that result came, in seconds since 1970."""
    error: str | None = None


class Poller(Generic[T]):
    """Makes one call at a time, so calls to a hung server do not pile up.

    It repeats the call at the interval `every`, or else calls only when it is polled. Its thread
    is a daemon, since a hung server must not keep the process from ending.
    """

    def __init__(
        self,
        name: str,
        call: Callable[[], T],
        describe: Callable[[Exception], str],
        timeout: float,
        every: float | None = None,
    ) -> None:
        self._name, self._call, self._describe = name, call, describe
        self._timeout, self._every = timeout, every
        self._last: Observation[T] = Observation()
        self._called_at: float | None = None
        self._starting, self._woken = threading.Lock(), threading.Event()
        self.thread = threading.Thread()

    @property
    def latest(self) -> Observation[T]:
        last, called_at = self._last, self._called_at
        waited = 0.0 if called_at is None else time.monotonic() - called_at
        if waited > self._timeout and not last.error:
            return replace(last, error=f"There has been no answer for {waited:,.0f} s.")
        return last

    def start(self) -> threading.Thread:
        with self._starting:
            if not self.thread.is_alive():
                self.thread = threading.Thread(target=self._run, name=self._name, daemon=True)
                self.thread.start()
            return self.thread

    def poll(self) -> T | None:
        """Make a call, or share the one under way. Returns None if it fails or times out."""
        (thread := self.start()).join(self._timeout)
        return None if thread.is_alive() or (last := self._last).error is not None else last.value

    def wake(self) -> None:
        """Call again without waiting for the interval."""
        self._woken.set()

    def stop(self) -> None:
        self._every = None
        self.wake()

    def _run(self) -> None:
        self._observe()
        while (every := self._every) is not None:
            self._woken.wait(min(every, _RETRY_SECONDS) if self._last.error else every)
            self._woken.clear()
            if self._every is not None:
                self._observe()

    def _observe(self) -> None:
        self._called_at = time.monotonic()
        try:
            self._last = Observation(self._call(), time.time())
        except Exception as error:
            self._last = replace(self._last, error=self._describe(error))
        self._called_at = None
