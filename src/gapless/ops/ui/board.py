"""The data that the page shows. Pollers keep it fresh, whether or not a browser is open."""

import re
import time
from functools import partial
from typing import Any, Self

from msgspec import Struct
from msgspec.structs import replace

from gapless.errors import InvalidInput
from gapless.ops import doctor
from gapless.ops.poller import Poller
from gapless.ops.status import status
from gapless.ops.stopped import Stopped, stopped
from gapless.ops.ui import flow, streams, tables
from gapless.ops.ui.records import records
from gapless.ops.ui.server import Route, describe
from gapless.ops.ui.servers import PROBES, ServerStatus
from gapless.ops.ui.trend import Trend
from gapless.tables.context import ProjectContext

FLOW_SECONDS, SLOW_SECONDS, DOCTOR_SECONDS = 2.0, 5.0, 300.0
TIMEOUT_SECONDS = 12.0
"""This is a little longer than a driver's connect timeout, whose own error says more."""
_STOP_SECONDS = 5.0


class Flow(Struct, frozen=True):
    nodes: list[flow.FlowNode]
    stopped: Stopped | None


class Board:
    def __init__(self, project: ProjectContext) -> None:
        self._project, self._trend = project, Trend()
        poller = partial(Poller, describe=describe, timeout=TIMEOUT_SECONDS, every=SLOW_SECONDS)
        self._servers = {name: poller(name, partial(ask, project)) for name, ask in PROBES.items()}
        self._parts: dict[str, Poller[Any]] = {
            "flow": poller("flow", self._sample, every=FLOW_SECONDS),
            "records": poller("records", lambda: records(project, time.time())),
            "doctor": poller("doctor", self._examine, timeout=DOCTOR_SECONDS, every=DOCTOR_SECONDS),
        }
        self._down: set[str] = set()
        self._pollers = [*self._servers.values(), *self._parts.values()]

    def __enter__(self) -> Self:
        for poller in self._pollers:
            poller.start()
        return self

    def __exit__(self, *_: object) -> None:
        for poller in self._pollers:
            poller.stop()
        deadline = time.monotonic() + _STOP_SECONDS
        for poller in self._pollers:
            poller.thread.join(max(0, deadline - time.monotonic()))

    @property
    def routes(self) -> dict[str, Route]:
        return {
            "/api/state": self._state,
            "/api/history": self._history,
            "/api/recent": self._recent,
            "/api/table": self._table,
        }

    def _state(self, query: dict[str, str]) -> object:
        samples = self._trend.since(_number(query, "since"))
        parts = {name: poller.latest for name, poller in self._parts.items()}
        found: Flow | None = parts["flow"].value
        return {
            "project": self._project.root.name,
            "has_store": self._project.has_store,
            "servers": [ServerStatus.of(name, each.latest) for name, each in self._servers.items()],
            "samples": samples,
            **parts,
            "flow": replace(parts["flow"], value=found.nodes if found else None),
            "stopped": found.stopped if found else None,
            "now": time.time(),
        }

    def _history(self, query: dict[str, str]) -> object:
        log, stream = query.get("log", ""), query.get("stream", "")
        return streams.history(self._project, log, stream, int(_number(query, "until")))

    def _recent(self, query: dict[str, str]) -> object:
        return streams.recent(self._project, query.get("log", ""))

    def _table(self, query: dict[str, str]) -> object:
        if not re.fullmatch(r"-?[0-9]{1,15}", number := query.get("page", "1")):
            raise InvalidInput("`page` must be a whole number.")
        return tables.view(self._project, query.get("name", ""), int(number))

    def _sample(self) -> Flow:
        self._examine_if_a_server_is_back()
        # Reload edited settings, as `gapless status` would, but keep the open connections.
        project, old = self._project, self._project.settings
        project.settings = replace(project.read_settings(), store=old.store, models=old.models)
        found = status(project)
        now = time.time()
        nodes = [self._trend.aged(now, each) for each in flow.nodes(found, project.settings)]
        self._trend.add(now, nodes)
        return Flow(nodes, stopped(project, found))

    def _examine_if_a_server_is_back(self) -> None:
        """Otherwise the doctor's finding that it is unreachable would stay for minutes."""
        latest = {name: each.latest for name, each in self._servers.items()}
        down = {n for n, r in latest.items() if r.error or (r.value and r.value[0] != "good")}
        if self._down - down:
            self._parts["doctor"].wake()
        self._down = down

    def _examine(self) -> doctor.DoctorReport:
        return doctor.examine(self._project, with_jvm=False)


def _number(query: dict[str, str], name: str) -> float:
    if not re.fullmatch(r"[0-9]{1,15}(\.[0-9]{1,20})?", text := query.get(name, "0")):
        raise InvalidInput(f"`{name}` must be a number, and not a negative one.")
    return float(text)
