"""Audits a whole project, and repairs what differs."""

import logging
from collections.abc import Callable, Collection, Iterator, Sequence

from msgspec.structs import replace

from gapless.errors import GaplessError, InvalidInput, did_you_mean
from gapless.ops.audit import verdicts
from gapless.ops.audit.report import Audit, ModelAudit, SinkAudit, SourceAudit, TopicAudit
from gapless.ops.audit.sinks import audit_sink, repair_sink
from gapless.ops.audit.sources import audit_source
from gapless.ops.audit.tables import audit_table
from gapless.ops.audit.topics import audit_topic
from gapless.ops.erasure import finishing
from gapless.ops.erasure.survey import Survey
from gapless.ops.runner import sources
from gapless.ops.runner.run import RELAY, Run
from gapless.ops.runner.sinking import pause_job
from gapless.projector.inputs.kinds import inputs_of
from gapless.projector.rebuild import rebuild
from gapless.store.relay.republish import republish
from gapless.tables.context import ProjectContext
from gapless.tables.projections import definitions

_log = logging.getLogger(__name__)


def audit(project: ProjectContext, only: Collection[str] = ()) -> Audit:
    """It takes no lock and writes only its report, so it can run beside live traffic."""
    defined = definitions.load(project.root, project.settings)
    reads_store = project.has_store or not project.settings.topics
    logs = [log.name for log in project.store.logs()] if reads_store else []
    copied = sorted(name for name, each in project.settings.sources.items() if not each.topic)
    choices = [*logs, *defined.names, *copied, *project.settings.sinks]
    for name in set(only) - {*choices}:
        raise InvalidInput(f"There is no log or projection {name!r}. {did_you_mean(name, choices)}")
    report = Audit([], [])
    for name in (name for name in copied if not only or name in only):
        _log.info("Auditing the source %s.", name)
        try:
            report.sources.append(audit_source(project, project.spark(), name))
        except GaplessError as error:
            report.sources.append(SourceAudit(name, unverifiable=str(error)))
    for log in (log for log in logs if not only or log in only):
        _log.info("Auditing the log %s.", log)
        try:
            report.topics.append(
                _with_erasures(project, audit_topic(project, project.spark(), log))
            )
        except GaplessError as error:
            report.topics.append(TopicAudit(log, unverifiable=str(error)))
    for name in (name for name in defined.names if not only or name in only):
        _log.info("Auditing the table %s.", name)
        try:
            spark = project.spark()
            report.models.append(audit_table(project, spark, defined.get(name)))
        except GaplessError as error:
            report.models.append(ModelAudit(name, unverifiable=str(error)))
    report.models[:] = list(_blaming_the_lowest(report.models, defined))
    for name in (name for name in sorted(project.settings.sinks) if not only or name in only):
        _log.info("Auditing the sink %s.", name)
        try:
            report.sinks.append(audit_sink(project, project.spark(), name))
        except GaplessError as error:
            report.sinks.append(SinkAudit(name, unverifiable=str(error)))
    verdicts.record(project, report)
    return report


def _with_erasures(project: ProjectContext, found: TopicAudit) -> TopicAudit:
    if not finishing.has_any(project, found.log):
        return found
    survey = Survey(project, found.log)
    places = survey.places(compare_tables=False)
    unerased = {str(place): place.left for place in places if place.left}
    unread = " ".join(f"{place}: {place.note}" for place in places if place.left is None)
    cause = f"Its erasures cannot be checked. {unread}" if unread and not unerased else None
    return replace(found, erased=len(survey.events), unerased=unerased, unverifiable=cause)


def _blaming_the_lowest(
    models: Sequence[ModelAudit], defined: definitions.Definitions
) -> Iterator[ModelAudit]:
    """A table is compared with its query over the tables below it, which may be the wrong ones."""
    wrong = {model.name for model in models if model.missing or model.unexpected}
    for model in models:
        own = defined.good[model.name] if model.differs else None
        below = (
            [name for name in own.parents if name in wrong] if own and not own.is_recomputed else []
        )
        cause = f"It reads {' and '.join(below)}, which must be repaired first."
        yield ModelAudit(model.name, unverifiable=cause) if below else model


def repair(
    project: ProjectContext, report: Audit, tell: Callable[[str], None] = _log.warning
) -> None:
    """Repair the sources, tables and sinks that differ, and publish what Kafka lacks.

    `tell` gets a message for each table that is not repaired, and for each file of saved rows.
    """
    for source in (source for source in report.sources if source.differs):
        _log.info("Reconciling %s.", source.name)
        if trouble := sources.reconcile(project, source.name)[1]:
            tell(f"{source.name} is not repaired. {trouble}")
    for log in (topic.log for topic in report.topics if topic.unerased):
        _log.info("Erasing again in %s.", log)
        try:
            with finishing.turn(project) as go_on:
                finishing.require_complete(finishing.finish(project, log, go_on))
        except GaplessError as error:
            tell(f"{log} is not repaired. {error}")
    for topic in (topic for topic in report.topics if topic.damage):
        first: dict[int, int] = {}
        for finding in (topic.damage[kind] for kind in topic.damage.keys() - {"unknown"}):
            for partition, position in finding.first.items():
                first[partition] = min(position, first.get(partition, position))
        _log.info("Publishing again what the topic of %s lacks.", topic.log)
        republish(project.store, topic.log, first)
    if any(topic.damage for topic in report.topics):
        Run(project, once=True, only=[RELAY])()
    for name in (sink.name for sink in report.sinks if sink.differs):
        _log.info("Repairing the sink %s.", name)
        try:
            with finishing.turn(project, pause_job(name)) as go_on:
                repair_sink(project, project.spark(), name, go_on)
        except GaplessError as error:
            tell(f"{name} is not repaired. {error}")
    defined = definitions.load(project.root, project.settings)
    repaired: set[str] = set()
    differing = {model.name: model for model in report.models if model.differs}
    for definition in (each for name, each in defined.good.items() if name in differing):
        if (model := differing[definition.name]).name in repaired:  # with a table below it
            continue
        if fenced := next(
            (i.name for i in inputs_of(project, definition) if i.fence_reason()), None
        ):
            tell(
                f"{model.name} is not rebuilt while the log {fenced} is fenced, since it may hold "
                f"events that the store has lost. Run `gapless recover {fenced}` first."
            )
            continue
        _log.info("Rebuilding %s.", model.name)
        try:
            together = [
                each for each in definition.group if each.name in differing.keys() - repaired
            ]
            repaired |= rebuild(project, project.spark(), *together, tell=tell).keys()
        except GaplessError as error:  # the audit that follows reports it, and the others go on
            tell(f"{model.name} is not repaired. {error}")
