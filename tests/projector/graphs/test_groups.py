"""Tables that read one another commit, pause, are rebuilt and are audited together."""

from collections import Counter

import pytest

import gapless
from tests.projector.graphs.shop import COLUMNS, OPEN_ORDERS, TABLES, Shop
from tests.servers import eventually

PYTHON = """
from dataclasses import dataclass
import gapless

@dataclass(frozen=True)
class Changes:
    times: int

@gapless.fold("customers")
def changes(state: Changes | None, event: dict) -> Changes:
    return Changes((state.times if state else 0) + 1)

@gapless.projection("latest.orders", "changes")
def restless(orders, changes):
    joined = orders.join(changes, orders.customer == changes["_stream"])
    return joined.groupBy("times").sum("total").toDF("times", "total")
"""


def test_a_join_and_the_tables_around_it_follow_changes_and_are_audited(each_rig):
    shop, rig = Shop(each_rig).define(), each_rig
    with rig.running(), gapless.open(rig.root) as service:
        for _ in range(3):
            shop.churn()
            rig.wait_until_current(*TABLES)
            assert shop.tables() == shop.expected()
        [receipt] = shop.write("orders", ("new", {"customer": "c", "total": 1, "status": "paid"}))
        service.wait_for(receipt, "leaders", timeout=120)
    found = rig.state("exposure")
    assert (found["reads"], found["tables"]) == (["customers"], ["open_orders"])
    state = rig.project.models.get("exposure").state_table
    assert [(found["state_entries"],)] == rig.sql(f"SELECT count(*) FROM {state}") != [(0,)]
    assert rig.cli("audit")[0] == 0

    rig.sql(f"DELETE FROM {state} WHERE key IN (SELECT min(key) FROM {state})")
    [audited] = rig.json("audit", "exposure")["models"]
    assert (audited["wrong_state"], audited["missing"]) == (1, 0)
    assert rig.cli("audit", "exposure", "--repair")[0] == 0
    shop.churn()
    shop.settles()


def test_a_new_table_is_filled_from_those_below_it_while_they_go_on(shop):
    shop.define("open_orders").churn()
    with shop.rig.running() as run:
        shop.rig.wait_until_current("open_orders")
        for name in ("exposure", "leaders"):
            (shop.rig.root / "projections" / f"{name}.sql").write_text(TABLES[name])
            run.start()  # which looks for new files
            shop.churn()
        eventually(lambda: shop.tables() == shop.expected())
        shop.churn()
        eventually(lambda: shop.tables() == shop.expected())


def test_an_edit_marks_the_tables_above_it_and_one_rebuild_switches_them_all(shop):
    rig = shop.define().rig
    shop.churn()
    shop.settles()
    rig.define("open_orders", OPEN_ORDERS.replace("'open'", "'paid'"))
    assert [rig.state(name)["state"] for name in TABLES] == ["edited"] * 3
    rig.sql("CREATE TRIGGER refuse BEFORE DELETE ON leaders BEGIN SELECT raise(ABORT, 'no'); END")
    assert rig.cli("rebuild", "--edited")[0] == 1
    assert shop.tables() == shop.expected()
    rig.sql("DROP TRIGGER refuse")
    assert rig.cli("rebuild", "--edited")[0] == 0
    assert shop.tables() == shop.expected("paid")
    shop.churn()
    assert rig.run() == []
    assert shop.tables() == shop.expected("paid")


def test_a_group_pauses_together_and_is_rebuilt_from_its_snapshot(shop):
    rig = shop.define().rig
    shop.churn()
    shop.settles()
    assert rig.cli("snapshot", "exposure")[0] == rig.cli("pause", "leaders")[0] == 0
    before = shop.expected()
    shop.churn()
    assert rig.run() == []
    assert shop.tables() == before != shop.expected()
    assert "gapless resume leaders" in rig.state("open_orders")["advice"][0]
    assert rig.cli("resume", "leaders")[0] == 0
    rig.sql("DELETE FROM exposure")
    assert rig.cli("rebuild", "exposure", "leaders", "--from-snapshot")[0] == 0
    assert shop.tables() == shop.expected()


def test_a_table_that_spark_plans_otherwise_is_filled_again_by_itself(shop):
    rig = shop.define().rig
    shop.churn()
    shop.settles()
    rig.sql("UPDATE _gapless_generations SET layout = 'older' WHERE name = 'exposure'")
    rig.sql(f"UPDATE {rig.project.models.get('exposure').state_table} SET state = 'otherwise'")
    shop.churn()
    shop.settles()


def test_a_wider_schema_refills_the_tables_that_it_touches_and_a_narrower_one_does_not(shop):
    rig = shop.define("open_orders").rig.define("total", "SELECT sum(total) FROM open_orders")
    shop.write("orders", ("a", {"customer": "c", "total": 1, "status": "open"}))
    assert rig.run() == []
    rig.declare(COLUMNS["orders"] | {"total": "decimal(21,2)"}, "orders")
    shop.write("orders", ("b", {"customer": "c", "total": 0.25, "status": "open"}))
    assert rig.state("total")["state"] == "behind"
    assert rig.run() == []
    assert rig.rows("total") == Counter([("1.25",)])
    rig.declare(COLUMNS["orders"], "orders")
    assert "gapless rebuild open_orders" in rig.run()[0]
    assert rig.rows("total") == Counter([("1.25",)])


def test_a_cycle_and_a_query_that_fails_on_no_rows_are_refused_and_other_tables_go_on(shop):
    rig = shop.rig.define("a", "SELECT * FROM b").define("b", "SELECT * FROM a")
    shop.define("open_orders").churn()
    rig.define("rate", "SELECT count_if(total > 20) / count(*) FROM open_orders")
    troubles = " ".join(rig.run())
    assert "a reads b reads a" in troubles and "rate: The query fails before" in troubles
    assert rig.rows("open_orders") == shop.expected()["open_orders"]


def test_a_dataframe_function_joins_a_fold_to_changing_rows(shop):
    rig, times = shop.rig, Counter()
    (rig.root / "projections" / "tables.py").write_text(PYTHON)
    for customers in (["c1", "c2", "c2", "c3"], ["c1", "c4"]):
        shop.churn(logs=["orders"])
        shop.write("customers", *((each, {"country": "DE"}) for each in customers))
        times.update(customers)
        assert rig.run() == []
        totals = Counter()
        for row in filter(None, shop.now["orders"].values()):
            totals[times[row["customer"]]] += row["total"]
        del totals[0]
        assert rig.rows("restless") == Counter(totals.items())
    assert rig.cli("audit")[0] == 0


@pytest.mark.extended
def test_a_project_without_store_access_keeps_and_rebuilds_them(shop, new_rig):
    other = Shop(new_rig(store="none", topic=shop.rig.topic, partitions=1)).define()
    other.now = shop.now
    for _ in range(2):
        shop.churn(logs=COLUMNS)
        assert shop.rig.run("relay") == []
        other.settles()
        assert other.rig.cli("rebuild", "exposure")[0] == 0
        assert other.tables() == other.expected()
