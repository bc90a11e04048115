"""Runs the live generations of one group of projections. Most groups have one."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property

from gapless.core import jobs, journal
from gapless.core.lease import Lease, holders
from gapless.errors import (
    GaplessError,
    InvalidInput,
    StoreRewound,
    Superseded,
    Unavailable,
)
from gapless.ops.runner import membership
from gapless.ops.runner.refilling import Refilling
from gapless.ops.runner.rest import Rest, Watch
from gapless.ops.runner.updating import Updating
from gapless.ops.runner.worker import Pace, Worker
from gapless.projector.generation_start import adopt, begin, fill, fits
from gapless.projector.group import Generations, Graphs
from gapless.projector.inputs.sharing import Sharing
from gapless.tables.context import ProjectContext
from gapless.tables.models.models import Generation, Role
from gapless.tables.projections.definitions import Definition

_log = logging.getLogger(__name__)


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
        watch: Watch,
    ) -> None:
        super().__init__(group[0].name, once)
        self._project, self._newest, self._followed = project, group, followed
        self._relay_is_away, self._sharing = relay_is_away, sharing
        self._kept: Sequence[Definition] = ()
        self._updating: Updating | None = None
        self._refilling, self._rest = Refilling(project), Rest(watch)
        self._unborn: dict[Definition, GaplessError] = {}

    @cached_property
    def _graphs(self) -> Graphs:
        return Graphs(self._project.spark())

    @cached_property
    def _lease(self) -> Lease:
        return Lease(self._project.models.notes, jobs.projection(self.name))

    def redefine(self, group: Sequence[Definition]) -> None:
        """A table follows its old query until a rebuild has given it the new fingerprint."""
        known = {each.fingerprint for each in (*self._newest, *self._kept)}
        for each in (d for d in group if d.name in self._followed and d.fingerprint not in known):
            if not each.widens(self._followed[name := each.name].basis):
                _log.warning("%s: edited. `gapless rebuild %s` applies that.", name, name)
        self._newest = group

    def run(self) -> None:
        with suppress(GaplessError):  # the first step meets the error too, and reports it
            self._announce()
        super().run()

    def step(self) -> Pace:
        models, newest = self._project.models, self._newest
        if not self.once and self._rest.goes_on(newest):
            return Pace.IDLE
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
        updating, pace, holds = self._updating, Pace.DONE, list[str]()
        is_shared = not self.once and len(newest) == 1 and updating and updating.is_divisible
        if not (self.once or is_shared or self._lease.share(1)):
            self.trouble = None
            return Pace.IDLE
        if updating:
            pace, holds = self._update(updating, {d.name: live[d.name] for d in members.kept})
        erased = self._refilling.erased(members.kept, self.once and pace is Pace.DONE)
        widened = {each.name for each in members.stale}
        stale = [*members.stale, *(each for each in erased if each.name not in widened)]
        if self._refilling.step(stale, lambda: self._graphs):
            pace = Pace.BUSY
        self._note(troubles | self._refilling.troubles, holds)
        if pace is Pace.IDLE and not (self.trouble or stale):
            self._rest.begin_if_caught_up(live)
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

    def _announce(self) -> None:
        """Take a lease that nobody holds before there is work, so that `status` sees a projector.

        One that is held is joined only with the first batch, which may wait for Spark's start.
        """
        if not (self.once or holders(self._project.models.notes, jobs.projection(self.name))):
            self._lease.share(1)

    def _update(self, updating: Updating, live: Generations) -> tuple[Pace, list[str]]:
        try:
            pace, holds = updating.step(live)
        except (Superseded, Unavailable):
            raise
        except GaplessError as error:  # a rebuild drops the state that it replaces
            for each in (g for g in live.values() if not self._project.models.is_current(g)):
                raise Superseded(f"A rebuild has replaced {each.name} meanwhile.") from error
            raise
        self.events_read += updating.events_read
        if pace is Pace.DONE:  # unless `once`, its logs have no event yet
            self._announce()
        return pace, holds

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
            report = journal.StepReport(trouble=str(error))  # it has no generation to note it in
            journal.record_report(self._project.models.notes, definition.subject, report)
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
            if self._updating:
                self._updating.close()
            if "_graphs" in vars(self):
                self._graphs.keep_only([*kept, *self._newest])
            own = (self._project, kept, self.once, lambda: self._graphs, self._share)
            sharing = self._sharing if len(self._newest) == 1 else lambda _: None
            self._updating = Updating(*own, self._relay_is_away, sharing) if kept else None
            self._kept = kept
            self._followed |= {each.name: each for each in kept}

    def _note(self, troubles: dict[str, GaplessError], holds: list[str]) -> None:
        if len(self._newest) == 1 and troubles:
            [self.trouble] = troubles.values()
        else:
            texts = [*holds, *(f"{name}: {error}" for name, error in troubles.items())]
            self.trouble = GaplessError(" ".join(texts)) if texts else None

    def _share(self, partitions: int) -> Sequence[int]:
        """While a table above it is being filled, the holder of the lease takes all."""
        return self._lease.share(partitions) if len(self._newest) == 1 else range(partitions)
