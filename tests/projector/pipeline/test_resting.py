"""A table that has caught up takes no steps until something concerns it."""

from gapless.errors import Unavailable
from gapless.ops.runner import rest
from gapless.ops.runner.updating import Updating
from tests.projector.pipeline.rig import ROWS
from tests.servers import eventually


def test_a_resting_table_takes_no_step_and_wakes_for_events_and_for_operators(rig, monkeypatch):
    monkeypatch.setattr(rest, "_FEW_GROUPS", 0)
    monkeypatch.setattr(rest, "_STEPS_PER_SECOND", 1e-6)
    happened, goes_on, step = [], rest.Rest.goes_on, Updating.step

    def watched(*arguments):
        happened.extend(["rest"] * (rests := goes_on(*arguments)))
        return rests

    monkeypatch.setattr(rest.Rest, "goes_on", watched)
    monkeypatch.setattr(Updating, "step", lambda *a: happened.append("step") or step(*a))

    def wait_for_rest():
        eventually(lambda: rig.rows("rows") == rig.expected_rows())
        happened.clear()
        eventually(lambda: happened[-4:] == ["rest"] * 4)

    rig.define("rows", ROWS).fill(5)
    with rig.running():
        wait_for_rest()
        rig.fill(5)
        wait_for_rest()
        assert rig.cli("pause", "rows")[0] == 0
        rig.fill(5)
        assert rig.cli("resume", "rows")[0] == 0
        wait_for_rest()
        happened.clear()
        assert rig.cli("rebuild", "rows")[0] == 0
        eventually(lambda: "step" in happened)


def test_a_log_that_cannot_be_read_stops_no_table_of_another_log(rig, monkeypatch):
    monkeypatch.setattr(rest, "_FEW_GROUPS", 0)
    rig.add_log("other", {"amount": "bigint"}).define("rows", ROWS).fill(5)
    assert rig.run("relay") == []
    heads = rig.project.store.heads

    def failing(log):
        if log == "other":
            raise Unavailable("Its replicas are down.")
        return heads(log)

    monkeypatch.setattr(rig.project.store, "heads", failing)
    with rig.running("projector"):
        rig.wait_until_current("rows")
    assert rig.rows("rows") == rig.expected_rows()
