"""The slot and the publication: who makes them, what they hold back, and what if they are lost."""

from uuid import uuid4

import pytest

from gapless.connectors.sources.wal import capture
from gapless.core import journal
from gapless.ops.doctor import rules
from gapless.ops.doctor.gather.project import holdings
from gapless.ops.monitoring import status_metrics
from tests.servers import eventually

TABLE = "CREATE TABLE {} (id int PRIMARY KEY, n int)"


def published(captured):
    return [name for (name,) in captured.sql("SELECT tablename FROM pg_publication_tables")]


def invalidate(captured):
    limit = "ALTER SYSTEM {}; "
    captured.sql(limit.format("SET max_slot_wal_keep_size = 0"), "SELECT pg_reload_conf()")
    try:
        advance = ("CREATE TABLE x ()", "DROP TABLE x", "SELECT pg_switch_wal()", "CHECKPOINT")
        eventually(lambda: captured.sql(*advance) or captured.slot("wal_status") == "lost")
    finally:
        captured.sql(limit.format("RESET max_slot_wal_keep_size"), "SELECT pg_reload_conf()")


LOSSES = {
    "dropped": lambda c: c.sql(f"SELECT pg_drop_replication_slot('{c.slot()}')"),
    "advanced": lambda c: c.sql(
        f"SELECT pg_replication_slot_advance('{c.slot()}', pg_current_wal_lsn())"
    ),
    "invalidated": invalidate,
    "unpublished": lambda c: c.sql(f"DROP PUBLICATION {c.slot()}", "INSERT INTO t VALUES (4, 4)"),
}


@pytest.mark.parametrize(
    "loss", [pytest.param(n, marks=[pytest.mark.extended] * (n != "advanced")) for n in LOSSES]
)
def test_a_slot_that_has_lost_changes_is_noticed_and_reconciled(captured, loss):
    captured.sql(TABLE.format("t"), "INSERT INTO t VALUES (1, 1), (2, 2), (3, 3)")
    captured.source()
    captured.sync()
    eventually(lambda: not captured.slot("active"))
    captured.sql("DELETE FROM t WHERE id = 1", "UPDATE t SET n = 20 WHERE id = 2")
    LOSSES[loss](captured)
    captured.sync()
    captured.sql("INSERT INTO t VALUES (5, 5)")
    captured.sync()
    assert captured.latest() == captured.table()
    [heal] = journal.heals(captured.rig.project.store.notes)["source rows"].latest
    assert "slot was lost or advanced" in heal.text


@pytest.mark.extended
def test_an_idle_slot_moves_and_an_outage_loses_nothing(captured, logical):
    captured.sql(TABLE.format("t"), TABLE.format("other"))
    captured.source()
    captured.sync()
    with captured.rig.running("source"):
        captured.sql("INSERT INTO other VALUES (1, 1)")
        [(lsn,)] = captured.sql("SELECT pg_current_wal_lsn()::text")
        eventually(lambda: captured.slot(f"confirmed_flush_lsn >= '{lsn}'"))
        captured.sql("INSERT INTO t VALUES (1, 1)")
        logical.kill()
        logical.start()
        captured.session()("UPDATE t SET n = 2")
        eventually(lambda: len(captured.events()) > 1)
    assert captured.rows() == [{"id": 1, "n": 1}, {"id": 1, "n": 2}]
    assert not journal.heals(captured.rig.project.store.notes)


def test_a_held_source_keeps_its_changes_and_stops_neither_the_others_nor_the_server(
    captured, logical, monkeypatch
):
    monkeypatch.setattr(capture, "RETRY_SECONDS", 0.1)
    captured.sql(TABLE.format("t"), TABLE.format("u"))
    captured.source()
    captured.add("u")
    captured.sync()
    captured.sql("INSERT INTO t VALUES (1, 1)", "ALTER TABLE t RENAME n TO m", "UPDATE t SET m = 2")
    with captured.rig.running("source"):
        captured.sql("INSERT INTO u VALUES (1, 1)")
        eventually(lambda: captured.history("u"))
        states = lambda: [each["state"] for each in captured.rig.json("status")["sources"]]  # noqa: E731
        eventually(lambda: states() == ["failed", "current"])
        assert captured.slot("count(*)") == 1 and not captured.events()
        logical.stop()  # which waits for the stream's answer
        logical.start()
        assert captured.rig.cli("reconcile", "rows", "--accept-schema")[0] == 0
    assert captured.rows() == [{"id": 1, "m": 1}, {"id": 1, "m": 2}]
    assert captured.history("u") == [("inserted", {"id": 1, "n": 1})]


@pytest.mark.parametrize(
    ("statements", "settings", "words"),
    [
        ("CREATE TABLE t (id int, n int)", {}, "has no primary key"),
        ("CREATE TABLE t (id int, n int)", {"key": ["id"]}, "CREATE UNIQUE INDEX"),
        ("CREATE TABLE t (id int UNIQUE, n int)", {"key": ["id"]}, "REPLICA IDENTITY FULL"),
        ("CREATE TABLE t (id int PRIMARY KEY DEFERRABLE, n int)", {}, "checked at once"),
        (f"{TABLE.format('t')}; ALTER TABLE t REPLICA IDENTITY NOTHING", {}, "IDENTITY FULL"),
        (f"{TABLE.format('t')}; CREATE TABLE child () INHERITS (t)", {}, "inherit"),
        ("CREATE UNLOGGED TABLE t (id int PRIMARY KEY, n int)", {}, "unlogged"),
        (
            "CREATE TABLE t (id int PRIMARY KEY, n int, g int GENERATED ALWAYS AS (n) STORED)",
            {},
            'columns = ["id", "n"]',
        ),
    ],
)
def test_a_table_that_cannot_be_captured_is_refused_and_its_writes_go_on(
    captured, statements, settings, words
):
    captured.sql(statements, "INSERT INTO t VALUES (1, 1)")
    assert words in captured.refusal(**settings)
    assert captured.sql("UPDATE t SET n = 2 RETURNING n") == [(2,)]
    assert published(captured) == [] and captured.slot("count(*)") == 0


@pytest.mark.extended
def test_a_table_leaves_the_publication_with_its_source_or_its_key(captured):
    captured.sql(TABLE.format("t"), TABLE.format("u"), "INSERT INTO t VALUES (1, 1)")
    captured.add("u")
    captured.sync()
    captured.source()
    captured.sync()
    assert published(captured) == ["t"]
    with captured.rig.running("source"):
        captured.sql("ALTER TABLE t DROP CONSTRAINT t_pkey")
        eventually(lambda: not published(captured))
        captured.sql("UPDATE t SET n = 2", "ALTER TABLE t ADD PRIMARY KEY (id)")
    captured.sync()
    assert captured.latest() == {1: {"id": 1, "n": 2}}


def test_the_sql_that_is_printed_for_an_administrator_is_enough(captured):
    role = f"reader_{uuid4().hex}"
    captured.sql(TABLE.format("t"), f"CREATE ROLE {role} LOGIN", f"GRANT SELECT ON t TO {role}")
    url = captured.url.replace("postgres@", f"{role}@")
    for expected in ("CREATE PUBLICATION", "ALTER ROLE"):
        refusal = captured.refusal(url=url)
        captured.sql(refusal[refusal.index(expected) :])
    captured.sync()
    captured.sql("INSERT INTO t VALUES (1, 1)")
    captured.sync()
    assert captured.ids() == [1]
    captured.sql(f"ALTER ROLE {role} NOREPLICATION")
    assert "ALTER ROLE" in captured.refusal(url=url)


@pytest.mark.extended
def test_the_doctor_and_the_metrics_show_the_wal_that_a_held_source_retains(captured, monkeypatch):
    monkeypatch.setattr(rules.slots, "RETAINED_BYTES", 20_000_000)

    def findings():
        report = rules.judge(holdings(captured.rig.project).subjects)
        return {each.id: each for each in report.findings}

    captured.sql(TABLE.format("t"), "CHECKPOINT")
    captured.source()
    captured.sync()
    assert list(findings()) == ["wal-unbounded"]
    captured.sql(
        "ALTER TABLE t DROP n", "SELECT pg_logical_emit_message(true, '', lpad('', 30000000))"
    )
    assert "'n' is gone" in captured.refusal()
    [retained] = (
        m for m in status_metrics.read(captured.rig.project) if "retained" in m.series.name
    )
    assert retained.value >= 30_000_000
    assert f"pg_drop_replication_slot('{captured.slot()}')" in findings()["wal-retained"].fix
    invalidate(captured)
    assert "wal-slot-lost" in findings()


def test_a_server_without_logical_decoding_is_named(in_postgres):
    in_postgres.sql(TABLE.format("t"))
    assert "ALTER SYSTEM SET wal_level = logical" in in_postgres.refusal(capture="wal")


def test_two_spellings_of_one_database_are_refused(captured):
    captured.sql(TABLE.format("t"), TABLE.format("u"))
    captured.source()
    captured.add("u", url=captured.url.replace("127.0.0.1", "localhost"))
    troubles = captured.rig.run("source")
    assert len(troubles) == 2 and all("same host and port" in text for text in troubles)
