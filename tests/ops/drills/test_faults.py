"""The drills on real servers, and that their verdict can go either way."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import pytest
from msgspec.structs import replace

from gapless.errors import GaplessError, InvalidInput
from gapless.ops import drills
from gapless.ops.drills import reorder
from gapless.ops.drills.kit import postgres
from gapless.ops.drills.kit.deployment import Deployment
from gapless.ops.drills.kit.record import AppendRecord, Event
from gapless.ops.drills.kit.report import DrillReport, Fact, Side
from gapless.ops.drills.kit.stage import Stage
from tests.servers import missing

PASS = DrillReport(
    "A fault.", 10, [Fact("It happened.", True)], [Side("them", lost=1)], [Side("us")]
)


@pytest.fixture(scope="module")
def stage(jvm: Path) -> Iterator[Stage]:
    with Stage() as stage:
        yield stage


def passed(name: str, stage: Stage) -> DrillReport:
    report = drills.run(name, stage)
    assert report.objections == []
    assert [side.name for side in report.gapless] == ["Gapless", "Gapless, no store access"]
    return report


def test_damage_is_counted_against_what_was_acknowledged() -> None:
    record = AppendRecord()
    one, two, three, lost, rolled_back = record.draft(5, ["a"])
    [elsewhere] = record.draft(1, ["b"])
    record.acknowledged = {one, two, three, lost, elsewhere}
    applied = [elsewhere, one, three, two, one, one, rolled_back]
    assert record.judge("side", applied, reads=9) == Side(
        "side", lost=1, repeated=2, misordered=1, other={"invented": 1}, reread=4
    )


@pytest.mark.parametrize(
    "change",
    [
        {"proof": []},
        {"proof": [Fact("It happened.", False)]},
        {"hand_made": [Side("them", reread=5)]},
        {"gapless": []},
        {"gapless": [Side("us"), Side("us too", lost=1)]},
        {"gapless": [Side("us", repeated=1)]},
        {"gapless": [Side("us", misordered=1)]},
        {"gapless": [Side("us", other={"invented": 1})]},
        {"gapless": [Side("us", reread=6, reread_limit=5)]},
    ],
)
def test_a_pass_needs_proof_and_damage_on_the_hand_made_side_alone(change: dict) -> None:
    assert not PASS.objections
    assert len(replace(PASS, **change).objections) == 1


def test_a_misspelt_drill_is_refused_with_the_nearest_name() -> None:
    with Stage() as stage, pytest.raises(InvalidInput, match="Did you mean 'leader-loss'"):
        drills.run("leader_loss", stage)


def test_without_postgresql_late_commit_says_what_to_install(
    monkeypatch: pytest.MonkeyPatch, tmp_path: Path
) -> None:
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(postgres, "DEBIAN", tmp_path)
    with Stage() as stage, pytest.raises(GaplessError, match="Install PostgreSQL"):
        drills.run("late-commit", stage)


def test_damage_to_a_table_of_gapless_would_be_counted(stage: Stage) -> None:
    record = AppendRecord()
    with Deployment(stage, "damaged", {"bootstrap.servers": stage.cluster().bootstrap}) as gapless:
        for event in (Event(2, "a"), Event(1, "a")):
            gapless.append([event])
            record.acknowledged.add(event)
            gapless.wait_applied(record)
        gapless.services[0].project.models.database.execute("INSERT INTO applied VALUES (2, 'a')")
        sides = gapless.sides(record, since=time.monotonic())
    assert [(side.misordered, side.repeated) for side in sides] == [(1, 1), (1, 0)]


def test_a_batch_retried_behind_a_later_one_is_applied_in_order(stage: Stage) -> None:
    [consumer] = passed("reorder", stage).hand_made
    assert consumer.misordered > 0


def test_the_swap_shows_even_if_each_request_holds_one_record(
    jvm: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setitem(reorder._PRODUCER, "batch.num.messages", 1)
    with Stage() as stage:  # the shared one has this drill's topics already
        [consumer] = passed("reorder", stage).hand_made
    assert consumer.misordered == 1


def test_after_a_blackout_little_is_read_again_and_nothing_applied_twice(stage: Stage) -> None:
    report = passed("blackout", stage)
    [consumer] = report.hand_made
    assert all(side.reread <= side.reread_limit < consumer.repeated for side in report.gapless)


def test_a_log_that_grew_back_fools_structured_streaming_and_not_gapless(stage: Stage) -> None:
    [job] = passed("regrow", stage).hand_made
    assert job.lost > 0


def test_what_a_dead_leader_took_with_it_arrives_with_or_without_the_store(stage: Stage) -> None:
    [consumer] = passed("leader-loss", stage).hand_made
    assert consumer.lost > 0


def test_the_command_shows_that_a_late_commit_is_delivered(jvm: Path, tmp_path: Path) -> None:
    try:
        postgres.programs()
    except GaplessError as error:
        missing(str(error))
    result = subprocess.run(
        [sys.executable, "-m", "gapless", "drill", "late-commit", "--json"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    assert report["passed"]
    assert [side["lost"] for side in report["hand_made"]] == [100, 100]
    assert "timed out at 2 gaps" in result.stdout
    assert [side["lost"] for side in report["gapless"]] == [0, 0]
