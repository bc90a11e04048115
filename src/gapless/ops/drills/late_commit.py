"""An append commits after a later one, and another rolls back."""

import logging
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from gapless.core.database import Database
from gapless.core.events import partition_of
from gapless.ops.drills.kit.deployment import Deployment, appends_of
from gapless.ops.drills.kit.postgres import LocalPostgres
from gapless.ops.drills.kit.record import STREAMS, AppendRecord, Event
from gapless.ops.drills.kit.report import DrillReport, Fact
from gapless.ops.drills.kit.stage import Stage, wait_for

_log = logging.getLogger(__name__)
_EACH = 100
_GAP_SECONDS = 2.0
"""How long the patient reader waits at a gap before it takes the gap for a rollback."""
_LEFT, _RIGHT = ([stream for stream in STREAMS if partition_of(stream, 2) == p] for p in (0, 1))
_OUTBOX = "CREATE TABLE outbox (id bigserial PRIMARY KEY, number bigint, stream text)"


def run(stage: Stage) -> DrillReport:
    with LocalPostgres() as postgres:
        kafka = {"bootstrap.servers": stage.cluster().bootstrap}
        with Deployment(stage, "late_commit", kafka, store_url=postgres.url()) as gapless:
            return _play(gapless)


def _play(gapless: Deployment) -> DrillReport:
    database, record = gapless.store.database, AppendRecord()
    database.execute(_OUTBOX)
    eager = _Tailer("hand-made, id > last", database, patience=0)
    patient = _Tailer(f"hand-made, waits {_GAP_SECONDS:g} s at gaps", database, _GAP_SECONDS)
    first, late = record.draft(_EACH), record.draft(_EACH, _LEFT)
    overtaking, queued = record.draft(_EACH, _RIGHT), record.draft(_EACH, _LEFT)
    undone, last = record.draft(_EACH), record.draft(_EACH)

    def commit(events: list[Event]) -> None:
        with database.transaction():
            _write(gapless, events)
        record.acknowledged.update(events)

    commit(first)
    _log.info("Keeping a transaction open until the readers have passed it.")
    with ThreadPoolExecutor() as pool, _open_transaction(gapless, late):
        commit(overtaking)
        gapless.wait_applied(record)
        eager.catch_up()
        patient.catch_up()
        seen_early = _ids(database)
        behind = pool.submit(commit, queued)  # for the same partition, so it must wait its turn
        wait_for("an append to queue", lambda: behind.done() or _is_anyone_waiting(database))
    record.acknowledged.update(late)
    behind.result()
    committed = time.monotonic()

    _log.info("Rolling a transaction back.")
    with database.transaction(commit=False):
        _write(gapless, undone)
    commit(last)
    sides = gapless.sides(record, since=committed)
    eager.catch_up()
    patient.catch_up()
    ids = _ids(database)
    overtaken = sum(id < max(seen_early) for id in ids - seen_early)
    unused = max(ids) - len(ids)
    return DrillReport(
        "One transaction stayed open while a later one committed; another rolled back.",
        len(record.acknowledged),
        [
            Fact(f"{overtaken:,} rows became visible after rows with higher ids.", overtaken > 0),
            Fact(f"The rollback left {unused:,} ids unused.", unused > 0),
            Fact(f"The patient reader timed out at {patient.skipped} gaps.", patient.skipped == 2),
        ],
        [record.judge(each.name, each.applied, len(each.applied)) for each in (eager, patient)],
        sides,
    )


class _Tailer:
    """Follows the outbox's sequence, and waits at a gap for `patience` seconds.

    It cannot tell an open transaction from a rollback, so it has to give up on both alike.
    """

    def __init__(self, name: str, database: Database, patience: float) -> None:
        self.name, self._database, self._patience = name, database, patience
        self.applied: list[Event] = []
        self.skipped = 0
        self._last = 0
        self._deadlines: dict[int, float] = {}
        """When to give up on each gap, by the id before it."""

    def catch_up(self) -> None:
        wait_for(f"the reader {self.name!r}", self._poll)

    def _poll(self) -> bool:
        """Applies what it may, and tells whether that was every row that it could see."""
        sql = "SELECT id, number, stream FROM outbox WHERE id > $1 ORDER BY id"
        for id, number, stream in self._database.rows(sql, self._last):
            if id != self._last + 1:
                now = time.monotonic()
                if now < self._deadlines.setdefault(self._last, now + self._patience):
                    return False
                self.skipped += 1
            self.applied.append(Event(number, stream))
            self._last = id
        return True


def _write(gapless: Deployment, events: Sequence[Event]) -> None:
    """Writes to the log and the outbox in the caller's transaction, so both meet the same fault."""
    store = gapless.store
    store.write(store.log(gapless.log), appends_of(events))
    store.database.insert("outbox", ("number", "stream"), ((e.number, e.stream) for e in events))


@contextmanager
def _open_transaction(gapless: Deployment, events: Sequence[Event]) -> Iterator[None]:
    """Writes on entry and commits on exit, on a connection of its own."""
    database, written, release = gapless.store.database, threading.Event(), threading.Event()

    def hold() -> None:
        with database.transaction():
            _write(gapless, events)
            written.set()
            while not release.wait(1):
                database.rows("SELECT 1")  # the store ends a transaction that stays idle

    with ThreadPoolExecutor() as pool:
        holding = pool.submit(hold)
        try:
            wait_for("the open transaction", lambda: written.is_set() or holding.done())
            yield
        finally:
            release.set()
        holding.result()


def _ids(database: Database) -> set[int]:
    return {id for (id,) in database.rows("SELECT id FROM outbox")}


def _is_anyone_waiting(database: Database) -> bool:
    return bool(database.rows("SELECT 1 FROM pg_locks WHERE NOT granted"))
