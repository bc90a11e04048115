"""Real servers for tests, and the way to wait for them."""

import os
import socket
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn, TypeVar

import pytest

from gapless.core.ports import HOST
from gapless.errors import GaplessError
from gapless.ops.drills.kit import postgres

T = TypeVar("T")


def eventually(condition: Callable[[], T | None], timeout: float = 120) -> T:
    """Poll until the condition gives a true value, and return that value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"Still {value!r} after {timeout} s: {condition}")
        time.sleep(0.05)
    return value


def until_listening(process: subprocess.Popen, port: int, log: Path, host: str = HOST) -> None:
    """Wait for a server to open its port. If it dies first, show the end of its log."""

    def listens() -> bool:
        assert process.poll() is None, log.read_text()[-4000:]
        with socket.socket() as probe:
            return probe.connect_ex((host, port)) == 0

    eventually(listens, timeout=300)


def missing(reason: str) -> NoReturn:
    """Skip the test on a developer's machine. CI must run everything, so there it fails."""
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


class Postgres(postgres.LocalPostgres):
    """Skips the test where PostgreSQL is not installed."""

    def __init__(self) -> None:
        try:
            super().__init__()
        except GaplessError as error:
            missing(str(error))
