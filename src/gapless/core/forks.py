"""Keeps a forked child away from its parent's connections, clients, threads and locks."""

import ctypes
import os
import time
from collections.abc import Callable
from threading import RLock, get_ident
from typing import Any, Generic, TypeAlias, TypeVar
from weakref import WeakSet

T = TypeVar("T")
ProcessId: TypeAlias = tuple[int, int]

PATIENCE_SECONDS = 5.0
"""How long a fork waits for other threads to leave their `postponed` blocks."""

_depth = 0
_holders: "WeakSet[PerProcess[Any]]" = WeakSet()


def this_process() -> ProcessId:
    """Identifies this process. The pid detects a fork made in C; the depth, a reused pid."""
    return os.getpid(), _depth


def abandon(inherited: object) -> None:
    """Never run this object's destructor, not even when the interpreter exits."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))


class PerProcess(Generic[T]):
    """A value that each process creates for itself, on first use.

    A child keeps its parent's value and never uses, closes or destroys it, since that would write
    to the parent's sockets or wait for threads that the child does not have.
    """

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._values: dict[ProcessId, T] = {}
        self._locks: dict[ProcessId, RLock] = {}
        _holders.add(self)

    def get(self) -> T:
        process = this_process()
        if process not in self._values:
            with self._locks.setdefault(process, RLock()):
                if process not in self._values:
                    self._abandon_inherited()  # a fork made in C has run no hook
                    self._values[process] = self._make()
        return self._values[process]

    def peek(self) -> T | None:
        """This process's value, if it has made one."""
        return self._values.get(this_process())

    def _abandon_inherited(self) -> None:
        for value in self._values.values():
            abandon(value)


class _Postponed:
    """A block that a fork in another thread waits for, and that waits for such a fork.

    It is for state that a child cannot make anew: a module half imported, a library's own lock.
    A thread marks itself before it looks for a fork, and a fork before it looks for threads, so
    one of them always sees the other.
    """

    def __init__(self) -> None:
        self._depths: dict[int, int] = {}
        self._fork = RLock()
        self._forker: int | None = None
        self._preparations: list[Callable[[], None]] = []

    def __enter__(self) -> None:
        me = get_ident()
        self._depths[me] = depth = self._depths.get(me, 0) + 1
        if depth == 1 and self._forker not in (None, me):
            del self._depths[me]
            with self._fork:
                self._depths[me] = 1

    def __exit__(self, *_: object) -> None:
        me = get_ident()
        if (depth := self._depths.get(me, 0)) > 1:
            self._depths[me] = depth - 1
        else:
            self._depths.pop(me, None)

    def before_fork(self, prepare: Callable[[], None]) -> None:
        """Call this before each fork, once the other threads have left their blocks."""
        self._preparations.append(prepare)

    def _close(self) -> None:
        self._fork.acquire()
        self._forker = me = get_ident()
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self._depths.copy().keys() - {me} and time.monotonic() < deadline:
            time.sleep(0.001)
        for prepare in self._preparations:
            prepare()

    def _open_in_parent(self) -> None:
        self._forker = None
        self._fork.release()

    def _open_in_child(self) -> None:
        self._depths = {thread: n for thread, n in self._depths.items() if thread == get_ident()}
        self._fork, self._forker = RLock(), None


postponed = _Postponed()


def _enter_child() -> None:
    global _depth
    _depth += 1
    postponed._open_in_child()
    for holder in list(_holders):
        holder._abandon_inherited()


os.register_at_fork(
    before=postponed._close, after_in_parent=postponed._open_in_parent, after_in_child=_enter_child
)
