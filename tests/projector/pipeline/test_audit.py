"""No false "clean": saved state, definitions and infinities, and verdicts that stand."""

import json
from collections import Counter

import msgspec

from gapless.ops.audit.report import Audit, ModelAudit
from gapless.ops.monitoring import status_metrics
from gapless.ops.ui.records import records
from tests.projector.pipeline.rig import ROWS, TOTALS
from tests.servers import eventually

HIDDEN = """
    SELECT _stream AS stream, date_trunc('year', _time) AS year, count(DISTINCT amount) AS amounts,
        avg(amount / 7) AS mean, max_by(amount, amount % 2) AS odd
    FROM log GROUP BY 1, 2 HAVING count(*) > 3
"""
PYTHON = """
from dataclasses import dataclass
import gapless

@dataclass(frozen=True)
class Seen:
    amounts: list[int]

@gapless.fold("log", key="_type")
def across(state: Seen | None, event: dict) -> Seen:
    return Seen([*(state.amounts if state else []), event["amount"]])

@gapless.fold("log")
def within(state: Seen | None, event: dict) -> Seen:
    return Seen([*(state.amounts if state else []), event["amount"]])

@gapless.projection("log", merge={"amount": "sum"}, key="_stream")
def merged(events):
    return events.select("_stream", "amount")
"""


def state_of(rig, name):
    return rig.project.models.get(name).state_table


def wrong_state(model):
    """By key, how each entry is wrong."""
    return {
        e["key"]: "missing"
        if e["saved"] is None
        else "extra"
        if e["expected"] is None
        else "altered"
        for e in model["wrong_state_entries"]
    }


def test_an_aggregates_saved_state_is_audited_where_no_row_shows_it(each_rig):
    rig = each_rig.declare().define("hidden", HIDDEN)
    for count in (9, 13):
        rig.fill(count)
        assert rig.run() == []
    state = state_of(rig, "hidden")
    groups = [key for (key,) in rig.sql(f"SELECT key FROM {state} WHERE state != '' ORDER BY 1")]
    [(value,)] = rig.sql(f"SELECT min(key) FROM {state} WHERE state = ''")
    rig.sql(f"DELETE FROM {state} WHERE key IN ('{groups[0]}', '{value}')")
    for key in (1, 2):
        edit = f"""replace(state, '"{key - 1}":', '"{key - 1}":1')"""
        rig.sql(f"UPDATE {state} SET state = {edit} WHERE key = '{groups[key]}'")
    rig.sql(f"UPDATE {state} SET state = 'junk' WHERE key = '{groups[3]}'")
    rig.sql(f"INSERT INTO {state} VALUES ('stray', '')")

    report = rig.json("audit", "hidden", "--repair")
    [found] = report["before_repair"]["models"]
    assert (found["missing"], found["unexpected"], found["rows"]) == (0, 0, 1)
    assert wrong_state(found) == {
        **dict.fromkeys([groups[0], value], "missing"),
        **dict.fromkeys(groups[1:4], "altered"),
        "stray": "extra",
    }
    assert report["clean"]


def test_the_saved_state_of_python_projections_is_audited(rig):
    (rig.root / "projections" / "mine.py").write_text(PYTHON)
    names = ("across", "merged", "within")
    for amounts, time in (((1, 2), 2000), ((3,), 3000), ((4, 5), 2500)):  # the last ones are late
        rig.append(*((f"s{amount}", amount) for amount in amounts), time=time)
        assert rig.run() == []
    assert json.loads(rig.sql("SELECT amounts FROM across")[0][0]) == [1, 2, 4, 5, 3]
    altered = {}
    for name, old, new in [
        ("across", "[1,2]", "[2,1]"),
        ("merged", ":3}", ":9}"),
        ("within", "[3]", "[9]"),
    ]:
        state = state_of(rig, name)
        [(altered[name],)] = rig.sql(f"SELECT key FROM {state} WHERE instr(state, '{old}')")
        rig.sql(f"UPDATE {state} SET state = replace(state, '{old}', '{new}')")
        rig.sql(f"INSERT INTO {state} VALUES ('stray', '')")
    [(gone,)] = rig.sql(f"DELETE FROM {state} WHERE instr(state, '[4]') RETURNING key")

    found = {model["name"]: wrong_state(model) for model in rig.json("audit", *names)["models"]}
    assert found["within"].pop(gone) == "missing"
    assert found == {name: {altered[name]: "altered", "stray": "extra"} for name in names}


def test_a_retyped_column_stops_a_running_projector_and_repair_restores_it(new_rig, postgres):
    rig = new_rig(models=postgres.new_database()).declare()
    rig.define("totals", TOTALS, on_bad_event="quarantine").fill(9)
    with rig.running():
        eventually(lambda: rig.rows("totals") == rig.expected_totals())
        rig.sql("CREATE PUBLICATION everything FOR ALL TABLES")
        rig.fill(3)
        eventually(lambda: rig.rows("totals") == rig.expected_totals())
        rig.sql("ALTER TABLE totals ALTER total TYPE numeric(18,-2)")
        named = "'total' of totals has the type numeric(18,-2), not bigint"
        assert (rig.state("totals")["state"], rig.cli("status")[0]) == ("failed", 1)
        rounded = rig.rows("totals")
        rig.fill(3)
        assert named in eventually(lambda: rig.project.models.get("totals").failure)
        assert (rig.rows("totals"), rig.state("totals")["quarantined"]) == (rounded, 0)

        status, output = rig.cli("audit", "totals", "--repair")
        assert status == 0 and named in output
        rig.fill(3)
        eventually(lambda: rig.rows("totals") == rig.expected_totals())
    rig.sql("DROP TABLE totals")
    assert rig.state("totals")["advice"] == [
        "The table totals is gone. Run `gapless rebuild totals`."
    ]


def test_an_infinity_equals_only_itself_and_a_sum_may_overflow_on_the_way(rig):
    query = """SELECT _stream AS s, sum(amount) AS total, double(min(x)) AS x FROM log GROUP BY 1"""
    rig.declare({"amount": "bigint", "x": "string"}).define("edges", query)
    values = {"a": "Infinity", "b": "Infinity", "c": "NaN", "d": "1", "e": "-Infinity", "f": "NaN"}
    rig.append(
        *((s, {"x": x}) for s, x in values.items()), *(("f", n) for n in (2**63 - 1, 5, -10))
    )
    assert rig.run() == []
    assert rig.sql("SELECT total FROM edges WHERE s = 'f'") == [(2**63 - 6,)]
    for stream, value in {"a": "-9e999", "b": "'NaN'", "c": "9e999", "d": "9e999"}.items():
        rig.sql(f"UPDATE edges SET x = {value} WHERE s = '{stream}'")
    [found] = rig.json("audit", "edges")["models"]
    assert [(row["s"], row["x"]) for row in found["unexpected_rows"]] == [
        ("a", "-Infinity"),
        ("b", "NaN"),
        ("c", "Infinity"),
        ("d", "Infinity"),
    ]


def test_a_verdict_stands_until_its_own_part_is_audited_again_or_is_gone(rig):
    def shown():
        audit = records(rig.project, 0).audit
        return audit.verdict, {part.name: (part.verdict, part.at < -3000) for part in audit.parts}

    def metrics():
        found = [each for each in status_metrics.read(rig.project) if "clean" in each.series.name]
        return Counter((each.labels, each.value) for each in found)

    rig.define("rows", ROWS).define("other", ROWS).define("totals", TOTALS)
    assert rig.run("relay", "rows", "other") == []
    # As the first release stored it, an hour ago.
    earlier = Audit([], [ModelAudit("totals", missing=1), ModelAudit("removed", missing=1)])
    rig.project.models.notes.put("audit", "last", msgspec.json.encode(earlier).decode())
    rig.sql("UPDATE _gapless_notes SET written_at = written_at - 3600")
    assert shown() == ("differences", {"totals": ("differs", True)})

    rig.sql("DROP TABLE rows")
    assert (rig.cli("audit", "rows")[0], rig.cli("audit", "other")[0]) == (1, 0)
    assert "found differences. Run `gapless audit rows totals --repair`." in rig.cli("status")[1]
    assert shown() == (
        "differences",
        {"other": ("equal", False), "rows": ("differs", False), "totals": ("differs", True)},
    )
    assert metrics() == Counter(
        [((), 0), (("table", "other"), 1), (("table", "rows"), 0), (("table", "totals"), 0)]
    )
    assert "removed" not in rig.project.models.notes.get("audit", "last").text

    assert rig.cli("audit", "rows", "--repair")[0] == 0
    (rig.root / "projections" / "totals.sql").unlink()
    del rig.settings["projections"]["totals"]
    rig.reopen()
    assert shown() == ("clean", {"other": ("equal", False), "rows": ("equal", False)})
    assert metrics()[(), 1] == 1
    assert "differences" not in rig.cli("status")[1]
