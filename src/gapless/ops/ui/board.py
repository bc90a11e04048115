"""All that the page shows. Watches keep it fresh, whether or not a browser is open."""

import re
import time
from functools import partial
from typing import Any, Self

from msgspec.structs import replace

from gapless.core.lease import holders
from gapless.errors import InvalidInput
from gapless.ops import doctor
from gapless.ops.status import status
from gapless.ops.ui import flow, streams
from gapless.ops.poller import Poller
from gapless.ops.ui.records import records
from gapless.ops.ui.server import Route
from gapless.ops.ui.servers import PROBES, ServerStatus
from gapless.ops.ui.trend import Trend
from gapless.store.relay.progress import ProgressStore
from gapless.tables.context import ProjectContext

FLOW_SECONDS, SLOW_SECONDS, DOCTOR_SECONDS = 2.0, 5.0, 300.0
PATIENCE_SECONDS = 12.0
"""A little more than a driver waits for a connection, since its own error says more."""
_ENDING_SECONDS = 5.0


class Board:
    def __init__(self, project: ProjectContext) -> None:
        self._project, self._trend = project, Trend()
        slow = partial(Poller, every=SLOW_SECONDS, patience=PATIENCE_SECONDS)
        self._servers = {name: slow(name, partial(ask, project)) for name, ask in PROBES.items()}
        self._watches: dict[str, Poller[Any]] = {
            "flow": Poller("flow", self._sample, FLOW_SECONDS, PATIENCE_SECONDS),
            "records": slow("records", lambda: records(project, time.time())),
            "doctor": Poller("doctor", self._examine, DOCTOR_SECONDS, DOCTOR_SECONDS),
        }
        self._down: set[str] = set()
        self._all = [*self._servers.values(), *self._watches.values()]

    def __enter__(self) -> Self:
        for watch in self._all:
            watch.start()
        return self

    def __exit__(self, *_: object) -> None:
        for watch in self._all:
            watch.end()
        deadline = time.monotonic() + _ENDING_SECONDS
        for watch in self._all:
            watch.join(max(0, deadline - time.monotonic()))

    @property
    def routes(self) -> dict[str, Route]:
        return {
            "/api/state": self._state,
            "/api/history": self._history,
            "/api/recent": self._recent,
        }

    def _state(self, query: dict[str, str]) -> object:
        samples = self._trend.since(_number(query, "since"))
        return {
            "project": self._project.root.name,
            "has_store": self._project.has_store,
            "servers": [
                ServerStatus.of(name, each.reading) for name, each in self._servers.items()
            ],
            "samples": samples,
            **{name: watch.reading for name, watch in self._watches.items()},
            "now": time.time(),
        }

    def _history(self, query: dict[str, str]) -> object:
        log, stream = query.get("log", ""), query.get("stream", "")
        return streams.history(self._project, log, stream, int(_number(query, "until")))

    def _recent(self, query: dict[str, str]) -> object:
        return streams.recent(self._project, query.get("log", ""))

    def _sample(self) -> list[flow.FlowNode]:
        self._examine_if_a_server_is_back()
        # Edited settings are followed, as `gapless status` sees them. The connections stay.
        project, was = self._project, self._project.settings
        project.settings = replace(project.read_settings(), store=was.store, models=was.models)
        found = status(project)
        relays = {log.name: self._relays(log.name) for log in found.logs}
        nodes = flow.nodes(found, project.settings, relays)
        self._trend.add(time.time(), nodes)
        return nodes

    def _relays(self, log: str) -> int:
        store = self._project.store
        return len(holders(store.notes, ProgressStore(store, log).job))

    def _examine_if_a_server_is_back(self) -> None:
        """Or the doctor's word that it is unreachable would stand for minutes."""
        readings = {name: each.reading for name, each in self._servers.items()}
        down = {n for n, r in readings.items() if r.error or (r.value and r.value[0] != "good")}
        if self._down - down:
            self._watches["doctor"].wake()
        self._down = down

    def _examine(self) -> doctor.DoctorReport:
        return doctor.examine(self._project, with_jvm=False)


def _number(query: dict[str, str], name: str) -> float:
    if not re.fullmatch(r"[0-9]{1,15}(\.[0-9]{1,20})?", text := query.get(name, "0")):
        raise InvalidInput(f"`{name}` must be a number, and not a negative one.")
    return float(text)
