"""Tables are listed when their projection is gone, and can be dropped and renamed."""

from pathlib import Path
from uuid import uuid4

import pytest

from gapless.core.lease import Lease
from tests.ops.lifecycle.kit import mainly_on
from tests.projector.pipeline.rig import TOTALS

BIG = "SELECT stream, total FROM {} WHERE total > 10"
PYTHON = """
import gapless

@gapless.projection("log")
def {}(events):
    return events.select("_stream", "_version", "amount")
"""


def tables(rig):
    return {name for (name,) in rig.sql(rig.project.models.database.list_tables)}


def undefine(rig, name):
    (rig.root / "projections" / f"{name}.sql").unlink()
    del rig.settings["projections"][name]
    rig.reopen()


def test_a_table_without_a_projection_is_listed_and_goes_with_all_its_state(each_rig):
    rig = each_rig.declare()
    assert rig.json("status")["orphans"] == []
    before = tables(rig)
    rig.define("totals", TOTALS, on_bad_event="quarantine").append(("a", 1), ("b", b"{"))
    assert rig.run() == []
    assert rig.cli("snapshot", "totals")[0] == rig.cli("pause", "totals")[0] == 0
    assert rig.json("status")["orphans"] == []
    undefine(rig, "totals")
    assert rig.json("status")["orphans"] == ["totals"]
    code, text = rig.cli("status")
    assert code == 0 and "have no projection, and are not updated: totals" in text

    rig.sql("CREATE VIEW counted AS SELECT count(*) AS n FROM totals")
    rig.sql("CREATE VIEW unrelated AS SELECT 1 AS totals")
    code, text = rig.cli("drop", "table", "totals", "--yes")
    assert code == 2 and "totals: counted." in text
    rig.sql("DROP VIEW counted")
    assert rig.cli("drop", "table", "totals")[0] == 2 and "totals" in tables(rig)

    code, text = rig.cli("drop", "table", "totals", "--yes")
    assert code == 0 and all(x in text for x in ("1 row", "snapshot", "1 bad event", "pause"))
    assert tables(rig) == before | {"unrelated"}
    for part in ("generations", "cursors", "quarantine", "pauses"):
        assert not rig.sql(f"SELECT 1 FROM _gapless_{part}")
    for name in ("totals", "unrelated"):
        assert "There is no table" in rig.cli("drop", "table", name, "--yes")[1]


def test_a_dropped_table_that_is_still_defined_is_filled_again_with_those_above(rig, new_rig):
    rig.define("totals", TOTALS).define("big", BIG.format("totals")).fill(20)
    assert rig.run() == []
    neighbour = new_rig(models=rig.settings["models"]["url"])
    assert neighbour.json("status")["orphans"] == []
    text = rig.cli("drop", "table", "totals", "--yes")[1]
    assert "still defined" in text and "big reads it" in text
    rig.fill(5)
    assert rig.run() == [] and rig.rows("totals") == rig.expected_totals()
    assert rig.rows("big") == {(s, total): 1 for s, total, _ in rig.expected_totals() if total > 10}


@mainly_on("postgres")
def test_a_renamed_table_keeps_its_rows_views_and_grants_and_goes_on(each_rig):
    rig = each_rig.declare().define("totals", TOTALS, indexes=[["n"]])
    rig.define("big", BIG.format("totals")).fill(20)
    assert rig.run() == [] and rig.cli("pause", "totals")[0] == 0
    rig.sql("CREATE VIEW report AS SELECT * FROM totals")
    if role := rig.project.models.database.dialect == "postgres" and f"r{uuid4().hex}":
        rig.sql(f"CREATE ROLE {role}; GRANT SELECT ON totals TO {role}")
    generation = rig.project.models.get("totals").id

    code, text = rig.cli("rename", "totals", "sums")
    assert code == 0 and "gapless rebuild big" in text
    assert rig.rows("totals") is None
    assert rig.rows("sums") == rig.rows("report") == rig.expected_totals()
    assert not role or rig.sql(f"SELECT has_table_privilege('{role}', 'sums', 'SELECT')")[0][0]
    assert (rig.root / "projections/sums.sql").read_text() == TOTALS
    assert rig.project.read_settings().projection("sums").indexes == (("n",),)
    assert rig.state("sums")["state"] == "paused" and rig.cli("resume", "sums")[0] == 0

    rig.settings["projections"]["sums"] = rig.settings["projections"].pop("totals")
    rig.define("big", BIG.format("sums")).fill(5)
    assert "rebuild big" in rig.run()[0]
    assert rig.project.models.get("sums").id == generation
    assert rig.rows("report") == rig.expected_totals()
    assert rig.cli("rebuild", "big")[0] == rig.cli("audit")[0] == 0


def test_a_rename_refuses_what_would_lose_something_and_is_finished_after_a_death(rig, monkeypatch):
    rig.define("totals", TOTALS).fill(3)
    assert rig.run() == []
    rig.define("other", TOTALS).sql("CREATE TABLE mine (a int)")
    for old, new, reason in (
        ("totals", "other", "Remove one"),
        ("totals", "mine", "There is a table mine already"),
        ("totals", "totals", "another name"),
        ("totals", 'x"; --', "cannot name"),
        ("total", "sums", "Did you mean 'totals'?"),
    ):
        code, text = rig.cli("rename", old, new)
        assert code == 2 and reason in text
    lease = Lease(rig.project.models.notes, "projection totals")
    lease.share(1)
    assert "Stop `gapless run` first" in rig.cli("rename", "totals", "sums")[1]
    lease.resign()

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Path, "rename", lambda *_: 1 / 0)
        rig.cli("rename", "totals", "sums")
    assert rig.json("status")["orphans"] == ["sums"]
    assert rig.cli("rename", "totals", "sums")[0] == 0
    assert rig.state("sums")["state"] == "current" and rig.rows("sums") == rig.expected_totals()


def test_a_python_projection_is_renamed_in_its_code_first(rig):
    (file := rig.root / "projections/code.py").write_text(PYTHON.format("amounts"))
    rig.fill(3)
    assert rig.run() == []
    assert "Rename the function" in rig.cli("rename", "amounts", "payments")[1]
    file.write_text(PYTHON.format("payments"))
    code, text = rig.cli("rename", "amounts", "payments")
    assert code == 0 and rig.rows("payments") == rig.expected_rows()
    assert "gapless rebuild payments" in text and rig.state("payments")["state"] == "edited"
