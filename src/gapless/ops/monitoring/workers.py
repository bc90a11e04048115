"""`gapless run`, as its monitor sees it."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from gapless.core.telemetry import probes
from gapless.core.telemetry.probes import Reading, Series, Vital
from gapless.ops.monitoring.mirror import Mirroring
from gapless.ops.runner.run import Run
from gapless.tables.context import Project

_log = logging.getLogger(__name__)
_READ = Series("gapless_worker_read_events_total", "Events read, repeats included.", "worker")
_READY = Series("gapless_worker_ready", "1 if its last step ended without an error.", "worker")
_BUSY = Series("gapless_worker_current_step_seconds", "Time in the step under way.", "worker")


class MonitoredRun(Run):
    has_started = False

    def start(self) -> None:
        super().start()
        self.has_started = True

    def projections(self) -> list[str]:
        return list(self._projections)

    def readings(self) -> Iterator[Reading]:
        for worker in self.workers:
            vital = worker.vital
            yield _READ(worker.events_read, worker.name)
            yield _READY(vital.is_alive and not vital.obstacle, worker.name)
            yield _BUSY(vital.busy_seconds, worker.name)

    def vitals(self) -> list[Vital]:
        own = Vital("run", obstacle=None if self.has_started else probes.STARTING)
        return [own, *(worker.vital for worker in self.workers)]


@contextmanager
def monitored(
    project: Project, run: MonitoredRun, listen: int | str | None
) -> Iterator[str | None]:
    """Mirror a run's cursors and, given an address, serve its routes. Gives their URL."""
    settings, url = project.settings.monitoring, None
    with ExitStack() as parts:
        if listen is not None:
            from gapless.ops.monitoring.server import Monitor
            from gapless.ops.monitoring.status_metrics import Standing

            standing = parts.enter_context(closing(Standing(project.root)))
            parts.enter_context(probes.attached(standing))
            parts.enter_context(probes.attached(run))
            url = parts.enter_context(Monitor(listen, settings.stuck_after)).url
            _log.info("Metrics are at %s/metrics, beside /health and /ready.", url)
        if settings.mirror_cursors:
            mirroring = Mirroring(project, run.projections)
            mirroring.start()
            parts.callback(mirroring.finish)
        yield url
