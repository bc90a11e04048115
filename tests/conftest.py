"""Fixtures that all tests share. Each server starts once, when a test first asks for it."""

import itertools
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest
from hypothesis import HealthCheck, settings

from gapless.core.jvm import java
from gapless.errors import GaplessError
from gapless.kafka.local.cluster import Cluster
from tests.servers import Postgres, missing

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

pytest_plugins = ["tests.cassandra_server", "tests.tiers"]

settings.register_profile(
    "repeatable", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("repeatable")

# Tests are short, so the JVM's optimizing compiler would cost more time than it saves.
os.environ.setdefault("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m")


# Each has a server that is slow to start, so its tests stay in one process.
_SHARING = ("cassandra", "tests/security")
# Where the longest files are. They begin first, so that no process is left with one at the end.
_LONG = ("drills", "cluster", "cli", "simulation", "pipeline", "monitoring", "sql", "sinks")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Function]) -> None:
    """Under xdist, a file's tests stay in one process, and the longest groups begin first."""
    first, ranks = [*_SHARING, *(f"/{folder}/" for folder in _LONG)], {}
    for item in items:
        file = item.nodeid.partition("::")[0]
        group = next((word for word in _SHARING if word in item.nodeid), file)
        item.add_marker(pytest.mark.xdist_group(group.replace("/", ".")))
        ranks[item] = next((n for n, s in enumerate(first) if s in group), len(first))
    if hasattr(config, "workerinput"):
        items.sort(key=ranks.get)


@pytest.fixture(scope="session")
def jvm() -> Path:
    try:
        return java.find()
    except GaplessError as error:
        missing(str(error))


@pytest.fixture(scope="session")
def kafka(jvm: Path, tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    """The address of one broker for all tests, so each must use topic names of its own."""
    if address := os.environ.get("GAPLESS_TEST_KAFKA"):
        yield address
        return
    with Cluster(tmp_path_factory.mktemp("kafka")) as cluster:
        yield cluster.bootstrap
        cluster.kill(1)  # nothing here is worth a clean shutdown


@pytest.fixture(scope="session")
def postgres() -> Iterator[Postgres]:
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def new_database(request: pytest.FixtureRequest, tmp_path: Path) -> Callable[[], str]:
    """Each call gives the URL of another empty database."""
    if request.param == "postgres":
        return request.getfixturevalue("postgres").new_database
    numbers = itertools.count(1)
    return lambda: f"sqlite:///{tmp_path}/database-{next(numbers)}.db"


@pytest.fixture(scope="session")
def shared_data() -> Path:
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        missing(f"The real data sets are not in {folder}.")
    return folder


@pytest.fixture(scope="session")
def spark(jvm: Path) -> "SparkSession":
    from gapless.tables.spark.session import start

    return start({})
