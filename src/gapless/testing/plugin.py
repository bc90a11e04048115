"""The pytest fixtures. pytest loads this in every project, so each fixture imports lazily."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from gapless.client.logs.project import Project


@pytest.fixture
def gapless_root(request: pytest.FixtureRequest) -> Path:
    """The nearest folder above the test that has a gapless.toml. Override it to name another."""
    for folder in request.path.parents:
        if (folder / "gapless.toml").is_file():
            return folder
    pytest.fail("No folder above this test has a gapless.toml. Define a fixture gapless_root.")


@pytest.fixture
def gapless_project(gapless_root: Path, tmp_path: Path) -> Iterator[Project]:
    """The project with an empty store and no read models. It uses no real server and no JVM."""
    from gapless.testing.sandbox import Sandbox

    with Sandbox(gapless_root, tmp_path / "gapless") as project:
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
def gapless_stack(gapless_root: Path, gapless_kafka: str, tmp_path: Path) -> Iterator[Project]:
    """An empty project whose relay and projections are running, on topics of its own."""
    from gapless.testing.sandbox import Sandbox, running

    with Sandbox(gapless_root, tmp_path / "gapless", gapless_kafka) as project, running(project):
        yield project
