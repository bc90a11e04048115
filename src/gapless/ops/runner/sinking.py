"""Runs one sink, and leaves word of it for `gapless status`."""

import logging
import time
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from gapless.connectors.sinks import keys
from gapless.connectors.sinks.destination import open_destination
from gapless.connectors.sinks.sink import Sink, SinkBatch, SinkProgress
from gapless.core import journal
from gapless.core.journal import StepReport
from gapless.core.lease import Lease
from gapless.core.settings import ProjectionSettings
from gapless.errors import GaplessError, counted
from gapless.ops.runner.worker import Pace, Worker
from gapless.projector.inputs.following import follow
from gapless.schema import catalog
from gapless.schema.typed_decoder import TypedColumns
from gapless.store import readers
from gapless.tables.context import ProjectContext
from gapless.tables.projections import logs

_log = logging.getLogger(__name__)


class Sinking(Worker):
    def __init__(
        self, project: ProjectContext, name: str, once: bool, relay_is_away: Callable[[str], bool]
    ) -> None:
        super().__init__(f"sink {name}", once)
        self._project, self._sink_name = project, name
        self._settings = settings = project.settings.sinks[name]
        self._relay_is_away = partial(relay_is_away, settings.log)
        self._is_stored = project.has_store and settings.log not in project.settings.topics
        self._lease: Lease | None = None
        self._sink: Sink | None = None
        self._goal: dict[int, int] = {}
        self._report: StepReport | None = None
        self._rests_until, self._has_stepped = 0.0, False

    def step(self) -> Pace:
        if not self._has_turn():
            return Pace.IDLE
        if time.monotonic() < self._rests_until:
            if self._report and self._is_stored:
                self._publish(replace(self._report, lag=self._stored_lag(self._report.events)))
            return Pace.IDLE
        sink = self._sink = self._sink or self._prepare()
        if sink is None:
            self.trouble = None
            self._publish(StepReport(lag=0))
            return Pace.DONE
        sunk = sink.step()
        self.events_read += sunk.events_read
        holds = sunk.progress.holds
        self.trouble = GaplessError(" ".join(holds)) if holds else None
        self._publish(
            StepReport(sunk.progress.events, self._lag(sunk.progress), " ".join(holds) or None)
        )
        if self.once:
            if sunk.has_advanced:
                _log.info("%s: %s passed.", self.name, counted(sunk.progress.events, "event"))
            if self._is_done(sunk):
                return Pace.DONE
        elif sunk.has_committed and (sunk.has_advanced or holds) and not sunk.has_more:
            self._rests_until = time.monotonic() + self._settings.commit_every
        return Pace.BUSY if sunk.has_more or sunk.has_committed else Pace.IDLE

    def on_failure(self, error: GaplessError) -> None:
        last = self._report or journal.reports(self._project.models.notes).get(
            self.name, StepReport()
        )
        self._publish(replace(last, trouble=str(error)))
        if not self.once:  # each try may cost a load job, and those have a daily quota
            self.stopping.wait(self._settings.commit_every)

    def close(self) -> None:
        if self._sink:
            self._sink.close()
        if self._lease:
            self._lease.resign()

    def _has_turn(self) -> bool:
        """One process at a time, to save work. A run that must end does not wait for its turn."""
        if self.once:
            return True
        self._lease = self._lease or Lease(self._project.models.notes, self.name)
        if not (has_turn := bool(self._lease.share(1))):
            self._forget()
        return has_turn

    def _forget(self) -> None:
        """Another process moves the cursors and the report now."""
        if self._sink:
            self._sink.close()
        self._sink = self._report = self.trouble = None

    def _prepare(self) -> Sink | None:
        """None while nothing has been appended to its log."""
        project, settings, log = self._project, self._settings, self._settings.log
        keys.check(project, self._sink_name)
        destination = open_destination(project.root, settings)
        if self._is_stored and not project.store.find_log(log):
            return None
        if self._is_stored:
            self._goal = {p: head.position for p, head in project.store.heads(log).items()}
            if isinstance(logs.decoder(project.root, log), TypedColumns):
                reads = catalog.reader(project.root, log).reads()
                readers.record(project.store, log, self.name, reads)
        spark = project.spark()
        limits = ProjectionSettings(
            start=settings.start,
            batch_events=settings.batch_events,
            batch_bytes=settings.batch_bytes,
        )
        reader = follow(project, spark, log, limits, self._relay_is_away, applies_deletes=True)
        return Sink(project, spark, self._sink_name, reader, destination)

    def _lag(self, progress: SinkProgress) -> int | None:
        if self._is_stored:
            return self._stored_lag(progress.events)
        ends = [(c.place.end, c.head.position) for c in progress.cursors.values() if c.place]
        return sum(max(0, end - at) for end, at in ends) if ends else None

    def _stored_lag(self, passed: int) -> int:
        heads = self._project.store.heads(self._settings.log).values()
        return max(0, sum(head.position for head in heads) - passed)

    def _is_done(self, sunk: SinkBatch) -> bool:
        cursors = sunk.progress.cursors
        if not self._is_stored:
            if not sunk.has_more:
                return True
            # A topic that never rests must not keep the run from ending. Its ends are taken from
            # the second round, since the first may only step past a loss.
            if self._has_stepped and not self._goal:
                self._goal = {p: c.place.end for p, c in cursors.items() if c.place}
            self._has_stepped = True
        return bool(self._goal) and all(
            not goal or (p in cursors and (cursors[p].hold or cursors[p].head.position >= goal))
            for p, goal in self._goal.items()
        )

    def _publish(self, report: StepReport) -> None:
        if report != self._report:
            journal.record_report(self._project.models.notes, self.name, report)
            self._report = report
