"""A backlog with updates, through a join and an aggregate into PostgreSQL, against Flink SQL."""

import json
import random
import subprocess
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any
from uuid import uuid4

from benchmarks import peers
from benchmarks.stage import Result, Stage, query, run, timed
from gapless.core.events import Append, NewEvent
from gapless.core.jvm import java
from gapless.tables.context import ProjectContext

EXPOSURE = """SELECT c.country, sum(o.total) AS total
FROM latest.orders o JOIN latest.customers c ON c.id = o.customer GROUP BY c.country"""
_COLUMNS = {
    "orders": {"id": "string", "customer": "string", "total": "bigint"},
    "customers": {"id": "string", "country": "string"},
}
_VERSIONS, _ORDERS_EACH, _COUNTRIES = 4, 9, 200
_FLINK = "apache-flink==2.3.0"
_CONNECTORS = (
    "org.apache.flink:flink-sql-connector-kafka:5.0.0-2.2",
    "org.apache.flink:flink-connector-jdbc-postgres:4.1.0-2.2",
    "org.postgresql:postgresql:42.7.15",
)


def join_flink(stage: Stage) -> Result:
    store, expected = _backlog(stage)
    with _flink(stage) as flink:
        ours = partial(_ours, stage, store, expected)
        theirs = partial(_theirs, stage, flink, expected)
        return Result(*stage.race(warm_up=True, gapless=ours, flink=theirs).values())


def _backlog(stage: Stage) -> tuple[str, dict[str, int]]:
    """Fills a store and its topics. Returns the store's URL, and each country's total."""
    customers = stage.events // _VERSIONS // (_ORDERS_EACH + 1)
    pick = random.Random(0).randrange
    events = {
        "customers": (
            {"id": f"customer-{n % customers}", "country": f"country-{pick(_COUNTRIES)}"}
            for n in range(customers * _VERSIONS)
        ),
        "orders": (
            {"id": f"order-{n}", "customer": f"customer-{n % customers}", "total": pick(1000)}
            for _ in range(_VERSIONS)
            for n in range(customers * _ORDERS_EACH)
        ),
    }
    latest: dict[str, dict[str, Any]] = {log: {} for log in events}
    with _project(stage, stage.postgres.new_database()) as project:
        for log, rows in events.items():
            while some := list(islice(rows, 10_000)):
                project.store.append(log, list(map(_as_append, some)))
                latest[log] |= {row["id"]: row for row in some}
        query(project.store_url, "VACUUM ANALYZE")
        run(project, "relay")
    totals: Counter[str] = Counter()
    for order in latest["orders"].values():
        totals[latest["customers"][order["customer"]]["country"]] += order["total"]
    return project.store_url, dict(totals)


def _as_append(row: dict[str, Any]) -> Append:
    payload = json.dumps(row, separators=(",", ":")).encode()
    return Append(row["id"], [NewEvent(uuid4().hex, "updated", payload)])


def _project(stage: Stage, store: str, **projections: str) -> ProjectContext:
    logs = {log: (log, columns) for log, columns in _COLUMNS.items()}
    return stage.project_of(store, logs, projections)


def _ours(stage: Stage, store: str, expected: dict[str, int]) -> float:
    with _project(stage, store, exposure=EXPOSURE) as project:
        seconds = timed(lambda: run(project, "projector"))
        _check(project.models_url, expected)
        assert not project.models.notes.all("heals"), "It read the store, and not Kafka."
    return seconds


def _theirs(stage: Stage, flink: subprocess.Popen[str], expected: dict[str, int]) -> float:
    url = stage.postgres.new_database()
    query(url, "CREATE TABLE exposure (country text PRIMARY KEY, total bigint)")
    assert flink.stdin and flink.stdout
    print(f"jdbc:{url.replace('postgres@', '')}", file=flink.stdin, flush=True)
    answer = next((line for line in flink.stdout if line.startswith("seconds ")), None)
    assert answer, "Flink's job has failed."
    _check(url, expected)
    return float(answer.split()[1])


def _check(url: str, expected: dict[str, int]) -> None:
    assert sorted(query(url, "SELECT country, total FROM exposure")) == sorted(expected.items())


@contextmanager
def _flink(stage: Stage) -> Iterator[subprocess.Popen[str]]:
    """Flink's process, which ends with its input. It stays, so that its JVM is warm too."""
    python = peers.python_with(peers.PEERS / "flink", _FLINK)
    [library] = (peers.PEERS / "flink").glob("lib/*/site-packages/pyflink/lib")
    # The JDBC connector asks for an older copy of classes that Flink has.
    peers.copy_jars(library, _CONNECTORS, "-DexcludeArtifactIds=flink-connector-base")
    with subprocess.Popen(
        [python, Path(__file__).with_name("flink_job.py"), stage.bootstrap],
        cwd=stage.folder,
        env=peers.environment() | {"JAVA_HOME": str(java.find().resolve().parents[1])},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        yield process
