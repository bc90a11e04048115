"""A writer process, through the public API: `python -m tests.soak.writer FOLDER NAME SEED WORKERS`.

It runs in the project's folder until its standard input closes. It notes each acknowledged append
in FOLDER, and reads the stream back. Any error but `Unavailable` ends it.
"""

import itertools
import os
import random
import select
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import msgspec

import gapless
from gapless.client.logs.log import Log
from gapless.errors import Unavailable
from tests.soak.record import LOG, Payment

T = TypeVar("T")

_STREAMS = [f"account-{number}" for number in range(200)]  # shared, so that writers contend
_PAUSE_SECONDS = 0.1
_APPENDS_OF_A_WORKER = (20, 200)


class Writer:
    def __init__(self, log: Log, folder: Path, name: str, seed: str) -> None:
        self.chance = random.Random(f"{seed} {name}")
        self._log, self._file = log, folder / f"{name}.jsonl"

    def write(self) -> bool:
        """Makes one append, unless it is time to stop. One in doubt is repeated."""
        from events import Paid

        if select.select([sys.stdin], [], [], _PAUSE_SECONDS)[0]:
            return False
        chance = self.chance
        stream, id = chance.choice(_STREAMS), f"{chance.getrandbits(96):x}"
        events = [Paid(cents=chance.randint(-(10**6), 10**6)) for _ in range(chance.randint(1, 5))]
        last = _retrying(lambda: self._log.append(stream, events, id=id))
        version, position = last.version - len(events), last.position - len(events)
        payments = [
            Payment(f"{id}.{n}", stream, version + n, event.cents, last.partition, position + n)
            for n, event in enumerate(events, 1)
        ]
        with self._file.open("ab") as file:
            file.write(msgspec.json.Encoder().encode_lines(payments))
        self._read_back(payments)
        return True

    def _read_back(self, payments: list[Payment]) -> None:
        first = payments[0]
        read = _retrying(lambda: self._log.read(first.stream, after=first.version - 1))
        found = [(each.id, each.stream, each.version, each.event.cents) for each in read]
        expected = [(each.id, each.stream, each.version, each.cents) for each in payments]
        assert found[: len(expected)] == expected, f"Appended {expected}, and read {found}."


def _retrying(call: Callable[[], T]) -> T:
    while True:
        try:
            return call()
        except Unavailable:
            time.sleep(0.2)


def serve(log: Log, folder: Path, name: str, seed: str, workers: int) -> None:
    """Writes, and keeps so many forked workers writing, as a preloading web server does.

    A worker inherits open connections, and soon returns from here, so it closes the project too.
    """
    parent, numbers, children = Writer(log, folder, name, seed), itertools.count(1), set()
    while parent.write():
        children = {pid for pid in children if not _has_ended(pid, os.WNOHANG)}
        if len(children) < workers:
            worker = Writer(log, folder, f"{name}-worker-{next(numbers)}", seed)
            if not (pid := os.fork()):
                for _ in range(worker.chance.randint(*_APPENDS_OF_A_WORKER)):
                    worker.write()
                return
            children.add(pid)
    for pid in children:
        _has_ended(pid, 0)


def _has_ended(pid: int, options: int) -> bool:
    ended, status = os.waitpid(pid, options)
    assert not status, f"A worker ended with {os.waitstatus_to_exitcode(status)}."
    return bool(ended)


if __name__ == "__main__":
    with gapless.open() as project:
        serve(project.log(LOG), Path(sys.argv[1]), sys.argv[2], sys.argv[3], int(sys.argv[4]))
