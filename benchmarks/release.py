"""Whole commands from a cold start, against the same commands of release 0.1."""

import json
import subprocess
import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from uuid import uuid4

import tomli_w

from benchmarks import peers
from benchmarks.stage import COLUMNS, LOG, TOTALS, Result, Stage, query, timed

RELEASE = "d632bae"


class Install:
    """A new project, which only one version of Gapless ever opens."""

    def __init__(self, stage: Stage, python: Path) -> None:
        self._python, self._root = python, stage.folder / uuid4().hex
        self.store, self.models = stage.postgres.new_database(), stage.postgres.new_database()
        settings = {
            "store": {"url": self.store},
            "models": {"url": self.models},
            "kafka": {"bootstrap.servers": stage.bootstrap},
            "logs": {LOG: {"topic": uuid4().hex}},
        }
        self.projections = self._root / "projections"
        self.projections.mkdir(parents=True)
        (self._root / "gapless.toml").write_text(tomli_w.dumps(settings))

    def command(self, *arguments: str | Path) -> str:
        command = [self._python, "-m", "gapless", *arguments]
        environment = None if self._python == Path(sys.executable) else peers.environment()
        done = subprocess.run(command, cwd=self._root, env=environment, capture_output=True)
        assert done.returncode == 0, (done.stdout + done.stderr).decode()[-2000:]
        return done.stdout.decode()


def import_(stage: Stage) -> Result:
    return _against_release(stage, _import)


def rebuild(stage: Stage) -> Result:
    return _against_release(stage, _rebuild)


def audit(stage: Stage) -> Result:
    return _against_release(stage, _audit)


def has_history() -> bool:
    """Whether this checkout has the release's commit, which a shallow clone lacks."""
    command = ["git", "-C", peers.REPOSITORY, "cat-file", "-e", RELEASE]
    try:
        return subprocess.run(command, capture_output=True).returncode == 0
    except FileNotFoundError:
        return False


def _against_release(stage: Stage, work: Callable[[Stage, Path], float]) -> Result:
    pythons = {"gapless": Path(sys.executable), "release": _release_python(stage)}
    times = stage.race(**{name: partial(work, stage, each) for name, each in pythons.items()})
    rates = [f"{stage.events / seconds:,.0f}" for seconds in times.values()]
    return Result(*times.values(), f"{' against '.join(rates)} events/s")


def _import(stage: Stage, python: Path) -> float:
    install, arguments = Install(stage, python), _importing(stage)
    seconds = timed(lambda: install.command(*arguments))
    stored = query(install.store, "SELECT stream, payload FROM _gapless_events")
    rows = sorted((*json.loads(payload).values(), stream) for stream, payload in stored)
    assert rows == [(*row, row[1]) for row in stage.payments]
    return seconds


def _rebuild(stage: Stage, python: Path) -> float:
    install = _filled(stage, python)
    query(install.models, "UPDATE totals SET total = -1")  # which only a rebuild puts right
    seconds = timed(lambda: install.command("rebuild", "totals"))
    stage.check_totals(install.models, "totals")
    return seconds


def _audit(stage: Stage, python: Path) -> float:
    install, printed = _filled(stage, python), []
    seconds = timed(lambda: printed.append(install.command("audit", LOG, "totals", "--json")))
    report = json.loads(printed[0])
    assert report["clean"] and len(report["topics"]) == len(report["models"]) == 1, report
    return seconds


@cache
def _filled(stage: Stage, python: Path) -> Install:
    install = Install(stage, python)
    install.command(*_importing(stage))
    query(install.store, "VACUUM ANALYZE")
    (install.projections / "totals.sql").write_text(TOTALS)
    install.command("run", "--once")
    stage.check_totals(install.models, "totals")
    return install


@cache
def _importing(stage: Stage) -> tuple[str | Path, ...]:
    """The arguments that import the events from a CSV file."""
    file = stage.folder / "payments.csv"
    file.write_text("".join(",".join(map(str, row)) + "\n" for row in (COLUMNS, *stage.payments)))
    return "import", file, "--log", LOG, "--stream", "account"


@cache
def _release_python(stage: Stage) -> Path:
    source = stage.folder / "release.tar.gz"
    archive = ["archive", "--prefix=release/", f"--output={source}", RELEASE]
    subprocess.run(["git", "-C", peers.REPOSITORY, *archive], check=True)
    return peers.python_with(stage.folder / "release", source)
