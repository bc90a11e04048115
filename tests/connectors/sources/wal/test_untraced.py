"""Statements that change rows, or what the stream means, and that the WAL does not show."""

from contextlib import closing

import pytest

from gapless.connectors.sources.wal.capture import Capture
from gapless.connectors.sources.wal.table import CapturedTable
from gapless.connectors.sources.wal.to_log import CapturedLog
from gapless.core.database import connect
from gapless.errors import Unavailable

pytestmark = pytest.mark.extended
PARTITIONED = (
    "CREATE TABLE t (id int PRIMARY KEY, n int) PARTITION BY RANGE (id)",
    "CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10)",
)
UNDONE = {
    "a partition comes and goes": (
        "CREATE TABLE high PARTITION OF t FOR VALUES FROM (10) TO (20)",
        "INSERT INTO t VALUES (11, 11), (3, 3)",
        "DROP TABLE high",
    ),
    "a partition is changed while it is detached": (
        "ALTER TABLE t DETACH PARTITION low",
        "DELETE FROM low WHERE id = 1",
        "UPDATE low SET n = 20",
        "ALTER TABLE t ATTACH PARTITION low FOR VALUES FROM (0) TO (10)",
    ),
    "two rows have one key for a while": (
        "ALTER TABLE t REPLICA IDENTITY FULL",
        "ALTER TABLE low REPLICA IDENTITY FULL",
        "ALTER TABLE t DROP CONSTRAINT t_pkey",
        "INSERT INTO t VALUES (1, 100)",
        "DELETE FROM t WHERE n = 100",
        "ALTER TABLE t ADD PRIMARY KEY (id)",
        "ALTER TABLE t REPLICA IDENTITY DEFAULT",
        "ALTER TABLE low REPLICA IDENTITY DEFAULT",
    ),
}


@pytest.mark.parametrize("case", UNDONE)
def test_ddl_that_is_undone_before_the_source_looks_is_noticed(captured, case):
    captured.sql(*PARTITIONED, "INSERT INTO t VALUES (1, 1), (2, 2)")
    captured.source()
    captured.sync()
    captured.sql("INSERT INTO t VALUES (4, 4)")
    captured.sync()
    assert captured.progress().loads == 1
    captured.sql(*UNDONE[case])
    captured.sync()
    assert captured.latest() == captured.table()


def test_a_reconcile_of_an_empty_log_deletes_what_the_backlog_adds(captured):
    captured.sql(*PARTITIONED)
    captured.source()
    captured.sync()
    captured.sql("INSERT INTO t VALUES (1, 1)", "TRUNCATE low")
    captured.sync()
    assert captured.history() == [("inserted", {"id": 1, "n": 1}), ("deleted", {"id": 1})]


def test_a_partition_is_not_captured_beside_its_parent(captured):
    captured.sql(*PARTITIONED)
    captured.add("low")
    captured.sync()
    low = captured.rig.settings["sources"]["low"]
    captured.source()
    captured.add("low")
    captured.rig.run("source")
    captured.sql("INSERT INTO t VALUES (1, 1)")
    [refusal, *_] = captured.rig.run("source")
    assert "low is a partition of t" in refusal and captured.latest() == captured.table()
    captured.rig.settings["sources"] = {"low": low}
    captured.rig.reopen()
    captured.sql(refusal[refusal.index("ALTER PUBLICATION") :])
    captured.sync()
    assert captured.latest("low") == {1: {"id": 1, "n": 1}}


def test_a_rename_that_is_undone_loses_no_change(captured):
    captured.sql("CREATE TABLE t (id int PRIMARY KEY, n int)")
    captured.source()
    captured.sync()
    captured.sql("ALTER TABLE t RENAME n TO m", "INSERT INTO t VALUES (1, 1)", "UPDATE t SET m = 2")
    assert "Undo that" in captured.refusal()
    captured.sql("ALTER TABLE t RENAME m TO n")
    captured.sync()
    assert captured.rows() == [{"id": 1, "n": 1}, {"id": 1, "n": 2}]


def test_a_crash_after_a_reconcile_does_not_bring_back_changes_of_the_old_shape(
    captured, monkeypatch
):
    captured.sql("CREATE TABLE t (id int PRIMARY KEY)")
    captured.source(poll_every="1h")
    captured.sync()
    captured.sql(
        "INSERT INTO t VALUES (1)",
        "INSERT INTO t VALUES (2)",
        "INSERT INTO t VALUES (3)",
        "ALTER TABLE t ADD tier text DEFAULT 'std'",
    )
    load, crashes = Capture.load, []

    def load_and_crash(capture):
        has_worked = load(capture)
        if captured.progress().loads == 2 and not crashes:
            crashes.append(True)
            raise Unavailable("The process dies as its reconcile ends.")
        return has_worked

    monkeypatch.setattr("gapless.connectors.sources.wal.stream.BATCH_CHANGES", 1)
    monkeypatch.setattr(Capture, "load", load_and_crash)
    captured.sync()
    assert crashes and captured.latest() == captured.table()


def test_a_failure_of_spark_in_a_truncate_during_a_reconcile_loses_no_change(
    captured, monkeypatch, spark
):
    captured.sql(*PARTITIONED, "CREATE TABLE u (id int PRIMARY KEY)", "INSERT INTO t VALUES (1, 1)")
    captured.source()
    captured.add("u")
    captured.sync()
    captured.sql("TRUNCATE low")
    writes = ["TRUNCATE t; INSERT INTO u VALUES (1)"]
    failures = ["SELECT raise_error('An executor is lost.')"]
    delete, delete_keys = CapturedLog.delete, CapturedLog._delete

    def write_and_delete(*arguments):
        if writes:
            captured.sql(writes.pop())
        return delete(*arguments)

    def fail_once(*arguments):
        if failures:
            spark.sql(failures.pop()).collect()
        return delete_keys(*arguments)

    monkeypatch.setattr(CapturedLog, "delete", write_and_delete)
    monkeypatch.setattr(CapturedLog, "_delete", fail_once)
    captured.rig.run("source")
    captured.sync()
    assert not failures
    assert (captured.latest(), captured.latest("u")) == ({}, {1: {"id": 1}})


def test_many_rows_with_a_key_of_two_columns_are_read_again_at_once(captured):
    captured.sql(
        "CREATE TABLE t (a int, b int, PRIMARY KEY (a, b))",
        "INSERT INTO t SELECT n, n FROM generate_series(1, 3) n",
    )
    captured.source()
    settings = captured.rig.project.settings.sources["rows"]
    with closing(connect(captured.url)) as database:
        keys = [(str(n), str(n)) for n in range(10_000)]
        columns = CapturedTable(settings, database).reselect(keys, [])
    assert [list(column) for column in columns] == [["1", "2", "3"]] * 2
