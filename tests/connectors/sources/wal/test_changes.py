"""Every kind of change and value arrives from the WAL, once and in commit order."""

from decimal import Decimal

import psutil
import pytest

from gapless.connectors.sources.wal import stream
from gapless.connectors.sources.wal.follower import Follower
from gapless.connectors.sources.wal.to_log import CapturedLog
from gapless.errors import Unavailable
from tests.connectors.sources.wal.conftest import LARGE
from tests.servers import eventually


def test_every_kind_of_change_arrives_in_commit_order(captured):
    captured.sql("CREATE TABLE t (id int PRIMARY KEY, n int)", "INSERT INTO t VALUES (1, 1)")
    captured.source()
    captured.sync()
    slow = captured.session()
    slow("BEGIN", "INSERT INTO t VALUES (2, 2)")
    captured.sql("UPDATE t SET n = 10", "UPDATE t SET n = 10", "UPDATE t SET id = 3")
    captured.sql("BEGIN", "DELETE FROM t", "ROLLBACK")
    slow("SAVEPOINT s", "INSERT INTO t VALUES (9, 9)", "ROLLBACK TO s", "COMMIT")
    captured.sql("DELETE FROM t WHERE id = 2", "TRUNCATE t", "INSERT INTO t VALUES (3, NULL)")
    captured.sync()
    assert captured.history() == [
        ("inserted", {"id": 1, "n": 1}),
        ("updated", {"id": 1, "n": 10}),
        ("updated", {"id": 1, "n": 10}),
        ("deleted", {"id": 1}),
        ("inserted", {"id": 3, "n": 10}),
        ("inserted", {"id": 2, "n": 2}),
        ("deleted", {"id": 2}),
        ("deleted", {"id": 3}),
        ("inserted", {"id": 3}),
    ]
    assert [e.id for e in captured.events() if e.stream == "3"] == [f"rows:3:{n}" for n in "123"]
    [source] = captured.rig.json("status")["sources"]
    assert (source["state"], source["events"]) == ("current", 9)


@pytest.mark.parametrize("identity", ["DEFAULT", pytest.param("FULL", marks=pytest.mark.extended)])
def test_unchanged_toasted_values_are_whole(captured, identity):
    captured.sql(
        "CREATE TABLE t (id int PRIMARY KEY, body text, n int)",
        f"ALTER TABLE t REPLICA IDENTITY {identity}",
        f"INSERT INTO t VALUES (1, {LARGE.format('a')}, 0)",
    )
    captured.source()
    captured.sync()
    expected = [captured.table()[1]]
    for change in ("n = 1", "id = 2", f"body = {LARGE.format('b')}", "n = 2", "body = NULL"):
        captured.sql(f"UPDATE t SET {change}")
        expected += captured.table().values()
    captured.sync()
    assert [row for type, row in captured.history() if type != "deleted"] == expected


def test_the_stream_gives_each_type_the_bytes_that_a_load_gives(captured):
    captured.sql(
        "CREATE DOMAIN code AS char(4)",
        "CREATE TYPE mood AS ENUM ('ok')",
        "CREATE TYPE pair AS (a int, b text)",
        """CREATE TABLE t (id int PRIMARY KEY, b bool, pad code, ip inet, m money, f float8,
            free numeric, d date, at timestamptz, local timestamp, span interval, u uuid, doc jsonb,
            raw bytea, e mood, p pair, r int4range, "é x" text, grid int[][], words text[],
            flags bool[], pads char(3)[], ms money[], ats timestamptz[], boxes box[], es mood[])""",
    )
    captured.source(timezone="Europe/London")
    captured.sync()
    captured.sql(
        r"""INSERT INTO t VALUES (1, true, 'a', '10.0.0.1', -1234.5, 0.1::float8 + 0.2, 1.50,
            '2024-03-31', '2024-10-27 01:30+00', '2024-07-01 12:00', '36 hours', gen_random_uuid(),
            '{"a":1}', '\x00ff', 'ok', (1, 'x y'), '[1,3)', '😀', '[0:1][0:1]={{1,2},{3,NULL}}',
            ARRAY['a,b', 'NULL', NULL, '"\', ''], '{t,f}', '{a}', '{1000.25}', ARRAY[now()],
            ARRAY[box '(1,1),(0,0)', box '(2,2),(0,0)'], '{ok}')""",
        "INSERT INTO t (id) VALUES (2)",
    )
    captured.sync()
    assert captured.rig.cli("reconcile", "rows") == (0, "Reconciled rows: 0 new events.\n")
    row, empty = captured.rows()
    assert empty == {"id": 2} and len(row) == 26
    assert (row["m"], row["local"]) == (Decimal("-1234.5"), "2024-07-01T11:00:00Z")
    assert (row["grid"], row["words"]) == ([[1, 2], [3, None]], ["a,b", "NULL", None, '"\\', ""])


def test_changes_that_are_sent_again_after_a_crash_are_stored_once(captured, monkeypatch):
    captured.sql("CREATE TABLE t (id int PRIMARY KEY, body text, n int)")
    captured.source()
    captured.sync()
    captured.sql(
        "BEGIN",
        f"INSERT INTO t SELECT n, {LARGE.format('a')}, 0 FROM generate_series(1, 3) n",
        "UPDATE t SET n = 1",
        "UPDATE t SET id = 4 WHERE id = 3",
        "UPDATE t SET n = 0",
        "COMMIT",
    )
    store, sizes = Follower.store, []

    def store_and_crash(follower, changes):
        before = len(captured.events())
        store(follower, changes)
        if (after := len(captured.events())) > before:
            sizes.append(after)
            raise Unavailable("The process dies before it saves its position.")

    monkeypatch.setattr(stream, "BATCH_CHANGES", 4)
    monkeypatch.setattr(Follower, "store", store_and_crash)
    captured.sync()
    assert len(sizes) >= 3 and sizes[-1] == 11
    assert captured.latest() == captured.table()


def test_run_once_stops_at_the_position_of_its_start(captured, monkeypatch):
    captured.sql("CREATE TABLE t (id int PRIMARY KEY)")
    captured.source()
    captured.sync()
    captured.sql("INSERT INTO t VALUES (1)")
    resume = Follower.resume
    with monkeypatch.context() as patch:
        patch.setattr(
            Follower, "resume", lambda *a: (captured.sql("INSERT INTO t VALUES (2)"), resume(*a))
        )
        captured.sync()
    assert captured.ids() == [1]
    captured.sync()
    assert captured.ids() == [1, 2]


@pytest.mark.extended
def test_a_partitioned_table_is_one_source_and_a_dropped_partition_is_noticed(captured):
    captured.sql(
        "CREATE TABLE t (id int PRIMARY KEY, n int) PARTITION BY RANGE (id)",
        "CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10)",
        "CREATE TABLE high (n int, id int PRIMARY KEY)",
        "ALTER TABLE t ATTACH PARTITION high FOR VALUES FROM (10) TO (20)",
    )
    captured.source()
    captured.sync()
    captured.sql("INSERT INTO t VALUES (1, 5), (2, 6)", "UPDATE t SET id = 12 WHERE id = 2")
    captured.sync()
    assert captured.latest() == {1: {"id": 1, "n": 5}, 12: {"id": 12, "n": 6}}
    captured.sql("DROP TABLE low")
    captured.sync()
    assert captured.latest() == {12: {"id": 12, "n": 6}}


@pytest.mark.extended
def test_a_change_that_cannot_be_stored_holds_its_source_until_it_is_skipped(captured):
    captured.sql("CREATE TABLE t (id int PRIMARY KEY, n numeric)")
    captured.source()
    captured.sync()
    captured.sql("INSERT INTO t VALUES (1, 'NaN')", "UPDATE t SET n = 1")
    refusal = captured.refusal()
    assert "Row 1, column 'n'" in refusal and "`gapless reconcile rows --skip-wal`" in refusal
    assert captured.rig.cli("reconcile", "rows", "--skip-wal")[0] == 0
    assert captured.history() == [("inserted", {"id": 1, "n": 1})]


@pytest.mark.extended
@pytest.mark.parametrize(
    ("rows", "value", "statements"),
    [(1_000_000, "'small'", 1), (2_000, "repeat(md5(n::text), 10000)", 2)],
)
def test_a_large_transaction_takes_bounded_memory(captured, monkeypatch, rows, value, statements):
    """In the second case, the update's small changes stand for 640 MB of unchanged values."""
    captured.sql("CREATE TABLE t (id int PRIMARY KEY, body text, n int)")
    captured.source(poll_every="1s")
    captured.sync()
    insert = f"INSERT INTO t SELECT n, {value}, 0 FROM generate_series(1, {rows}) n"
    captured.sql("BEGIN", *[insert, "UPDATE t SET n = 1"][:statements], "COMMIT")
    process, store_batch = psutil.Process(), CapturedLog._store_batch
    sizes = [process.memory_info().rss]
    monkeypatch.setattr(
        CapturedLog,
        "_store_batch",
        lambda *a: (sizes.append(process.memory_info().rss), store_batch(*a))[1],
    )
    captured.sync()
    assert captured.rig.project.store.heads("log")[0].position == rows * statements
    assert len(sizes) > 10 and max(sizes) - sizes[0] < 200_000_000


@pytest.mark.extended
def test_columns_that_change_without_a_trace_in_the_wal_arrive(captured):
    captured.sql(
        "CREATE TABLE t (id int PRIMARY KEY, n int)", "INSERT INTO t VALUES (1, 1), (2, 2)"
    )
    captured.source()
    with captured.rig.running("source"):
        for statement in (
            "UPDATE t SET n = 10 WHERE id = 1",
            "ALTER TABLE t ADD tier text DEFAULT 'std'; INSERT INTO t VALUES (3, 3, 'gold')",
            "ALTER TABLE t ALTER n TYPE int USING n * 100",
            "ALTER TABLE t DROP tier, ADD tier text",
        ):
            captured.sql(statement)
            eventually(lambda: captured.events() and captured.latest() == captured.table())
