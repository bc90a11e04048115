"""Runs one sink, and saves its report for `gapless status`."""

import logging
import time
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from gapless.connectors.sinks import keys
from gapless.connectors.sinks.destination import open_destination
from gapless.connectors.sinks.sink import Sink
from gapless.core import jobs, journal
from gapless.core.journal import StepReport
from gapless.core.lease import Lease, holders
from gapless.core.settings import ProjectionSettings
from gapless.errors import GaplessError, counted
from gapless.kafka.foreign_offsets import unknown_fields
from gapless.ops.runner.worker import Pace, Worker
from gapless.projector.holds import are_done
from gapless.projector.inputs.kinds import input_named
from gapless.schema import catalog
from gapless.schema.typed_decoder import TypedColumns
from gapless.store.erasures import JOB
from gapless.tables.context import ProjectContext
from gapless.tables.models.cursor import Cursor, foreign_offsets
from gapless.tables.projections import logs

_log = logging.getLogger(__name__)


def pause_job(name: str) -> str:
    """The lease of a process that is erasing in a sink or repairing it. The sink waits for it."""
    return f"{JOB} in sink {name}"


class Sinking(Worker):
    def __init__(
        self, project: ProjectContext, name: str, once: bool, relay_is_away: Callable[[str], bool]
    ) -> None:
        super().__init__(jobs.sink(name), once)
        self.erasure_job = pause_job(name)
        self._project, self._sink_name = project, name
        self._settings = settings = project.settings.sinks[name]
        self._relay_is_away = partial(relay_is_away, settings.log)
        self._input = input_named(project, settings.log)
        self._lease: Lease | None = None
        self._sink: Sink | None = None
        self._goal: dict[int, int] = {}
        self._seen_ends: dict[int, int] = {}
        self._cursors: dict[int, Cursor] = {}
        self._waits_until, self._has_stepped = 0.0, False

    def step(self) -> Pace:
        if not self._has_turn():
            return Pace.IDLE
        is_yielding = not self.once and holders(self._project.models.notes, self.erasure_job)
        if is_yielding or time.monotonic() < self._waits_until:
            if self._report:
                self._tell_status(replace(self._report, lag=self._lag()))
            return Pace.IDLE
        sink = self._sink = self._sink or self._prepare()
        if sink is None:
            self.trouble = None
            self._tell_status(StepReport(lag=0))
            return Pace.DONE
        batch = sink.step()
        self.events_read += batch.events_read
        self._cursors, holds = batch.progress.cursors, " ".join(batch.progress.holds)
        self.trouble = GaplessError(holds) if holds else None
        unknown = unknown_fields(foreign_offsets(self._cursors).values())
        self._tell_status(StepReport(batch.progress.events, self._lag(), holds or None, unknown))
        is_done = self.once and self._is_done(batch.has_more)
        if is_done or not (self.once or batch.has_more):
            sink.erase(self._input)
        if self.once:
            if batch.has_advanced:
                _log.info("%s: %s passed.", self.name, counted(batch.progress.events, "event"))
            if is_done:
                return Pace.DONE
        elif batch.has_committed and (batch.has_advanced or holds) and not batch.has_more:
            self._waits_until = time.monotonic() + self._settings.commit_every
        return Pace.BUSY if batch.has_more or batch.has_committed else Pace.IDLE

    def on_failure(self, error: GaplessError) -> None:
        last = self._report or journal.reports(self._project.models.notes).get(self.name)
        self._tell_status(replace(last or StepReport(), trouble=str(error)))
        if not self.once:  # each try may cost a load job, and those have a daily quota
            self.stopping.wait(self._settings.commit_every)

    def close(self) -> None:
        if self._sink:
            self._sink.close()
        if self._lease:
            self._lease.resign()

    def _has_turn(self) -> bool:
        """Only the lease's holder runs the sink, to save work. `run --once` needs no lease."""
        if self.once:
            return True
        self._lease = self._lease or Lease(self._project.models.notes, self.name)
        if self._lease.share(1):
            return True
        if self._sink:  # another process moves the cursors and the report now
            self._sink.close()
        self._sink = self._report = self.trouble = None
        return False

    def _prepare(self) -> Sink | None:
        """Open the sink. Return None while nothing has been appended to its log."""
        project, settings, log = self._project, self._settings, self._settings.log
        keys.check(project, self._sink_name)
        destination = open_destination(project.root, settings)
        if not self._input.exists():
            return None
        self._goal = self._input.ends({})
        if isinstance(logs.decoder(project.root, log), TypedColumns):
            self._input.register(self.name, catalog.reader(project.root, log).reads())
        spark = project.spark()
        limits = ProjectionSettings(
            start=settings.start,
            batch_events=settings.batch_events,
            batch_bytes=settings.batch_bytes,
        )
        reader = self._input.reader(spark, limits, self._relay_is_away)
        return Sink(project, spark, self._sink_name, reader, destination)

    def _lag(self) -> int | None:
        ends = self._input.ends(cursors := self._cursors)
        lags = [end - cursors.get(p, Cursor()).head.position for p, end in ends.items()]
        return sum(max(0, lag) for lag in lags) if lags else None

    def _is_done(self, has_more: bool) -> bool:
        if self._goal:
            return are_done(self._cursors, self._goal)
        # A topic that is never idle must not keep the run from ending. Its ends are taken from
        # the second batch, since the first may only step past a loss.
        if self._has_stepped and not self._seen_ends:
            self._seen_ends = self._input.ends(self._cursors)
        self._has_stepped = True
        return not has_more or (bool(self._seen_ends) and are_done(self._cursors, self._seen_ends))

    def _tell_status(self, report: StepReport) -> None:
        self._publish(self._project.models.notes, self.name, report)
