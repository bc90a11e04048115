"""Runs the real command from a cold start, and measures its time and memory."""

import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from gapless.tables.context import ProjectContext


def measure(title: str, project: ProjectContext, *arguments: str) -> tuple[float, int]:
    """Seconds, and the peak of the resident memory of the command with its JVM and workers."""
    start, peak = time.perf_counter(), 0
    with command(project, *arguments) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(each.memory_info().rss for each in _family(process)))
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.25)
    seconds = time.perf_counter() - start
    assert process.returncode == 0, Path(project.root, "log").read_text()[-2000:]
    say(f"{title}: {seconds:.1f} s, {peak / 2**20:,.0f} MiB")
    return seconds, peak


@contextmanager
def command(project: ProjectContext, *arguments: str) -> Iterator[subprocess.Popen]:
    line = [sys.executable, "-m", "gapless", *arguments]
    with (
        (project.root / "log").open("wb") as log,
        subprocess.Popen(line, cwd=project.root, stdout=log, stderr=log) as process,
    ):
        try:
            yield process
        finally:
            process.terminate()


def _family(process: subprocess.Popen) -> list[psutil.Process]:
    return [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]


def cpu(process: subprocess.Popen) -> float:
    return sum(sum(each.cpu_times()[:2]) for each in _family(process))


def say(text: str) -> None:
    print(text, flush=True)
