"""The retail data goes from a Cassandra table to a log on Cassandra, to Kafka, Spark and SQLite."""

import csv
import gzip
import signal
from datetime import datetime
from decimal import Decimal
from itertools import groupby, islice

import pytest

from tests.projector.pipeline.test_values import query
from tests.servers import eventually
from tests.store.cassandra.proxy import COPY

ROWS, TOTAL, NETHERLANDS = 541_909, Decimal("9747747.934"), Decimal("284661.540")
REVENUE = """SELECT country, sum(quantity * price) AS revenue, count(*) AS lines
    FROM log GROUP BY country"""


def fill(cassandra, table, file):
    from cassandra.concurrent import execute_concurrent
    from cassandra.query import BatchStatement, BatchType

    cassandra.cql(
        f"""CREATE TABLE {table} (invoice text, line int, item text, quantity int, at timestamp,
        price decimal, country text, PRIMARY KEY (invoice, line))"""
    )
    insert = cassandra.session.prepare(
        f"""INSERT INTO {table} (invoice, line, item, quantity, at, price, country)
        VALUES (?, ?, ?, ?, ?, ?, ?)"""
    )

    def batches(rows):
        for invoice, lines in groupby(enumerate(rows), lambda pair: pair[1][0]):
            batch = BatchStatement(BatchType.UNLOGGED)
            for line, (_, item, _, quantity, at, price, _, country) in lines:
                values = (int(quantity), datetime.fromisoformat(at), Decimal(price), country)
                batch.add(insert, (invoice, line, item, *values))
            yield batch, None

    with gzip.open(file, "rt", encoding="utf-8", newline="") as text:
        execute_concurrent(cassandra.session, batches(islice(csv.reader(text), 1, None)), 8)


@pytest.mark.timeout(1200)
@pytest.mark.extended
def test_the_published_total_survives_a_kill_between_commit_and_copy(
    shared_data, cassandra, keyspace, proxy, new_rig, spark
):
    fill(cassandra, f"{keyspace}.sales", shared_data / "online-retail" / "online_retail.csv.gz")
    url = f"cassandra://{cassandra.address}/{keyspace}"
    rig = new_rig(store=url.replace(cassandra.address, proxy.address))
    rig.settings["sources"] = {
        "log": {"url": url, "table": "sales", "stream": "invoice", "time": "at", "connections": 2}
    }
    store = rig.define("revenue", REVENUE).project.store

    def stored():
        return store.find_log("log") and sum(head.position for head in store.heads("log").values())

    process = rig.spawn("run", "--once", spark=spark)
    try:
        eventually(lambda: process.poll() is not None or (stored() or 0) > ROWS // 4, timeout=600)
        assert process.poll() is None, process.communicate()[1]
        trap = proxy.trap(COPY, holds="request")
        trap.wait()
    finally:
        process.kill()
    assert process.wait() == -signal.SIGKILL
    trap.cut()
    rig.settings["store"]["url"] = url
    rig.reopen()
    store = rig.project.store
    chunks = cassandra.cql(f"SELECT first, last FROM {keyspace}.gapless_chunks")
    assert sum(last - first + 1 for first, last in chunks) < stored() < ROWS

    assert rig.run() == []
    [[lines, total]] = query(rig, "SELECT sum(lines), sum(revenue) FROM revenue")
    [[dutch]] = query(rig, "SELECT revenue FROM revenue WHERE country = 'Netherlands'")
    assert (stored(), int(lines), Decimal(total), Decimal(dutch)) == (
        ROWS,
        ROWS,
        TOTAL,
        NETHERLANDS,
    )
