"""How time and memory grow with the log. Each step is the real command, from a cold start.

python -m benchmarks.growth [--events N] [--times N]
"""

import argparse
import statistics
import time
from uuid import uuid4

from benchmarks.arguments import positive, thousands
from benchmarks.commands import command, measure, say
from benchmarks.stage import (
    COLUMNS,
    LOG,
    ROWS,
    TOTALS,
    Stage,
    as_append,
    payment,
    query,
    stage,
    timed,
)
from gapless.ops.drills.kit.stage import wait_for
from gapless.tables.context import ProjectContext

_KEYS = 100_000
_IMPORT = ("import", "payments.csv", "--log", LOG, "--stream")
_STEPS = {
    "import": (*_IMPORT, "account"),
    "relay": ("run", "--once", "--only", "relay"),
    "projection": ("run", "--once", "--only", "totals"),
    "rebuild": ("rebuild", "totals"),
    "audit": ("audit", LOG, "totals"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=thousands, default=1_000_000, help="In the smaller log.")
    parser.add_argument("--times", type=positive, default=10, help="How much larger the other is.")
    options = parser.parse_args()
    small, large = options.events, options.events * options.times
    with stage(small, 3) as servers:
        with _project(servers, small) as project:
            before = _steps(project, small)
        with _project(servers, large) as project:
            for name, (seconds, peak) in _steps(project, large).items():
                longer, larger = seconds / before[name][0], peak / before[name][1]
                say(f"{name}: {longer:.1f} times as long, {larger:.2f} times the memory")
            _many_keys(project, large)
            _small_batches(project, large)
        with _project(servers, 0) as project:
            _small_batches(project, 0)
        with _project(servers, small) as project:
            _hot_stream(project, small)


def _project(servers: Stage, count: int) -> ProjectContext:
    project = servers.project(servers.postgres.new_database(), uuid4().hex, totals=TOTALS)
    with (project.root / "payments.csv").open("w") as file:
        print(*COLUMNS, sep=",", file=file)
        file.writelines("{},{},{},{}\n".format(*payment(n, _KEYS).values()) for n in range(count))
    return project


def _steps(project: ProjectContext, count: int) -> dict[str, tuple[float, int]]:
    figures = {name: measure(f"{name} of {count:,}", project, *_STEPS[name]) for name in _STEPS}
    _check(project, "totals", min(count, _KEYS), count)
    return figures


def _many_keys(project: ProjectContext, count: int) -> None:
    _define(project, "pairs", f"SELECT n div 2 AS pair, sum(amount) AS total FROM {LOG} GROUP BY 1")
    measure(f"{count // 2:,} keys", project, "run", "--once", "--only", "pairs")
    _check(project, "pairs", count // 2, count)


def _hot_stream(project: ProjectContext, count: int) -> None:
    file = project.root / "payments.csv"
    lines = file.read_text().splitlines()
    file.write_text("\n".join([lines[0], *(f"{line[:-2]}NL" for line in lines[1:])]))
    measure(f"import of one stream of {count:,}", project, *_IMPORT, "country")
    _define(project, "hot", f"SELECT _stream, sum(amount) AS total FROM {LOG} GROUP BY 1")
    measure(
        "its relay and projection", project, "run", "--once", "--only", "relay", "--only", "hot"
    )
    _check(project, "hot", 1, count)


def _small_batches(project: ProjectContext, count: int) -> None:
    """Also the cold start."""
    _define(project, "rows", ROWS)
    only = ("--only", "relay", "--only", "rows")
    measure(f"{count:,} rows", project, "run", "--once", *only)

    def add() -> None:
        project.store.append(LOG, [as_append(payment(n, 1000)) for n in range(100)])

    def is_level() -> bool:
        stored = sum(head.position for head in project.store.heads(LOG).values())
        return project.models.get("rows").events == stored

    def batch() -> None:
        add()
        while not is_level():
            time.sleep(0.002)

    with command(project, "run", *only) as process:
        add()
        wait_for("the first batch", is_level)
        seconds = statistics.median([timed(batch) for _ in range(100)][50:])
        say(f"100 events onto {count:,} rows: {seconds * 1000:.0f} ms")
        process.terminate()
    assert query(project.models_url, "SELECT count(*) FROM rows") == [(count + 10_100,)]
    for _ in range(3 * (not count)):
        add()
        measure("cold run --once of 100 events", project, "run", "--once", *only)
        measure("run --once with nothing to do", project, "run", "--once", *only)


def _define(project: ProjectContext, name: str, text: str) -> None:
    (project.root / "projections" / f"{name}.sql").write_text(text)


def _check(project: ProjectContext, table: str, rows: int, count: int) -> None:
    total = sum(payment(n, 1)["amount"] for n in range(1000)) * (count // 1000)  # they repeat
    assert query(project.models_url, f"SELECT count(*), sum(total) FROM {table}") == [(rows, total)]


if __name__ == "__main__":
    main()
