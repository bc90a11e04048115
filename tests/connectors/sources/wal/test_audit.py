"""The audit compares a log with its source's table, and tells a difference from a delay."""

import pytest

from gapless.connectors.sources import loading
from gapless.core.events import Append, NewEvent
from gapless.ops.audit import verdicts

TABLE = "CREATE TABLE t (id int PRIMARY KEY, n numeric)"
ROWS = "INSERT INTO t VALUES (1, 1), (2, 2), (3, 1::numeric / 3)"


def audited(origin):
    [source] = origin.rig.json("audit", "rows")["sources"]
    return source


def test_changes_that_never_reached_the_log_are_named_and_repaired(captured):
    captured.sql(TABLE, ROWS)
    captured.source()
    captured.sync()
    captured.sql("UPDATE t SET n = 10 WHERE id = 1")
    assert "`gapless run --once`" in audited(captured)["unverifiable"]
    captured.sync()
    captured.sql(  # logical decoding is told that this is another table
        "BEGIN",
        "UPDATE pg_class SET relpersistence = 'u' WHERE relname = 't'",
        "UPDATE t SET n = 20 WHERE id = 2; DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (4, 4)",
        "UPDATE pg_class SET relpersistence = 'p' WHERE relname = 't'",
        "COMMIT",
    )
    captured.sync()
    report = captured.rig.json("audit", "rows", "--repair")
    [before], [after] = report["before_repair"]["sources"], report["sources"]
    assert before["examples"] == {"unexpected": ["1"], "altered": ["2"], "missing": ["4"]}
    assert report["clean"] and (after["rows"], after["findings"]) == (3, {})
    assert [(v.kind, v.name) for v in verdicts.latest(captured.rig.project)] == [("source", "rows")]


@pytest.mark.extended
def test_a_strangers_event_in_latest_is_a_difference(captured):
    captured.sql(TABLE, ROWS)
    captured.source()
    captured.sync()
    captured.rig.project.store.append("log", [Append("2", [NewEvent("x", "updated", b"{}")])])
    code, output = captured.rig.cli("audit", "rows")
    assert code == 1 and "altered: 1, such as '2'" in output


@pytest.mark.extended
def test_rows_that_are_written_during_the_audit_are_no_difference(captured, monkeypatch):
    captured.sql(TABLE, ROWS)
    captured.source()
    captured.sync()
    whole = loading.whole

    def write_and_read(*arguments):
        captured.sql("DELETE FROM t WHERE id = 1; UPDATE t SET n = 0.12345 WHERE id = 2")
        return whole(*arguments)

    monkeypatch.setattr(loading, "whole", write_and_read)
    with captured.rig.running("source"):
        source = audited(captured)
    assert (source["findings"], source["changing"], source["unverifiable"]) == ({}, 2, None)


@pytest.mark.extended
def test_polling_is_held_to_what_it_promises(origin):
    origin.sql("CREATE TABLE t (id int PRIMARY KEY, n int)", "INSERT INTO t VALUES (1, 1), (2, 1)")
    origin.source(poll="id", stream="n")
    origin.sync()
    origin.sql("DELETE FROM t WHERE id = 1")
    code, output = origin.rig.cli("audit", "rows")
    assert code == 0 and "keeps 1 that the table has deleted" in output
    origin.sql("UPDATE t SET n = 2", "INSERT INTO t VALUES (3, 3)")
    assert "yet to read" in audited(origin)["unverifiable"]
    origin.sync()
    assert audited(origin)["examples"] == {"altered": ["2"]}
