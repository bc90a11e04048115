"""The soak's own checks can fail."""

import sys

import msgspec
import psutil
import psycopg
import pytest

from tests.servers import eventually
from tests.soak import system
from tests.soak.checker import Checker
from tests.soak.record import Payment, Record

# Stands in for `gapless run`: it starts a "JVM" in a session of its own, as Gapless does.
RUN = """
import subprocess, time
main = "org.apache.spark.deploy.SparkSubmit"
subprocess.Popen(["./java", "-c", "import time; time.sleep(600)", main], start_new_session=True)
time.sleep(600)
"""
TABLES = """
CREATE TABLE _gapless_generations AS SELECT name AS id, name, 'live' AS role
    FROM unnest('{lines,balances,pairs,rivals}'::text[]) name;
CREATE TABLE _gapless_cursors AS
    SELECT id AS generation, 0 AS partition, 2 AS position FROM _gapless_generations;
CREATE TABLE lines (id, stream, version, cents) AS VALUES ('a', 's', 1, 10), ('b', 's', 2, 5);
CREATE TABLE balances (stream, payments, balance, latest) AS VALUES ('s', 2, 15, 5);
CREATE TABLE pairs (stream, other, cents) AS VALUES ('s', 's', 5);
CREATE TABLE rivals (stream, others, most) AS VALUES ('s', 1, 5);
"""


@pytest.fixture
def process(tmp_path, monkeypatch):
    (tmp_path / "java").symlink_to(sys.executable)
    monkeypatch.setattr(system, "GAPLESS_RUN", (sys.executable, "-c", RUN))
    made = system.Process("projector", tmp_path, "projector", tmp_path)
    made.start()
    eventually(lambda: made.watch() or made._jvm)
    yield made
    made.close()


def test_a_freeze_and_a_kill_reach_a_jvm_in_its_own_session_and_are_no_deaths(process):
    jvm = psutil.Process(process._jvm.pid)
    process.freeze()
    assert jvm.status() == psutil.STATUS_STOPPED
    process.thaw()
    eventually(lambda: jvm.status() != psutil.STATUS_STOPPED)
    process.kill()
    process.watch()
    assert (process.jvms, process.deaths) == ({"frozen": 1, "killed": 1}, [])


@pytest.mark.parametrize(("victim", "words"), [("_child", "ended with -9"), ("_jvm", "The JVM")])
def test_an_end_that_no_fault_caused_is_noted(process, victim, words):
    getattr(process, victim).kill()
    [death] = eventually(lambda: process.watch() or process.deaths)
    assert words in death


@pytest.mark.parametrize(("cents", "differences"), [(5, 0), (6, 8), (None, 11)])
def test_a_snapshot_waits_for_an_append_in_doubt_and_is_then_judged(
    postgres, tmp_path, cents, differences
):
    def acknowledge(id, number, cents):
        line = msgspec.json.encode(Payment(id, "s", number, cents, 0, number)) + b"\n"
        (tmp_path / f"{id}.jsonl").write_bytes(line)

    url = postgres.new_database()
    with psycopg.connect(url) as connection:
        connection.execute(TABLES)
    checker = Checker(Record(tmp_path), {"projector": url})
    acknowledge("a", 1, 10)
    acknowledge("c", 3, 99)  # beyond the cursors
    checker.check()
    assert (checker.comparisons.total(), checker.deferred) == (0, 4)
    if cents:
        acknowledge("b", 2, cents)
    checker.settle(record_is_whole=not cents)
    assert (checker.comparisons.total(), checker.differences) == (4, differences)


def test_a_standstill_in_one_partition_is_no_recovery(postgres, tmp_path):
    url = postgres.new_database()
    with psycopg.connect(url) as connection:
        connection.execute(TABLES)
    checker = Checker(Record(tmp_path), {"projector": url})
    answers = [checker.is_past(heads) for heads in ({0: 1}, {0: 2}, {0: 1, 1: 0})]
    assert answers == [True, False, False]
