"""Gapless as a drill runs it: a store, a relay, and a projector with and without store access."""

import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any, Self, cast

import msgspec
from msgspec.structs import replace

from gapless.core.events import Append, NewEvent
from gapless.core.settings import NO_STORE, LogSettings
from gapless.ops.drills.kit import topics
from gapless.ops.drills.kit.record import AppendRecord, Event
from gapless.ops.drills.kit.report import Side
from gapless.ops.drills.kit.service import TABLE, Service
from gapless.ops.drills.kit.stage import Stage, TooLong, wait_for
from gapless.ops.runner.run import RELAY, Run
from gapless.store import SqlStore
from gapless.store.relay.progress import ProgressStore

_log = logging.getLogger(__name__)


class Deployment:
    """Everything runs from entry to exit, unless the drill stops it. The topic is named `log`."""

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
        """Until the relay has read every stored event back from Kafka."""
        heads = {partition: head.position for partition, head in self.store.heads(self.log).items()}
        progress_store = ProgressStore(self.store, self.log)
        wait_for("the relay", lambda: progress_store.load().verified == heads)

    def wait_applied(self, record: AppendRecord) -> None:
        wait_for("the projectors", lambda: all(each.has_all(record) for each in self.services))

    def sides(
        self, record: AppendRecord, since: float, reread_limit: int | None = None
    ) -> list[Side]:
        """Wait for the tables, and count their damage. Recovery runs from `since` until whole."""
        seconds: dict[Service, float] = {}

        def are_whole() -> bool:
            for service in self.services:
                if service not in seconds and service.has_all(record):
                    seconds[service] = time.monotonic() - since
            return len(seconds) == len(self.services)

        with suppress(TooLong):  # what has not come by then is reported as lost
            wait_for("the projectors", are_whole)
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
