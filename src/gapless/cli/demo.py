"""A generated shop: files of orders and customers, later changes to both, and tables over them."""

import csv
import random
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Event, Thread

from gapless.cli import scaffold

PROJECTIONS = {
    "exposure": """\
SELECT c.country, count(*) AS orders, sum(o.total) AS total
FROM latest.orders o JOIN latest.customers c ON c.id = o.customer
WHERE o.status = 'open'
GROUP BY c.country
""",
    "leader": "SELECT country, total FROM exposure ORDER BY total DESC LIMIT 1\n",
}
IMPORTS = (
    {"orders.csv": "orders", "customers.csv": "customers"},
    {"paid.csv": "orders", "moved.csv": "customers"},
)
"""The files of each round, with their logs."""
_COUNTRIES = ("France", "Germany", "Ireland")
_TICK_SECONDS = 3


def write_shop(root: Path) -> None:
    scaffold.init(root)
    for name, query in PROJECTIONS.items():
        (root / "projections" / f"{name}.sql").write_text(query, "utf-8")
    pick = random.Random(1).randrange
    orders = [(n, pick(1, 901), f"{pick(5, 400)}.{pick(100):02}") for n in range(1, 3001)]
    header = ("id", "customer", "total", "status")
    _write(root / "orders.csv", header, ((*each, "open") for each in orders))
    _write(root / "paid.csv", header, ((*each, "paid") for each in orders[::2]))
    homes = ((n, _COUNTRIES[n % 4 % 3]) for n in range(1, 901))
    _write(root / "customers.csv", ("id", "country"), homes)
    _write(root / "moved.csv", ("id", "country"), ((n, "Ireland") for n in range(1, 301)))


@contextmanager
def ticking(say: Callable[[str], None]) -> Iterator[Callable[[], None]]:
    """Says every few seconds that the work goes on, since imports and Spark are slow to start.

    It gives a function that postpones the next time, for a caller that prints something itself.
    """
    done, began = Event(), time.monotonic()
    due = began + _TICK_SECONDS

    def postpone() -> None:
        nonlocal due
        due = time.monotonic() + _TICK_SECONDS

    def tick() -> None:
        while not done.wait(due - time.monotonic()):
            if time.monotonic() >= due:
                postpone()
                say(f"Working, {time.monotonic() - began:.0f} s so far.")

    Thread(target=tick, daemon=True).start()
    try:
        yield postpone
    finally:
        done.set()


def _write(path: Path, header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
