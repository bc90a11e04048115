"""Stores the latest verdict of each log, table, source and sink, until it is audited again."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from decimal import Decimal
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from gapless.core.notes import Note
from gapless.errors import GaplessError
from gapless.ops.audit.report import Audit, ModelAudit, Part, SinkAudit, SourceAudit, TopicAudit
from gapless.tables.context import ProjectContext
from gapless.tables.projections import definitions

_NOTE = ("audit", "last")


class Verdict(NamedTuple):
    kind: str
    """"log", "table", "source" or "sink"."""
    name: str
    part: Part
    age: float
    """Seconds since the part was audited."""


class _Stored(Audit, frozen=True):
    ages: dict[str, float] = msgspec.field(default_factory=dict)
    """By kind and name, how much older than the note a verdict is."""


def latest(project: ProjectContext) -> list[Verdict]:
    """Return the latest verdicts of the parts that still exist, by kind and name."""
    return _existing(project, _read(project.models.notes.get(*_NOTE)))


def record(project: ProjectContext, report: Audit) -> None:
    fresh = _verdicts(msgspec.json.encode(report, enc_hook=str), 0.0)
    with suppress(GaplessError):  # a role that may only read can still audit
        _change(project, lambda saved: [*saved, *fresh])


def forget(project: ProjectContext, kind: str, name: str) -> None:
    """Take a dropped part out, so that a namesake does not inherit its verdict."""
    if project.models.notes.get(*_NOTE):
        _change(project, lambda saved: (each for each in saved if each[:2] != (kind, name)))


def count_examples(project: ProjectContext, age: float) -> int:
    """How many verdicts of at least this age show rows, which may be of erased events."""
    saved = _read(project.models.notes.get(*_NOTE))
    return sum(each.age >= age and each != _without_examples(each) for each in saved)


def forget_examples(project: ProjectContext) -> None:
    if count_examples(project, 0):
        _change(project, lambda saved: map(_without_examples, saved))


def _without_examples(verdict: Verdict) -> Verdict:
    if isinstance(part := verdict.part, ModelAudit):
        part = replace(part, missing_rows=[], unexpected_rows=[], wrong_state_entries=[])
    elif isinstance(part, SourceAudit):
        part = replace(part, examples={kind: [] for kind in part.examples})
    return verdict._replace(part=part)


def _change(project: ProjectContext, change: Callable[[list[Verdict]], Iterable[Verdict]]) -> None:
    def text(note: Note | None) -> str:
        merged = {verdict[:2]: verdict for verdict in change(_read(note))}
        kept = _existing(project, [merged[key] for key in sorted(merged)])
        stored = _Stored(
            [each.part for each in kept if isinstance(each.part, TopicAudit)],
            [each.part for each in kept if isinstance(each.part, ModelAudit)],
            [each.part for each in kept if isinstance(each.part, SourceAudit)],
            [each.part for each in kept if isinstance(each.part, SinkAudit)],
            {f"{each.kind} {each.name}": each.age for each in kept if each.age},
        )
        return msgspec.json.Encoder(enc_hook=str, decimal_format="number").encode(stored).decode()

    project.models.notes.update(*_NOTE, text)


def _read(note: Note | None) -> list[Verdict]:
    return _verdicts(note.text, note.age) if note else []


def _verdicts(text: str | bytes, age: float) -> list[Verdict]:
    stored = msgspec.json.Decoder(_Stored, float_hook=Decimal).decode(text)
    named = [("log", each.log) for each in stored.topics]
    named += [("table", each.name) for each in stored.models]
    named += [("source", each.name) for each in stored.sources]
    named += [("sink", each.name) for each in stored.sinks]
    return [
        Verdict(kind, name, part, age + stored.ages.get(f"{kind} {name}", 0.0))
        for (kind, name), part in zip(named, stored.parts, strict=True)
    ]


def _existing(project: ProjectContext, verdicts: list[Verdict]) -> list[Verdict]:
    """A part is kept where this project cannot tell that it is gone."""
    if not verdicts:
        return []
    tables = definitions.load(project.root, project.settings).names
    may_hide_tables = any(name.endswith(".py") for name in tables)  # it could not be imported

    def exists(verdict: Verdict) -> bool:
        if verdict.kind == "log":
            return not project.has_store or project.store.find_log(verdict.name) is not None
        if verdict.kind == "source":  # other roles' settings may leave the sources out
            return verdict.name in project.settings.sources or not project.has_store
        if verdict.kind == "sink":
            return verdict.name in project.settings.sinks
        return verdict.name in tables or (may_hide_tables and not verdict.name.endswith(".py"))

    return list(filter(exists, verdicts))
