"""Gapless as a drill runs it: a store, a relay, and a projector with and without store access."""

import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from itertools import groupby
from pathlib import Path
from typing import Any, Self, cast

import msgspec
import tomli_w
from msgspec.structs import replace

from gapless.core import settings
from gapless.core.events import Append, NewEvent
from gapless.core.settings import NO_STORE, LogSettings
from gapless.ops.drills.kit import topics
from gapless.ops.drills.kit.record import AppendRecord, Event
from gapless.ops.drills.kit.report import Side
from gapless.ops.drills.kit.stage import Stage, TooLong, wait_for
from gapless.ops.runner.run import RELAY, Run
from gapless.schema import log_schema
from gapless.schema.types import Scalar
from gapless.store import SqlStore
from gapless.store.relay.progress import ProgressStore
from gapless.tables.context import ProjectContext
from gapless.tables.projections import definitions

_log = logging.getLogger(__name__)
TABLE = "applied"

# Rows of one commit become visible together, so order is a matter of which commit wrote each.
_JOURNAL = (
    "CREATE TABLE journal (number INTEGER, revision TEXT)",
    f"""CREATE TRIGGER journal AFTER INSERT ON {TABLE} BEGIN
        INSERT INTO journal SELECT NEW.number, revision FROM _gapless_generations;
    END""",
)


class Service:
    """One project that keeps a row per event, so that its table shows any damage."""

    def __init__(self, name: str, root: Path, log: str, sections: dict[str, Any]) -> None:
        (root / settings.FILE_NAME).write_text(tomli_w.dumps(sections))
        log_schema.save(root, log, {"number": Scalar.BIGINT, "stream": Scalar.STRING})
        (root / definitions.FOLDER).mkdir()
        query = f"SELECT number, _stream AS stream FROM {log}"
        (root / definitions.FOLDER / f"{TABLE}.sql").write_text(query)
        self.name, self.project = name, ProjectContext(root)
        self._runs: list[Run] = []

    @property
    def reads(self) -> int:
        return sum(run.events_read for run in self._runs)

    def start(self) -> None:
        self._runs.append(Run(self.project, only=[TABLE]))
        self._runs[-1].start()

    def stop(self) -> None:
        for run in self._runs:
            run.stop()

    def finish(self) -> None:
        """Stop, then read whatever is left, so that a late repeat would show."""
        self.stop()
        self._runs.append(Run(self.project, once=True, only=[TABLE]))
        self._runs[-1]()

    def keep_journal(self) -> None:
        """Log the order of commits. Call it after the first start and before any append."""
        models = self.project.models
        wait_for("Spark to make the table", lambda: models.find(TABLE))
        for statement in _JOURNAL:
            models.database.execute(statement)

    def rows(self) -> list[Event]:
        rows = self.project.models.database.rows(f"SELECT number, stream FROM {TABLE}")
        return [Event(*row) for row in rows]

    def has_all(self, record: AppendRecord) -> bool:
        return record.acknowledged <= set(self.rows())

    def applied(self) -> list[Event]:
        """The table's rows, in the order in which a reader could have seen them."""
        database = self.project.models.database
        journal = database.rows("SELECT number, revision FROM journal ORDER BY rowid")
        commit_of: dict[int, int] = {}
        for commit, (_, rows) in enumerate(groupby(journal, key=lambda row: row[1])):
            commit_of = {number: commit for number, _ in rows} | commit_of
        return sorted(self.rows(), key=lambda event: (commit_of[event.number], event))


class Deployment:
    """A store, a relay and two services, which run from entry to exit. The topic is named `log`."""

    def __init__(
        self,
        stage: Stage,
        log: str,
        kafka: Mapping[str, Any],
        *,
        partitions: int = 2,
        batch_events: int = 500,
        store_url: str = "sqlite:///store.db",
    ) -> None:
        self.log, self._partitions, self._bootstrap = log, partitions, kafka["bootstrap.servers"]
        shared = {"kafka": kafka, "projections": {TABLE: {"batch_events": batch_events}}}
        self.services = [
            Service(name, stage.folder(log), log, shared | {"store": {"url": url}})
            for name, url in (("Gapless", store_url), ("Gapless, no store access", NO_STORE))
        ]
        self.store = cast(SqlStore, self.services[0].project.store)
        self._relay = Run(self.services[0].project, only=[RELAY])

    def __enter__(self) -> Self:
        _log.info("Starting the relay and two projectors.")
        with ExitStack() as resources:
            for service in self.services:
                resources.enter_context(service.project)
            resources.callback(self._relay.stop)
            resources.callback(self.stop_projectors)
            self.store.create_log(self.log, LogSettings(self._partitions))
            self._relay.start()
            topics.partitions(self._bootstrap, self.log)  # the relay makes the topic
            self.start_projectors()
            for service in self.services:
                service.keep_journal()
            self._resources = resources.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def append(self, events: Sequence[Event]) -> None:
        self.store.append(self.log, appends_of(events))

    def start_projectors(self) -> None:
        for service in self.services:
            service.start()

    def stop_projectors(self) -> None:
        for service in self.services:
            service.stop()

    def wait_relayed(self) -> None:
        """Wait until the relay has read every stored event back from Kafka."""
        heads = {partition: head.position for partition, head in self.store.heads(self.log).items()}
        progress_store = ProgressStore(self.store, self.log)
        wait_for("the relay", lambda: progress_store.load().verified == heads)

    def wait_applied(self, record: AppendRecord) -> None:
        wait_for("the projectors", lambda: all(each.has_all(record) for each in self.services))

    def sides(
        self, record: AppendRecord, since: float, reread_limit: int | None = None
    ) -> list[Side]:
        """Wait for the tables, and count their damage. Recovery time is measured from `since`."""
        seconds: dict[Service, float] = {}

        def are_complete() -> bool:
            for service in self.services:
                if service not in seconds and service.has_all(record):
                    seconds[service] = time.monotonic() - since
            return len(seconds) == len(self.services)

        with suppress(TooLong):  # what has not come by then is reported as lost
            wait_for("the projectors", are_complete)
            self.wait_relayed()
            for service in self.services:
                service.finish()
        return [
            replace(
                record.judge(service.name, service.applied(), service.reads),
                reread_limit=reread_limit,
                recovery_seconds=seconds.get(service),
            )
            for service in self.services
        ]


def appends_of(events: Sequence[Event]) -> list[Append]:
    return [
        Append(event.stream, [NewEvent(str(event.number), "Counted", msgspec.json.encode(event))])
        for event in events
    ]
