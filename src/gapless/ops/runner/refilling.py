"""Fills tables anew beside a worker's batches, where no edit of their queries calls for it.

That is so for a new table on top of others, for one that was left out while they went on, for
one whose log's schema has been widened, for one that another Spark plans otherwise, and for one
that has applied events which were erased since.
"""

import logging
import time
from collections.abc import Callable, Generator, Sequence

from gapless.core.lease import holders
from gapless.errors import GaplessError, Superseded, Unavailable
from gapless.projector.group import Graphs
from gapless.projector.inputs.kinds import unapplied_erasures
from gapless.projector.rebuild import Rebuild
from gapless.store.erasures import JOB
from gapless.tables.context import ProjectContext
from gapless.tables.projections.definitions import Definition

_log = logging.getLogger(__name__)
_RETRY_SECONDS, _LOOK_SECONDS = 300.0, 5.0


class Refilling:
    def __init__(self, project: ProjectContext) -> None:
        self._project, self._retry_at = project, 0.0
        self._stale: Sequence[Definition] = ()
        self._steps: Generator[None] | None = None
        self._erased: set[str] = set()
        """The ids of the live generations that were found to predate an erasure."""
        self._look_at = 0.0
        self.troubles: dict[str, GaplessError] = {}

    def erased(self, kept: Sequence[Definition], must_look: bool) -> list[Definition]:
        """The tables to fill for an erasure, unless `gapless erase` is doing that."""
        project = self._project
        if not (self._erased or must_look or time.monotonic() >= self._look_at):
            return []
        self._look_at = time.monotonic() + _LOOK_SECONDS
        live = project.models.find_all([each.name for each in kept])
        due = {d: unapplied_erasures(project, d, live[d.name]) for d in kept if d.name in live}
        if not any(due.values()) or (project.has_store and holders(project.models.notes, JOB)):
            self._erased = set()
        else:
            self._erased = {
                live[d.name].id
                for d, each in due.items()
                if live[d.name].id in self._erased
                or (each and all(source.can_apply(last) for source, last in each.items()))
            }
        return [each for each in due if live[each.name].id in self._erased]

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
            if self._erased:
                self._project.models.database.wipe_free_space()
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
