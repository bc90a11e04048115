"""Says where a source gives less than its settings suggest, for `check` and `status`."""

from gapless.connectors.sources.progress import SourceCheckpoint, notes_of
from gapless.core.settings.sources import SourceSettings
from gapless.tables.context import ProjectContext


def of_settings(name: str, settings: SourceSettings) -> list[str]:
    if settings.deletes and not (settings.capture or settings.reconcile_every):
        capture = ', or capture = "wal" in place of poll' * settings.url.startswith("postgres")
        return [
            f"Deleted rows arrive only with `gapless reconcile {name}`. Set reconcile_every"
            f"{capture}."
        ]
    return []


def of_source(project: ProjectContext, name: str) -> list[str]:
    """Adds the columns whose values it has had to change."""
    notices = SourceCheckpoint(notes_of(project), name).progress.notices
    return [*of_settings(name, project.settings.sources[name]), *notices.values()]
