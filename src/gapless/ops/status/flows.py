"""The status of sources, ingested topics and sinks, from the reports of their last steps."""

from msgspec.structs import replace

from gapless.connectors.sources.progress import notes_of
from gapless.core import jobs, journal
from gapless.core.lease import holders
from gapless.ops import unknown_fields
from gapless.ops.status.report import FlowState, FlowStatus
from gapless.projector.inputs.kinds import input_named
from gapless.tables.context import ProjectContext


def source_status(
    project: ProjectContext, name: str, report: journal.StepReport | None
) -> FlowStatus:
    settings = project.settings.sources.get(name)
    job = jobs.source(name) if settings else jobs.ingest(name)
    if settings and settings.capture:
        from gapless.connectors.sources.wal import slot

        job = jobs.capture(slot.address(settings))
    is_running = bool(holders(notes_of(project), job))
    return replace(_flow(project, name, name, report), is_running=is_running)


def sink_status(
    project: ProjectContext, name: str, report: journal.StepReport | None
) -> FlowStatus:
    log = project.settings.sinks[name].log
    is_running = bool(holders(project.models.notes, jobs.sink(name)))
    if report and not is_running and (source := input_named(project, log)).exists():
        lag = sum(source.ends({}).values()) - report.events  # the log may have grown since
        report = replace(report, lag=lag) if lag > (report.lag or 0) else report
    return replace(_flow(project, name, log, report), is_running=is_running)


def _flow(
    project: ProjectContext, name: str, reads: str, report: journal.StepReport | None
) -> FlowStatus:
    if report is None:
        return FlowStatus(name, "new")
    unknown = unknown_fields.still_unknown(project, reads, report.unknown_fields)
    advice = unknown_fields.advice(unknown)
    if report.trouble:
        return FlowStatus(
            name, "failed", report.events, report.lag, [report.trouble, *advice], unknown
        )
    state: FlowState = "following" if report.lag is None else "behind" if report.lag else "current"
    return FlowStatus(name, state, report.events, report.lag, advice, unknown)
