"""File locks. The kernel drops one when its holder ends, so none is ever left stale."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from gapless.core.forks import postponed

_open: set[IO[bytes]] = set()


@contextmanager
def holding(path: Path, *, shared: bool = False) -> Iterator[IO[bytes]]:
    """Wait for the lock. It lasts until every copy of the file's descriptor is closed.

    A program that is given the descriptor shares the lock. A forked child does not.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with postponed:
        _open.add(file := path.open("ab"))
    try:
        fcntl.flock(file, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
        yield file
    finally:
        with postponed:
            _open.discard(file)
            file.close()


def is_held(path: Path, *, shared: bool = False) -> bool:
    """Whether anyone holds the lock alone or, with `shared`, at all.

    A probe for shared holders looks like a holder itself, so those probes must take turns.
    """
    try:
        with postponed, path.open("rb") as file:
            fcntl.flock(file, (fcntl.LOCK_EX if shared else fcntl.LOCK_SH) | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True
    return False


def _release_inherited() -> None:
    """Releases a child's inherited locks. The descriptors stay valid, so files can be closed."""
    while _open:
        nothing = os.open(os.devnull, os.O_WRONLY)
        os.dup2(nothing, _open.pop().fileno(), inheritable=False)
        os.close(nothing)


os.register_at_fork(after_in_child=_release_inherited)
