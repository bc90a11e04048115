"""Distinguishes a dead connection from a slow statement.

A proxy can acknowledge TCP and pass nothing on, so keepalives see nothing. A fixed timeout would
end an index build. So after a silence the server is asked, over a new connection, whether the
session is active.
"""

import time
from collections.abc import Callable
from enum import Enum, auto

SILENCE_SECONDS = 10.0
"""How long a statement may be silent before the server is asked, and between two questions."""
UNEXPLAINED_SECONDS = 600.0
"""How long it may be silent where the server cannot say, or the driver cannot ask."""


class Activity(Enum):
    WORKING = auto()
    STOPPED = auto()
    """The session waits for the client, or is gone, or the server takes no connections."""
    UNKNOWN = auto()


class Silence:
    """One stretch of time in which a connection has neither sent nor received."""

    def __init__(self, ask: Callable[[], Activity]) -> None:
        self._ask = ask
        self._began = self._explained_at = time.monotonic()
        self._ask_at = self._began + SILENCE_SECONDS
        self._has_stopped = False

    def is_hopeless(self) -> bool:
        """Whether the connection is dead. Call it often; it asks the server only at intervals."""
        if time.monotonic() < self._ask_at:
            return False
        if self._has_stopped:
            return True
        activity, now = self._ask(), time.monotonic()
        if activity is Activity.WORKING:
            self._explained_at = now
        # A statement may have ended just now, so its answer gets a moment to arrive.
        self._has_stopped = activity is Activity.STOPPED
        self._ask_at = now + SILENCE_SECONDS / (2 if self._has_stopped else 1)
        return now - self._explained_at > UNEXPLAINED_SECONDS

    def __str__(self) -> str:
        return (
            f"the connection was silent for {time.monotonic() - self._began:.0f} s, and the "
            "server showed no work on it"
        )
