"""The cost of one erasure, and of a thousand at once, in a large log with two tables.

python -m benchmarks.erasure [--events N]
"""

import argparse
import json
from itertools import islice
from uuid import uuid4

from benchmarks.arguments import thousands
from benchmarks.commands import measure
from benchmarks.stage import query, run, stage
from gapless.core.events import Append, NewEvent

_COLUMNS = {"address": "string", "cents": "bigint"}
_QUERIES = {
    "addresses": "SELECT _stream AS customer, address FROM orders",
    "totals": "SELECT _stream AS customer, sum(cents) AS cents FROM orders GROUP BY _stream",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=thousands, default=1_000_000)
    events = parser.parse_args().events
    with stage(events, 1) as servers:
        logs = {"orders": (uuid4().hex, _COLUMNS)}
        project = servers.project_of(servers.postgres.new_database(), logs, _QUERIES)
        appends = (_order(n, n % servers.keys) for n in range(events))
        while some := list(islice(appends, 10_000)):
            project.store.append("orders", some)
        run(project)
        erased = 0
        for people in (1, 1000):
            streams = [f"--stream={n}" for n in range(erased, erased + people)]
            words = ("erase", "orders", *streams, "--field=address", "--yes")
            measure(f"{people:,} of {servers.keys:,} streams", project, *words)
            erased += people
            left = query(project.models_url, "SELECT count(address), count(*) FROM addresses")
            assert left == [(events - erased * 10, events)], left


def _order(number: int, customer: int) -> Append:
    payload = json.dumps({"address": f"{customer} Mill Lane", "cents": number}).encode()
    return Append(str(customer), [NewEvent(uuid4().hex, "placed", payload)])


if __name__ == "__main__":
    main()
