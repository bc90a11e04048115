"""Says where a source gives less than it seems to, for `gapless check` and `gapless status`."""

from collections.abc import Iterator

from msgspec.structs import replace

from gapless.connectors.sources.progress import SourceCheckpoint, notes_of
from gapless.core.settings.sources import SourceSettings
from gapless.ops.status import FlowStatus, ProjectStatus
from gapless.tables.context import ProjectContext


def advised(project: ProjectContext, found: ProjectStatus) -> ProjectStatus:
    """Adds each source's warnings, and the columns whose values it has had to change."""

    def with_advice(flow: FlowStatus) -> FlowStatus:
        if not (settings := project.settings.sources.get(flow.name)):
            return flow
        notices = SourceCheckpoint(notes_of(project), flow.name).progress.notices.values()
        return replace(flow, advice=[*flow.advice, *_of_settings(flow.name, settings), *notices])

    return replace(found, sources=list(map(with_advice, found.sources)))


def _of_settings(name: str, settings: SourceSettings) -> Iterator[str]:
    if settings.deletes and not (settings.capture or settings.reconcile_every):
        capture = ', or capture = "wal" in place of poll' * settings.url.startswith("postgres")
        yield f"Deletes arrive only with `gapless reconcile {name}`. Set reconcile_every{capture}."
