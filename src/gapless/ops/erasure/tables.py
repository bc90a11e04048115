"""Decides what an erasure does to each generation of a read model, and does it."""

import logging
from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from typing import NamedTuple

from gapless.core import jobs
from gapless.core.lease import holders
from gapless.errors import GaplessError, Superseded
from gapless.store import Store, identity
from gapless.tables.context import ProjectContext
from gapless.tables.models import erasing, generations
from gapless.tables.models.cursor import Cursor
from gapless.tables.models.models import Generation, Role
from gapless.tables.projections import definitions
from gapless.tables.projections.definitions import Definition, Definitions

_log = logging.getLogger(__name__)
_ATTEMPTS = 3


class Action(Enum):
    REBUILD = "It is rebuilt, with its saved state and its quarantine."
    REBUILD_EDITED = "It is rebuilt, which also applies the edit of its projection."
    DROP = "It is dropped."
    EMPTY = "It is emptied, since it has no projection that could rebuild it."
    INVALID = "Its projection is not valid, so it cannot be rebuilt. See `gapless check`."
    OTHERS = "Another project's process keeps it, and rebuilds it by itself."


class Copy(NamedTuple):
    generation: Generation
    action: Action | None
    """It is None if the generation has read nothing from before the erasures."""
    definition: Definition | None

    @property
    def kind(self) -> str:
        return "table" if self.generation.role is Role.LIVE else f"{self.generation.role} of"


def copies(project: ProjectContext, log: str, erasures: Mapping[int, int]) -> Iterator[Copy]:
    """Every generation that has read the log. `erasures` has each partition's last."""
    models, defined = project.models, definitions.load(project.root, project.settings)
    last = {log: {partition: Cursor(erasure=number) for partition, number in erasures.items()}}
    for name in models.names():
        for role in Role:
            found = models.find(name, role)
            if found and found.cursors.get(log):
                if name not in defined.names and _reads_namesake(project.store, log, found):
                    continue
                action = _action(project, defined, found) if erasing.predates(found, last) else None
                yield Copy(found, action, defined.good.get(name))


def erase(
    project: ProjectContext, log: str, erasures: Mapping[int, int], go_on: Callable[[], object]
) -> dict[str, str]:
    """Returns, by table, why it could not be rebuilt. `go_on` is called between two batches."""
    troubles: dict[str, str] = {}
    for _ in range(_ATTEMPTS):  # a running projector may commit a batch that it read before
        due: dict[str, list[Definition]] = {}
        for generation, action, definition in copies(project, log, erasures):
            if action is Action.DROP:
                generations.end(project.models, generation)
            elif action is Action.EMPTY:
                erasing.empty(project.models, generation.name)
            elif action and definition and generation.name not in troubles:
                due.setdefault(definition.group[0].name, []).append(definition)
        if not due:
            break
        # A recomputed table leaves out what the tables below it set aside, so it comes last.
        for group in sorted(due.values(), key=lambda group: group[0].is_recomputed):
            try:
                _rebuild(project, group, go_on)
            except Superseded as error:
                _log.info("%s", error)
            except GaplessError as error:
                troubles |= {each.name: str(error) for each in group}
    return troubles


def _reads_namesake(store: Store, log: str, found: Generation) -> bool:
    """Other projects may keep tables in the same database, from logs of the same name.

    A cursor may name no identity, as after a rebuild. Its checksum tells then.
    """
    cursors, own, ends = found.cursors[log], identity.load(store.notes, log).id, store.heads(log)
    named = {cursor.identity for cursor in cursors.values()} - {""}
    heads = {p: cursor.head for p, cursor in cursors.items() if cursor.head.position}
    if own in named or any(p in ends and store.has(log, p, head) for p, head in heads.items()):
        return False
    return bool(named or heads)


def _action(project: ProjectContext, defined: Definitions, found: Generation) -> Action:
    if found.role is not Role.LIVE:
        return Action.DROP
    if definition := defined.good.get(found.name):
        return Action.REBUILD if definition.matches(found.fingerprint) else Action.REBUILD_EDITED
    if found.name in defined.bad or any(name.endswith(".py") for name in defined.bad):
        return Action.INVALID
    notes, group = project.models.notes, project.models.group(found.name)
    is_kept = any(holders(notes, jobs.projection(n)) for n in group if n not in defined.good)
    return Action.OTHERS if is_kept else Action.EMPTY


def _rebuild(project: ProjectContext, group: list[Definition], go_on: Callable[[], object]) -> None:
    from gapless.projector.group import Graphs
    from gapless.projector.rebuild import Rebuild

    _log.info("Rebuilding %s.", ", ".join(each.name for each in group))
    for _ in Rebuild(project, Graphs(project.spark()), group).steps():
        go_on()
