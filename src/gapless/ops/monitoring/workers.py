"""Connects the workers of `gapless run` to the monitor."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from gapless.core.telemetry import probes
from gapless.core.telemetry.probes import Liveness, Measurement, Series
from gapless.ops.monitoring.mirror import Mirroring
from gapless.ops.runner.run import Run
from gapless.tables.context import ProjectContext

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

    def readings(self) -> Iterator[Measurement]:
        for worker in self.workers:
            liveness = worker.liveness
            yield _READ(worker.events_read, worker.name)
            yield _READY(liveness.is_alive and not liveness.obstacle, worker.name)
            yield _BUSY(liveness.busy_seconds, worker.name)

    def liveness_checks(self) -> list[Liveness]:
        own = Liveness("run", obstacle=None if self.has_started else probes.STARTING)
        return [own, *(worker.liveness for worker in self.workers)]


@contextmanager
def monitored(
    project: ProjectContext, run: MonitoredRun, listen: int | str | None
) -> Iterator[str | None]:
    """Mirror a run's cursors and, given an address, serve the monitor there and yield its URL."""
    settings, url = project.settings.monitoring, None
    with ExitStack() as parts:
        if listen is not None:
            from gapless.ops.monitoring.server import Monitor
            from gapless.ops.monitoring.status_metrics import StatusMetrics

            status_metrics = parts.enter_context(closing(StatusMetrics(project.root)))
            parts.enter_context(probes.attached(status_metrics))
            parts.enter_context(probes.attached(run))
            url = parts.enter_context(Monitor(listen, settings.stuck_after)).url
            _log.info("Metrics are at %s/metrics, beside /health and /ready.", url)
        if settings.mirror_cursors:
            mirroring = Mirroring(project, run.projections)
            mirroring.start()
            parts.callback(mirroring.finish)
        yield url
