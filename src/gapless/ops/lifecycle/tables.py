"""Drops a table with its state."""

from collections.abc import Iterator
from functools import partial

from gapless.core import jobs
from gapless.errors import InvalidInput, counted, did_you_mean
from gapless.ops.audit import verdicts
from gapless.ops.lifecycle.orphans import follows_another_store
from gapless.ops.lifecycle.removal import Removal
from gapless.store import readers
from gapless.tables.context import ProjectContext
from gapless.tables.models import retiring
from gapless.tables.models.models import Generation, Role
from gapless.tables.projections import definitions


def plan(project: ProjectContext, name: str) -> Removal:
    models = project.models
    if not (live := models.find(name)):
        raise InvalidInput(f"There is no table {name!r}. {did_you_mean(name, models.names())}")
    if views := retiring.views_on(models.database, name):
        raise InvalidInput(
            f"These views read the table {name}: {', '.join(views)}. Drop or change them first."
        )
    removes = [f"the table {name} and its saved state"]
    if models.database.columns(name):
        removes[0] += f", with {counted(models.table(live).dialect.size(), 'row')}"
    removes += [f"its {role}" for role in (Role.SHADOW, Role.SNAPSHOT) if models.find(name, role)]
    for state, count in models.quarantine(live).counts().items():
        removes.append(f"{counted(count, f'{state} event')} in its quarantine")
    removes += ["its pause"] * live.is_paused
    return Removal(removes, list(_effects(project, live)), partial(_drop, project, name))


def readers_of(defined: definitions.Definitions, live: list[Generation], name: str) -> list[str]:
    """The projections and tables that read this table."""
    above = {each.name for each in defined.good.values() if name in each.parents}
    return sorted(above | {each.name for each in live if name in each.follows})


def forget_notes(project: ProjectContext, name: str) -> None:
    notes = project.models.notes
    notes.drop("heals", subject := jobs.projection(name))
    for key in notes.all("reports"):
        if key.startswith(f"{subject} "):
            notes.drop("reports", key)
    verdicts.forget(project, "table", name)


def _effects(project: ProjectContext, live: Generation) -> Iterator[str]:
    name, defined = live.name, definitions.load(project.root, project.settings)
    if name in defined.names:
        yield f"The projection {name} is still defined, so `gapless run` will fill it again."
    elif follows_another_store(project, live):
        yield "It was filled from another store's log, so it may be another project's."
    for reader in readers_of(defined, project.models.live_generations(), name):
        yield f"{reader} reads it, and stands still while it is gone."
    for log, cursors in live.cursors.items():
        if not project.has_store or any(cursor.foreign for cursor in cursors.values()):
            yield f"No store has {log}, so rows from records that Kafka has removed are lost."
    if live.dropped_log:
        yield f"The log {live.dropped_log} was dropped, so these rows cannot be computed again."


def _drop(project: ProjectContext, name: str) -> None:
    """The table goes last, so that it can still be named after a kill."""
    if project.has_store:
        readers.forget(project.store, jobs.projection(name))
    forget_notes(project, name)
    retiring.drop(project.models, name)
