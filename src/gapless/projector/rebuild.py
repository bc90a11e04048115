"""Fills shadow generations beside the live ones, and swaps them all once they have caught up.

Tables that commit together are shadowed together. Those that are rebuilt start empty, and the
others as copies of themselves, which stand still while the tables above them are filled.
"""

import logging
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, suppress

from pyspark.sql import SparkSession

from gapless.errors import GaplessError, InvalidInput, Superseded
from gapless.projector import takeover
from gapless.projector.alignment import is_in_step
from gapless.projector.generation_start import adopt, begin, fill, fits
from gapless.projector.group import Generations, Graphs, Group
from gapless.projector.inputs.base import Input
from gapless.projector.log_projector import LogProjector
from gapless.projector.lost_rows import refuse_shrinking, save_if_lost
from gapless.projector.projector import Projector
from gapless.projector.recomputer import Recomputer
from gapless.tables.context import ProjectContext
from gapless.tables.models import generations
from gapless.tables.models.models import Generation, Role
from gapless.tables.models.rewinds import fence_if_ahead, lost_position
from gapless.tables.projections.definitions import Definition

_log = logging.getLogger(__name__)
_SUSPEND_SECONDS = 60.0


def rebuild(
    project: ProjectContext,
    spark: SparkSession,
    *definitions: Definition,
    from_snapshot: bool = False,
    accept_loss: bool = False,
    tell: Callable[[str], None] = _log.warning,
) -> dict[str, Generation]:
    """Rebuild these tables and those above them, and return the generations of all that were.

    If this fails or is killed, the live tables are unchanged. `tell` gets a message for each file
    of exported rows that the store cannot supply again.
    """
    work = Rebuild(project, Graphs(spark), definitions, from_snapshot, accept_loss, tell)
    for _ in work.steps():
        pass
    return project.models.get_all([each.name for each in work.rebuilt])


class Rebuild:
    def __init__(
        self,
        project: ProjectContext,
        graphs: Graphs,
        named: Sequence[Definition],
        from_snapshot: bool = False,
        accept_loss: bool = False,
        tell: Callable[[str], None] = _log.warning,
    ) -> None:
        self._project, self._models, self._graphs = project, project.models, graphs
        self._named, self._from_snapshot, self._tell = named, from_snapshot, tell
        self._guards_rows = not (accept_loss or from_snapshot)
        self._shadows: dict[str, Generation] = {}
        self._groups: list[list[Definition]] = []
        self.rebuilt: list[Definition] = []

    def steps(self) -> Generator[None]:
        """Yields between two batches, while the live tables may still be updated."""
        self._choose()
        members = [member for group in self._groups for member in group]
        names, models = [each.name for each in members], self._models
        unsaved = [
            (each.name, role) for each in self.rebuilt for role in (Role.LIVE, Role.SNAPSHOT)
        ]
        self._guard(models.get_all(names))
        try:
            with ExitStack() as stack:
                fillers = [(g, stack.enter_context(closing(self._filler(g)))) for g in self._groups]
                yield from self._begin(members)
                while True:
                    yield from self._catch_up(fillers)
                    live = generations.suspend(models, names, _SUSPEND_SECONDS)
                    before = dict(self._shadows)
                    # A later discard gives a live table a new revision, which refuses the takeover.
                    if not self._follow_discards(live):
                        generations.suspend(models, names, 0)
                        yield from self._begin(members)
                        continue
                    if self._shadows != before or takeover.may_be_behind(
                        self._project, members, self._shadows, live
                    ):
                        list(self._catch_up(fillers))
                    self._guard(live)  # retention may have moved on meanwhile
                    takeover.require_caught_up(self._project, members, self._shadows, live)
                    for name, role in list(unsaved):
                        if saved := save_if_lost(self._project, name, role):
                            unsaved.remove((name, role))
                            self._tell(saved)
                    if takeover.take_over(self._project, members, self._shadows, live):
                        break
        except BaseException:
            with suppress(GaplessError):
                for shadow in self._shadows.values():
                    generations.end(models, shadow)
                generations.suspend(models, names, 0)
            raise
        for name in (each.name for each in self.rebuilt):
            # No rebuild can use a snapshot with lost events, and each would export it again.
            snapshot = (name, Role.SNAPSHOT) not in unsaved and models.find(name, Role.SNAPSHOT)
            if snapshot and lost_position(self._project, snapshot):
                generations.end(models, snapshot)

    def _choose(self) -> None:
        """A table that is out of date is rebuilt only if a rebuilt one reads it, or is below it."""
        for group in {each.group[0].name: each.group for each in self._named}.values():
            found = self._models.find_all([each.name for each in group])
            found |= {
                d.name: adopt(self._models, d, found[d.name]) for d in group if d.name in found
            }
            usable: list[Definition] = []
            for each in (
                d for d in group if all(p in usable for p in d.parents.values() if p in group)
            ):
                usable += [each] * self._is_usable(each, found)
            fresh = {each for each in group if each in self._named}
            for _ in group:
                fresh |= {d for d in group if fresh & {*d.parents.values()} and d.name in found}
                fresh |= {
                    p for d in fresh for p in d.parents.values() if p in group and p not in usable
                }
            self.rebuilt += [each for each in group if each in fresh]
            self._groups.append([each for each in group if each in fresh or each in usable])
            for each in self._groups[-1]:
                live = found.get(each.name) or begin(self._project, self._graphs, each, Role.LIVE)
                fence_if_ahead(self._project, live)

    def _is_usable(self, definition: Definition, found: Generations) -> bool:
        live = found.get(definition.name)
        if definition in self._named or not (live and definition.matches(live.fingerprint)):
            return False
        is_whole = is_in_step(definition, found) and not self._models.damage(live)
        return is_whole and fits(self._graphs.of(definition), live)

    def _guard(self, live: Generations) -> None:
        for each in self.rebuilt if self._guards_rows else ():
            refuse_shrinking(self._project, each, live[each.name])

    def _begin(self, members: Sequence[Definition]) -> Iterator[None]:
        models = self._models
        if self._from_snapshot:
            _require_snapshots(self._project, members)
            self._shadows = generations.shadows_of(models, [d.name for d in members], Role.SNAPSHOT)
            return
        copied = [each.name for each in members if each not in self.rebuilt]
        self._shadows = generations.shadows_of(models, copied, Role.LIVE)
        for each in self.rebuilt:
            self._shadows[each.name] = own = begin(self._project, self._graphs, each, Role.SHADOW)
            if each.parents and not each.is_recomputed:
                for filled in fill(models, self._graphs, each, own, dict(self._shadows)):
                    self._shadows[own.name] = filled
                    yield

    def _filler(self, members: Sequence[Definition]) -> Projector | Recomputer:
        project, spark, group = self._project, self._graphs.spark, Group(self._graphs, members)
        if members[0].is_recomputed:
            return Recomputer(project, spark, members[0], interval=0)

        def of_log(source: Input) -> LogProjector:
            settings = group.readers(source.name)[0].settings
            return LogProjector(project, group, source.rebuild_reader(spark, settings))

        return Projector(project, group, of_log, is_finishing=True)

    def _catch_up(
        self, fillers: Sequence[tuple[Sequence[Definition], Projector | Recomputer]]
    ) -> Iterator[None]:
        for members, filler in fillers:
            has_more = True
            while has_more:
                projected = filler.step({each.name: self._shadows[each.name] for each in members})
                for name, now in projected.generations.items():
                    if now.id != (before := self._shadows[name]).id:
                        raise Superseded(f"Another rebuild of {name} has replaced this one.")
                    if now.events != before.events:
                        _log.info("%s: rebuilt from %s events.", name, f"{now.events:,}")
                self._shadows |= projected.generations
                if has_more := projected.has_more:
                    yield

    def _follow_discards(self, live: Generations) -> bool:
        for name, shadow in self._shadows.items():
            if (following := generations.follow_discards(self._models, shadow, live[name])) is None:
                _log.info("%s: an applied event was discarded meanwhile. Starting again.", name)
                return False
            self._shadows[name] = following
        return True


def _require_snapshots(project: ProjectContext, members: Sequence[Definition]) -> None:
    found = project.models.find_all([each.name for each in members], Role.SNAPSHOT)
    for each in members:
        snapshot, fix = found.get(each.name), "Rebuild it without --from-snapshot."
        is_present = snapshot is not None and each.matches(snapshot.fingerprint)
        if not (snapshot and is_present and (each.is_recomputed or is_in_step(each, found))):
            raise InvalidInput(f"{each.name} has no snapshot of its present query. {fix}")
        if position := lost_position(project, snapshot):
            raise InvalidInput(
                f"The snapshot of {each.name} has events that the store has lost, up to "
                f"{position}. {fix}"
            )
