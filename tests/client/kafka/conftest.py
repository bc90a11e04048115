import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pytest
from typer.testing import CliRunner

from gapless.cli.main import application
from gapless.errors import GaplessError, InvalidInput
from tests.client.kafka.kit import Broker, Running, unique


@pytest.fixture(scope="session")
def broker(kafka: str) -> Broker:
    return Broker(kafka)


@pytest.fixture
def group() -> str:
    return unique("group")


@pytest.fixture
def start(broker: Broker) -> Iterator[Callable[..., Running]]:
    """Runs a consumer until the test ends."""
    with ExitStack() as stops:

        def start(consumer: Any, properties: dict[str, Any] | None = None) -> Running:
            running = Running(consumer, broker.properties | (properties or {}))
            stops.callback(running.stop)
            return running

        yield start


@pytest.fixture
def spawn() -> Iterator[Callable[..., subprocess.Popen[str]]]:
    """Runs Python code in a process that is killed when the test ends."""
    with ExitStack() as ends:

        def spawn(code: str, *arguments: object) -> subprocess.Popen[str]:
            command = [sys.executable, "-u", "-c", code, *map(str, arguments)]
            pipe = subprocess.PIPE
            process = ends.enter_context(
                subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)
            )
            ends.callback(process.kill)
            return process

        yield spawn


@pytest.fixture
def cli(
    broker: Broker, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> Callable[..., SimpleNamespace]:
    """Runs a command in this process, and checks its exit status."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "gapless.toml").write_text(f'[kafka]\n"bootstrap.servers" = "{broker.address}"\n')

    def cli(*words: str, status: int = 0) -> SimpleNamespace:
        try:
            done = CliRunner().invoke(application(), words, catch_exceptions=False)
        except GaplessError as error:
            assert status == (2 if isinstance(error, InvalidInput) else 1), error
            return SimpleNamespace(stdout="", stderr=str(error))
        assert done.exit_code == status, done.stderr
        return SimpleNamespace(stdout=done.stdout, stderr=done.stderr)

    return cli
