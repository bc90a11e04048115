"""The command on other versions of Java and Python, with its own Kafka and Spark."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests import conda

pytestmark = [pytest.mark.extended, pytest.mark.timeout(1800)]
ROOT = Path(__file__).parents[2]
SALES = [(f"shop {n % 7}", n) for n in range(6000)]  # so many that Spark's own client reads them
EVENTS = """
import gapless

class Sold(gapless.Event, log="sales"):
    amount: int
"""
FOLD = """
from dataclasses import dataclass
import gapless
from events import Sold

@dataclass(frozen=True)
class Digest:
    digest: int

@gapless.fold("sales")
def digests(state: Digest | None, event: Sold) -> Digest:
    return Digest(((state.digest if state else 0) * 31 + event.amount) % 1_000_003)
"""
APPEND = """
import json, sys, gapless
sys.path.insert(0, ".")
from events import Sold
with gapless.open(".") as project, open("sales.json") as file:
    for shop, amounts in json.load(file).items():
        project.log("sales").append(shop, [Sold(amount=amount) for amount in amounts])
"""


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def run_job(python, folder, environment):
    """Typed events, an aggregate and a fold. Returns what `gapless run` has printed."""
    amounts, digests = {}, {}
    for shop, amount in SALES:
        amounts.setdefault(shop, []).append(amount)
        digests[shop] = (digests.get(shop, 0) * 31 + amount) % 1_000_003
    files = {
        "gapless.toml": "",
        "events.py": EVENTS,
        "sales.json": json.dumps(amounts),
        "projections/digests.py": FOLD,
        "projections/totals.sql": "SELECT _stream, sum(amount) AS n FROM sales GROUP BY _stream",
    }
    (folder / "projections").mkdir(parents=True)
    for name, text in files.items():
        (folder / name).write_text(text)
    there = {"cwd": folder, "env": environment}
    call(python, "-m", "gapless", "schema", "save", **there)
    call(python, "-c", APPEND, **there)
    output = call(python, "-m", "gapless", "run", "--once", **there)
    with closing(sqlite3.connect(folder / ".gapless" / "models.db")) as models:
        totals = dict(models.execute("SELECT * FROM totals"))
        assert totals == {shop: sum(each) for shop, each in amounts.items()}
        assert dict(models.execute("SELECT * FROM digests")) == digests
    call(python, "-m", "gapless", "audit", **there)
    return output


def without(*names):
    """A test that has started Spark leaves these behind."""
    return {name: value for name, value in os.environ.items() if name not in names}


@pytest.mark.parametrize("version", [21, 25])
def test_java_behind_a_shim_and_beside_another_spark(tmp_path, version):
    shims, other_spark = tmp_path / "shims", tmp_path / "spark"
    for folder in (shims, other_spark / "jars"):
        folder.mkdir(parents=True)
    (other_spark / "jars" / "spark-core_2.12-3.5.1.jar").touch()
    real = conda.installed(f"openjdk={version}") / "bin" / "java"
    (shims / "java").write_text(f'#!/bin/sh\nexec "{real}" "$@"\n')
    (shims / "java").chmod(0o755)
    environment = without("JAVA_HOME") | {
        "PATH": f"{shims}{os.pathsep}{os.environ['PATH']}",
        "SPARK_HOME": str(other_spark),
    }
    assert f'version "{version}' in call("java", "-version", env=environment)
    output = run_job(sys.executable, tmp_path / "shop", environment)
    assert "SPARK_HOME is" in output
    assert "WARNING:" not in output  # as Java begins its own


@pytest.mark.usefixtures("jvm")
def test_the_wheel_on_the_newest_python_that_pyspark_supports(tmp_path):
    environment = without("PYTHONPATH", "PYSPARK_PYTHON", "SPARK_HOME")
    python = tmp_path / "venv" / "bin" / "python"
    call(conda.installed("python=3.14") / "bin" / "python", "-m", "venv", python.parents[1])
    pip = (python, "-m", "pip", "--disable-pip-version-check")
    call(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT, env=environment)
    [wheel] = tmp_path.glob("*.whl")
    wanted = (
        "--constraint",
        ROOT / "constraints.txt",
        f"{wheel}[bigquery,cassandra,delta,mariadb]",
    )
    call(*pip, "install", "--no-compile", *wanted, env=environment)
    call(python, "-c", "import gapless.store.cassandra.driver", env=environment)
    run_job(python, tmp_path / "shop", environment)
    shutil.rmtree(python.parents[1])  # a gigabyte, which pytest would keep
