"""The doctor's rules, which are pure functions over facts. `judge` runs them all.

To add one, write a function under `@rule(id, kind)` in any module here, and list its id in
docs/operate/doctor.md. If it needs a new fact, add that to `facts` and read it in `gather`.
"""

import pkgutil
from collections.abc import Iterable
from importlib import import_module

from msgspec.structs import asdict, replace

from gapless.ops.doctor.facts import ClusterFacts, Subject, TopicFacts, Unknown
from gapless.ops.doctor.report import SEVERITIES, DoctorReport, Finding, Unchecked
from gapless.ops.doctor.rules.rule import RULES, short_list

for _module in pkgutil.iter_modules(__path__):  # each registers its rules
    import_module(f"{__name__}.{_module.name}")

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
                verdict = rule.check(subject, cluster)
            except Unknown:
                skipped.append(rule.id)
                continue
            if verdict and rule.is_healed and isinstance(subject, TopicFacts) and subject.log:
                verdict = replace(verdict, severity="warning", danger=verdict.danger + _HEALED)
            if verdict:
                findings.append(Finding(rule.id, subject=subject.subject, **asdict(verdict)))
        if skipped:
            reason = f"These rules need settings that are not known: {short_list(skipped, 30)}."
            gaps.append(Unchecked(subject.subject, reason))
    findings.sort(key=lambda finding: (SEVERITIES.index(finding.severity), finding.id))
    return DoctorReport(findings, list(checked), gaps)
