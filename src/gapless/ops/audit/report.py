"""The results of an audit."""

from typing import Any, TypeAlias

from msgspec import Struct

from gapless.errors import counted

EXAMPLES = 10


class EventPosition(Struct, frozen=True):
    partition: int
    position: int
    stream: str | None


class AuditFinding(Struct, frozen=True):
    """The events with one kind of irregularity."""

    count: int
    first: dict[int, int]
    """By partition, the lowest position."""
    examples: list[EventPosition]


class TopicAudit(Struct, frozen=True):
    log: str
    events: int = 0
    findings: dict[str, AuditFinding] = {}
    unverifiable: str | None = None
    erased: int = 0
    """How many of its events have been erased."""
    unerased: dict[str, int] = {}
    """By place, how many copies from before an erasure are still there."""

    @property
    def damage(self) -> dict[str, AuditFinding]:
        """The findings that count. Readers undo duplicates and reordering, and expiry is normal."""
        return {k: f for k, f in self.findings.items() if k in ("missing", "altered", "unknown")}

    @property
    def differs(self) -> bool:
        return bool(self.damage or self.unerased)


class StateEntry(Struct, frozen=True):
    """An entry of saved state that differs. A side that lacks it is None."""

    key: str | None
    saved: str | None
    expected: str | None

    def __str__(self) -> str:
        if self.saved is None and self.expected is not None:
            return f"missing state: {self.key} = {self.expected!r}"
        if self.expected is None:
            return f"unexpected state: {self.key} = {self.saved!r}"
        return f"altered state: {self.key} = {self.saved!r}, not {self.expected!r}"


class ModelAudit(Struct, frozen=True):
    name: str
    events: int = 0
    rows: int = 0
    quarantined: int = 0
    missing: int = 0
    """Rows that the query gives and the table lacks. A changed row is missing and unexpected."""
    unexpected: int = 0
    missing_rows: list[dict[str, Any]] = []
    unexpected_rows: list[dict[str, Any]] = []
    fault: str | None = None
    """Why the table is wrong as a whole, as it is where its saved state differs."""
    unverifiable: str | None = None
    wrong_state: int = 0
    """Entries of saved state that are missing, unexpected or altered."""
    wrong_state_entries: list[StateEntry] = []

    @property
    def differs(self) -> bool:
        return bool(self.missing or self.unexpected or self.fault)


class SourceAudit(Struct, frozen=True):
    name: str
    rows: int = 0
    """The rows of the source's own table."""
    findings: dict[str, int] = {}
    """How many rows are `missing` from the log, `unexpected` in it, or `altered`."""
    examples: dict[str, list[str]] = {}
    """Some of their keys."""
    changing: int = 0
    """Rows that were written during the audit, and so could not be compared."""
    kept: int = 0
    """Rows that the table no longer has, where the source does not follow deletes."""
    unverifiable: str | None = None
    erased: int = 0
    """Rows that differ because their last event is erased."""

    @property
    def differs(self) -> bool:
        return bool(self.findings)

    @property
    def summary(self) -> str:
        verdict = "differs from" if self.differs else "equals"
        text = f"its log {verdict} the table's {counted(self.rows, 'row')}"
        text += f", less {self.changing:,} written meanwhile" * bool(self.changing)
        text += f", less {self.erased:,} erased in the log alone" * bool(self.erased)
        return text + f", and keeps {self.kept:,} that the table has deleted" * bool(self.kept)

    @property
    def details(self) -> list[str]:
        return [
            f"{kind}: {count:,}, such as {', '.join(map(repr, self.examples[kind]))}"
            for kind, count in self.findings.items()
        ]


class SinkAudit(Struct, frozen=True):
    name: str
    events: int = 0
    """The events that its saved cursors have passed."""
    rows: int = 0
    findings: dict[str, int] = {}
    """How many rows are `missing`, `extra`, `doubled` or `changed`."""
    examples: dict[str, list[str]] = {}
    """Some of their events, each as `PARTITION:POSITION`."""
    unverifiable: str | None = None

    @property
    def differs(self) -> bool:
        return bool(self.findings)

    @property
    def summary(self) -> str:
        verdict = "differs from" if self.differs else "agrees with"
        rows, events = counted(self.rows, "row"), counted(self.events, "event")
        return f"its table of {rows} {verdict} the {events} that it has passed"

    @property
    def details(self) -> list[str]:
        return [
            f"{kind}: {count:,}, such as {', '.join(self.examples[kind])}"
            for kind, count in self.findings.items()
        ]


Part: TypeAlias = TopicAudit | ModelAudit | SourceAudit | SinkAudit


class Audit(Struct, frozen=True):
    topics: list[TopicAudit]
    models: list[ModelAudit]
    sources: list[SourceAudit] = []
    sinks: list[SinkAudit] = []

    @property
    def parts(self) -> list[Part]:
        return [*self.topics, *self.models, *self.sources, *self.sinks]

    @property
    def is_clean(self) -> bool:
        """Whether every part was verified and none differs."""
        return not any(part.differs or part.unverifiable for part in self.parts)
