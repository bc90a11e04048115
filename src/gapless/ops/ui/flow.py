"""Turns a project's status into a graph, from sources to sinks. It does no I/O."""

from collections.abc import Iterator, Mapping
from enum import IntEnum
from typing import Literal, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from gapless.core.settings import NO_STORE, Settings
from gapless.ops.status import FlowStatus, Lag, LogStatus, ProjectionStatus, ProjectStatus
from gapless.ops.stopped import is_waiting

Tone: TypeAlias = Literal["good", "busy", "info", "idle", "warn", "bad"]

LATE_SECONDS = 60.0
"""Only a lag above this is a warning, since under live traffic everything lags a little."""
_TONES: dict[str, Tone] = {
    "relayed": "good",
    "current": "good",
    "relaying": "busy",
    "behind": "busy",
    "following": "busy",
    "new": "idle",
    "paused": "idle",
}


class FlowStage(IntEnum):
    SOURCES = 0
    STORE = 1
    KAFKA = 2
    TABLES = 3
    SINKS = 4


class FlowNode(Struct, frozen=True):
    id: str
    stage: FlowStage
    kind: str
    name: str
    state: str
    tone: Tone
    events: int | None = None
    """How many events have passed through it."""
    behind: int | None = None
    seconds: float | None = None
    reads: list[str] = []
    """The ids of the nodes that feed it."""
    facts: list[str] = []
    advice: list[str] = []
    layer: int = 0
    """How many tables lie between it and the logs."""
    is_waiting: bool = False
    """Whether it lacks a process to run it."""
    saved: int = 0
    """The entries of a table's saved state."""
    violations: int | None = None
    """The rows of a table that is a data check."""


def nodes(found: ProjectStatus, settings: Settings) -> list[FlowNode]:
    """The graph's nodes in drawing order."""
    below = {each.name: each.tables for each in found.projections}
    known = [
        *(node for log in found.logs for node in _log(log, settings)),
        *(replace(_table(t, settings), layer=_layer(t.name, below)) for t in found.projections),
        *(_connector("sink", s, f"topic {settings.sinks[s.name].log}") for s in found.sinks),
    ]
    graph = {node.id: node for node in known}
    outlets = [_outlet(each.name, settings) for each in found.sources]
    declared = [f"topic {name}" for name, each in settings.topics.items() if not each.ingest_into]
    for id in (*outlets, *(id for node in known for id in node.reads), *declared):
        if id not in graph:
            graph = {node.id: node for node in _without_status(id, settings)} | graph
    for each, outlet in zip(found.sources, outlets, strict=True):
        source = _connector("source" if each.name in settings.sources else "topic", each)
        graph[source.id] = source
        graph[outlet] = replace(graph[outlet], reads=[*graph[outlet].reads, source.id])
    return sorted(graph.values(), key=lambda node: (node.stage, node.layer, node.name))


def _layer(name: str, below: Mapping[str, list[str]]) -> int:
    return max((_layer(each, below) + 1 for each in below[name]), default=0)


def _log(log: LogStatus, settings: Settings) -> Iterator[FlowNode]:
    stored = FlowNode(
        f"log {log.name}", FlowStage.STORE, "log", log.name, "open", "good", log.events
    )
    state: str = log.state
    if state == "fenced":
        stored, state = replace(stored, state=state, tone="bad", advice=log.advice), "paused"
    yield stored
    topic = FlowNode(
        *(f"topic {log.name}", FlowStage.KAFKA, "topic", settings.topic(log.name)),
        *(state, _tone(state, log.lag), log.events - log.lag.events),
        behind=log.lag.events,
        seconds=log.lag.seconds,
        reads=[stored.id],
        advice=[] if stored.advice else log.advice,
    )
    yield _unless_waiting(topic, log, "relay")


def _table(table: ProjectionStatus, settings: Settings) -> FlowNode:
    interval = settings.projection(table.name).recompute_every
    is_recomputed = interval is not None
    facts = ["rebuilding"] * table.is_rebuilding + ["recomputed"] * is_recomputed
    facts += [f"{table.quarantined:,} in quarantine"] * bool(table.quarantined)
    facts += [f"skipped: {count:,} {reason}" for reason, count in table.skipped.items() if count]
    from_store = {name for name in table.reads if is_recomputed and name not in settings.topics}
    logs = (f"{'log' if name in from_store else 'topic'} {name}" for name in table.reads)
    node = FlowNode(
        *(f"table {table.name}", FlowStage.TABLES, "table", table.name, table.state),
        tone=_tone(table.state, table.lag, interval or 0),
        events=table.applied,
        behind=table.lag.events if table.lag else None,
        seconds=table.lag.seconds if table.lag else None,
        reads=[*logs, *(f"table {name}" for name in table.tables)],
        facts=facts,
        advice=table.advice,
        saved=table.state_entries,
        violations=table.check.rows if table.check else None,
    )
    node = _unless_waiting(node, table, "projector")
    is_violated = node.violations and node.tone != "bad"
    return replace(node, state="check fails", tone="bad") if is_violated else node


def _connector(kind: str, part: FlowStatus, *reads: str) -> FlowNode:
    role, stage = ("sink", FlowStage.SINKS) if kind == "sink" else ("source", FlowStage.SOURCES)
    fields = (stage, kind, part.name, part.state, _tone(part.state, None), part.events, part.lag)
    node = FlowNode(f"{role} {part.name}", *fields, reads=list(reads), advice=part.advice)
    return _unless_waiting(node, part, role)


def _unless_waiting(
    node: FlowNode, part: LogStatus | ProjectionStatus | FlowStatus, role: str
) -> FlowNode:
    """A part that nothing runs is never green, though it may be current."""
    if not is_waiting(part):
        return node
    if node.state == "no relay":  # the page names that once, for all parts
        return replace(node, tone="warn", is_waiting=True)
    tone: Tone = "bad" if node.tone == "bad" else "warn" if node.behind else "idle"
    return replace(node, tone=tone, facts=[*node.facts, f"no {role} running"], is_waiting=True)


def _outlet(source: str, settings: Settings) -> str:
    """The id of the node that a source or an ingested topic feeds."""
    if (polled := settings.sources.get(source)) is None:
        return f"log {settings.topics[source].ingest_into}"
    if polled.topic is None:
        return f"log {polled.log or source}"
    names = (name for name in settings.topics if settings.topic(name) == polled.topic)
    return f"topic {next(names, polled.topic)}"


def _without_status(id: str, settings: Settings) -> list[FlowNode]:
    """The nodes that have no status: a foreign topic, or a log with no append yet and its topic."""
    kind, _, name = id.partition(" ")
    topic = FlowNode(
        f"topic {name}", FlowStage.KAFKA, "topic", settings.topic(name), "external", "info"
    )
    foreign = {*settings.topics, *(source.topic for source in settings.sources.values())}
    if kind == "topic" and (settings.store.url == NO_STORE or name in foreign):
        return [topic]
    log = FlowNode(f"log {name}", FlowStage.STORE, "log", name, "no events yet", "idle")
    return [log, replace(topic, state="no events yet", tone="idle", reads=[log.id])]


def _tone(state: str, lag: Lag | None, interval: float = 0) -> Tone:
    """The colour of a state. One that is not listed as harmless is shown as bad."""
    tone = _TONES.get(state, "bad")
    return "warn" if tone == "busy" and lag and lag.seconds > interval + LATE_SECONDS else tone
