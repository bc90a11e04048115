"""Says where a source gives less than it seems to, for `gapless check` and `gapless status`."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace
from sqlglot import exp

from gapless.connectors.sources.progress import SourceCheckpoint, notes_of
from gapless.core.settings import Settings
from gapless.core.settings.sources import SourceSettings
from gapless.ops.status import FlowStatus, ProjectStatus
from gapless.tables.context import ProjectContext
from gapless.tables.projections.definitions import Definition
from gapless.tables.projections.sql.planner import SqlPlan
from gapless.tables.projections.sql.source import parse

_HISTORY_COLUMNS = {"_version", "_type", "_time", "_position", "_id"}


def warnings(settings: Settings, definitions: Iterable[Definition]) -> Iterator[str]:
    for name, source in settings.sources.items():
        yield from (f"{name}: {text}" for text in _of_settings(name, source))
    logs = {source.log or name for name, source in settings.sources.items() if not source.topic}
    for each in definitions:
        histories = [v.source for v in each.plan.views if v.source in logs and not v.is_latest]
        if histories and isinstance(each.plan, SqlPlan) and _aggregates_blindly(each.plan):
            yield (
                f"{each.name}: {histories[0]} has an event for every past state of each row, so an "
                f"updated row counts again. For the table as it is now, read latest.{histories[0]}."
            )


def advised(project: ProjectContext, found: ProjectStatus) -> ProjectStatus:
    """Adds each source's warnings, and the columns whose values it has had to change."""

    def with_advice(flow: FlowStatus) -> FlowStatus:
        if not (settings := project.settings.sources.get(flow.name)):
            return flow
        notices = SourceCheckpoint(notes_of(project), flow.name).progress.notices.values()
        return replace(flow, advice=[*flow.advice, *_of_settings(flow.name, settings), *notices])

    return replace(found, sources=list(map(with_advice, found.sources)))


def _aggregates_blindly(plan: SqlPlan) -> bool:
    """A query that names a column such as `_version` knows that it reads a history."""
    _, tree = parse(plan.text)
    names = {column.name.lower() for column in tree.find_all(exp.Column)}
    return bool(tree.find(exp.AggFunc)) and not names & _HISTORY_COLUMNS


def _of_settings(name: str, settings: SourceSettings) -> Iterator[str]:
    if settings.deletes and not (settings.capture or settings.reconcile_every):
        capture = ', or capture = "wal" in place of poll' * settings.url.startswith("postgres")
        yield f"Deletes arrive only with `gapless reconcile {name}`. Set reconcile_every{capture}."
