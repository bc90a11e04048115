"""Gathers the status of a project. It starts no JVM, and asks Kafka only about foreign topics."""

from gapless.connectors.sources.progress import notes_of
from gapless.core import jobs, journal
from gapless.errors import Unavailable
from gapless.ops.lifecycle.orphans import orphans
from gapless.ops.status.flows import sink_status, source_status
from gapless.ops.status.logs import log_status
from gapless.ops.status.report import (
    FlowStatus,
    LogState,
    LogStatus,
    ProjectionState,
    ProjectionStatus,
    ProjectStatus,
)
from gapless.ops.status.tables import projection_status
from gapless.projector.inputs.base import Lag
from gapless.tables.context import ProjectContext
from gapless.tables.projections import definitions

__all__ = [
    "FlowStatus",
    "Lag",
    "LogState",
    "LogStatus",
    "ProjectStatus",
    "ProjectionState",
    "ProjectionStatus",
    "status",
]


def status(project: ProjectContext) -> ProjectStatus:
    defined = definitions.load(project.root, project.settings)
    logs = project.store.logs() if project.has_store else []
    settings, outages = project.settings, list[Unavailable]()
    sources = [*settings.sources, *(n for n, each in settings.topics.items() if each.ingest_into)]
    reports = journal.reports(project.models.notes) if settings.sinks else {}
    reports |= journal.reports(notes_of(project)) if sources else {}
    return ProjectStatus(
        [log_status(project, log) for log in logs],
        [projection_status(project, defined, name, outages) for name in defined.names],
        [source_status(project, name, reports.get(jobs.source(name))) for name in sorted(sources)],
        [
            sink_status(project, name, reports.get(jobs.sink(name)))
            for name in sorted(settings.sinks)
        ],
        orphans(project, defined),
    )
