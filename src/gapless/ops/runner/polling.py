"""Runs one source, while this process holds its lease."""

import logging
import time

from gapless.connectors.sources.progress import Load, SourceCheckpoint, SourceProgress, notes_of
from gapless.connectors.sources.source import Source
from gapless.core import jobs, journal
from gapless.core.lease import Lease
from gapless.errors import GaplessError, counted
from gapless.ops.runner.worker import Pace, Worker
from gapless.tables.context import ProjectContext

_log = logging.getLogger(__name__)
HELD_SECONDS = 30.0
"""How long rows may wait for a transaction before that is reported as a failure."""
_WAIT_SECONDS = 0.5
"""The time between polls while a span waits, whatever `poll_every` is."""


class Polling(Worker):
    def __init__(self, project: ProjectContext, name: str, once: bool) -> None:
        super().__init__(jobs.source(name), once)
        self._project, self._source_name = project, name
        self._settings = project.settings.sources[name]
        self._source: Source | None = None
        self._lease: Lease | None = None
        self._look_at = self._poll_at = 0.0
        self._in_grace = self._has_looked = self._has_loaded = False
        self._goal: str | None = None

    def step(self) -> Pace:
        notes = notes_of(self._project)
        self._lease = self._lease or Lease(notes, self.name)
        checkpoint = SourceCheckpoint(notes, self._source_name)
        try:
            if not self._lease.share(1):
                self.trouble = self._report = None
                return self._follow(checkpoint.progress) if self.once else Pace.IDLE
            is_busy = self._work(checkpoint)
        except BaseException:
            self._disconnect()
            raise
        progress = checkpoint.progress
        self.trouble = self._held(progress) if self._look_at else None
        self._tell_status(progress.events, 0 if progress.is_level else None)
        if is_busy:
            return Pace.BUSY
        is_done = progress.is_level and not self._in_grace and self._has_all_looks
        return Pace.DONE if is_done or self.trouble else Pace.IDLE

    def on_failure(self, error: GaplessError) -> None:
        checkpoint = SourceCheckpoint(notes_of(self._project), self._source_name)
        self._tell_status(checkpoint.progress.events)

    def close(self) -> None:
        self._disconnect()
        if self._lease:
            self._lease.resign()

    @property
    def _has_all_looks(self) -> bool:
        return self._has_looked or not self._settings.poll

    def _work(self, checkpoint: SourceCheckpoint) -> bool:
        """Read one page and one set of chunks, so that neither polling nor a reconcile starves."""
        if self._source and self._is_about_to_read(checkpoint) and self._source.is_outdated():
            self._disconnect()
        source = self._connect()
        source.adopt(checkpoint)
        is_due = source.is_time_to_reconcile(checkpoint.progress)
        if is_due and not (self.once and self._has_loaded):
            checkpoint.change(load=Load())
        progress = checkpoint.progress
        is_first_load = progress.load and not progress.loads
        may_look = source.polled and not progress.readings and not is_first_load
        if may_look and time.monotonic() >= self._look_at:
            self._look(source, checkpoint)
        readings, load = checkpoint.progress.readings, checkpoint.progress.load
        if readings:
            source.read_page(checkpoint)
        if load:
            self._load(checkpoint, load)
        return bool(readings or load)

    def _is_about_to_read(self, checkpoint: SourceCheckpoint) -> bool:
        is_time_to_look = self._settings.poll and time.monotonic() >= self._look_at
        return bool(is_time_to_look or checkpoint.progress.readings or checkpoint.progress.load)

    def _look(self, source: Source, checkpoint: SourceCheckpoint) -> None:
        """Poll the table. `run --once` takes no rows that are newer than its first poll."""
        now, is_loaded = time.monotonic(), checkpoint.progress.loads > 0
        for_new_rows = not self._has_looked if self.once else now >= self._poll_at
        self._in_grace = source.plan_reads(checkpoint, for_new_rows=for_new_rows)
        if for_new_rows and is_loaded:
            self._has_looked, self._poll_at = True, now + self._settings.poll_every
        is_waiting = self._in_grace or not checkpoint.progress.is_level
        soon = now + min(_WAIT_SECONDS, self._settings.poll_every)
        self._look_at = soon if is_waiting else self._poll_at

    def _load(self, checkpoint: SourceCheckpoint, load: Load) -> None:
        if load == Load():
            self._disconnect()  # a pass sees the columns that the table has now
            self._connect().adopt(checkpoint)
        before, self._has_loaded = checkpoint.progress, True
        self._connect().load(checkpoint, load)
        if checkpoint.progress.events != before.events:
            _log.info("%s: %s so far.", self.name, counted(checkpoint.progress.events, "event"))

    def _follow(self, progress: SourceProgress) -> Pace:
        """Finish when the lease's holder has read what the table had at this run's start."""
        if not progress.is_level:
            return Pace.IDLE
        if table := self._connect().polled:
            self._goal = self._goal or table.newest(None, table.now())
            if self._goal and table.newest(progress.top, 0.0, self._goal):
                return Pace.IDLE
        return Pace.DONE

    def _held(self, progress: SourceProgress) -> GaplessError | None:
        """Rows for a topic are read just once, so they wait for every transaction before them."""
        first = next((span for span in progress.spans if span.read == "never"), None)
        if not (first and first.waits and time.time() >= first.due + HELD_SECONDS):
            return None
        sessions = ", ".join(sorted(name.split()[0] for name in first.waits))
        return GaplessError(
            f"Rows of {self._settings.table} wait for the open transactions of these sessions: "
            f"{sessions}. End them, or send the rows to a log, which does not wait."
        )

    def _tell_status(self, events: int, lag: int | None = None) -> None:
        report = journal.StepReport(events, lag, str(self.trouble) if self.trouble else None)
        self._publish(notes_of(self._project), self.name, report)

    def _connect(self) -> Source:
        self._source = self._source or Source(self._project, self._source_name)
        return self._source

    def _disconnect(self) -> None:
        source, self._source = self._source, None
        if source:
            source.close()
