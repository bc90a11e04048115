"""Compares each table with the writers' record at the table's own cursors, while faults go on."""

import logging
import threading
from collections import Counter
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import psycopg

from tests.soak import differences
from tests.soak.record import Record

_log = logging.getLogger(__name__)
_EVERY_SECONDS = 5
_CURSORS = (
    "SELECT partition, position FROM _gapless_cursors JOIN _gapless_generations ON generation = id "
    "WHERE name = %s AND role = 'live'"
)


@dataclass(frozen=True)
class Snapshot:
    """A table's rows and cursors, as one transaction saw them."""

    project: str
    table: str
    cursors: dict[int, int]
    rows: list[tuple]


class Checker:
    """A table may hold an append whose writer has had no answer yet.

    Such a snapshot is kept until the record has every position up to its cursors. It is never
    passed over: `settle(record_is_whole=True)` judges what is left.
    """

    def __init__(self, record: Record, models: Mapping[str, str]) -> None:
        self._record, self._models, self._waiting = record, models, list[Snapshot]()
        tables = [f"{project}: {table}" for project in models for table in differences.COLUMNS]
        self.comparisons = Counter(dict.fromkeys(tables, 0))
        self.differences = 0
        self.deferred = 0
        """How many snapshots had to wait for an append in doubt."""

    @contextmanager
    def running(self) -> Iterator[None]:
        stop = threading.Event()

        def keep_checking() -> None:
            while not stop.wait(_EVERY_SECONDS):
                with suppress(psycopg.OperationalError):  # PostgreSQL is a target too
                    self.check()

        with ThreadPoolExecutor(1) as thread:
            done = thread.submit(keep_checking)
            try:
                yield
            finally:
                stop.set()
        done.result()

    def check(self) -> None:
        for project, url in self._models.items():
            for table in differences.COLUMNS:
                self._waiting.append(snapshot := _take(project, url, table))
                self.settle()
                self.deferred += any(each is snapshot for each in self._waiting)

    def is_past(self, heads: Mapping[int, int]) -> bool:
        """Whether every table has applied a later event than these, in each partition."""
        for url in self._models.values():
            with psycopg.connect(url) as connection:
                for table in differences.COLUMNS:
                    cursors = dict(connection.execute(_CURSORS, [table]).fetchall())
                    if any(cursors.get(p, 0) <= head for p, head in heads.items()):
                        return False
        return True

    def settle(self, *, record_is_whole: bool = False) -> None:
        self._record.refresh()
        snapshots, self._waiting = self._waiting, []
        for each in snapshots:
            if record_is_whole or self._record.covers(each.cursors):
                self._compare(each)
            else:
                self._waiting.append(each)

    def _compare(self, snapshot: Snapshot) -> None:
        name, payments = (
            f"{snapshot.project}: {snapshot.table}",
            self._record.up_to(snapshot.cursors),
        )
        wrong = differences.in_table(snapshot.table, snapshot.rows, payments)
        wrong += abs(sum(snapshot.cursors.values()) - len(payments))  # positions that nobody wrote
        self.comparisons[name] += bool(payments)
        self.differences += wrong
        if wrong:
            _log.error("%s has %d differences at the cursors %s.", name, wrong, snapshot.cursors)


def _take(project: str, url: str, table: str) -> Snapshot:
    with psycopg.connect(url, connect_timeout=30) as connection:
        connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        cursors = dict(connection.execute(_CURSORS, [table]).fetchall())
        rows = connection.execute(f"SELECT {differences.COLUMNS[table]} FROM {table}").fetchall()
    return Snapshot(project, table, cursors, rows)
