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
from gapless.projector.inputs.following import follow
from gapless.projector.inputs.foreign_history import forget_repeats
from gapless.projector.inputs.sharing import Sharing
from gapless.projector.projector import Projected, Projector
from gapless.projector.rebuild import rebuild
from gapless.projector.recomputer import Recomputer
from gapless.store import readers
from gapless.tables.context import ProjectContext
from gapless.tables.models import generations
from gapless.tables.models.cursor import places_of
from gapless.tables.models.models import Generation, Role
from gapless.tables.projections.definitions import Definition
from gapless.tables.projections.python.fold import FoldPlan

_log = logging.getLogger(__name__)
_FORGET_SECONDS = 600.0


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
        self._keeper: Projector | Recomputer | None = None
        self._goal: dict[str, dict[int, int]] = {}
        self._forget_at, self._sharing = 0.0, sharing

    @cached_property
    def _spark(self) -> SparkSession:
        return self._project.spark()

    @cached_property
    def _lease(self) -> Lease:
        return Lease(self._project.models.notes, f"projection {self.name}")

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
        if not self._is_log_there():
            self.trouble = None
            return Pace.DONE
        if not (self.once or self._is_divisible or self._lease.share(1)):
            self.trouble = None
            return Pace.IDLE
        if self._keeper is None:
            self._prepare(live)
            if self.once and self._is_level(live):  # which spares the start of Spark
                self.trouble = None
                self._snapshot_if_due(live)
                return Pace.DONE
        keeper = self._keeper = self._keeper or self._new_keeper()
        projected = self._batch(keeper, live)
        self.events_read += projected.events_read
        if self._has_reloaded(projected.generation):
            return Pace.BUSY
        self._forget_if_due(projected.generation)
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
        if self._keeper:
            self._keeper.close()
        self._keeper = None
        self._lease.resign()

    def _batch(self, keeper: Projector | Recomputer, live: Generation) -> Projected:
        """A missing table fails a round in the database's words, which do not give the cause."""
        try:
            return keeper.step(live)
        except (Superseded, Unavailable):
            raise
        except GaplessError as error:
            if not self._project.models.is_current(live):
                raise Superseded(f"A rebuild has replaced {self.name} meanwhile.") from error
            self._project.models.require_undamaged(live)
            raise

    @property
    def _is_divisible(self) -> bool:
        """Not where a result spans partitions and cannot be merged again."""
        plan = self._definition.plan
        is_foreign = plan.logs[0] in self._project.settings.topics
        spans_streams = isinstance(plan, FoldPlan) and plan.spans_streams
        return not (is_foreign or spans_streams or self._definition.is_recomputed)

    def _has_reloaded(self, live: Generation) -> bool:
        """A compacted topic holds every key's last value, so missed deletes can be made up for."""
        for place in (at for log in live.cursors.values() for at in places_of(log).values()):
            if place.loss and place.loss.kind == "deletes":
                _log.warning("%s: %s Reloading.", self.name, place.loss.cause)
                events = rebuild(self._project, self._spark, self._definition).events
                text = f"{place.loss.cause} It was reloaded."
                journal.record_heal(
                    self._project.models.notes, f"projection {self.name}", events, text
                )
                return True
        return False

    def _forget_if_due(self, live: Generation) -> None:
        if time.monotonic() > self._forget_at:
            forget_repeats(self._project, live)
            self._forget_at = time.monotonic() + _FORGET_SECONDS

    def _is_log_there(self) -> bool:
        project = self._project
        logs = [log for log in self._definition.plan.logs if log not in project.settings.topics]
        return not project.has_store or all(map(project.store.find_log, logs))

    def _prepare(self, live: Generation) -> None:
        project, definition, settings = self._project, self._definition, self._definition.settings
        project.models.require_undamaged(live)
        with project.models.database.transaction():
            project.models.database.lock_schema()
            if not project.models.is_current(live, lock=True):
                raise Superseded(f"A rebuild has replaced {self.name} meanwhile.")
            project.models.table(live).index(settings.indexes)
        for log, reads in definition.reads.items() if project.has_store else ():
            readers.record(project.store, log, f"projection {self.name}", reads)

    def _is_level(self, live: Generation) -> bool:
        project, logs = self._project, self._definition.plan.logs
        if not project.has_store or any(log in project.settings.topics for log in logs):
            return False
        is_untroubled = not (live.failure or live.holds or project.models.quarantine(live).due(1))
        return (
            is_untroubled
            and bool(live.cursors)
            and all(
                not project.store.log(log).fence
                and all(live.cursor(log, p).head == h for p, h in project.store.heads(log).items())
                for log in logs
            )
        )

    def _new_keeper(self) -> Projector | Recomputer:
        project, definition, settings = self._project, self._definition, self._definition.settings
        if settings.recompute_every is not None:
            interval = 0 if self.once else settings.recompute_every
            return Recomputer(project, self._spark, definition, interval)
        [log] = definition.plan.logs
        if project.has_store and log not in project.settings.topics:
            self._goal = {log: {p: h.position for p, h in project.store.heads(log).items()}}
        reader = follow(
            project,
            self._spark,
            log,
            settings,
            lambda: self._relay_is_away(log),
            applies_deletes=True,
        )
        # A run that must end waits for nobody's share.
        share = self._lease.share if self._is_divisible and not self.once else range
        return Projector(project, self._spark, definition, reader, self._sharing(log), share)

    def _is_done(self, projected: Projected) -> bool:
        generation = projected.generation
        if self._project.models.quarantine(generation).due(1):
            return False
        if not self._goal:
            return not projected.has_more
        return all(
            (cursor := generation.cursor(log, partition)).hold or cursor.head.position >= goal
            for log, goals in self._goal.items()
            for partition, goal in goals.items()
        )

    def _snapshot_if_due(self, live: Generation) -> None:
        if (interval := self._definition.settings.snapshot_every) is None or not live.events:
            return
        last = self._project.models.find(self.name, Role.SNAPSHOT)
        is_usable = last is not None and last.fingerprint == live.fingerprint
        if not last or not is_usable or (last.age >= interval and last.cursors != live.cursors):
            generations.snapshot(self._project.models, self.name)
