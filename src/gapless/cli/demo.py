"""A generated shop: a file of order lines, and three tables over it."""

import csv
import random
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

from gapless.cli import scaffold

FILE = "sales.csv"
PROJECTIONS = {
    "revenue": """\
SELECT country, sum(quantity * price) AS revenue, count(DISTINCT customer) AS customers
FROM sales
GROUP BY country
""",
    "daily": """\
SELECT to_date(_time) AS day, count(*) AS lines, sum(quantity) FILTER (WHERE price > 20) AS premium
FROM sales
GROUP BY day
""",
    "large_lines": """\
SELECT _stream AS invoice, product, quantity * price AS amount
FROM sales
WHERE quantity * price > 400
""",
}
_PRICES = {"mug": "7.90", "teapot": "34.50", "spoon": "1.25", "tray": "19.99", "kettle": "49.00"}
_COUNTRIES = ("France", "Germany", "Ireland", "Netherlands", "Portugal")


def write_shop(root: Path) -> None:
    scaffold.init(root)
    for name, query in PROJECTIONS.items():
        (root / "projections" / f"{name}.sql").write_text(query, "utf-8")
    with (root / FILE).open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(("invoice", "at", "customer", "country", "product", "quantity", "price"))
        writer.writerows(_lines(random.Random(1)))


def _lines(chance: random.Random) -> Iterator[tuple[object, ...]]:
    at = datetime(2026, 3, 2, 8, tzinfo=UTC)
    for invoice in range(1, 4001):
        at += timedelta(seconds=chance.randrange(200))
        customer = chance.randrange(1, 900)
        buyer = (f"invoice-{invoice}", at.isoformat(), customer, _COUNTRIES[customer % 7 % 5])
        for product in chance.sample(list(_PRICES), chance.randint(1, 4)):
            yield (*buyer, product, chance.randint(1, 9), _PRICES[product])
