"""pgbench's default workload on a PostgreSQL that can be captured, and the answer to check."""

import subprocess
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import psycopg

from gapless.ops.drills.kit.postgres import LocalPostgres, programs

TABLES = {name: f"pgbench_{name}" for name in ("accounts", "tellers", "branches", "history")}
KEY_FOR_HISTORY = (
    "ALTER TABLE pgbench_history ADD COLUMN id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY"
)
QUERY = """
    SELECT t.tid, count(*) AS payments, sum(h.delta) AS paid, sum(a.abalance) AS balances,
        max(t.tbalance) AS teller, max(b.bbalance) AS branch
    FROM {history} h
    JOIN {accounts} a ON a.aid = h.aid
    JOIN {tellers} t ON t.tid = h.tid
    JOIN {branches} b ON b.bid = h.bid
    GROUP BY t.tid
"""
"""A join with an aggregate, in SQL that both PostgreSQL and Spark read. Format it with names."""


def logical_postgres() -> LocalPostgres:
    return LocalPostgres("--wal_level=logical", "--max_replication_slots=100")


class Pgbench:
    """A new database with pgbench's tables, which have 100,000 accounts for each `scale`."""

    def __init__(self, server: LocalPostgres, scale: int = 1) -> None:
        self.url = server.new_database()
        self._run("--initialize", f"--scale={scale}").check_returncode()

    def sql(self, statement: str) -> list[tuple]:
        with psycopg.connect(self.url, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else []

    def answer(self) -> Counter:
        """PostgreSQL's own rows for `QUERY`."""
        return Counter(self.sql(QUERY.format(**TABLES)))

    def transact(self, count: int) -> None:
        """Commits so many transactions. Each updates three rows and inserts one."""
        self._run("--no-vacuum", f"--transactions={count}").check_returncode()

    @contextmanager
    def working(self, seconds: int, rate: int = 200) -> Iterator[list[str]]:
        """Runs the workload beside the block, and then waits for its end.

        pgbench gives up when the server dies, so it is started again. Yields its errors so far.
        """
        end, errors = time.monotonic() + seconds, list[str]()

        def work() -> None:
            while (left := round(end - time.monotonic())) > 0:
                done = self._run("--no-vacuum", "--client=2", f"--rate={rate}", f"--time={left}")
                if done.returncode:
                    errors.append(done.stderr)
                    time.sleep(0.2)

        thread = threading.Thread(target=work)
        thread.start()
        try:
            yield errors
        except BaseException:
            end = 0.0
            raise
        finally:
            thread.join()

    def _run(self, *options: str) -> subprocess.CompletedProcess[str]:
        command = [programs() / "pgbench", *options, self.url]
        return subprocess.run(command, capture_output=True, text=True)
