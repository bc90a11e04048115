"""Processes die, or freeze, at the worst moments: just before and just after they commit."""

import resource
import signal
from collections import Counter

import psutil
import pytest

from tests.projector.pipeline.rig import ROWS, TOTALS
from tests.servers import eventually

SMOOTHED = """
from dataclasses import dataclass
import gapless

@dataclass(frozen=True)
class Average:
    value: float

@gapless.fold("log")
def smoothed(state: Average | None, event: dict) -> Average:
    return Average(((state.value if state else event["amount"]) + event["amount"]) / 2)
"""


def kill_at_every_commit(rig, arguments, pattern, spark=None):
    """A kill after a commit lets the next run reach the next commit, until one run has none."""
    for commits in range(50):
        for when in ("before", "after"):
            process = rig.spawn(*arguments, aim=f"SIGKILL {when} {pattern}", spark=spark)
            errors = process.communicate()[1]
            if process.returncode != -signal.SIGKILL:
                assert (process.returncode, when) == (0, "before"), errors
                return commits
    raise AssertionError("It never ends.")


def frozen(process):
    eventually(lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED)
    return process


def test_killing_importer_relay_and_projector_at_every_commit_leaves_exact_totals(each_rig, spark):
    rig = each_rig
    rig.sent = [(f"s{n % 7}", n % 100) for n in range(10_500)]
    lines = [f"{stream},{amount}\n" for stream, amount in rig.sent]
    (rig.root / "file.csv").write_text("name,amount\n" + "".join(lines))
    rig.define("totals", TOTALS, batch_events=9000)

    importing = ("import", "file.csv", "--log", "log", "--stream", "name")
    writes = "CREATE TABLE|INSERT INTO _gapless_logs|UPDATE _gapless_heads"
    assert kill_at_every_commit(rig, importing, writes) >= 4
    relaying = ("run", "--once", "--only", "relay")
    assert kill_at_every_commit(rig, relaying, "PUBLISH|DO NOTHING|^UPDATE _gapless_notes") >= 2
    projecting = ("run", "--once", "--only", "projector")
    assert kill_at_every_commit(rig, projecting, "CREATE TABLE|_gapless_cursors", spark) >= 4

    assert rig.rows("totals") == rig.expected_totals()


def test_a_moving_average_survives_a_kill_at_every_commit(rig, spark):
    (rig.root / "projections" / "folds.py").write_text(SMOOTHED)
    rig.settings["projections"]["smoothed"] = {"batch_events": 14}
    rig.reopen()
    rig.fill(28)
    assert rig.run("relay") == []

    projecting = ("run", "--once", "--only", "projector")
    assert kill_at_every_commit(rig, projecting, "DELETE FROM _gapless_cursors", spark) == 2

    averages = {}
    for stream, amount in rig.sent:
        averages[stream] = (averages.get(stream, amount) + amount) / 2
    assert rig.rows("smoothed") == Counter(averages.items())


def test_a_killed_rebuild_leaves_the_old_table_or_the_new_one_whole(rig, spark):
    rig.define("totals", TOTALS).fill(20)
    assert rig.run() == []
    rig.define("totals", TOTALS.replace("sum(amount)", "-sum(amount)"))

    for when, sign in (("before", 1), ("after", -1)):
        process = rig.spawn("rebuild", "totals", aim=f"SIGKILL {when} SET role", spark=spark)
        assert process.wait() == -signal.SIGKILL
        assert rig.rows("totals") == Counter((s, sign * t, n) for s, t, n in rig.expected_totals())


@pytest.mark.parametrize("meanwhile", [("run", "--once"), ("rebuild", "totals")])
def test_a_frozen_projector_that_wakes_after_another_took_over_is_refused(
    new_rig, postgres, spark, meanwhile
):
    rig = new_rig(models=postgres.new_database()).declare().define("totals", TOTALS)
    rig.fill(10)
    assert rig.run() == []
    rig.fill(10)
    assert rig.run("relay") == []
    aim = "SIGSTOP before ROUND"
    zombie = frozen(
        rig.spawn("run", "--once", "--only", "totals", "--verbose", aim=aim, spark=spark)
    )

    assert rig.cli(*meanwhile)[0] == 0
    assert rig.rows("totals") == rig.expected_totals()
    zombie.send_signal(signal.SIGCONT)

    assert "Another process has changed totals" in zombie.communicate()[1]
    assert zombie.returncode == 0
    assert rig.rows("totals") == rig.expected_totals()


def test_a_frozen_relay_is_taken_over_and_wakes_to_make_only_repeats(rig, outsider):
    rig.define("rows", ROWS).fill(10)
    zombie = frozen(rig.spawn("run", "--once", "--only", "relay", aim="SIGSTOP before PUBLISH"))

    rig.fill(5)
    assert rig.run("relay") == []
    zombie.send_signal(signal.SIGCONT)
    assert zombie.wait() == 0

    assert rig.positions() == [*range(1, 16), *range(1, 11)]
    other = outsider(rig).define("rows", ROWS)
    assert rig.run() == other.run() == []
    assert rig.rows("rows") == other.rows("rows") == rig.expected_rows()


def test_a_full_disk_stops_an_import_clearly_and_it_goes_on_once_there_is_room(new_rig):
    rig = new_rig()
    (rig.root / "file.csv").write_text("name,amount\n" + "a,1\n" * 25_000)
    importing = ("import", "file.csv", "--log", "log", "--stream", "name")
    process = frozen(rig.spawn(*importing, aim="SIGSTOP after UPDATE _gapless_heads"))
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (4096, resource.RLIM_INFINITY))
    process.send_signal(signal.SIGCONT)

    errors = process.communicate()[1]
    assert process.returncode == 1
    assert "Check that its disk has room" in errors and "Traceback" not in errors
    assert rig.sql("SELECT count(*) FROM _gapless_events", "store") == [(10_000,)]
    assert rig.spawn(*importing).wait() == 0
    assert rig.sql("SELECT count(*), max(version) FROM _gapless_events", "store") == [(25_000,) * 2]


def test_a_full_disk_makes_a_projector_wait_and_quarantines_nothing(rig, spark):
    rig.define("rows", ROWS, on_bad_event="quarantine").fill(500)
    assert rig.run("relay") == []
    aim = "SIGSTOP before ROUND"
    process = frozen(rig.spawn("run", "--once", "--only", "rows", aim=aim, spark=spark))
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (4096, resource.RLIM_INFINITY))
    process.send_signal(signal.SIGCONT)

    assert "Check that its disk has room" in process.stderr.readline()
    assert rig.rows("rows") == Counter()
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    assert process.wait() == 0
    assert rig.rows("rows") == rig.expected_rows()
