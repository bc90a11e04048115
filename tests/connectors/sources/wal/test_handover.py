"""A load beside the stream loses nothing, doubles nothing, and never stores an older state."""

import random
from contextlib import closing
from itertools import pairwise

import pytest

from gapless.connectors.sources.wal.to_log import CapturedLog
from gapless.ops.runner import sources
from tests.connectors.sources.wal.conftest import LARGE
from tests.servers import eventually


def worker_of(captured):
    return closing(sources.workers(captured.rig.project, ["rows"], once=True)["rows"])


def after_each_read(monkeypatch, write):
    """Calls `write` when Spark has read rows, and before they are stored."""
    deliver = CapturedLog.deliver
    monkeypatch.setattr(CapturedLog, "deliver", lambda *a: (write(), deliver(*a))[1])


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.extended) for n in range(1, 12))]
)
def test_a_load_that_is_stopped_at_every_chunk_under_writes_ends_equal(captured, monkeypatch, seed):
    captured.sql(
        "CREATE SEQUENCE revision",
        "CREATE TABLE t (id int PRIMARY KEY, a text, b text, revision int)",
        f"INSERT INTO t SELECT n, {LARGE.format('a')} || n, {LARGE.format('b')} || n, 0 "
        "FROM generate_series(0, 38, 2) n",
    )
    chance, touch = random.Random(seed), "revision = nextval('revision')"

    def write():
        for _ in range(6):
            id, other = chance.randrange(40), chance.randrange(40)
            large = LARGE.format(chance.random())
            is_free = f"NOT EXISTS (SELECT FROM t WHERE id = {other})"
            statements = [
                f"UPDATE t SET {touch} WHERE id = {id}",
                f"UPDATE t SET {touch}, a = {large} WHERE id = {id}",
                f"UPDATE t SET {touch}, id = {other} WHERE id = {id} AND {is_free}",
                f"UPDATE t SET {touch}, id = {other} WHERE id = {id} AND {is_free}",
                f"DELETE FROM t WHERE id = {id}",
                f"INSERT INTO t SELECT {other}, {large}, 'b', nextval('revision') WHERE {is_free}",
            ]
            captured.sql(chance.choice(statements))

    captured.source(chunk_rows=4, connections=1)
    after_each_read(monkeypatch, write)
    stops = 0
    while not captured.progress().loads:
        with worker_of(captured) as worker:
            worker.step()
        write()
        stops += 1
    captured.sync()
    assert stops > 3 and captured.latest() == captured.table()
    states = [row for type, row in captured.history() if type != "deleted"]
    for id in range(40):
        revisions = [row["revision"] for row in states if row["id"] == id]
        assert all(earlier < later for earlier, later in pairwise(revisions))


@pytest.mark.extended
def test_rows_that_were_read_before_a_truncate_are_not_stored(captured, monkeypatch):
    captured.sql("CREATE TABLE t (id int PRIMARY KEY)", "INSERT INTO t VALUES (1), (2)")
    captured.source()
    statements = ["TRUNCATE t; INSERT INTO t VALUES (3)"]
    after_each_read(monkeypatch, lambda: statements and captured.sql(statements.pop()))
    captured.sync()
    assert captured.history() == [("inserted", {"id": 3})]


@pytest.mark.extended
def test_the_load_waits_for_a_transaction_that_wrote_before_its_table_was_published(captured):
    captured.sql("CREATE TABLE t (id int PRIMARY KEY)", "CREATE TABLE u (id int PRIMARY KEY)")
    captured.source()
    captured.sync()
    slow = captured.session()
    slow("BEGIN", "INSERT INTO u VALUES (1)")
    captured.add("u")
    with captured.rig.running("source"):
        eventually(lambda: captured.progress("u").wal)
        captured.sql("INSERT INTO u VALUES (2)")
        eventually(lambda: captured.latest("u"))
        assert not captured.progress("u").loads
        slow("COMMIT")
        captured.sync()  # it stands by, and waits for the other
    assert captured.latest("u") == {1: {"id": 1}, 2: {"id": 2}}


def test_a_polled_source_switches_and_keeps_its_log(captured):
    captured.sql(
        "CREATE TABLE t (id int PRIMARY KEY, n int)", "INSERT INTO t VALUES (1, 1), (2, 2), (3, 3)"
    )
    captured.rig.settings["sources"] = {
        "rows": {"url": captured.url, "table": "t", "log": "log", "poll": "id", "grace": "0s"}
    }
    captured.rig.reopen()
    captured.sync()
    captured.sql("DELETE FROM t WHERE id = 1", "UPDATE t SET n = 20 WHERE id = 2")
    captured.source()
    captured.sync()
    captured.sql("UPDATE t SET n = 30 WHERE id = 3")
    captured.sync()
    assert [(event.id, event.type) for event in captured.events()[3:]] == [
        ("rows:2:2", "updated"),
        ("rows:1:2", "deleted"),
        ("rows:3:2", "updated"),
    ]
    assert captured.latest() == captured.table()
