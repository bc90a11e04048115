"""Whether a batch's cost follows the change, and not the size of the tables.

python -m benchmarks.changes [--rows N] [--times N]
"""

import argparse
import json
import random
import statistics
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any
from uuid import uuid4

from benchmarks.arguments import positive, thousands
from benchmarks.commands import measure, say
from benchmarks.stage import Stage, query, run, stage, timed
from gapless.core.events import Append, NewEvent
from gapless.ops.runner.run import Run
from gapless.tables.context import ProjectContext

_COLUMNS = {
    "orders": {"customer": "string", "shop": "string", "total": "bigint"},
    "customers": {"country": "string"},
    "countries": {"region": "string"},
    "shops": {"name": "string"},
}
_QUERIES = {
    "three_way": """SELECT n.region, sum(o.total) AS total FROM latest.orders o
        JOIN latest.customers c ON c._stream = o.customer
        JOIN latest.countries n ON n._stream = c.country GROUP BY n.region""",
    "top_ten": "SELECT total FROM latest.orders ORDER BY total DESC LIMIT 10",
    "one_key": """SELECT s.name, max(o.total) AS most, count(*) AS orders
        FROM latest.orders o JOIN latest.shops s ON s._stream = o.shop GROUP BY s.name""",
}
_COPIES = """SELECT c.country, sum(o.total * n) AS total
FROM (SELECT *, explode(sequence(1, 10)) AS n FROM orders) o
JOIN latest.customers c ON c._stream = o.customer GROUP BY c.country"""
_WARMING, _MEASURED = 30, 30


class Orders:
    """A project with so many orders, all of one shop. `totals` is its own record of them."""

    def __init__(self, servers: Stage, count: int) -> None:
        logs = {log: (uuid4().hex, columns) for log, columns in _COLUMNS.items()}
        self.project = servers.project_of(servers.postgres.new_database(), logs, _QUERIES)
        self.totals, self._pick = [0] * count, random.Random(count).randrange
        self._append("shops", [(0, {"name": "main"})])
        self._append("countries", ((n, {"region": str(n % 5)}) for n in range(200)))
        self._append("customers", ((n, {"country": str(n % 200)}) for n in range(count // 10)))
        self._append("orders", map(self._order, range(count)))
        run(self.project, "relay")

    def change(self) -> None:
        self._append("orders", [self._order(self._pick(len(self.totals))) for _ in range(100)])

    def check(self, name: str) -> None:
        regions, countries = Counter[str](), Counter[str]()
        for n, total in enumerate(self.totals):
            regions[str(n // 10 % 5)] += total
            countries[str(n // 10 % 200)] += total * 55
        expected: dict[str, Iterable[tuple[Any, ...]]] = {
            "three_way": regions.items(),
            "top_ten": zip(sorted(self.totals)[-10:]),
            "one_key": [("main", max(self.totals), len(self.totals))],
            "copies": countries.items(),
        }
        found = query(self.project.models_url, f"SELECT * FROM {name}")
        assert sorted(found) == sorted(expected[name]), name

    def _order(self, n: int) -> tuple[int, dict[str, Any]]:
        self.totals[n] = self._pick(10**9)
        return n, {"customer": str(n // 10), "shop": "0", "total": self.totals[n]}

    def _append(self, log: str, rows: Iterable[tuple[int, dict[str, Any]]]) -> None:
        appends = (
            Append(str(n), [NewEvent(uuid4().hex, "written", json.dumps(row).encode())])
            for n, row in rows
        )
        while some := list(islice(appends, 10_000)):
            self.project.store.append(log, some)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=thousands, default=100_000, help="In the smaller table.")
    parser.add_argument("--times", type=positive, default=10, help="How much larger the other is.")
    options = parser.parse_args()
    with stage(options.rows, 1) as servers:
        small, large = (Orders(servers, options.rows * n) for n in (1, options.times))
        for name in _QUERIES:
            first, second = _batches(name, small, large)
            times = f"{first * 1000:.0f} ms, then {second * 1000:.0f} ms"
            say(f"{name}: 100 changes take {times}: {second / first:.2f} times as long")
        _large_state(large)


def _batches(name: str, *sizes: Orders) -> list[float]:
    """The median time from 100 changes to their commit. The sizes take turns."""
    for each in sizes:
        run(each.project, name)

    def batch(orders: Orders) -> float:
        return timed(lambda: (orders.change(), until_current(orders.project, name)))

    with running(sizes[0].project, "relay", name), running(sizes[1].project, "relay", name):
        turns = [[batch(each) for each in sizes] for _ in range(_WARMING + _MEASURED)]
    for each in sizes:
        each.check(name)
    return [statistics.median(column) for column in zip(*turns[_WARMING:], strict=True)]


def _large_state(orders: Orders) -> None:
    """Ten rows of a join's state for each order, in batches of the default number of rows."""
    project = orders.project
    (project.root / "projections" / "copies.sql").write_text(_COPIES)
    with (project.root / "gapless.toml").open("a") as file:
        file.write("\n[projections.copies]\nbatch_events = 25000\n")
    measure(
        f"{len(orders.totals) * 10:,} rows of state", project, "run", "--once", "--only", "copies"
    )
    orders.check("copies")
    assert project.models.state_size(project.models.get("copies")) >= len(orders.totals) * 9


@contextmanager
def running(project: ProjectContext, *only: str) -> Iterator[None]:
    workers = Run(project, only=only)
    workers.start()
    try:
        yield
    finally:
        workers.stop()


def until_current(project: ProjectContext, name: str) -> None:
    heads = (project.store.heads(log) for log in project.models.get(name).logs)
    stored = sum(head.position for each in heads for head in each.values())
    while (live := project.models.get(name)).events != stored:
        assert not (live.failure or live.holds), live
        time.sleep(0.005)


if __name__ == "__main__":
    main()
