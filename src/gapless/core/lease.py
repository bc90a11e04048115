"""Shares a job's partitions among the processes that run it.

A lease only saves work. Two processes may hold one partition for a moment, or for as long as one
of them is frozen; the compare-and-set of each job keeps that harmless.
"""

import os
import socket
import threading
import time
from contextlib import suppress
from functools import partial
from uuid import uuid4

import psutil

from gapless.core.forks import PerProcess
from gapless.core.notes import Note, Notes
from gapless.errors import GaplessError

LEASE_SECONDS = 10.0
_STUCK_SECONDS = 300.0
"""A holder that has not asked for its share for this long lets its lease expire."""


class Lease:
    """A share of a job. A forked child is another holder, and cannot end its parent's share."""

    def __init__(self, notes: Notes, job: str) -> None:
        self._holder = PerProcess(partial(_Holder, notes, job))

    def share(self, partitions: int) -> list[int]:
        """Join the job, and return the partitions that fall to this holder now. May be none."""
        return self._holder.get().share(partitions)

    def resign(self) -> None:
        self._holder.get().resign()


class _Holder:
    """One process's membership. A heartbeat thread renews its note, as a step may take long."""

    def __init__(self, notes: Notes, job: str) -> None:
        self._notes, self._job = notes, job
        self._me = f"{socket.gethostname()} {os.getpid()} {uuid4().hex[:8]}"
        self._renewing: threading.Thread | None = None
        self._asked_at = 0.0
        self._resigned = threading.Event()

    def share(self, partitions: int) -> list[int]:
        self._asked_at = time.monotonic()
        everyone = holders(self._notes, self._job)
        if self._me not in everyone:
            self._join()
            everyone = sorted({*everyone, self._me})
        return list(range(everyone.index(self._me), partitions, len(everyone)))

    def resign(self) -> None:
        if self._renewing:
            self._resigned.set()
            self._renewing.join()
            self._renewing = None
            self._notes.drop(_kind(self._job), self._me)

    def _join(self) -> None:
        for holder, note in self._notes.all(_kind(self._job)).items():
            if not _is_alive(holder, note):
                self._notes.drop(_kind(self._job), holder)
        self._notes.put(_kind(self._job), self._me, "")
        if not self._renewing:
            self._resigned.clear()
            self._renewing = threading.Thread(target=self._renew, name="lease", daemon=True)
            self._renewing.start()

    def _renew(self) -> None:
        while not self._resigned.wait(LEASE_SECONDS / 3):
            with suppress(
                GaplessError
            ):  # the holder's next step meets the error too, and reports it
                if time.monotonic() < self._asked_at + _STUCK_SECONDS:
                    self._notes.put(_kind(self._job), self._me, "")


def holders(notes: Notes, job: str) -> list[str]:
    """Who runs a job now, each as `HOST PID TOKEN`."""
    return [holder for holder, note in notes.all(_kind(job)).items() if _is_alive(holder, note)]


def _kind(job: str) -> str:
    return f"lease {job}"


def _is_alive(holder: str, note: Note) -> bool:
    """Whether a lease is valid. That of a dead process on this machine ends at once."""
    host, process, _ = holder.rsplit(" ", 2)
    is_gone = host == socket.gethostname() and not psutil.pid_exists(int(process))
    return note.age < LEASE_SECONDS and not is_gone
