"""The loop that runs every role: it waits out outages, backs off after failures, and logs both."""

import logging
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from enum import Enum, auto

from gapless.core import journal
from gapless.core.backoff import Backoff
from gapless.core.notes import Notes
from gapless.core.telemetry import probes
from gapless.core.telemetry.meter import Meter
from gapless.errors import GaplessError, Superseded, Unavailable

_log = logging.getLogger(__name__)
_IDLE = Backoff(first=0.01, longest=0.2)
OUTAGE = Backoff(first=0.2, longest=5.0)
_FAILURE = Backoff(first=1.0, longest=15.0)
PATIENCE_SECONDS = 120.0
"""How long `run --once` waits for an unreachable server."""
_FAILURES = Meter("gapless_worker_failures_total", "Steps that raised.", "worker", "cause")
_DURATION = Meter(
    "gapless_worker_step_duration_seconds",
    "How long the steps took that found work.",
    "worker",
    buckets=(0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300),
)


class Pace(Enum):
    BUSY = auto()
    IDLE = auto()
    DONE = auto()
    """It has processed all that was in the store when the run began, or all that it can get."""


class Worker(threading.Thread, ABC):
    def __init__(self, name: str, once: bool) -> None:
        super().__init__(name=name, daemon=True)
        self.once = once
        self.stopping = threading.Event()
        self.trouble: GaplessError | None = None
        """Why the last step failed or left work held."""
        self.events_read = 0
        self.turn: Callable[[], AbstractContextManager[None]] = nullcontext
        """It is entered for each step, to limit how many workers step at once."""
        self._report: journal.StepReport | None = None
        self._idle = _IDLE
        self._logged: str | None = None
        self._obstacle: str | None = probes.STARTING
        self._step_began: float | None = None

    @property
    def liveness(self) -> probes.Liveness:
        """The worker's state for health probes. Any thread may read it."""
        began, may_end = self._step_began, self.once or self.stopping.is_set()
        is_alive = self.is_alive() or may_end or self.ident is None
        busy = 0.0 if began is None else time.monotonic() - began
        return probes.Liveness(self.name, is_alive, busy, self._obstacle)

    @abstractmethod
    def step(self) -> Pace: ...

    @abstractmethod
    def close(self) -> None: ...

    def on_failure(self, error: GaplessError) -> None:
        """Override this to save the error for `gapless status`."""

    def idle_up_to(self, seconds: float) -> None:
        """Lengthen the pause between steps that find no work."""
        self._idle = Backoff(first=_IDLE.first, longest=max(seconds, _IDLE.longest))

    def run(self) -> None:
        idle = failures = 0
        failing_since = 0.0
        self._begin_metrics()
        try:
            while not self.stopping.is_set():
                try:
                    with self.turn():
                        if self.stopping.is_set():
                            return
                        pace = self._step()
                except Superseded as error:
                    _log.debug("%s: %s", self.name, error)
                    continue
                except GaplessError as error:
                    if self.stopping.is_set():
                        return
                    self._fail(error)
                    failing_since = failing_since if failures else time.monotonic()
                    failures, is_outage = failures + 1, isinstance(error, Unavailable)
                    is_patient = is_outage and time.monotonic() - failing_since < PATIENCE_SECONDS
                    if self.once and not is_patient:
                        return
                    self.stopping.wait((OUTAGE if is_outage else _FAILURE).delay(failures))
                    continue
                self._log_trouble()
                if self.once and pace is Pace.DONE:
                    return
                failures = 0
                idle = 0 if pace is Pace.BUSY else idle + 1
                self.stopping.wait(self._idle.delay(idle) if idle else 0)
        finally:
            with suppress(GaplessError):
                self.close()

    def _step(self) -> Pace:
        self._step_began = began = time.monotonic()
        try:
            pace = self.step()
        except GaplessError:
            raise
        except Exception as error:
            raise GaplessError(f"Unexpected {error!r}. --verbose shows where.") from error
        finally:
            self._step_began = None
        if pace is Pace.BUSY:
            _DURATION.observe(time.monotonic() - began, self.name)
        self._obstacle = None
        return pace

    def _publish(self, notes: Notes, job: str, report: journal.StepReport) -> None:
        """Save a report for `gapless status`, unless it equals the last one."""
        if report != self._report:
            journal.record_report(notes, job, report)
            self._report = report

    def _begin_metrics(self) -> None:
        _DURATION.begin(self.name)
        for cause in ("outage", "error"):
            _FAILURES.begin(self.name, cause)

    def _fail(self, error: GaplessError) -> None:
        _log.debug("%s: the error in full:", self.name, exc_info=True)
        is_outage = isinstance(error, Unavailable)
        _FAILURES.count(self.name, "outage" if is_outage else "error")
        self.trouble, self._obstacle = error, probes.WAITING if is_outage else probes.FAILING
        self._log_trouble()
        with suppress(GaplessError):
            self.on_failure(error)

    def _log_trouble(self) -> None:
        """Log each error once, and log when it has ended."""
        now = str(self.trouble) if self.trouble else None
        if now != self._logged:
            waiting = " Waiting." if isinstance(self.trouble, Unavailable) else ""
            _log.warning("%s: %s%s", self.name, now or "going on.", waiting)
        self._logged = now
