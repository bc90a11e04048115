"""Updates the generations of a group of tables. All its state is in the database.

Each batch has the events of one log, and commits all tables of the group. So a table always equals
its query at its cursors, and no table is ahead of one that reads it.
"""

from collections.abc import Callable

from gapless.projector.generation_start import check_fingerprint, upgrade_state
from gapless.projector.group import Generations, Group
from gapless.projector.inputs.base import Input
from gapless.projector.inputs.kinds import input_named
from gapless.projector.log_projector import LogProjector, Projected
from gapless.tables.context import ProjectContext

_RETRY_SECONDS = 3.0


class Projector:
    """With `is_finishing`, nothing waits for a timer, since the caller stops at the logs' ends."""

    def __init__(
        self,
        project: ProjectContext,
        group: Group,
        of_log: Callable[[Input], LogProjector],
        *,
        is_finishing: bool,
    ) -> None:
        self._project, self._group, self._of_log = project, group, of_log
        self._is_finishing, self._logs = is_finishing, dict[str, LogProjector]()
        self._may_be_mended: set[str] = set()
        """The held logs that have not been tried since another log has moved."""

    def close(self) -> None:
        for each in self._logs.values():
            each.close()

    def step(self, generations: Generations) -> Projected:
        now = dict(generations)
        for member in self._group.members:
            check_fingerprint(member, now[member.name])
            graph = self._group.graphs.of(member)
            now[member.name] = upgrade_state(self._project.models, graph, now[member.name])
        has_more, events_read = False, 0
        for log, projector in self._projectors().items():
            before, version = now, [now[name].revision for name in self._group.names]
            projected = projector.step(now)
            now, events_read = dict(projected.generations), events_read + projected.events_read
            has_more |= projected.has_more
            if any(
                now[n].id != before[n].id or now[n].is_paused or now[n].is_yielding for n in now
            ):
                return Projected(now, True, events_read)
            for other in (each for each in self._logs.values() if each.last_version == version):
                other.last_version = projector.last_version  # its own batches are no operator's act
            if any(
                now[name].stamp != before[name].stamp or now[name].events != before[name].events
                for name in now
            ):
                self._may_be_mended |= self._logs.keys() - {log}
        return Projected(now, has_more or self._retries_holds(now), events_read)

    def _projectors(self) -> dict[str, LogProjector]:
        for log in (log for log in self._group.logs if log not in self._logs):
            if (source := input_named(self._project, log)).exists():
                self._logs[log] = self._of_log(source)
        return self._logs

    def _retries_holds(self, now: Generations) -> bool:
        """A joined row that has failed may have been corrected by another log's event."""
        cursors = (
            each.cursors.get(log, {}) for each in now.values() for log in self._may_be_mended
        )
        is_held = any(cursor.hold for each in cursors for cursor in each.values())
        for log in self._may_be_mended if is_held else ():
            self._logs[log].retry.within(0 if self._is_finishing else _RETRY_SECONDS)
        self._may_be_mended.clear()
        return is_held and self._is_finishing
