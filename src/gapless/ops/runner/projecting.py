"""Runs one projection's live generation."""

import logging
import time
from collections.abc import Callable
from functools import cached_property

from pyspark.sql import SparkSession

from gapless.core import journal
from gapless.core.lease import Lease
from gapless.errors import GaplessError, StoreRewound, Superseded, Unavailable, counted
from gapless.ops.runner.worker import Pace, Worker
from gapless.projector.generation_start import Edited, adopt, begin, check_fingerprint
from gapless.projector.holds import are_done
from gapless.projector.inputs.base import Input
from gapless.projector.inputs.kinds import input_named, inputs_of
from gapless.projector.inputs.sharing import Sharing
from gapless.projector.projector import Projected, Projector
from gapless.projector.rebuild import rebuild
from gapless.projector.recomputer import Recomputer
from gapless.tables.context import ProjectContext
from gapless.tables.models import generations
from gapless.tables.models.cursor import losses
from gapless.tables.models.models import Generation, Role
from gapless.tables.projections.definitions import Definition
from gapless.tables.projections.python.fold import FoldPlan

_log = logging.getLogger(__name__)
_PRUNE_SECONDS = 600.0


class Projecting(Worker):
    def __init__(
        self,
        project: ProjectContext,
        definition: Definition,
        once: bool,
        relay_is_away: Callable[[str], bool],
        sharing: Callable[[str], Sharing | None],
    ) -> None:
        super().__init__(definition.name, once)
        self._newest = definition
        self._project, self._definition, self._relay_is_away = project, definition, relay_is_away
        self._updater: Projector | Recomputer | None = None
        self._goal: dict[int, int] = {}
        self._prune_at, self._sharing = 0.0, sharing

    @cached_property
    def _spark(self) -> SparkSession:
        return self._project.spark()

    @cached_property
    def _lease(self) -> Lease:
        return Lease(self._project.models.notes, f"projection {self.name}")

    @property
    def _inputs(self) -> list[Input]:
        return inputs_of(self._project, self._definition)

    def redefine(self, definition: Definition) -> None:
        """The table follows its old query until a rebuild has given it the new fingerprint."""
        if definition.fingerprint not in (self._newest.fingerprint, self._definition.fingerprint):
            _log.warning("%s: edited. `gapless rebuild %s` applies that.", self.name, self.name)
        self._newest = definition

    def step(self) -> Pace:
        models = self._project.models
        found = adopt(models, self._definition)
        if self.name in models.paused():
            self.trouble = None
            if self.once:
                _log.info("%s: paused. `gapless resume %s` lets it go on.", self.name, self.name)
            return Pace.DONE
        live = found or begin(self._project, self._spark, self._newest, Role.LIVE)
        if live.is_yielding or live.is_paused:
            return Pace.IDLE
        if self._newest is not self._definition and self._newest.matches(live.fingerprint):
            self.close()
            self._definition = self._newest
        try:
            check_fingerprint(self._definition, live)
        except Edited as edited:  # no back-off, so that it goes on as soon as a rebuild has ended
            self.trouble = edited
            self._lease.resign()
            return Pace.DONE
        if not all(each.exists() for each in self._inputs):
            self.trouble = None
            return Pace.DONE
        if not (self.once or self._is_divisible or self._lease.share(1)):
            self.trouble = None
            return Pace.IDLE
        if self._updater is None:
            self._prepare(live)
            if self.once and self._is_caught_up(live):  # which spares the start of Spark
                self.trouble = None
                self._snapshot_if_due(live)
                return Pace.DONE
        updater = self._updater = self._updater or self._new_updater()
        projected = self._batch(updater, live)
        self.events_read += projected.events_read
        if self._has_reloaded(projected.generation):
            return Pace.BUSY
        self._prune_if_due(projected.generation)
        if projected.generation.failure:
            models.note_failure(self.name, None)
        holds = projected.generation.holds
        self.trouble = GaplessError(" ".join(holds)) if holds else None
        self._snapshot_if_due(projected.generation)
        if self.once and projected.generation.events > live.events:
            _log.info("%s: %s applied.", self.name, counted(projected.generation.events, "event"))
        if self.once and self._is_done(projected):
            return Pace.DONE
        has_moved = projected.generation.revision != live.revision
        return Pace.BUSY if projected.has_more or has_moved else Pace.IDLE

    def on_failure(self, error: GaplessError) -> None:
        self._lease.resign()  # another process may do better
        if not isinstance(error, StoreRewound):  # `status` sees that for itself
            self._project.models.note_failure(self.name, str(error))

    def close(self) -> None:
        if self._updater:
            self._updater.close()
        self._updater = None
        self._lease.resign()

    def _batch(self, updater: Projector | Recomputer, live: Generation) -> Projected:
        """A missing table fails a batch with a database error that hides the cause."""
        try:
            return updater.step(live)
        except (Superseded, Unavailable):
            raise
        except GaplessError as error:
            if not self._project.models.is_current(live):
                raise Superseded(f"A rebuild has replaced {self.name} meanwhile.") from error
            self._project.models.require_undamaged(live)
            raise

    @property
    def _is_divisible(self) -> bool:
        """Whether processes may share it: not if a result spans partitions and cannot be merged."""
        plan = self._definition.plan
        if self._definition.is_recomputed or (isinstance(plan, FoldPlan) and plan.spans_streams):
            return False
        return all(each.is_divisible for each in self._inputs)

    def _has_reloaded(self, live: Generation) -> bool:
        """Rebuild after missed deletes, since a compacted topic has every key's last value."""
        for loss in (loss for loss in losses(live.cursors) if loss.kind == "deletes"):
            _log.warning("%s: %s Reloading.", self.name, loss.cause)
            events = rebuild(self._project, self._spark, self._definition).events
            text = f"{loss.cause} It was reloaded."
            journal.record_heal(self._project.models.notes, f"projection {self.name}", events, text)
            return True
        return False

    def _prune_if_due(self, live: Generation) -> None:
        if time.monotonic() > self._prune_at:
            for each in self._inputs:
                each.prune_state(live)
            self._prune_at = time.monotonic() + _PRUNE_SECONDS

    def _prepare(self, live: Generation) -> None:
        project, definition, settings = self._project, self._definition, self._definition.settings
        project.models.require_undamaged(live)
        with project.models.database.transaction():
            project.models.database.lock_schema()
            if not project.models.is_current(live, lock=True):
                raise Superseded(f"A rebuild has replaced {self.name} meanwhile.")
            project.models.table(live).index(settings.indexes)
        for log, versions in definition.reads.items():
            input_named(project, log).register(f"projection {self.name}", versions)

    def _is_caught_up(self, live: Generation) -> bool:
        if not live.cursors or live.failure or live.holds:
            return False
        is_read = all(each.is_caught_up(live.cursors.get(each.name, {})) for each in self._inputs)
        return is_read and not self._project.models.quarantine(live).due(1)

    def _new_updater(self) -> Projector | Recomputer:
        project, definition, settings = self._project, self._definition, self._definition.settings
        if settings.recompute_every is not None:
            interval = 0 if self.once else settings.recompute_every
            return Recomputer(project, self._spark, definition, interval)
        [source] = self._inputs
        log, self._goal = source.name, source.ends({})
        reader = source.reader(self._spark, settings, lambda: self._relay_is_away(log))
        # `run --once` takes all partitions, and waits for no lease.
        share = self._lease.share if self._is_divisible and not self.once else range
        return Projector(project, self._spark, definition, reader, self._sharing(log), share)

    def _is_done(self, projected: Projected) -> bool:
        generation = projected.generation
        if self._project.models.quarantine(generation).due(1):
            return False
        if not self._goal:
            return not projected.has_more
        return are_done(generation.cursors.get(self._definition.plan.logs[0], {}), self._goal)

    def _snapshot_if_due(self, live: Generation) -> None:
        if (interval := self._definition.settings.snapshot_every) is None or not live.events:
            return
        last = self._project.models.find(self.name, Role.SNAPSHOT)
        is_usable = last is not None and last.fingerprint == live.fingerprint
        if not last or not is_usable or (last.age >= interval and last.cursors != live.cursors):
            generations.snapshot(self._project.models, self.name)
