"""Runs the batches of a group's tables that can be kept, and the chores between two batches."""

import logging
import time
from collections.abc import Callable, Sequence

from gapless.core import jobs, journal
from gapless.errors import (
    GaplessError,
    Superseded,
    Unavailable,
    counted,
)
from gapless.ops.runner.worker import Pace
from gapless.projector.generation_start import fits
from gapless.projector.group import Generations, Graphs, Group
from gapless.projector.holds import are_done
from gapless.projector.inputs.base import Input
from gapless.projector.inputs.kinds import input_named, inputs_of
from gapless.projector.inputs.sharing import Sharing
from gapless.projector.log_projector import LogProjector, Projected
from gapless.projector.projector import Projector
from gapless.projector.rebuild import rebuild
from gapless.projector.recomputer import Recomputer
from gapless.tables.context import ProjectContext
from gapless.tables.models import generations
from gapless.tables.models.cursor import losses
from gapless.tables.models.models import Generation, Role
from gapless.tables.projections.definitions import Definition

_log = logging.getLogger(__name__)
_PRUNE_SECONDS = 600.0


class Updating:
    """`graphs` starts Spark, so it is called only once there is work."""

    def __init__(
        self,
        project: ProjectContext,
        kept: Sequence[Definition],
        once: bool,
        graphs: Callable[[], Graphs],
        share: Callable[[int], Sequence[int]],
        relay_is_away: Callable[[str], bool],
        sharing: Callable[[str], Sharing | None],
    ) -> None:
        self._project, self._kept, self._once, self._graphs = project, kept, once, graphs
        self._share, self._relay_is_away, self._sharing = share, relay_is_away, sharing
        self._updater: Projector | Recomputer | None = None
        self._goals: dict[str, dict[int, int]] = {}
        self._prune_at = 0.0
        self.events_read = 0
        """By its last step."""

    def close(self) -> None:
        if self._updater:
            self._updater.close()

    def step(self, live: Generations) -> tuple[Pace, list[str]]:
        """One batch of each log. Returns the holds too."""
        self.events_read = 0
        inputs = {i.name: i for each in self._kept for i in inputs_of(self._project, each)}.values()
        if not (all if self._kept[0].is_recomputed else any)(each.exists() for each in inputs):
            return Pace.DONE, []
        if self._updater is None:
            for each in self._kept:
                self._prepare(each, live[each.name])
            if self._once and all(self._is_caught_up(each, live[each.name]) for each in self._kept):
                self._snapshot_if_due(live)  # which spares the start of Spark
                return Pace.DONE, []
            self._updater = self._new_updater()
            if not all(
                d.is_recomputed or fits(self._graphs().of(d), live[d.name]) for d in self._kept
            ):
                return Pace.BUSY, []
        projected = self._batch(self._updater, live)
        now, self.events_read = projected.generations, projected.events_read
        if self._has_reloaded(now):
            return Pace.BUSY, []
        self._prune_if_due(now)
        self._snapshot_if_due(now)
        for name, own in now.items():
            if own.failure:
                self._project.models.note_failure(name, None)
            if self._once and own.events > live[name].events:
                _log.info("%s: %s applied so far.", name, counted(own.events, "event"))
        holds = list({hold: None for each in now.values() for hold in each.holds})
        if self._once and self._is_done(projected):
            return Pace.DONE, holds
        has_moved = any(now[name].revision != live[name].revision for name in live)
        return Pace.BUSY if projected.has_more or has_moved else Pace.IDLE, holds

    def _batch(self, updater: Projector | Recomputer, live: Generations) -> Projected:
        """A missing table fails a batch with a database error that hides the cause."""
        try:
            return updater.step(live)
        except (Superseded, Unavailable):
            raise
        except GaplessError:
            for each in live.values():
                self._project.models.require_undamaged(each)
            raise

    @property
    def is_divisible(self) -> bool:
        """Whether processes may share it: not if a result spans partitions and cannot be merged."""
        if len(self._kept) != 1 or (only := self._kept[0]).is_recomputed or len(only.logs) > 1:
            return False
        return (
            inputs_of(self._project, only)[0].is_divisible and self._graphs().of(only).is_divisible
        )

    def _has_reloaded(self, live: Generations) -> bool:
        """Rebuild after missed deletes, since a compacted topic has every key's last value."""
        for each in self._kept:
            own = {log: live[each.name].cursors.get(log, {}) for log in each.plan.logs}
            for loss in (loss for loss in losses(own) if loss.kind == "deletes"):
                _log.warning("%s: %s Reloading.", each.name, loss.cause)
                readers = [d for d in self._kept if {*d.plan.logs} & {*own}]
                events = rebuild(self._project, self._graphs().spark, *readers)[each.name].events
                notes, text = self._project.models.notes, f"{loss.cause} It was reloaded."
                journal.record_heal(notes, jobs.projection(each.name), events, text)
                return True
        return False

    def _prune_if_due(self, live: Generations) -> None:
        if time.monotonic() > self._prune_at:
            for name, view in ((d.name, view) for d in self._kept for view in d.plan.views):
                if view.dedupe:
                    input_named(self._project, view.source).prune_state(live[name], view.dedupe)
            self._prune_at = time.monotonic() + _PRUNE_SECONDS

    def _prepare(self, definition: Definition, live: Generation) -> None:
        project = self._project
        project.models.require_undamaged(live)
        with project.models.database.transaction():
            project.models.database.lock_schema()
            if not project.models.is_current(live, lock=True):
                raise Superseded(f"A rebuild has replaced {live.name} meanwhile.")
            project.models.table(live).index(definition.settings.indexes)
        for log, versions in definition.reads.items():
            input_named(project, log).register(jobs.projection(live.name), versions)

    def _is_caught_up(self, definition: Definition, live: Generation) -> bool:
        if (
            not live.cursors
            or live.failure
            or live.holds
            or (definition.is_recomputed and definition.parents)
        ):
            return False
        inputs = (each for each in inputs_of(self._project, definition) if each.exists())
        is_read = all(each.is_caught_up(live.cursors.get(each.name, {})) for each in inputs)
        return is_read and not self._project.models.quarantine(live).due(1)

    def _new_updater(self) -> Projector | Recomputer:
        project, spark, group = (
            self._project,
            self._graphs().spark,
            Group(self._graphs(), self._kept),
        )
        if (interval := self._kept[0].settings.recompute_every) is not None:
            return Recomputer(project, spark, self._kept[0], 0 if self._once else interval)

        def of_log(source: Input) -> LogProjector:
            log, readers = source.name, group.readers(source.name)
            self._goals[log] = source.ends({})
            reader = source.reader(spark, readers[0].settings, lambda: self._relay_is_away(log))
            # `run --once` takes all partitions, and waits for no lease.
            share = self._share if self.is_divisible and not self._once else range
            sharing = self._sharing(log) if len(self._kept) == 1 else None
            return LogProjector(project, group, reader, sharing, share)

        return Projector(project, group, of_log, is_finishing=self._once)

    def _is_done(self, projected: Projected) -> bool:
        now = projected.generations.values()
        if any(self._project.models.quarantine(each).due(1) for each in now):
            return False
        if not (self._goals and all(self._goals.values())) or (
            any(each.holds for each in now) and len(self._goals) > 1
        ):
            return not projected.has_more
        reads = ((projected.generations[d.name], log) for d in self._kept for log in d.plan.logs)
        return all(are_done(g.cursors.get(log, {}), self._goals.get(log, {})) for g, log in reads)

    def _snapshot_if_due(self, live: Generations) -> None:
        for each in self._kept:
            if (interval := each.settings.snapshot_every) is None or not (
                own := live[each.name]
            ).events:
                continue
            last = self._project.models.find(each.name, Role.SNAPSHOT)
            is_usable = last is not None and last.fingerprint == own.fingerprint
            if not last or not is_usable or (last.age >= interval and last.cursors != own.cursors):
                generations.snapshot(self._project.models, each.name)
