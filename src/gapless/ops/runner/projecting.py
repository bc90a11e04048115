"""Runs the live generations of one group of projections. Most groups have one."""

import logging
import time
from collections.abc import Callable, Sequence
from functools import cached_property

from gapless.core import journal
from gapless.core.lease import Lease
from gapless.errors import (
    GaplessError,
    InvalidInput,
    StoreRewound,
    Superseded,
    Unavailable,
    counted,
)
from gapless.ops.runner import membership
from gapless.ops.runner.refilling import Refilling
from gapless.ops.runner.worker import Pace, Worker
from gapless.projector.generation_start import adopt, begin, fill, fits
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


class Projecting(Worker):
    """It is named after the group's first projection. `followed` is shared by all such workers."""

    def __init__(
        self,
        project: ProjectContext,
        group: Sequence[Definition],
        followed: dict[str, Definition],
        once: bool,
        relay_is_away: Callable[[str], bool],
        sharing: Callable[[str], Sharing | None],
    ) -> None:
        super().__init__(group[0].name, once)
        self._project, self._newest, self._followed = project, group, followed
        self._relay_is_away, self._sharing = relay_is_away, sharing
        self._kept: Sequence[Definition] = ()
        self._updater: Projector | Recomputer | None = None
        self._refilling = Refilling(project)
        self._unborn: dict[Definition, GaplessError] = {}
        self._goals: dict[str, dict[int, int]] = {}
        self._prune_at = 0.0

    @cached_property
    def _graphs(self) -> Graphs:
        return Graphs(self._project.spark())

    @cached_property
    def _lease(self) -> Lease:
        return Lease(self._project.models.notes, f"projection {self.name}")

    def redefine(self, group: Sequence[Definition]) -> None:
        """A table follows its old query until a rebuild has given it the new fingerprint."""
        known = {each.fingerprint for each in (*self._newest, *self._kept)}
        for name in (
            d.name for d in group if d.name in self._followed and d.fingerprint not in known
        ):
            _log.warning("%s: edited. `gapless rebuild %s` applies that.", name, name)
        self._newest = group

    def step(self) -> Pace:
        models, newest = self._project.models, self._newest
        if paused := sorted(models.paused() & {each.name for each in newest}):
            self.trouble = None
            if self.once:
                _log.info("%s: paused. `gapless resume %s` lets it go on.", paused[0], paused[0])
            return Pace.DONE
        live = self._live(newest)
        if any(each.is_yielding or each.is_paused for each in live.values()):
            return Pace.IDLE
        members = membership.sort(newest, self._followed, live, lambda d: self._fits(d, live))
        troubles = members.edited | {each.name: error for each, error in self._unborn.items()}
        self._keep(members.kept)
        if not (members.kept or members.stale):  # no back-off, so that it goes on after a rebuild
            self._note(troubles, [])
            self._lease.resign()
            return Pace.DONE
        if not (self.once or (self._is_divisible and len(newest) == 1) or self._lease.share(1)):
            self.trouble = None
            return Pace.IDLE
        pace, holds = (
            self._update({d.name: live[d.name] for d in members.kept})
            if members.kept
            else (Pace.DONE, [])
        )
        if self._refilling.step(members.stale, lambda: self._graphs):
            pace = Pace.BUSY
        self._note(troubles | self._refilling.troubles, holds)
        return pace

    def on_failure(self, error: GaplessError) -> None:
        self._lease.resign()  # another process may do better
        if not isinstance(error, StoreRewound):  # `status` sees that for itself
            for each in self._kept or self._newest:
                self._project.models.note_failure(each.name, str(error))

    def close(self) -> None:
        self._keep(())
        self._refilling.close()
        self._lease.resign()

    def _live(self, newest: Sequence[Definition]) -> dict[str, Generation]:
        """The live generations, which it creates where they are missing."""
        models, names = self._project.models, [each.name for each in newest]
        live = models.find_all(names)
        self._unborn = {each: error for each, error in self._unborn.items() if each in newest}
        for each in newest:
            if each.name in live:
                live[each.name] = adopt(models, each, live[each.name])
            elif each not in self._unborn:
                self._create(each, live)
                live = models.find_all(names)
        return live

    def _create(self, definition: Definition, live: Generations) -> None:
        try:
            own = begin(self._project, self._graphs, definition, Role.LIVE)
        except InvalidInput as error:
            if len(self._newest) == 1:
                raise
            self._unborn[definition] = error  # the tables below it go on
            return
        below = [(each, live.get(name)) for name, each in definition.parents.items()]
        is_new = all(g and each.matches(g.fingerprint) and not g.events for each, g in below)
        if below and is_new and not (definition.is_recomputed or own.revision):
            list(fill(self._project.models, self._graphs, definition, own, live))

    def _fits(self, definition: Definition, live: Generations) -> bool:
        """Until Spark has to start, it takes that for granted."""
        return "_graphs" not in vars(self) or fits(
            self._graphs.of(definition), live[definition.name]
        )

    def _keep(self, kept: Sequence[Definition]) -> None:
        if [each.fingerprint for each in kept] != [each.fingerprint for each in self._kept]:
            if self._updater:
                self._updater.close()
                self._graphs.keep_only([*kept, *self._newest])
            self._updater, self._kept = None, kept
            self._followed |= {each.name: each for each in kept}

    def _note(self, troubles: dict[str, GaplessError], holds: list[str]) -> None:
        if len(self._newest) == 1 and troubles:
            [self.trouble] = troubles.values()
        else:
            texts = [*holds, *(f"{name}: {error}" for name, error in troubles.items())]
            self.trouble = GaplessError(" ".join(texts)) if texts else None

    def _update(self, live: Generations) -> tuple[Pace, list[str]]:
        """One batch of each log. Returns the holds too."""
        inputs = {i.name: i for each in self._kept for i in inputs_of(self._project, each)}.values()
        if not (all if self._kept[0].is_recomputed else any)(each.exists() for each in inputs):
            return Pace.DONE, []
        if self._updater is None:
            for each in self._kept:
                self._prepare(each, live[each.name])
            if self.once and all(self._is_caught_up(each, live[each.name]) for each in self._kept):
                self._snapshot_if_due(live)  # which spares the start of Spark
                return Pace.DONE, []
            self._updater = self._new_updater()
            if not all(d.is_recomputed or self._fits(d, live) for d in self._kept):
                return Pace.BUSY, []
        projected = self._batch(self._updater, live)
        now, self.events_read = projected.generations, self.events_read + projected.events_read
        if self._has_reloaded(now):
            return Pace.BUSY, []
        self._prune_if_due(now)
        self._snapshot_if_due(now)
        for name, own in now.items():
            if own.failure:
                self._project.models.note_failure(name, None)
            if self.once and own.events > live[name].events:
                _log.info("%s: %s applied.", name, counted(own.events, "event"))
        holds = list({hold: None for each in now.values() for hold in each.holds})
        if self.once and self._is_done(projected):
            return Pace.DONE, holds
        has_moved = any(now[name].revision != live[name].revision for name in live)
        return Pace.BUSY if projected.has_more or has_moved else Pace.IDLE, holds

    def _batch(self, updater: Projector | Recomputer, live: Generations) -> Projected:
        """A missing table fails a batch with a database error that hides the cause."""
        try:
            return updater.step(live)
        except (Superseded, Unavailable):
            raise
        except GaplessError as error:
            for each in live.values():
                if not self._project.models.is_current(each):
                    raise Superseded(f"A rebuild has replaced {each.name} meanwhile.") from error
                self._project.models.require_undamaged(each)
            raise

    @property
    def _is_divisible(self) -> bool:
        """Whether processes may share it: not if a result spans partitions and cannot be merged."""
        if len(self._kept) != 1 or (only := self._kept[0]).is_recomputed or len(only.logs) > 1:
            return False
        return inputs_of(self._project, only)[0].is_divisible and self._graphs.of(only).is_divisible

    def _has_reloaded(self, live: Generations) -> bool:
        """Rebuild after missed deletes, since a compacted topic has every key's last value."""
        for each in (d for d in self._newest if d.name in live):
            own = {log: live[each.name].cursors.get(log, {}) for log in each.plan.logs}
            for loss in (loss for loss in losses(own) if loss.kind == "deletes"):
                _log.warning("%s: %s Reloading.", each.name, loss.cause)
                readers = [d for d in self._kept if {*d.plan.logs} & {*own}]
                events = rebuild(self._project, self._graphs.spark, *readers)[each.name].events
                notes, text = self._project.models.notes, f"{loss.cause} It was reloaded."
                journal.record_heal(notes, f"projection {each.name}", events, text)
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
            input_named(project, log).register(f"projection {live.name}", versions)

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
        project, spark, group = self._project, self._graphs.spark, Group(self._graphs, self._kept)
        if (interval := self._kept[0].settings.recompute_every) is not None:
            return Recomputer(project, spark, self._kept[0], 0 if self.once else interval)

        def of_log(source: Input) -> LogProjector:
            log, readers = source.name, group.readers(source.name)
            self._goals[log] = source.ends({})
            reader = source.reader(spark, readers[0].settings, lambda: self._relay_is_away(log))
            # `run --once` takes all partitions, and waits for no lease.
            share = self._share if self._is_divisible and not self.once else range
            sharing = self._sharing(log) if len(self._newest) == len(readers) == 1 else None
            return LogProjector(project, group, reader, sharing, share)

        return Projector(project, group, of_log, is_finishing=self.once)

    def _share(self, partitions: int) -> Sequence[int]:
        """While a table above it is being filled, the holder of the lease takes all."""
        return self._lease.share(partitions) if len(self._newest) == 1 else range(partitions)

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
