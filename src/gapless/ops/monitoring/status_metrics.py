"""Metrics read from the store and the read models, so every process reports the same ones."""

import logging
import time
from collections.abc import Iterator
from pathlib import Path
from typing import get_args

from gapless.connectors.sources.progress import retained_bytes
from gapless.core import journal
from gapless.core.telemetry.probes import Liveness, Measurement, Series
from gapless.errors import GaplessError
from gapless.ops import status
from gapless.ops.audit import verdicts
from gapless.ops.poller import Poller
from gapless.tables.context import ProjectContext
from gapless.tables.projections import definitions

_log = logging.getLogger(__name__)
_TIMEOUT_SECONDS = 5.0
"""This is half of Prometheus's default timeout, so the process's own metrics still arrive."""

_READABLE = Series("gapless_status_readable", "1 if both databases answered for this scrape.")
_STORED = Series("gapless_store_events_total", "Events that the store holds.", "log")
_LOG_STATE = Series("gapless_log_state", "1 for the state in `gapless status`.", "log", "state")
_STATE = Series(
    "gapless_projection_state", "1 for the state in `gapless status`.", "projection", "state"
)
_APPLIED = Series(
    "gapless_projection_applied_events_total", "Events that its cursors have passed.", "projection"
)
_QUARANTINED = Series(
    "gapless_projection_quarantined_events", "Events that await a decision.", "projection"
)
_DISCARDED = Series("gapless_projection_discarded_events", "Events discarded.", "projection")
_UNEXPECTED = Series("gapless_projection_unexpected_rows", "Rows of a check.", "projection")
_REBUILDING = Series("gapless_projection_rebuilding", "1 during a rebuild.", "projection")
_ENTRIES = Series("gapless_projection_state_entries", "Entries of saved state.", "projection")
_READS = Series("gapless_projection_reads", "1 for each log or table read.", "projection", "input")
_AUDIT_CLEAN = Series("gapless_audit_clean", "1 if every part's latest verdict is clean.")
_AUDIT_TIME = Series("gapless_audit_timestamp_seconds", "When the last audit ended.")
_PART_CLEAN = Series("gapless_audit_part_clean", "1 if its last audit was clean.", "kind", "name")
_PART_TIME = Series(
    "gapless_audit_part_timestamp_seconds", "When it was last audited.", "kind", "name"
)


class _LagMetrics:
    """The lag and the heals of a relay or a projection, measured against the store."""

    def __init__(self, role: str, label: str) -> None:
        self._role, name = role, f"gapless_{role}"
        self._events = Series(f"{name}_lag_events", "Stored events that it has not reached.", label)
        self._seconds = Series(f"{name}_lag_seconds", "The age of the oldest of them.", label)
        self._heals = Series(f"{name}_heals_total", "Times that it healed a loss in Kafka.", label)
        self._healed = Series(f"{name}_healed_events_total", "Events that it has healed.", label)

    def readings(
        self, name: str, lag: status.Lag | None, heals: dict[str, journal.Heals]
    ) -> Iterator[Measurement]:
        if lag:
            yield self._events(lag.events, name)
            yield self._seconds(lag.seconds, name)
        own = heals.get(f"{self._role} {name}", journal.Heals())
        yield self._heals(own.count, name)
        yield self._healed(own.events, name)


class _ConnectorMetrics:
    """The metrics of a source or a sink, as of its last step."""

    def __init__(self, role: str) -> None:
        name = f"gapless_{role}"
        self._events = Series(f"{name}_events_total", "Events that it has moved.", role)
        self._lag = Series(f"{name}_lag_events", "Events that it has yet to move.", role)
        self._troubled = Series(f"{name}_troubled", "1 if its last step failed.", role)

    def readings(self, flows: list[status.FlowStatus]) -> Iterator[Measurement]:
        for flow in flows:
            yield self._events(flow.events, flow.name)
            yield self._troubled(flow.state == "failed", flow.name)
            if flow.lag is not None:
                yield self._lag(flow.lag, flow.name)


_RELAY, _PROJECTION = _LagMetrics("relay", "log"), _LagMetrics("projection", "projection")
_SOURCE, _SINK = _ConnectorMetrics("source"), _ConnectorMetrics("sink")
_RETAINED = Series("gapless_source_retained_wal_bytes", "WAL that is kept for its slot.", "source")


def read(project: ProjectContext) -> Iterator[Measurement]:
    found, notes = status.status(project), project.models.notes
    heals = journal.heals(notes) | (journal.heals(project.store.notes) if project.has_store else {})
    for log in found.logs:
        yield _STORED(log.events, log.name)
        yield from (_LOG_STATE(x == log.state, log.name, x) for x in get_args(status.LogState))
        yield from _RELAY.readings(log.name, log.lag, heals)
    for each in found.projections:
        yield from (_STATE(x == each.state, each.name, x) for x in get_args(status.ProjectionState))
        if each.state != "invalid":  # its counts are unknown, and a zero would pass for a reset
            yield _APPLIED(each.applied, each.name)
            yield _QUARANTINED(each.quarantined, each.name)
            yield _DISCARDED(each.discarded, each.name)
            yield _REBUILDING(each.is_rebuilding, each.name)
            yield _ENTRIES(each.state_entries, each.name)
            yield from (_READS(1, each.name, name) for name in (*each.reads, *each.tables))
        if each.check:
            yield _UNEXPECTED(each.check.rows, each.name)
        yield from _PROJECTION.readings(each.name, each.lag, heals)
    yield from _SOURCE.readings(found.sources)
    if captured := [name for name, each in project.settings.sources.items() if each.capture]:
        retained = retained_bytes(project.store.notes)
        yield from (_RETAINED(retained[name], name) for name in captured if name in retained)
    yield from _SINK.readings(found.sinks)
    yield from _audits(verdicts.latest(project))


def _audits(latest: list[verdicts.Verdict]) -> Iterator[Measurement]:
    clean = [not (each.part.differs or each.part.unverifiable) for each in latest]
    times = [round(time.time() - each.age) for each in latest]
    if latest:
        yield _AUDIT_CLEAN(all(clean))
        yield _AUDIT_TIME(max(times))
    for each, is_clean, at in zip(latest, clean, times, strict=True):
        yield _PART_CLEAN(is_clean, each.kind, each.name)
        yield _PART_TIME(at, each.kind, each.name)


class StatusMetrics:
    """The probe for these metrics. Scrapes share one read, so a hung database piles up nothing.

    It opens a project of its own, and reopens it when the files change, because `gapless run`
    picks up new projections with their settings.
    """

    def __init__(self, root: Path) -> None:
        self._root = root
        self._project: ProjectContext | None = None
        self._version: object = None
        self._poller = Poller("metrics", self._read, _logged, _TIMEOUT_SECONDS)

    def close(self) -> None:
        if self._project and not self._poller.thread.is_alive():
            self._project.close()

    def liveness_checks(self) -> list[Liveness]:
        return []

    def readings(self) -> list[Measurement]:
        found = self._poller.poll()
        return [_READABLE(found is not None), *(found or ())]

    def _read(self) -> list[Measurement]:
        if (version := definitions.version(self._root)) != self._version or not self._project:
            stale, self._project, self._version = self._project, ProjectContext(self._root), version
            if stale:
                stale.close()
        return list(read(self._project))


def _logged(error: Exception) -> str:
    if isinstance(error, GaplessError | OSError):  # the workers already log it, once
        _log.debug("The metrics cannot be read: %s", error)
    else:
        _log.error("The metrics cannot be read.", exc_info=error)
    return str(error)
