"""Relay, backfill, rebuild, audit and recovery, with the store on Cassandra."""

import pytest

from gapless.errors import StoreRewound
from tests.projector.pipeline.rig import TOTALS

TABLES = ("heads", "chunks", "streams", "ids", "notes")


def test_a_log_is_relayed_backfilled_rebuilt_and_audited(new_rig, cassandra):
    rig = new_rig(store=cassandra.new_keyspace(), partitions=2).declare().define("totals", TOTALS)
    rig.fill(3000)
    assert rig.run("relay") == []
    assert len(rig.positions(0) + rig.positions(1)) == 3000
    rig.expire(before=100)
    rig.fill(10)

    assert rig.run() == []
    assert rig.positions(0)[0] == 101, "so the first hundred can only have come from the store"
    assert rig.rows("totals") == rig.expected_totals()

    rig.sql("UPDATE totals SET total = 0 WHERE stream = 's1'")
    assert rig.cli("audit")[0] == 1
    assert rig.cli("rebuild", "totals")[0] == 0
    assert rig.rows("totals") == rig.expected_totals()
    assert rig.cli("audit")[0] == 0
    assert rig.json("status")["logs"][0]["events"] == 3010


def test_a_keyspace_restored_from_a_backup_is_fenced_until_recover(new_rig, cassandra):
    url = cassandra.new_keyspace()
    rig = new_rig(store=url, partitions=1).declare()
    tables = [f"{url.rpartition('/')[2]}.gapless_{name}" for name in TABLES]
    rig.fill(10)
    assert rig.run("relay") == []
    backup = {table: cassandra.cql(f"SELECT JSON * FROM {table}") for table in tables}
    rig.fill(5)
    assert rig.run("relay") == []
    for table, rows in backup.items():
        cassandra.cql(f"TRUNCATE {table}")
        for (row,) in rows:
            cassandra.cql(f"INSERT INTO {table} JSON %s", row)
    assert len(rig.stored()) == 10
    rig.append(("s3", 100), ("new", 200))

    [trouble] = rig.run("relay")
    assert "gapless recover log" in trouble
    with pytest.raises(StoreRewound):
        rig.append(("s0", 1))
    status, output = rig.cli("recover", "log")
    assert status == 0 and "Took back 5 events" in output and "'s3'" in output
    rig.fill(3)

    assert rig.run("relay") == []
    assert rig.positions() == list(range(1, 21))
    expected = [(stream, b'{"amount": %d}' % amount) for stream, amount in rig.sent]
    assert [(each.stream, each.payload) for each in rig.stored()] == expected
