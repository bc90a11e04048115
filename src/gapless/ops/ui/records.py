"""The parts of the page that seldom change: heals, quarantines and audit verdicts."""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from gapless.core import journal
from gapless.errors import counted
from gapless.ops.audit import verdicts
from gapless.ops.audit.report import ModelAudit, Part, TopicAudit
from gapless.ops.ui.flow import Tone
from gapless.ops.ui.payloads import EventView, event_view
from gapless.tables.context import ProjectContext
from gapless.tables.models.quarantine import State
from gapless.tables.projections import definitions

MAX_HEALS, MAX_ENTRIES, MAX_DETAIL = 30, 8, 1_000
_VERDICTS: dict[Tone, str] = {"bad": "differences", "warn": "incomplete", "good": "clean"}


class HealView(Struct, frozen=True):
    subject: str
    at: float
    text: str


class HealsView(Struct, frozen=True):
    count: int
    events: int
    latest: list[HealView]


class EntryView(Struct, frozen=True):
    state: State
    reason: str
    log: str
    event: EventView


class QuarantineView(Struct, frozen=True):
    name: str
    counts: dict[State, int]
    entries: list[EntryView]
    """The first few, with those that need a decision ahead of the others."""


class AuditPart(Struct, frozen=True):
    kind: str
    name: str
    tone: Tone
    verdict: str
    text: str
    details: list[str] = []
    at: float = 0.0


class LastAudit(Struct, frozen=True):
    at: float
    tone: Tone
    verdict: str
    parts: list[AuditPart]


class RecordsView(Struct, frozen=True):
    heals: HealsView
    quarantine: list[QuarantineView]
    audit: LastAudit | None


def records(project: ProjectContext, now: float) -> RecordsView:
    names = definitions.load(project.root, project.settings).names
    quarantines = filter(None, (_quarantine(project, name) for name in names))
    return RecordsView(_heals(project), list(quarantines), _audit(project, now))


def _heals(project: ProjectContext) -> HealsView:
    found = journal.heals(project.models.notes)
    if project.has_store:  # by subject, so that a database which serves as both counts once
        found |= journal.heals(project.store.notes)
    latest = [HealView(key, h.at, h.text) for key, heals in found.items() for h in heals.latest]
    return HealsView(
        sum(heals.count for heals in found.values()),
        sum(heals.events for heals in found.values()),
        sorted(latest, key=lambda heal: -heal.at)[:MAX_HEALS],
    )


def _quarantine(project: ProjectContext, name: str) -> QuarantineView | None:
    if not (live := project.models.find(name)):
        return None
    quarantine = project.models.quarantine(live)
    found = quarantine.counts()
    counts = {state: found[state] for state in State if state in found}
    entries: list[EntryView] = []
    for state in counts:
        room = MAX_ENTRIES - len(entries)
        for each in quarantine.entries([state], room) if room else ():
            event = event_view(project.root, each.log, each.event)
            entries.append(EntryView(state, each.reason, each.log, event))
    return QuarantineView(name, counts, entries) if counts else None


def _audit(project: ProjectContext, now: float) -> LastAudit | None:
    parts = [replace(_part(v.kind, v.part), at=now - v.age) for v in verdicts.latest(project)]
    if not parts:
        return None
    at, tones = max(part.at for part in parts), {part.tone for part in parts}
    worst = next(tone for tone in _VERDICTS if tone in tones)
    return LastAudit(at, worst, _VERDICTS[worst], parts)


def _part(kind: str, part: Part) -> AuditPart:
    if isinstance(part, TopicAudit | ModelAudit):
        return _topic(part) if isinstance(part, TopicAudit) else _table(part)
    if part.unverifiable:
        return AuditPart(kind, part.name, "warn", "unverifiable", part.unverifiable)
    if part.differs:
        return AuditPart(kind, part.name, "bad", "differs", part.summary, part.details)
    return AuditPart(kind, part.name, "good", "equal", part.summary)


def _topic(topic: TopicAudit) -> AuditPart:
    if topic.unverifiable:
        return AuditPart("log", topic.log, "warn", "unverifiable", topic.unverifiable)
    details = [
        f"{kind}: {finding.count:,}, such as "
        + ", ".join(f"{each.partition}:{each.position}" for each in finding.examples)
        for kind, finding in topic.findings.items()
    ]
    text = f"{counted(topic.events, 'event')}, Kafka against the store"
    if topic.differs:
        return AuditPart("log", topic.log, "bad", "differs", text, details)
    return AuditPart("log", topic.log, "good", "equal", text, details)


def _table(model: ModelAudit) -> AuditPart:
    if model.unverifiable:
        return AuditPart("table", model.name, "warn", "unverifiable", model.unverifiable)
    text = f"{counted(model.rows, 'row')} from {counted(model.events, 'event')}"
    text += f", less {model.quarantined:,} in quarantine" * bool(model.quarantined)
    if not model.differs:
        return AuditPart("table", model.name, "good", "equal", text)
    details = [_row("missing", row) for row in model.missing_rows]
    details += [_row("unexpected", row) for row in model.unexpected_rows]
    details += [str(entry)[:MAX_DETAIL] for entry in model.wrong_state_entries]
    text = model.fault or f"{model.missing:,} missing and {model.unexpected:,} unexpected: {text}"
    return AuditPart("table", model.name, "bad", "differs", text, details)


def _row(kind: str, row: dict[str, Any]) -> str:
    cells = (f"{k}={v!r}" if isinstance(v, str) else f"{k}={v}" for k, v in row.items())
    text = f"{kind}: {', '.join(cells)}"
    return text[:MAX_DETAIL] + "…" * (len(text) > MAX_DETAIL)
