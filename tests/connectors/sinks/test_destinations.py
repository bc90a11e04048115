"""`[sinks.NAME]`, into a Delta table and into a BigQuery emulator."""

import json
import os
import signal
import subprocess
import sys
from collections import Counter
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pytest
from deltalake import DeltaTable, write_deltalake

from gapless.connectors.sinks import delta
from gapless.connectors.sinks.bigquery import table
from gapless.connectors.sinks.bigquery.table import BigQueryTable
from gapless.connectors.sinks.delta import DeltaFolder
from gapless.errors import GaplessError, InvalidInput, Superseded
from gapless.ops.runner import sinking
from tests.connectors.sinks.kit import declare_feed, declare_sink
from tests.servers import eventually


def status(rig):
    [sink] = rig.json("status")["sinks"]
    return sink["state"], sink["events"], sink["lag"]


def killed_after_its_first_commit(rig, spark):
    gateway = spark.sparkContext._gateway.gateway_parameters
    environment = os.environ | {
        "PYSPARK_GATEWAY_PORT": str(gateway.port),
        "PYSPARK_GATEWAY_SECRET": gateway.auth_token,
        "PYTHONPATH": str(Path(__file__).parents[3]),
    }
    command = [sys.executable, "-m", "tests.connectors.sinks.killed_run", "run", "--once"]
    done = subprocess.run(command, cwd=rig.root, env=environment, capture_output=True, check=False)
    assert done.returncode == -signal.SIGKILL, done.stderr.decode()


def test_a_topic_that_holds_every_record_twice_lands_once_through_a_kill(rig, feed, place, spark):
    """The records without an id show a replay, which deduplication would hide."""
    records = [{"id": f"s{n}", "amount": n} for n in range(9)]
    feed.send(0, [{"amount": -1}, records[0], *records])
    feed.send(1, [{"amount": -1}, *records[1:]])
    declare_feed(rig, feed, {"id": "string", "amount": "bigint"})
    declare_sink(rig, place, "feed", dedupe_by="id", batch_events=10)
    wanted = Counter([(None, -1)] * 2 + [(each["id"], each["amount"]) for each in records])

    killed_after_its_first_commit(rig, spark)
    assert Counter() < place.rows("id", "amount") < wanted

    assert rig.run() == []
    assert place.rows("id", "amount") == wanted
    assert status(rig) == ("current", 20, 0)


def test_a_stale_writer_is_fenced(rig, place, monkeypatch):
    rig.declare().fill(10)
    declare_sink(rig, place)
    assert rig.run() == []
    rig.fill(10)
    open_destination, refusals = sinking.open_destination, []

    def overtaken(*arguments):
        monkeypatch.undo()
        destination = open_destination(*arguments)
        commit = destination.commit

        def late(*given):
            destination.commit = commit
            assert rig.run() == []
            try:
                return commit(*given)
            except Superseded as refusal:
                refusals.append(refusal)
                raise

        destination.commit = late
        return destination

    monkeypatch.setattr(sinking, "open_destination", overtaken)
    assert rig.run("sink") == []
    assert len(refusals) == 1
    assert place.rows("_stream", "_version", "amount") == rig.expected_rows()


def test_values_stay_exact_and_a_bad_event_holds_its_partition(rig, place):
    columns = {"Unit Price": "decimal(19,2)", "order": "bigint", "at": "timestamp", "day": "date"}
    columns |= {"raw": "binary", "ok": "boolean", "meta": "struct<id:string,tags:array<string>>"}
    meta = {"id": "it's \\ `x`", "tags": ["é", None]}
    good = {"Unit Price": "12345678901234567.89", "order": 2**53 + 1, "day": "1500-03-01"}
    good |= {"at": "2024-10-27T02:30:00.000001+02:00", "raw": "/wA=", "ok": True, "meta": meta}
    rig.declare(columns)
    first = rig.append(("a", good), ("a", good), ("a", b"{"), ("a", {"day": "+10000-01-01"}))[0]
    rig.append(("a", {"order": 1, "later": "x"}), ("d", {"order": 2}))
    assert rig.stored(0) and rig.stored(1)
    declare_sink(rig, place, dedupe_by="meta.id")
    bad = [f"{first.partition}:{position}" for position in (3, 4)]

    [trouble] = rig.run()
    assert f"Event {bad[0]} cannot be written" in trouble and f'skip = ["{bad[0]}"]' in trouble
    assert status(rig) == ("failed", 3, 3)
    other, row = sorted(place.records(), key=lambda record: record["order"])
    assert other["order"] == 2
    assert [row[name] for name in columns if name != "meta"] == [
        *(Decimal("12345678901234567.89"), 2**53 + 1, datetime(2024, 10, 27, 0, 30, 0, 1, UTC)),
        *(date(1500, 3, 1), b"\xff\0", True),
    ]
    assert meta in (row["meta"], isinstance(row["meta"], str) and json.loads(row["meta"]))

    rig.declare(columns | {"later": "string"})
    declare_sink(rig, place, dedupe_by="meta.id", skip=bad)
    assert rig.run() == []
    assert place.rows("order", "later") == Counter([(2**53 + 1, None), (2, None), (1, "x")])
    assert status(rig) == ("current", 6, 0)


def test_a_running_sink_rests_between_commits_and_fills_a_dropped_table_again(rig, place):
    def is_level():
        return place.rows("_stream", "_version", "amount") == rig.expected_rows()

    rig.declare().fill(6)
    declare_sink(rig, place, commit_every="1h")
    assert rig.run("relay") == []
    with rig.running() as run:
        eventually(lambda: status(rig) == ("current", 6, 0))
        assert is_level()
        place.drop()
        rig.fill(6)
        eventually(lambda: status(rig) == ("behind", 6, 6))
        assert not place.records()
        [worker] = [each for each in run.workers if each.name == "sink out"]
        worker._waits_until = 0
        eventually(lambda: status(rig) == ("current", 12, 0))
    assert is_level()


def test_a_recreated_topic_holds_until_the_loss_is_accepted(rig, feed, lake):
    declare_feed(rig, feed, {"id": "bigint"}, dedupe_by="id")
    declare_sink(rig, lake, "feed")
    feed.send(0, [{"id": 1}, {"id": 2}])
    assert rig.run() == []
    assert rig.cli("resume", "out", "--accept-loss")[0] == 2

    feed.recreate()
    feed.send(0, [{"id": 2}, {"id": 3}, {"id": 4}])
    [trouble] = rig.run()
    assert "deleted and made again" in trouble and "`gapless resume out --accept-loss`" in trouble
    assert lake.rows("id") == Counter([(1,), (2,)])

    assert rig.cli("resume", "out", "--accept-loss")[0] == 0
    assert rig.run() == []
    assert lake.rows("id") == Counter([(1,), (2,), (3,), (4,)])


def test_a_hold_goes_with_a_partition_that_the_recreated_topic_lacks(rig, feed, lake):
    declare_feed(rig, feed, {"id": "bigint"})
    declare_sink(rig, lake, "feed")
    feed.send(0, [{"id": 1}])
    feed.send(1, ["bad"])
    assert "Event 1:1 cannot be written" in rig.run()[0]

    feed.partitions = 1
    feed.recreate()
    feed.send(0, [{"id": 2}])
    assert "deleted and made again" in rig.run()[0]
    assert rig.cli("resume", "out", "--accept-loss")[0] == 0
    assert rig.run() == []
    assert (lake.rows("id"), status(rig)) == (Counter([(1,), (2,)]), ("current", 1, 0))


def test_a_table_with_strange_rows_needs_dedupe_by(rig, lake, spark):
    write_deltalake(lake.folder, spark.range(2).selectExpr("id AS amount").toArrow())
    rig.declare().fill(4)
    declare_sink(rig, lake)
    [trouble] = rig.run()
    assert "has rows, and no cursors" in trouble

    declare_sink(rig, lake, dedupe_by="amount")
    assert rig.run() == []
    assert lake.rows("amount") == Counter((n,) for n in range(4))


def test_delta_fences_a_writer_that_is_overtaken_after_its_last_look(lake, spark, monkeypatch):
    folder = DeltaFolder(str(lake.folder))
    for number in (0, 1):  # the first race is to make the table
        before = folder.load()

        def overtaken(*arguments, before=before, number=number, **options):
            monkeypatch.undo()
            folder.commit(before, spark.range(number, number + 1), None, "winner")
            write_deltalake(*arguments, **options)

        monkeypatch.setattr(delta, "write_deltalake", overtaken)
        with pytest.raises(Superseded):
            folder.commit(before, spark.range(50, 51), None, "loser")
    assert (lake.rows("id"), folder.load().progress) == (Counter([(0,), (1,)]), "winner")


def test_delta_keeps_its_cursors_through_maintenance_and_refuses_another_type(lake, spark):
    folder = DeltaFolder(str(lake.folder))
    first = folder.commit(folder.load(), spark.range(2), "id", "first")
    second = folder.commit(first, spark.range(4), "id", "second")
    assert DeltaTable(lake.folder).optimize.compact()["numFilesRemoved"] == 2
    folder.commit(second, spark.range(5), "id", "third")
    assert lake.rows("id") == Counter((n,) for n in range(5))

    bare = f"{lake.folder}/_delta_log/{DeltaTable(lake.folder).version() + 1:020}.json"
    Path(bare).write_text('{"txn":{"appId":"another writer, with no commitInfo","version":1}}')
    DeltaTable(lake.folder).restore(0)
    DeltaTable(lake.folder).vacuum(0, dry_run=False, enforce_retention_duration=False)
    assert (folder.load(), lake.rows("id")) == (first, Counter([(0,), (1,)]))
    with pytest.raises(InvalidInput, match="'id' as int64, and the log has 'id' as double"):
        folder.commit(first, spark.range(1).selectExpr("0.5D AS id"), None, "rounded")


def test_bigquery_commits_rows_and_cursors_together_and_leaves_no_staging_table(
    warehouse, spark, monkeypatch
):
    destination = BigQueryTable(warehouse.table.split("."), warehouse.settings["emulator"])
    first = destination.commit(destination.load(), spark.range(2), "id", "first")
    adding = table._adding
    monkeypatch.setattr(table, "_adding", lambda *given: f"{adding(*given)} SELECT ERROR('late');")
    with pytest.raises(GaplessError, match=r"BigQuery: .*late"):
        destination.commit(first, spark.range(4), "id", "second")

    assert (destination.load(), warehouse.rows("id")) == (first, Counter([(0,), (1,)]))
    tables = {each.table_id for each in warehouse.client.list_tables(warehouse.dataset)}
    assert tables == {"sales", "_gapless_cursors_sales"}
    elsewhere = BigQueryTable(["test-shop", "nowhere", "sales"], warehouse.settings["emulator"])
    with pytest.raises(GaplessError, match="The dataset must exist"):
        elsewhere.load()
