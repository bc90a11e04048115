"""The installed command, in processes of its own, on the local stack."""

import os
import re
import signal
import subprocess
import sys

import psutil
import pytest

from tests.servers import eventually


def gapless(folder, *arguments, **environment):
    command = [sys.executable, "-m", "gapless", *arguments]
    return subprocess.run(
        command, cwd=folder, env=os.environ | environment, capture_output=True, text=True
    )


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_the_demo_ends_with_tables_and_a_clean_audit(jvm, tmp_path):
    result = gapless(tmp_path, "demo")
    assert result.returncode == 0, result.stderr
    leaders = re.findall(r"FROM leader'\n.*\n.*\n(\w+)", result.stdout)
    assert leaders == ["France", "Ireland"]  # before and after a third of the customers moved
    assert "Ireland     764  153583.70" in result.stdout  # as in the README, and as DuckDB has it
    assert result.stdout.endswith("The audit is clean.\n")
    assert "Traceback" not in result.stderr and "Exception" not in result.stderr


def test_a_run_in_three_zones_keeps_utc_days_and_leaves_no_process_after_sigterm(
    jvm, postgres, tmp_path
):
    assert gapless(tmp_path, "init", "my shop").returncode == 0
    shop = tmp_path / "my shop"
    url = postgres.new_database() + "?options=-c%20TimeZone%3DAsia/Tokyo"
    with (shop / "gapless.toml").open("a") as file:
        file.write('[models]\nurl = "${MODELS}"\n')
        file.write('[spark]\nspark.driver.extraJavaOptions = "-Duser.timezone=America/Denver"\n')
    zone = {"TZ": "Europe/Berlin", "MODELS": url}
    (shop / "times.csv").write_text(  # Berlin's clocks show 02:30 twice that night
        "id,at\na,2024-10-27T02:30:00+02:00\na,2024-10-27T02:30:00+01:00\nb,2024-10-27T01:30:00+02:00\n"
    )
    (shop / "projections" / "days.sql").write_text(
        "SELECT to_date(_time) AS day, min(_time) AS first, max(at) AS last FROM times GROUP BY 1"
    )
    importing = ("import", "times.csv", "--log", "times", "--stream", "id", "--time", "at")
    assert gapless(shop, *importing, **zone).returncode == 0
    asking = ("query", "SELECT * FROM days ORDER BY day", "--format", "csv")

    run = psutil.Popen([sys.executable, "-m", "gapless", "run"], cwd=shop, env=os.environ | zone)
    try:
        eventually(lambda: len(gapless(shop, *asking, **zone).stdout.splitlines()) == 3, 240)
        started = run.children(recursive=True)
    finally:
        run.send_signal(signal.SIGTERM)
    assert run.wait() == 0
    assert len(started) >= 2  # the broker and Spark
    eventually(lambda: not any(map(is_alive, started)))

    days = [line.split(",") for line in gapless(shop, *asking, **zone).stdout.splitlines()[1:]]
    assert [[day, first[11:16], last[11:16]] for day, first, last in days] == [
        ["2024-10-26", "23:30", "23:30"],
        ["2024-10-27", "00:30", "01:30"],
    ]


def test_ctrl_c_in_the_middle_of_sparks_work_prints_no_stack_trace(jvm, tmp_path):
    gapless(tmp_path, "init")
    (tmp_path / "schemas" / "log.toml").write_text('format = 1\n[columns]\nn = "bigint"\n')
    (tmp_path / "projections" / "a.sql").write_text("SELECT n FROM log")
    for number in range(20):
        (tmp_path / "projections" / f"b{number}.sql").write_text("SELECT sum(n) AS n FROM log")
    check = psutil.Popen(
        [sys.executable, "-m", "gapless", "check"],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        process_group=0,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # as in a terminal
    )
    assert check.stdout.readline() == "a: ok\n"
    started = check.children(recursive=True)
    os.killpg(check.pid, signal.SIGINT)

    said = check.communicate()[1].strip().splitlines()
    assert [line for line in said if "slow to exit this once" not in line] == ["Starting Spark."]
    assert check.returncode == 130
    assert started and not any(map(is_alive, started))


@pytest.mark.parametrize("arguments", [["--help"], ["status"]])
def test_light_commands_import_no_spark(tmp_path, arguments):
    gapless(tmp_path, "init")
    (tmp_path / "schemas" / "log.toml").write_text('format = 1\n[columns]\nn = "bigint"\n')
    (tmp_path / "projections" / "totals.sql").write_text("SELECT sum(n) AS n FROM log")
    result = gapless(tmp_path, *arguments, PYTHONPROFILEIMPORTTIME="1")
    assert result.returncode == 0 and result.stdout
    assert "gapless.cli" in result.stderr and "pyspark" not in result.stderr


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("[store]\nuri = 'x'", "unknown field `uri`"),
        ("[store]\nurl = '${NOT_SET_ANYWHERE}'", "is not set"),
        ("[projections.x]\nrecompute_every = 5", "duration"),
        ("[store", "gapless.toml"),
    ],
)
def test_a_mistake_in_the_settings_is_one_line_and_exit_status_2(tmp_path, settings, cause):
    (tmp_path / "gapless.toml").write_text(settings)
    result = gapless(tmp_path, "status")
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert cause in result.stderr
