"""From an append's call to the commit of its row, at 1,000 events a second."""

import multiprocessing
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from functools import cache, partial
from uuid import uuid4

from benchmarks import streaming
from benchmarks.stage import LOG, ROWS, Result, Stage, as_append, payment, query, run
from gapless.ops.drills.kit.stage import wait_for
from gapless.ops.runner.run import Run
from gapless.store import open_store
from gapless.tables.context import ProjectContext

_RATE, _CALL_SECONDS = 1000, 0.02
_SETTLING, _MEASURED = 5 * _RATE, 10 * _RATE
# The amount holds the time of the append, and PostgreSQL notes the time of each commit.
_DELAYS = """SELECT n, extract(epoch FROM pg_xact_commit_timestamp(xmin))::float8 - amount / 1e6
FROM rows ORDER BY n"""


def latency(stage: Stage) -> Result:
    return _against(stage, "spark")


def latency_tuned(stage: Stage) -> Result:
    return _against(stage, "tuned_spark")


def _against(stage: Stage, peer: str) -> Result:
    (ours, our_p99), (theirs, their_p99) = _race(stage)["gapless"], _race(stage)[peer]
    return Result(ours, theirs, f"p99 {our_p99 * 1000:.0f} against {their_p99 * 1000:.0f} ms")


@cache
def _race(stage: Stage) -> dict[str, tuple[float, float]]:
    """Each contender's median and 99th percentile."""
    keepers = {
        "gapless": _gapless,
        "spark": partial(_spark, tuned=False),
        "tuned_spark": partial(_spark, tuned=True),
    }
    slowest: dict[str, list[float]] = {name: [] for name in keepers}
    contenders = {name: partial(_measure, stage, keepers[name], slowest[name]) for name in keepers}
    medians = stage.race(warm_up=True, **contenders)
    return {name: (medians[name], statistics.median(slowest[name][1:])) for name in keepers}


def _measure(
    stage: Stage,
    keeping: Callable[[Stage, ProjectContext], AbstractContextManager],
    p99: list[float],
) -> float:
    count = _SETTLING + _MEASURED
    with stage.project(stage.postgres.new_database(), uuid4().hex, rows=ROWS) as project:
        url = project.models_url
        run(project, "relay")
        command = [sys.executable, "-m", "gapless", "run", "--only", "relay"]
        with subprocess.Popen(command, cwd=project.root) as relay:
            try:
                with keeping(stage, project):
                    spawn = multiprocessing.get_context("spawn")
                    writer = spawn.Process(target=_write, args=(project.store_url, count))
                    writer.start()
                    writer.join()
                    wait_for(
                        "all rows", lambda: query(url, "SELECT count(*) FROM rows")[0][0] >= count
                    )
            finally:
                relay.terminate()
    numbers, delays = zip(*query(url, _DELAYS), strict=True)
    assert list(numbers) == list(range(count))
    p99.append(statistics.quantiles(map(float, delays[_SETTLING:]), n=100)[-1])
    return statistics.median(map(float, delays[_SETTLING:]))


def _write(url: str, count: int) -> None:
    with closing(open_store(url)) as store:
        start, sent = time.time(), 0
        while sent < count:  # all that is due, so that a slow call does not lower the rate
            time.sleep(_CALL_SECONDS)
            numbers = range(sent, min(count, int((time.time() - start) * _RATE)))
            record_hash = {"amount": time.time_ns() // 1000}
            store.append(LOG, [as_append(payment(n, 1000) | record_hash) for n in numbers])
            sent = numbers.stop


@contextmanager
def _gapless(stage: Stage, project: ProjectContext) -> Iterator[None]:
    run(project, "projector")
    running = Run(project, only=["projector"])
    running.start()
    try:
        yield
    finally:
        running.stop()


@contextmanager
def _spark(stage: Stage, project: ProjectContext, *, tuned: bool) -> Iterator[None]:
    events = streaming.payments(stage.bootstrap, project.settings.topic(LOG), tuned=tuned)
    writer = streaming.into_rows(
        events.coalesce(1) if tuned else events, project.models_url, stage.folder
    )
    running = writer.start()
    try:
        running.processAllAvailable()
        yield
    finally:
        running.stop()
