"""A join through kills, a rival process, a truncated topic, and rows that it cannot compute."""

import os
import signal
from collections import Counter

import pytest

from gapless.kafka.local.cluster import Cluster
from tests.projector.graphs.shop import Shop
from tests.projector.pipeline.test_kills import frozen, kill_at_every_commit

PROJECTING = ("run", "--once", "--only", "projector")
SHARES = """SELECT o._stream AS id, o.total div length(c.country) AS share
FROM latest.orders o JOIN latest.customers c ON c._stream = o.customer"""


def order(total):
    return {"customer": "ada", "total": total, "status": "open"}


@pytest.mark.parametrize(
    "new_database", ["sqlite", pytest.param("postgres", marks=pytest.mark.extended)], indirect=True
)
def test_a_kill_before_and_after_each_commit_leaves_exact_tables(each_rig, spark):
    shop = Shop(each_rig).define()
    shop.churn()
    shop.settles()
    shop.churn()
    assert each_rig.run("relay") == []
    assert kill_at_every_commit(each_rig, PROJECTING, "DELETE FROM _gapless_cursors", spark) == 2
    assert shop.tables() == shop.expected()


def test_of_two_processes_with_a_change_on_each_side_only_one_commits(new_rig, postgres, spark):
    shop = Shop(rig := new_rig(models=postgres.new_database())).define()
    shop.churn()
    shop.settles()
    shop.write("customers", ("ada", {"country": "IE"}))
    assert rig.run("relay") == []
    rival = frozen(rig.spawn(*PROJECTING, "--verbose", aim="SIGSTOP before ROUND", spark=spark))

    shop.write("orders", ("first", order(10_000)))
    shop.settles()
    rival.send_signal(signal.SIGCONT)

    assert "Another process has changed" in rival.communicate()[1]
    assert rival.returncode == 0
    assert shop.tables() == shop.expected()
    assert ("IE", 10_000) in rig.rows("leaders")
    shop.write("orders", ("first", None))
    shop.settles()


@pytest.mark.extended
def test_a_topic_that_is_truncated_on_one_side_is_healed(jvm, tmp_path, new_rig):
    with Cluster(tmp_path / "kafka") as cluster:
        shop = Shop(rig := new_rig(cluster.bootstrap, partitions=1)).define()
        shop.churn()
        shop.settles()
        [segment] = cluster.data_directory(1).glob(f"{rig.topic}.customers-0/*.log")
        flushed = segment.stat().st_size
        shop.churn()
        shop.settles()
        shop.churn()
        assert rig.run("relay") == []
        cluster.kill(1)
        os.truncate(segment, flushed)
        cluster.start()

        shop.churn()
        shop.settles()
        assert "relay customers" in rig.project.store.notes.all("heals")
        assert rig.cli("audit")[0] == 0
        cluster.kill(1)


def test_a_joined_row_that_fails_holds_until_either_side_corrects_it(shop):
    rig = shop.rig.define("shares", SHARES, on_bad_event="quarantine")
    shop.write("customers", ("ada", {"country": ""}))
    assert rig.run() == []
    shop.write("orders", ("first", order(10)))
    [trouble] = rig.run()
    assert "DIVIDE_BY_ZERO" in trouble and "total = 10" in trouble and "country = ''" in trouble
    assert "customers:0:1 of stream 'ada'" in trouble and "Event orders:0:1" in trouble
    assert (rig.state("shares")["state"], rig.rows("shares")) == ("held", Counter())

    shop.write("customers", ("ada", {"country": "IE"}))
    assert rig.run() == []
    assert rig.rows("shares") == Counter([("first", 5)])


def test_bad_events_at_one_place_of_two_logs_are_quarantined_apart(shop):
    rig = shop.rig.define("shares", SHARES, on_bad_event="quarantine")
    shop.write("orders", ("first", b"{"), ("first", order(10)), ("second", order(30)))
    shop.write("customers", ("bob", b"["), ("ada", {"country": "IE"}))
    assert rig.run() == []
    assert rig.rows("shares") == Counter([("second", 15)])

    assert "customers:0:1 or orders:0:1" in rig.cli("quarantine", "discard", "shares", "0:1")[1]
    assert rig.cli("quarantine", "discard", "shares", "orders:0:1")[0] == 0
    assert rig.run() == []
    assert rig.rows("shares") == Counter([("first", 5), ("second", 15)])
    listed = rig.json("quarantine", "list", "shares")
    assert [(e["log"], e["state"]) for e in listed] == [
        ("customers", "bad"),
        ("orders", "discarded"),
    ]
    assert rig.cli("audit", "shares")[0] == 0
