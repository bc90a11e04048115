"""Audits a whole project, and repairs what differs."""

import logging
from collections.abc import Callable, Collection

from gapless.errors import GaplessError, InvalidInput, did_you_mean
from gapless.ops.audit import verdicts
from gapless.ops.audit.report import Audit, ModelAudit, TopicAudit
from gapless.ops.audit.tables import audit_table
from gapless.ops.audit.topics import audit_topic
from gapless.ops.runner.run import RELAY, Run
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
    for name in set(only) - {*logs, *defined.names}:
        choices = [*logs, *defined.names]
        raise InvalidInput(f"There is no log or projection {name!r}. {did_you_mean(name, choices)}")
    report = Audit([], [])
    for log in (log for log in logs if not only or log in only):
        _log.info("Auditing the log %s.", log)
        try:
            report.topics.append(audit_topic(project, project.spark(), log))
        except GaplessError as error:
            report.topics.append(TopicAudit(log, unverifiable=str(error)))
    for name in (name for name in defined.names if not only or name in only):
        _log.info("Auditing the table %s.", name)
        try:
            spark = project.spark()
            report.models.append(audit_table(project, spark, defined.get(name)))
        except GaplessError as error:
            report.models.append(ModelAudit(name, unverifiable=str(error)))
    verdicts.record(project, report)
    return report


def repair(
    project: ProjectContext, report: Audit, tell: Callable[[str], None] = _log.warning
) -> None:
    """Publish again what Kafka lacks, and rebuild the tables that differ.

    `tell` gets a message for each table that is not repaired, and for each file of saved rows.
    """
    for topic in (topic for topic in report.topics if topic.differs):
        first: dict[int, int] = {}
        for finding in (topic.damage[kind] for kind in topic.damage.keys() - {"unknown"}):
            for partition, position in finding.first.items():
                first[partition] = min(position, first.get(partition, position))
        _log.info("Publishing again what the topic of %s lacks.", topic.log)
        republish(project.store, topic.log, first)
    if any(topic.differs for topic in report.topics):
        Run(project, once=True, only=[RELAY])()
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
