"""Fills tables anew beside a worker's batches, where no edit of their queries calls for it.

That is so for a new table on top of others, for one that was left out while they went on, for
one whose log's schema has been widened, and for one that another Spark plans otherwise.
"""

import logging
import time
from collections.abc import Callable, Generator, Sequence

from gapless.errors import GaplessError, Superseded, Unavailable
from gapless.projector.group import Graphs
from gapless.projector.rebuild import Rebuild
from gapless.tables.context import ProjectContext
from gapless.tables.projections.definitions import Definition

_log = logging.getLogger(__name__)
_RETRY_SECONDS = 300.0


class Refilling:
    def __init__(self, project: ProjectContext) -> None:
        self._project, self._retry_at = project, 0.0
        self._stale: Sequence[Definition] = ()
        self._steps: Generator[None] | None = None
        self.troubles: dict[str, GaplessError] = {}

    def step(self, stale: Sequence[Definition], graphs: Callable[[], Graphs]) -> bool:
        """Do one batch of the work, and return whether there was any."""
        if [each.fingerprint for each in stale] != [each.fingerprint for each in self._stale]:
            self.close()
            self._stale, self._retry_at, self.troubles = stale, 0.0, {}
        if not stale or time.monotonic() < self._retry_at:
            return False
        if self._steps is None:
            _log.info("Filling %s.", ", ".join(each.name for each in stale))
            self._steps = Rebuild(self._project, graphs(), stale).steps()
        steps, self._steps = self._steps, None
        try:
            next(steps)
            self._steps = steps
        except StopIteration:
            self.troubles = {}
        except Unavailable:
            raise
        except Superseded:  # someone else is rebuilding it
            self._retry_at = time.monotonic() + _RETRY_SECONDS
        except GaplessError as error:
            self._retry_at = time.monotonic() + _RETRY_SECONDS
            self.troubles = {each.name: error for each in stale}
            for each in stale:
                self._project.models.note_failure(each.name, str(error))
        return True

    def close(self) -> None:
        if self._steps:
            self._steps.close()
        self._steps = None
