"""Runs the captured sources of one database, while this process holds their lease."""

import time
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress

from gapless.connectors.sources.progress import RETAINED, SourceCheckpoint, notes_of
from gapless.connectors.sources.wal.capture import RETRY_SECONDS, Capture, open_slot
from gapless.connectors.sources.wal.slot import Slot
from gapless.core import jobs, journal
from gapless.core.backoff import Backoff
from gapless.core.lease import Lease
from gapless.errors import GaplessError, InvalidInput
from gapless.ops.runner.worker import Pace, Worker
from gapless.tables.context import ProjectContext

_REPLAY = Backoff(first=15.0, longest=600.0)
"""When a halted source tries again. The server then decodes its whole backlog once more."""
_REPORT_SECONDS = 1.0
_MEGABYTE = 1_000_000


class Capturing(Worker):
    def __init__(
        self, project: ProjectContext, address: str, names: Sequence[str], once: bool
    ) -> None:
        super().__init__(jobs.capture(address), once)
        self._project, self._names = project, names
        self._capture: Capture | None = None
        self._lease: Lease | None = None
        self._goal: int | None = None
        """For `run --once`, the WAL position at its start."""
        self._reports: dict[str, journal.StepReport] = {}
        self._retained: int | None = None
        self._report_at, self._replays = 0.0, 0
        self._replay_at: float | None = None
        self._standing_by = self._idle
        self._patient_until = time.monotonic() + 3 * RETRY_SECONDS
        """Until then, the error that another process reports may be one that was just fixed."""

    def step(self) -> Pace:
        self._lease = self._lease or Lease(notes_of(self._project), self.name)
        try:
            if self.once and self._goal is None:
                with closing(open_slot(self._project, self._names[0])) as slot:
                    self._goal = slot.mark()
            if self._lease.share(1):
                self._idle = Backoff(first=0.001, longest=0.01)  # it waits on the stream instead
                return self._work()
        except BaseException:
            self._disconnect()
            raise
        self._disconnect()
        self.trouble, self._idle = None, self._standing_by
        self._reports, self._retained = {}, None
        return self._follow() if self.once else Pace.IDLE

    def on_failure(self, error: GaplessError) -> None:
        retained = None
        with suppress(GaplessError), closing(open_slot(self._project, self._names[0])) as slot:
            retained = _retained(slot)
        self._tell_status(dict.fromkeys(self._names, error), retained, is_level=False)

    def close(self) -> None:
        with suppress(GaplessError):
            if self._capture:
                self._capture.commit()
        self._disconnect()
        if self._lease:
            self._lease.resign()

    def _work(self) -> Pace:
        if self._replay_at and time.monotonic() >= self._replay_at:
            self._disconnect()
        is_new = self._capture is None
        capture = self._capture = self._capture or Capture(
            self._project, self._names, self.stopping
        )
        for follower in capture.followers.values() if is_new or not self.once else ():
            follower.reconcile_if_due()
        has_changes = capture.follow(self._goal)
        is_busy = capture.load() or has_changes
        if capture.halted and not self._replay_at:
            self._replays += 1
            self._replay_at = time.monotonic() + _REPLAY.delay(self._replays)
        self.trouble = _joined(capture.troubles)
        working = [f for name, f in capture.followers.items() if name not in capture.troubles]
        is_done = self._goal is not None and (
            not capture.followers
            or (capture.lsn >= self._goal and all(f.checkpoint.progress.is_level for f in working))
        )
        if is_done:
            capture.commit()
        if is_done or time.monotonic() >= self._report_at:
            self._tell_status(capture.troubles, _retained(capture.slot), is_done or not is_busy)
            self._report_at = time.monotonic() + _REPORT_SECONDS
        return Pace.DONE if is_done else Pace.BUSY if is_busy else Pace.IDLE

    def _follow(self) -> Pace:
        """Finish when the lease's holder has reached this run's goal, or says why it cannot."""
        notes, troubles = notes_of(self._project), {}
        for name in self._names:
            progress = SourceCheckpoint(notes, name).progress
            if not (progress.is_level and progress.wal and progress.wal.lsn >= (self._goal or 0)):
                error = journal.last_error(notes, jobs.source(name))
                if not error or time.monotonic() < self._patient_until:
                    return Pace.IDLE
                troubles[name] = GaplessError(error[0])
        self.trouble = _joined(troubles)
        return Pace.DONE

    def _tell_status(
        self, troubles: Mapping[str, GaplessError], retained: int | None, is_level: bool
    ) -> None:
        notes = notes_of(self._project)
        for name in self._names:
            progress, trouble = SourceCheckpoint(notes, name).progress, troubles.get(name)
            lag = 0 if is_level and progress.is_level and not trouble else None
            text = str(trouble) if trouble else None
            report = journal.StepReport(progress.events, lag, text)
            if report != self._reports.get(name):
                journal.record_report(notes, jobs.source(name), report)
                self._reports[name] = report
            if retained not in (None, self._retained):
                notes.put(RETAINED, name, str(retained))
        self._retained = retained

    def _disconnect(self) -> None:
        capture, self._capture, self._replay_at = self._capture, None, None
        if capture:
            capture.close()


def _retained(slot: Slot) -> int:
    """In whole megabytes, or each report would write WAL that changes the next."""
    state = slot.state()
    return (state.retained_bytes or 0) // _MEGABYTE * _MEGABYTE if state else 0


def _joined(troubles: Mapping[str, GaplessError]) -> GaplessError | None:
    by_text: dict[str, list[str]] = {}
    for name, error in troubles.items():
        by_text.setdefault(str(error), []).append(name)
    text = " ".join(f"{', '.join(names)}: {text}" for text, names in by_text.items())
    is_invalid = all(isinstance(error, InvalidInput) for error in troubles.values())
    return (InvalidInput if is_invalid else GaplessError)(text) if troubles else None
