"""Orders and customers that change, a join of them with tables around it, and their answers."""

import json
import random
from collections import Counter
from uuid import uuid4

from gapless.core.events import Append, NewEvent

OPEN_ORDERS = "SELECT _stream AS id, customer, total FROM latest.orders WHERE status = 'open'"
EXPOSURE = """SELECT c.country, sum(o.total) AS total
FROM open_orders o JOIN latest.customers c ON c._stream = o.customer GROUP BY c.country"""
LEADERS = "SELECT country, total FROM exposure ORDER BY total DESC LIMIT 2"
TABLES = {"open_orders": OPEN_ORDERS, "exposure": EXPOSURE, "leaders": LEADERS}
COLUMNS = {
    "orders": {"customer": "string", "total": "bigint", "status": "string"},
    "customers": {"country": "string"},
}


class Shop:
    """`now` is the test's own record of each stream's last row."""

    def __init__(self, rig):
        self.rig, self.now, self._rng = rig, {log: {} for log in COLUMNS}, random.Random(0)
        for log, columns in COLUMNS.items():
            rig.add_log(log, columns)

    def define(self, *names, **settings):
        for name in names or TABLES:
            self.rig.define(name, TABLES[name], **settings)
        return self

    def write(self, log, *changes):
        """Each is a stream and its row, or None to delete it, or bytes that change nothing."""
        appends = []
        for stream, row in changes:
            payload = row if isinstance(row, bytes) else json.dumps(row or {}).encode()
            kind = "written" if row else "deleted"
            appends.append(Append(stream, [NewEvent(uuid4().hex, kind, payload)]))
            if not isinstance(row, bytes):
                self.now[log][stream] = row
        return self.rig.project.store.append(log, appends)

    def churn(self, count=40, logs=COLUMNS):
        pick = self._rng.choice

        def order():
            row = {"customer": f"c{pick(range(7))}", "total": pick(range(1000))}
            return f"o{pick(range(30))}", row | {"status": pick(["open", "open", "paid"])}

        def customer():
            return f"c{pick(range(6))}", {"country": pick(["DE", "FR", "NL", None])}

        for log in logs:
            changes = ((order if log == "orders" else customer)() for _ in range(count))
            self.write(log, *((stream, pick([row] * 7 + [None])) for stream, row in changes))

    def expected(self, status="open"):
        orders = [
            (id, row["customer"], row["total"])
            for id, row in self.now["orders"].items()
            if row and row["status"] == status
        ]
        totals = Counter()
        for _, customer, total in orders:
            if row := self.now["customers"].get(customer):
                totals[row["country"]] += total
        assert len(totals) > 1
        rows = (orders, totals.items(), totals.most_common(2))
        return dict(zip(TABLES, map(Counter, rows), strict=True))

    def tables(self):
        return {name: self.rig.rows(name) for name in TABLES}

    def settles(self):
        assert self.rig.run() == []
        assert self.tables() == self.expected()
