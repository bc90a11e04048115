"""A throw-away PostgreSQL on loopback, from the programs that are installed."""

import itertools
import os
import pwd
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from signal import SIGCONT, SIGINT, SIGKILL, SIGSTOP, Signals
from typing import Any, Self

import psutil
import psycopg

from gapless.core import ports
from gapless.errors import GaplessError
from gapless.ops.drills.kit.stage import wait_for

DEBIAN = Path("/usr/lib/postgresql")
"""Debian keeps the server's programs off the PATH."""


def programs() -> Path:
    debian = DEBIAN.glob("*/bin/initdb")
    found = max(debian, key=lambda path: float(path.parts[-3]), default=shutil.which("initdb"))
    if not found:
        raise GaplessError(
            "This needs a PostgreSQL server, and its initdb was not found. Install PostgreSQL "
            "(`apt install postgresql`, `brew install postgresql`), or put initdb on the PATH."
        )
    return Path(found).resolve().parent


class LocalPostgres:
    """A PostgreSQL server that can be stopped, killed or frozen. It keeps its port on restart."""

    def __init__(self, *options: str, folder: Path | None = None) -> None:
        """`options` are the server's, such as `--fsync=on`. `folder` has another's programs."""
        self._options = options
        self._programs = folder or programs()
        [self.port] = ports.pick(1)
        self._names = (f"test_{number}" for number in itertools.count(1))
        self._server: subprocess.Popen[bytes] | None = None
        # Not under another temporary folder, which the server's user could not enter.
        self._directory = Path(tempfile.mkdtemp(prefix="gapless-postgres-"))
        self._log = self._directory / "log"
        self._owner: dict[str, Any] = {}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            nobody = pwd.getpwnam("nobody")
            os.chown(self._directory, nobody.pw_uid, nobody.pw_gid)
            self._owner = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    def __enter__(self) -> Self:
        try:
            options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C"]
            if self._run("initdb", *options, "--no-sync").wait():
                raise self._failure()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        shutil.rmtree(self._directory)

    def url(self, database: str = "postgres") -> str:
        return f"postgresql://postgres@{ports.HOST}:{self.port}/{database}"

    def new_database(self) -> str:
        name = next(self._names)
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def start(self) -> None:
        if self._server is None:
            self._server = self._run(
                "postgres",
                f"--listen_addresses={ports.HOST}",
                f"--port={self.port}",
                "--unix_socket_directories=",
                "--max_connections=300",
                "--fsync=off",  # its processes get killed, never the machine
                *self._options,
            )
            wait_for("PostgreSQL to start", self._answers)

    def stop(self) -> None:
        """Break every connection and shut down."""
        if self._server is not None:
            self.thaw()
            self._server.send_signal(SIGINT)
            self._server.wait()
            self._server = None

    def kill(self) -> None:
        """`kill -9` all its processes, so that the next start is a crash recovery."""
        if self._server is not None:
            self.freeze()  # or it could fork one more
            killed = self._signal(SIGKILL)
            self._server.wait()
            self._server = None
            wait_for("PostgreSQL to die", lambda: not any(map(_lives, killed)))

    def freeze(self) -> None:
        self._signal(SIGSTOP)

    def thaw(self) -> None:
        self._signal(SIGCONT)

    def _signal(self, number: Signals) -> list[psutil.Process]:
        """Signals its processes one by one, since each leads a process group of its own."""
        if self._server is None or self._server.poll() is not None:
            return []
        server = psutil.Process(self._server.pid)
        if number == SIGSTOP:
            server.send_signal(number)
        processes = [*server.children(), server]
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)
        return processes

    def _answers(self) -> bool:
        if self._server is None or self._server.poll() is not None:
            raise self._failure()
        try:
            psycopg.connect(self.url()).close()
        except psycopg.OperationalError:
            return False
        return True

    def _failure(self) -> GaplessError:
        words = " ".join(self._log.read_text(errors="replace").splitlines()[-3:])
        return GaplessError(f"PostgreSQL did not start: {words} Check {self._programs}.")

    def _run(self, program: str, *options: str) -> subprocess.Popen[bytes]:
        with self._log.open("ab") as log:
            command = [str(self._programs / program), "-D", "data", *options]
            return subprocess.Popen(
                command, cwd=self._directory, stdout=log, stderr=log, **self._owner
            )


def _lives(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
