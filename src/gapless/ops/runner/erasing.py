"""Finishes the erasures that a kill or a restore has left unfinished."""

import time

from gapless.core.lease import holders
from gapless.errors import GaplessError, Unavailable
from gapless.ops.erasure import finishing
from gapless.ops.runner.worker import Pace, Worker
from gapless.store import erasures
from gapless.tables.context import ProjectContext

_RETRY_SECONDS = 300.0


class Erasing(Worker):
    def __init__(self, project: ProjectContext, once: bool) -> None:
        super().__init__("erasure", once)
        self._project, self._retry_at = project, 0.0
        self.idle_up_to(5.0)

    def step(self) -> Pace:
        project = self._project
        if not (logs := erasures.unfinished(project.store.notes)):
            self.trouble = None
            return Pace.DONE
        if time.monotonic() < self._retry_at or holders(project.models.notes, erasures.JOB):
            return Pace.DONE
        # Another project on this store may lack the log's classes, and has other tables and sinks.
        notes = project.store.notes, project.models.notes
        if not (logs := [log for log in logs if erasures.are_copied(*notes, log)]):
            self.trouble = None
            return Pace.DONE
        with finishing.turn(project) as go_on:
            found = [finishing.finish(project, log, go_on) for log in logs]
        finishing.require_complete([place for places in found for place in places])
        return Pace.BUSY

    def on_failure(self, error: GaplessError) -> None:
        if not isinstance(error, Unavailable):  # each attempt may rebuild and read every table
            self._retry_at = time.monotonic() + _RETRY_SECONDS

    def close(self) -> None:
        pass
