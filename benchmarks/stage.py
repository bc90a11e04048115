"""The servers, the data and its known answers, which all contenders share."""

import json
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

import psycopg
import tomli_w

from gapless.core.events import Append, NewEvent
from gapless.kafka.local.cluster import Cluster
from gapless.ops.drills.kit.postgres import LocalPostgres
from gapless.ops.runner.run import Run
from gapless.schema import log_schema
from gapless.tables.context import ProjectContext

LOG = "payments"
COLUMNS = {"n": "bigint", "account": "string", "amount": "bigint", "country": "string"}
PAYLOAD = ", ".join(f"{name} {kind}" for name, kind in COLUMNS.items())
ROWS = f"SELECT n, account, amount, country FROM {LOG}"
TOTALS = f"SELECT account, sum(amount) AS total, count(*) AS payments FROM {LOG} GROUP BY account"
TABLE = "(n bigint, account text, amount bigint, country text)"
_COUNTRIES = ("NL", "DE", "FR", "UK", "US", "JP", "BR")
_SERVER = (
    "--fsync=on",
    "--shared_buffers=1GB",
    "--max_wal_size=8GB",
    "--track_commit_timestamp=on",
)


def payment(n: int, keys: int) -> dict[str, Any]:
    account = f"account-{n * 7919 % keys}"
    return {"n": n, "account": account, "amount": n * 31 % 1000, "country": _COUNTRIES[n % 7]}


def as_append(fields: Mapping[str, Any]) -> Append:
    event = NewEvent(uuid4().hex, "Paid", json.dumps(fields, separators=(",", ":")).encode())
    return Append(fields["account"], [event])


def query(url: str, statement: str) -> list[tuple[Any, ...]]:
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else []


def run(project: ProjectContext, *only: str) -> None:
    troubles = Run(project, once=True, only=only)()
    assert not troubles, troubles


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


@dataclass(eq=False)
class Stage:
    folder: Path
    bootstrap: str
    postgres: LocalPostgres
    events: int
    runs: int
    resources: ExitStack

    @property
    def keys(self) -> int:
        return self.events // 10

    def project(self, store: str, topic: str, **projections: str) -> ProjectContext:
        return self.project_of(store, {LOG: (topic, COLUMNS)}, projections)

    def project_of(
        self,
        store: str,
        logs: Mapping[str, tuple[str, Mapping[str, str]]],
        projections: Mapping[str, str],
    ) -> ProjectContext:
        """A project with an empty database for read models. Each log has a topic and columns."""
        root = self.folder / uuid4().hex
        (root / "projections").mkdir(parents=True)
        settings = {
            "store": {"url": store},
            "models": {"url": self.postgres.new_database()},
            "kafka": {"bootstrap.servers": self.bootstrap},
            "logs": {log: {"topic": topic} for log, (topic, _) in logs.items()},
        }
        (root / "gapless.toml").write_text(tomli_w.dumps(settings))
        for log, (_, columns) in logs.items():
            types = {name: log_schema.parse_type(kind) for name, kind in columns.items()}
            log_schema.save(root, log, types)
        for name, text in projections.items():
            (root / "projections" / f"{name}.sql").write_text(text)
        project = ProjectContext(root)
        for log in logs:
            project.store.create_log(log, project.settings.log(log))
        return project

    @cached_property
    def store(self) -> str:
        """The URL of a store that holds all the events."""
        with self.project(self.postgres.new_database(), "unused") as project:
            appends = (as_append(payment(n, self.keys)) for n in range(self.events))
            while some := list(islice(appends, 10_000)):
                project.store.append(LOG, some)
            query(project.store_url, "VACUUM ANALYZE")
            return project.store_url

    @cached_property
    def topic(self) -> str:
        """A topic that holds all the events."""
        with self.project(self.store, "payments") as project:
            query(self.store, "DELETE FROM _gapless_notes")
            run(project, "relay")
        return "payments"

    @cached_property
    def payments(self) -> list[tuple[Any, ...]]:
        return [tuple(payment(n, self.keys).values()) for n in range(self.events)]

    def check_rows(self, url: str, table: str) -> None:
        found = query(url, f"SELECT {', '.join(COLUMNS)} FROM {table} ORDER BY n")
        assert found == self.payments, f"{table} has {len(found):,} rows, and not the events"

    @cached_property
    def totals(self) -> dict[str, tuple[int, int]]:
        totals: dict[str, tuple[int, int]] = {}
        for _, account, amount, _ in self.payments:
            total, count = totals.get(account, (0, 0))
            totals[account] = total + amount, count + 1
        return totals

    def check_totals(self, url: str, table: str) -> None:
        found = query(url, f"SELECT account, total, payments FROM {table}")
        assert sorted(found) == sorted((key, *each) for key, each in self.totals.items()), table

    def race(self, *, warm_up: bool = False, **contenders: Callable[[], float]) -> dict[str, float]:
        """Each contender's median. They take turns, so that a slow minute affects all alike."""
        figures: dict[str, list[float]] = {name: [] for name in contenders}
        for turn in range(-warm_up, self.runs):
            for name, contender in contenders.items():
                query(self.postgres.url(), "CHECKPOINT")
                figure = contender()
                figures[name] += [figure] * (turn >= 0)
                print(f"  {name}: {figure:.3f} s{' (warm-up)' * (turn < 0)}", file=sys.stderr)
        return {name: statistics.median(each) for name, each in figures.items()}


@dataclass(frozen=True)
class Result:
    ours: float
    theirs: float
    """Both are in seconds, so the ratio is theirs over ours."""
    remark: str = ""

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours


@contextmanager
def stage(events: int, runs: int) -> Iterator[Stage]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="gapless-bench-")))
        cluster = stack.enter_context(Cluster(folder / "kafka"))
        postgres = stack.enter_context(LocalPostgres(*_SERVER))
        yield Stage(folder, cluster.bootstrap, postgres, events, runs, stack)
