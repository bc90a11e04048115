"""Keeps a forked child away from its parent's connections, clients, threads and locks."""

import os
from collections.abc import Callable
from threading import RLock
from typing import Generic, TypeAlias, TypeVar

T = TypeVar("T")
ProcessId: TypeAlias = tuple[int, int]

_depth = 0


def _count_fork() -> None:
    global _depth
    _depth += 1


os.register_at_fork(after_in_child=_count_fork)


def this_process() -> ProcessId:
    """The process id notices a fork made in C, and the depth an ancestor's id that is reused."""
    return os.getpid(), _depth


class PerProcess(Generic[T]):
    """A value that each process makes for itself, when it first asks for it.

    A child keeps its parent's value and never uses or closes it, since that would write to the
    parent's sockets or wait for threads that the child does not have.
    """

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._values: dict[ProcessId, T] = {}
        self._locks: dict[ProcessId, RLock] = {}

    def get(self) -> T:
        process = this_process()
        if process not in self._values:
            with self._locks.setdefault(process, RLock()):
                if process not in self._values:
                    self._values[process] = self._make()
        return self._values[process]

    def peek(self) -> T | None:
        """This process's value, if it has made one."""
        return self._values.get(this_process())
