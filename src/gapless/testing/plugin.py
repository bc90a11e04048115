"""The pytest fixtures. pytest loads this in every project, so each fixture imports lazily."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from gapless.client.logs.project import Project


_DATABASE_HELP = (
    "Where Gapless's fixtures keep events and tables: sqlite, postgresql for a server that they "
    "start, or the URL of a PostgreSQL server on which they may create databases."
)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("gapless_database", _DATABASE_HELP, default="sqlite")
    parser.addoption("--gapless-database", help=_DATABASE_HELP)


@pytest.fixture(scope="session")
def _gapless_server(pytestconfig: pytest.Config) -> Iterator[str | None]:
    chosen = pytestconfig.getoption("gapless_database") or pytestconfig.getini("gapless_database")
    if chosen == "sqlite":
        yield None
    elif chosen == "postgresql":
        from gapless.ops.drills.kit.postgres import LocalPostgres

        with LocalPostgres() as server:
            yield server.url()
    elif chosen.startswith(("postgresql://", "postgres://")) and "dbname=" not in chosen:
        yield chosen
    else:
        pytest.fail(
            "gapless_database is sqlite, postgresql or postgresql://user@host/database.",
            pytrace=False,
        )


@pytest.fixture
def _gapless_database(_gapless_server: str | None) -> Iterator[str | None]:
    from gapless.testing.sandbox import new_database

    with new_database(_gapless_server) if _gapless_server else nullcontext() as url:
        yield url


@pytest.fixture
def gapless_root(request: pytest.FixtureRequest) -> Path:
    """The nearest folder above the test that has a gapless.toml. Override it to name another."""
    for folder in request.path.parents:
        if (folder / "gapless.toml").is_file():
            return folder
    pytest.fail("No folder above this test has a gapless.toml. Define a fixture gapless_root.")


@pytest.fixture
def gapless_project(
    gapless_root: Path, tmp_path: Path, _gapless_database: str | None
) -> Iterator[Project]:
    """The project with an empty store and no read models. It starts no Kafka and no JVM."""
    from gapless.testing.sandbox import Sandbox

    with Sandbox(gapless_root, tmp_path / "gapless", None, _gapless_database) as project:
        yield project


@pytest.fixture
def gapless_table(gapless_project: Project) -> Callable[[str], list[dict[str, Any]]]:
    """A function from a projection's name to its rows over all appends. Needs Spark, not Kafka."""
    from gapless.testing.sandbox import table

    return lambda name: table(gapless_project, name)


@pytest.fixture(scope="session")
def gapless_kafka(tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    """The address of a local Kafka broker that all tests share."""
    from gapless.kafka.local.cluster import Cluster

    with Cluster(tmp_path_factory.mktemp("gapless-kafka")) as cluster:
        yield cluster.bootstrap


@pytest.fixture
def gapless_stack(
    gapless_root: Path, gapless_kafka: str, tmp_path: Path, _gapless_database: str | None
) -> Iterator[Project]:
    """An empty project whose relay and projections are running, on topics of its own."""
    from gapless.testing.sandbox import Sandbox, running

    folder = tmp_path / "gapless"
    with (
        Sandbox(gapless_root, folder, gapless_kafka, _gapless_database) as project,
        running(project),
    ):
        yield project
