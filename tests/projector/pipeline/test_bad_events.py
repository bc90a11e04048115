"""Events that cannot be applied hold their partition, or go to quarantine. None is dropped."""

from base64 import b64decode
from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from gapless.projector.triage import BatchEvent, Policy, triage
from gapless.tables.models.quarantine import State, printable
from tests.projector.pipeline.rig import ROWS, TOTALS
from tests.servers import eventually

BAD = [b'{"amount":', b"\xff\xfe", b"[]"]
LATEST = "SELECT _stream AS s, max_by(amount, _version) AS last, count(*) AS n FROM log GROUP BY 1"


def constrain(rig, table, columns, rule):
    if rig.settings["models"]["url"].startswith("sqlite"):
        rig.sql(f"DROP TABLE {table}")
        rig.sql(f"CREATE TABLE {table} ({columns}, CHECK ({rule}))")
    else:
        rig.sql(f"ALTER TABLE {table} ADD CONSTRAINT rule CHECK ({rule})")


def test_three_bad_payloads_go_to_quarantine_or_by_default_hold_at_the_first(each_rig):
    rig = each_rig.declare().define("holds", ROWS).define("skips", ROWS, on_bad_event="quarantine")
    [receipt, *_] = rig.append(("a", 1), *(("a", payload) for payload in BAD), ("a", 2))
    [elsewhere] = rig.append(("d", 3))
    here = receipt.partition
    assert elsewhere.partition != here

    [hold] = rig.run()
    assert f"gapless quarantine discard holds {here}:2" in hold
    assert rig.rows("holds") == Counter([("a", 1, 1), ("d", 1, 3)])
    assert rig.rows("skips") == Counter([("a", 1, 1), ("a", 5, 2), ("d", 1, 3)])
    entries = rig.json("quarantine", "list", "skips")
    assert [b64decode(entry["payload_base64"]) for entry in entries] == BAD
    assert [(e["partition"], e["position"]) for e in entries] == [(here, 2), (here, 3), (here, 4)]
    assert "UTF-8" in entries[1]["reason"] and "JSON object" in entries[2]["reason"]
    assert "\\xff\\xfe" in rig.cli("quarantine", "show", "skips", f"{here}:3")[1]
    assert [rig.state(name)["state"] for name in ("holds", "skips")] == ["held", "current"]

    assert rig.cli("quarantine", "discard", "holds", f"{here}:2")[0] == 0
    [hold] = rig.run("holds")
    assert f"Event {here}:3" in hold


def test_one_row_that_breaks_a_constraint_is_one_bad_event_though_the_database_goes_away(
    new_rig, postgres, caplog
):
    rig = new_rig(models=postgres.new_database(), partitions=1).declare()
    rig.define("rows", ROWS, on_bad_event="quarantine")
    assert rig.run() == []
    constrain(rig, "rows", "", "amount != 137")

    with rig.running():
        postgres.stop()
        try:
            rig.fill(200)
            eventually(lambda: "cannot be reached" in caplog.text and len(rig.positions()) == 200)
        finally:
            postgres.start()
        eventually(lambda: rig.rows("rows").total() == 199)

    [entry] = rig.json("quarantine", "list", "rows")
    assert entry["position"] == 138 and "violates check constraint" in entry["reason"]
    assert rig.cli("audit", "rows")[0] == 0

    rig.sql("ALTER TABLE rows DROP CONSTRAINT rule")
    assert rig.cli("quarantine", "release", "rows", "--all")[0] == 0
    assert rig.run() == []
    assert rig.rows("rows") == rig.expected_rows()
    assert rig.json("quarantine", "list", "rows") == []


def test_a_streams_later_events_wait_behind_a_bad_one_up_to_a_cap(rig):
    rig.define("latest", LATEST, on_bad_event="quarantine", max_parked=2)
    rig.append(("a", 1), ("a", b"[]"), ("a", 3), ("b", 10))
    assert rig.run() == []
    rig.append(("a", 4), ("b", 20), ("a", 5), ("b", 30))

    [hold] = rig.run()
    assert "max_parked" in hold
    assert rig.rows("latest") == Counter([("a", 1, 1), ("b", 20, 2)])
    states = [entry["state"] for entry in rig.json("quarantine", "list", "latest")]
    assert states == ["bad", "parked", "parked", "held"]
    assert rig.cli("quarantine", "release", "latest", "0:3")[0] == 2

    assert rig.cli("quarantine", "discard", "latest", "--reason", "JSON object")[0] == 0
    assert rig.run() == []
    assert rig.rows("latest") == Counter([("a", 5, 4), ("b", 30, 3)])
    assert rig.cli("rebuild", "latest")[0] == 0
    assert [entry["state"] for entry in rig.json("quarantine", "list", "latest")] == ["discarded"]
    assert rig.rows("latest") == Counter([("a", 5, 4), ("b", 30, 3)])


def test_an_error_text_with_u0000_is_saved_as_the_reason(new_rig, postgres):
    rig = new_rig(models=postgres.new_database(), partitions=1).declare()
    query = "SELECT cast(if(amount = 1, char(0) || 'x', '7') AS int) AS n FROM log"
    rig.define("cast", query, on_bad_event="quarantine").fill(3)

    assert rig.run() == []
    assert rig.rows('"cast"') == Counter({(7,): 2})
    [entry] = rig.json("quarantine", "list", "cast")
    assert entry["position"] == 2 and "\\x00x" in entry["reason"]


def test_a_projection_in_trouble_stops_no_other(rig):
    rig.define("totals", TOTALS).define("dropped", ROWS)
    assert rig.run() == []
    rig.sql("DROP TABLE dropped")
    rig.define("wrong", "SELECT nope FROM log").define("typed", "SELECT amount[0] AS x FROM log")
    rig.fill(10)

    assert len(rig.run()) == 3
    assert rig.rows("totals") == rig.expected_totals()
    assert rig.rows("wrong") is rig.rows("typed") is None
    assert "gapless rebuild dropped" in rig.state("dropped")["advice"][0]
    assert rig.cli("rebuild", "dropped")[0] == 0
    assert rig.rows("dropped") == rig.expected_rows()


@given(st.text())
def test_a_reason_is_always_one_printable_line(text):
    assert printable(text).isprintable()


@given(st.lists(st.tuples(st.sampled_from("abc"), st.booleans())), st.booleans(), st.integers(0, 3))
def test_no_event_is_applied_after_one_of_its_stream_that_is_not(events, quarantines, cap):
    cases = [
        BatchEvent(0, n, str(n), s, "bad" if bad else None) for n, (s, bad) in enumerate(events, 1)
    ]
    verdict = triage(reversed(cases), [], {0: 0}, Policy(quarantines, True, cap))

    states = [state for state, _ in verdict.aside.values()]
    held = [int(id) for id, (state, _) in verdict.aside.items() if state is State.HELD]
    passed = cases[: held[0]] if held else cases
    assert {case.id for case in passed} == {c.id for c in verdict.applied} | verdict.aside.keys()
    assert states.count(State.PARKED) <= cap
    for case in verdict.applied:
        earlier = [other for other in cases[: case.position] if other.stream == case.stream]
        assert not any(other.problem for other in earlier)


def test_a_held_event_is_tried_again_without_another_search(rig, caplog):
    caplog.set_level("INFO", "gapless")
    rig.define("ratios", "SELECT 100 div (amount - 5) AS ratio FROM log").fill(10)
    holds = rig.run()
    assert "Event 0:6" in holds[0] and caplog.text.count("looking for the bad one") == 1
    assert rig.run() == holds and caplog.text.count("looking for the bad one") == 1
