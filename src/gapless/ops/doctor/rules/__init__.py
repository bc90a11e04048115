"""Pure rules over facts. Each module registers its own."""

from collections.abc import Iterable

from msgspec.structs import astuple, replace

from gapless.ops.doctor.facts import ClusterFacts, Subject, TopicFacts, Unknown
from gapless.ops.doctor.report import SEVERITIES, DoctorReport, Finding, Unchecked
from gapless.ops.doctor.rules import (  # noqa: F401
    brokers,
    clients,
    databases,
    records,
    replication,
    retention,
    sizes,
    spelling,
    upgrades,
)
from gapless.ops.doctor.rules.rule import RULES, Rule, RuleVerdict, some

_HEALED = (
    " The store has this log's events, so the relay would publish lost ones again and tables stay "
    "exact. Consumers that are not Gapless's would get them late, or twice."
)


def judge(
    subjects: Iterable[Subject], checked: Iterable[str] = (), unchecked: Iterable[Unchecked] = ()
) -> DoctorReport:
    subjects, findings, gaps = list(subjects), [], list(unchecked)
    cluster = next((each for each in subjects if isinstance(each, ClusterFacts)), ClusterFacts())
    for subject in (*subjects, *cluster.brokers, *cluster.topics):
        skipped = []
        for rule in (rule for rule in RULES if isinstance(subject, rule.kind)):
            try:
                if verdict := rule.check(subject, cluster):
                    verdict = _in_context(verdict, rule, subject)
                    findings.append(
                        Finding(rule.id, verdict.severity, subject.subject, *astuple(verdict)[1:])
                    )
            except Unknown:
                skipped.append(rule.id)
        if skipped:
            reason = f"These rules need settings that are not known: {some(skipped, 30)}."
            gaps.append(Unchecked(subject.subject, reason))
    findings.sort(key=lambda finding: (SEVERITIES.index(finding.severity), finding.id))
    return DoctorReport(findings, list(checked), gaps)


def _in_context(verdict: RuleVerdict, rule: Rule, subject: Subject) -> RuleVerdict:
    if rule.is_healed and isinstance(subject, TopicFacts) and subject.log:
        return replace(verdict, severity="warning", danger=verdict.danger + _HEALED)
    return verdict
