"""Public data sets give their published figures, through a real broker and Spark."""

import pytest

from tests.projector.pipeline.test_values import query


def load(rig, file, *options):
    status, output = rig.cli("import", str(file), "--log", "log", *options)
    assert status == 0, output
    assert rig.run() == []


@pytest.mark.extended
def test_online_retail(each_rig, shared_data):
    rig = each_rig.define(
        "revenue",
        """SELECT Country, sum(Quantity * UnitPrice) AS revenue, count(*) AS lines,
            count(*) FILTER (WHERE CustomerID IS NULL) AS anonymous FROM log GROUP BY Country""",
    ).define(
        "different",
        """SELECT count(DISTINCT InvoiceNo) AS invoices, count(DISTINCT CustomerID) AS customers,
            count(DISTINCT StockCode) AS codes, count(DISTINCT Country) AS countries FROM log""",
    )
    file = shared_data / "online-retail" / "online_retail.csv.gz"
    load(rig, file, "--stream", "InvoiceNo", "--time", "InvoiceDate")

    totals = query(rig, "SELECT sum(lines), sum(revenue), sum(anonymous) FROM revenue")
    assert totals == [["541909", "9747747.934", "135080"]]
    assert query(rig, "SELECT revenue FROM revenue WHERE Country = 'Netherlands'") == [
        ["284661.540"]
    ]
    assert rig.sql("SELECT * FROM different") == [(25_900, 4_372, 4_070, 38)]


@pytest.mark.extended
def test_incident_log(each_rig, shared_data):
    rig = each_rig.define(
        "tickets",
        """SELECT _stream AS ticket, count(*) AS events, max_by(_type, _version) AS state,
            max_by(made_sla, _version) AS made_sla FROM log GROUP BY _stream""",
        batch_events=80_000,
    )
    file = shared_data / "incident-log" / "incident_event_log.csv.gz"
    columns = ("--stream", "number", "--type", "incident_state", "--time", "sys_updated_at")
    load(rig, file, *columns, "--null", "?")

    assert rig.sql(
        """SELECT sum(events), count(*), count(*) FILTER (WHERE state = 'Closed'),
            count(*) FILTER (WHERE made_sla) FROM tickets"""
    ) == [(141_712, 24_918, 24_918, 15_803)]


def test_earthquakes(each_rig, shared_data):
    rig = each_rig.define(
        "kinds",
        "SELECT _type AS kind, count(*) AS n, max(properties.mag) AS mag FROM log GROUP BY 1",
    )
    file = shared_data / "usgs-earthquakes" / "earthquakes.jsonl.gz"
    columns = ("--stream", "properties.net", "--type", "properties.type", "--id", "id")
    load(rig, file, *columns, "--time", "properties.time")

    kinds = dict(rig.sql("SELECT kind, n FROM kinds"))
    assert kinds == {"earthquake": 1_679, "explosion": 15, "quarry blast": 13}
    assert query(rig, "SELECT sum(n), max(mag) FROM kinds") == [["1707", "6.40"]]
