"""Finds the tables whose projection is gone."""

from gapless.store import identity
from gapless.tables.context import ProjectContext
from gapless.tables.models.models import Generation
from gapless.tables.projections.definitions import Definitions


def orphans(project: ProjectContext, defined: Definitions) -> list[str]:
    if any(name.endswith(".py") for name in defined.bad):  # that file may define any name
        return []
    models = project.models
    found = models.find_all([name for name in models.names() if name not in defined.names])
    return [name for name, live in found.items() if not follows_another_store(project, live)]


def follows_another_store(project: ProjectContext, live: Generation) -> bool:
    """Whether its cursors name another store's log, as where projects share a database."""
    return project.has_store and any(
        identities - {"", identity.load(project.store.notes, log).id}
        for log, cursors in live.cursors.items()
        if (identities := {cursor.identity for cursor in cursors.values()})
    )
