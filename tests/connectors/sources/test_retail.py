"""The retail data goes from MariaDB through Kafka and Spark to PostgreSQL, and is killed midway."""

import csv
import gzip
from contextlib import closing
from decimal import Decimal

import pytest

from tests.servers import eventually

ROWS = 541_909


@pytest.mark.extended
def test_online_retail(in_mariadb, mariadb, postgres, spark, shared_data):
    origin, rig = in_mariadb, in_mariadb.rig
    origin.sql(
        """CREATE TABLE t (id int unsigned AUTO_INCREMENT PRIMARY KEY, InvoiceNo varchar(10),
            StockCode varchar(20), Description text, Quantity int, InvoiceDate datetime,
            UnitPrice decimal(10,3), CustomerID int, Country varchar(40))"""
    )
    with (
        gzip.open(shared_data / "online-retail" / "online_retail.csv.gz", "rt", newline="") as file,
        closing(mariadb.connect(origin.url.rpartition("/")[2])) as connection,
    ):
        rows = csv.reader(file)
        connection.cursor().executemany(
            f"INSERT INTO t ({', '.join(next(rows))}) VALUES ({', '.join(['%s'] * 8)})",
            ([cell or None for cell in row] for row in rows),
        )
    rig.settings["models"]["url"] = postgres.new_database()
    rig.settings["logs"]["log"]["partitions"] = 4
    origin.source(poll="id", stream="InvoiceNo", time="InvoiceDate", connections=2)
    rig.define(
        "revenue",
        """SELECT Country, sum(Quantity * UnitPrice) AS revenue, count(*) AS lines,
            count(*) FILTER (WHERE CustomerID IS NULL) AS anonymous FROM log GROUP BY Country""",
    )
    store = rig.project.store

    def stored():
        heads = store.heads("log") if store.find_log("log") else {}
        return sum(head.position for head in heads.values())

    killed = rig.spawn("run", "--once", spark=spark)
    try:
        eventually(lambda: stored() > ROWS // 4 or killed.poll() is not None, timeout=400)
    finally:
        killed.kill()
    assert killed.wait() < 0 and ROWS // 4 < stored() < ROWS, killed.stderr.read()

    assert rig.run() == []
    assert rig.sql("SELECT sum(lines), sum(revenue), sum(anonymous) FROM revenue") == [
        (ROWS, Decimal("9747747.934"), 135_080)
    ]
    netherlands = rig.sql("SELECT revenue FROM revenue WHERE \"Country\" = 'Netherlands'")
    assert netherlands == [(Decimal("284661.54"),)]
