"""One project on a Spark standalone cluster, three brokers and PostgreSQL."""

import json
import subprocess
import sys
from collections import Counter
from contextlib import closing
from pathlib import Path

import psutil
import psycopg
import pytest

from tests.projector.cluster.conftest import HOME
from tests.projector.graphs.shop import EXPOSURE, OPEN_ORDERS, Shop
from tests.projector.pipeline.rig import ROWS, Rig
from tests.servers import eventually

EVENTS = 24_000
TOTALS = """SELECT nullif(amount % 5, 0) AS kind, sum(amount) AS total,
    count(DISTINCT _stream) AS streams FROM log GROUP BY 1"""
FOLD = """
from dataclasses import dataclass
import gapless
from projections._steps import mix

@dataclass(frozen=True)
class Mixed:
    value: int

@gapless.fold("log")
def mixed(state: Mixed | None, event: dict) -> Mixed:
    return Mixed(mix(state.value if state else 0, event["amount"]))
"""
# Notes who writes to a staging table, and makes the first writer wait once its rows are in.
WATCH = """
CREATE TABLE writes (stage text, rows bigint);
CREATE SEQUENCE turns;
CREATE FUNCTION written() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO writes SELECT TG_TABLE_NAME, count(*) FROM added;
    IF (SELECT count(*) FROM writes WHERE stage = TG_TABLE_NAME) > 1 THEN
        IF nextval('turns') = 1 THEN PERFORM pg_advisory_xact_lock(7); END IF;
    END IF;
    RETURN NULL;
END $$;
CREATE FUNCTION made() RETURNS event_trigger LANGUAGE plpgsql AS $$ DECLARE name text; BEGIN
    FOR name IN SELECT object_identity FROM pg_event_trigger_ddl_commands()
    WHERE object_identity LIKE '%gapless_stage%' LOOP
        EXECUTE format('CREATE TRIGGER watch AFTER INSERT ON %s REFERENCING NEW TABLE AS added '
            'EXECUTE FUNCTION written()', name);
    END LOOP;
END $$;
CREATE EVENT TRIGGER made ON ddl_command_end WHEN TAG IN ('CREATE TABLE') EXECUTE FUNCTION made();
"""
WAITING = """SELECT client_port FROM pg_stat_activity
WHERE datname = current_database() AND wait_event = 'advisory'"""


def on_the_cluster(root, bootstrap, postgres, standalone):
    rig = Rig(root, bootstrap, store=postgres.new_database(), models=postgres.new_database())
    rig.settings["spark"] = {
        "master": standalone.url,
        "spark.driver.host": "127.0.0.1",
        "spark.driver.memory": "600m",
        "spark.executor.memory": "600m",
    }
    return closing(rig)


@pytest.fixture(scope="module")
def rig(tmp_path_factory, three_brokers, postgres, standalone):
    root = tmp_path_factory.mktemp("cluster") / "project"
    with on_the_cluster(root, three_brokers, postgres, standalone) as rig:
        yield rig.declare().define("rows", ROWS)


@pytest.fixture
def new_project(tmp_path, three_brokers, postgres, standalone):
    with on_the_cluster(tmp_path / "project", three_brokers, postgres, standalone) as rig:
        rig.sql(WATCH)
        yield rig


def expected_totals(rig):
    kinds = {}
    for stream, amount in rig.sent:
        kinds.setdefault(amount % 5 or None, []).append((stream, amount))
    return Counter((k, sum(a for _, a in e), len(dict(e))) for k, e in kinds.items())


def worker_at(standalone, port):
    """The worker one of whose processes has this connection."""
    for worker in standalone.processes[1:]:
        for process in psutil.Process(worker.pid).children(recursive=True):
            if any(each.laddr.port == port for each in process.net_connections()):
                return worker
    raise AssertionError("The rows do not come from an executor.")


def test_a_worker_killed_after_it_has_staged_rows_leaves_exact_tables(rig, standalone):
    rig.fill(EVENTS)
    rig.sql(WATCH)
    with psycopg.connect(rig.settings["models"]["url"], autocommit=True) as gate:
        gate.execute("SELECT pg_advisory_lock(7)")
        assert rig.run("relay") == []
        with rig.spawn("run") as process:
            try:
                [(port,)] = eventually(lambda: rig.sql(WAITING), timeout=300)
                standalone.kill(worker_at(standalone, port))
                gate.close()
                eventually(lambda: rig.rows("rows") == rig.expected_rows(), timeout=300)
                assert rig.sql("SELECT sum(rows) FROM writes")[0][0] > EVENTS

                (rig.root / "projections" / "_steps.py").write_text(
                    "def mix(value, amount): return (value * 31 + amount) % 1009"
                )
                (rig.root / "projections" / "folds.py").write_text(FOLD)
                rig.define("totals", TOTALS)
                eventually(lambda: rig.rows("totals") == expected_totals(rig), timeout=300)
                mixed = Counter()
                for stream, amount in rig.sent:
                    mixed[stream] = (mixed[stream] * 31 + amount) % 1009
                eventually(lambda: rig.rows("mixed") == Counter(mixed.items()), timeout=300)
            finally:
                process.terminate()
    assert standalone.state()["aliveworkers"] == 1
    assert rig.sql("SELECT tablename FROM pg_tables WHERE tablename LIKE '%gapless_stage%'") == []


def test_spark_submit_backfills_merges_rebuilds_and_audits_on_the_executors(rig, standalone):
    del rig.settings["spark"]["master"]
    (rig.root / "projections" / "folds.py").unlink(missing_ok=True)
    rig.define("totals", TOTALS).fill(EVENTS)
    rig.sql("TRUNCATE writes; UPDATE rows SET amount = -1 WHERE amount = 17")
    script = rig.root / "job.py"
    script.write_text(
        "from gapless.cli.main import application\n"
        "for command in ('run --once --only totals', 'audit rows totals --repair --json'):\n"
        "    application()(command.split(), standalone_mode=False)\n"
    )
    options = ["--master", standalone.url, "--jars", rig.cli("jars")[1].strip()]
    applications = len(standalone.state()["completedapps"])

    done = subprocess.run(
        [HOME / "bin" / "spark-submit", *options, script],
        cwd=rig.root,
        env=standalone.environment,
        capture_output=True,
        text=True,
    )

    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    report = json.loads(done.stdout[done.stdout.index("\n{") :])  # after the progress lines
    audited = {each["name"]: each for each in report["models"]}
    assert audited["totals"]["events"] == audited["rows"]["rows"] == len(rig.sent)
    assert rig.rows("totals") == expected_totals(rig)
    assert rig.rows("rows") == rig.expected_rows()
    assert rig.sql("SELECT count(DISTINCT stage) FROM writes") == [(4,)]
    eventually(lambda: len(standalone.state()["completedapps"]) == applications + 1)


@pytest.mark.extended
def test_executors_keep_a_join_over_changing_rows(new_project):
    shop = Shop(new_project).define()
    new_project.define("alone", EXPOSURE.replace("open_orders", f"({OPEN_ORDERS})"))
    for _ in range(2):
        shop.churn(EVENTS, logs=["orders"])
        shop.churn(logs=["customers"])
        assert new_project.run("relay") == []
        with new_project.spawn("run", "--once") as process:
            errors = process.communicate()[1]
        assert process.returncode == 0, errors
        assert shop.tables() == shop.expected()
        assert new_project.rows("alone") == shop.expected()["exposure"]
    assert new_project.sql("SELECT count(DISTINCT stage) FROM writes")[0][0] > 0


def test_the_script_for_spark_submit_is_the_command():
    script = Path(sys.executable).with_name("gapless-spark.py")
    assert subprocess.check_output([sys.executable, script, "--version"]).startswith(b"gapless ")


def test_sqlite_with_a_remote_master_is_refused_before_spark_starts(tmp_path, kafka):
    with closing(Rig(tmp_path / "project", kafka)) as rig:
        rig.settings["spark"] = {"master": "spark://127.0.0.1:1"}
        rig.declare().define("rows", ROWS)
        status, message = rig.cli("run", "--once")
    assert status == 2 and "[store] url" in message and "PostgreSQL" in message
