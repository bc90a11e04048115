"""What a rebuild must not undo: an operator's decisions, and the last trace of lost events."""

import json
from base64 import b64decode

import pytest

from gapless.projector import takeover
from gapless.tables.models import generations
from tests.projector.pipeline.rig import ROWS, TOTALS

DIVIDING = "SELECT amount, 10 div amount AS q FROM log"
GUARDED = "SELECT amount, 10 div greatest(amount, 1) AS q FROM log"


def amounts(rig):
    return sorted(amount for (amount,) in rig.sql("SELECT amount FROM t"))


def states(rig):
    return [entry["state"] for entry in rig.json("quarantine", "list", "t")]


def once_before(monkeypatch, name, act):
    """Something happens just before a rebuild first calls this function."""
    module = takeover if name == "take_over" else generations
    real, pending = getattr(module, name), [act]

    def call(*arguments):
        while pending:
            pending.pop()()
        return real(*arguments)

    monkeypatch.setattr(module, name, call)
    return pending


@pytest.mark.parametrize(
    ("query", "policy", "moment"),
    [(GUARDED, "quarantine", "take_over"), (DIVIDING, "hold", "suspend")],
    ids=["applied by the shadow", "holding the shadow"],
)
def test_an_event_discarded_during_a_rebuild_stays_discarded(
    rig, monkeypatch, query, policy, moment
):
    rig.define("t", DIVIDING, on_bad_event=policy).append(("a", 0), ("a", 5))
    rig.run()
    rig.define("t", query, on_bad_event=policy)
    pending = once_before(monkeypatch, moment, lambda: rig.cli("quarantine", "discard", "t", "0:1"))
    assert rig.cli("rebuild", "t")[0] == 0
    assert (pending, amounts(rig), states(rig)) == ([], [5], ["discarded"])


def test_a_snapshot_undoes_neither_a_release_nor_a_discard(rig, monkeypatch):
    rig.define("t", "SELECT amount FROM log", on_bad_event="quarantine").append(("a", 1))
    assert rig.run() == []
    rig.sql("CREATE TRIGGER no BEFORE INSERT ON t BEGIN SELECT raise(ABORT, 'no'); END")
    rig.append(("a", 2))
    assert (rig.run(), states(rig), rig.cli("snapshot", "t")[0]) == ([], ["bad"], 0)
    rig.sql("DROP TRIGGER no")
    once_before(monkeypatch, "take_over", lambda: rig.cli("quarantine", "release", "t", "--all"))
    assert (rig.cli("rebuild", "t", "--from-snapshot")[0], states(rig)) == (0, ["released"])
    assert (rig.run(), amounts(rig)) == ([], [1, 2])
    assert (rig.cli("rebuild", "t", "--from-snapshot")[0], amounts(rig)) == (0, [1, 2])

    assert rig.cli("snapshot", "t")[0] == 0
    rig.define("t", "SELECT amount, 1 div (amount - 2) FROM log", on_bad_event="quarantine")
    assert rig.cli("rebuild", "t")[0] == rig.cli("quarantine", "discard", "t", "0:2")[0] == 0
    rig.define("t", "SELECT amount FROM log", on_bad_event="quarantine")
    status, message = rig.cli("rebuild", "t", "--from-snapshot")
    assert status == 2 and "0:2, which was discarded" in message


def lose_events_after(rig, position):
    rig.sql(f"DELETE FROM _gapless_events WHERE position > {position}", "store")
    checksum = f"(SELECT checksum FROM _gapless_events WHERE position = {position})"
    rig.sql(f"UPDATE _gapless_heads SET position = {position}, checksum = {checksum}", "store")
    del rig.sent[position:]
    rig.reopen()


def saved(rig, pattern, kind, output):
    [file] = rig.root.glob(f"{pattern}*.lost.jsonl")
    assert file.name in output
    return [line[kind] for line in map(json.loads, file.read_text().splitlines()) if kind in line]


def test_repair_waits_for_recovery_and_then_saves_the_rows_of_lost_events(new_rig, new_database):
    rig = new_rig(models=new_database(), partitions=1).declare().define("rows", ROWS)
    rig.fill(5)
    rig.publish([])  # Kafka never has the events
    assert rig.run("rows") == [] and rig.cli("snapshot", "rows")[0] == 0
    before = rig.rows("rows")
    lose_events_after(rig, 3)
    for _ in ("before the log is fenced", "and after"):
        status, output = rig.cli("audit", "rows", "--repair")
        assert status == 1 and "gapless recover log" in output
        assert rig.rows("rows") == before and rig.project.store.log("log").fence

    assert rig.cli("recover", "log", "--accept-loss")[0] == 0
    assert rig.cli("rebuild", "rows", "--from-snapshot")[0] == 2
    status, output = rig.cli("audit", "rows", "--repair")
    assert status == 0 and rig.rows("rows") == rig.expected_rows() != before
    for pattern in ("rows.2", "rows.snapshot"):
        assert sorted(tuple(r.values()) for r in saved(rig, pattern, "row", output)) == sorted(
            before
        )
    assert rig.cli("rebuild", "rows") == (0, "")


def test_a_held_event_and_a_recomputed_table_are_saved_too(rig, caplog):
    rig.define("totals", TOTALS, recompute_every="1s").define("rows", ROWS).fill(2)
    rig.publish([])
    assert rig.run("totals") == []
    rig.append(("a", b"{bad"))
    assert rig.run("rows")
    lose_events_after(rig, 2)
    status, output = rig.cli("rebuild", "rows")
    [entry] = saved(rig, "rows", "quarantine", output)
    assert (status, b64decode(entry["event"]["payload"])) == (0, b"{bad")

    lose_events_after(rig, 1)
    assert "gapless recover log" in rig.run("totals")[0]
    assert rig.cli("recover", "log", "--accept-loss")[0] == 0
    assert rig.run("totals") == []
    assert rig.rows("totals") == rig.expected_totals()
    assert len(saved(rig, "totals", "row", caplog.text)) == 2
