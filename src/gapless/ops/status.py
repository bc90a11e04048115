"""Where everything stands. It starts no JVM, and asks Kafka about foreign topics only."""

import time
from collections.abc import Mapping
from itertools import islice
from typing import Literal, TypeAlias

from msgspec import Struct

from gapless.core import journal
from gapless.core.events import PartitionHeld
from gapless.core.lease import LEASE_SECONDS, holders
from gapless.errors import counted
from gapless.projector.inputs.foreign_status import ForeignSurvey
from gapless.store import LogInfo, Store
from gapless.store.relay.progress import ProgressStore, RelayProgress
from gapless.tables.context import ProjectContext
from gapless.tables.models.cursor import rewound
from gapless.tables.models.models import Generation, Role
from gapless.tables.models.quarantine import State
from gapless.tables.projections import definitions

LogState: TypeAlias = Literal["relayed", "relaying", "no relay", "fenced", "held", "failed"]
ProjectionState: TypeAlias = Literal[
    "current", "behind", "following", "new", "paused", "held", "edited", "failed", "invalid"
]
FlowState: TypeAlias = Literal["current", "behind", "following", "new", "failed"]
_TROUBLE = ("no relay", "fenced", "held", "edited", "failed", "invalid")
_NO_PROJECTOR = "No projector is keeping it. Run `gapless run`."
_FAILING_SECONDS = 60.0
"""A relay that still runs has tried again by then."""


class Lag(Struct, frozen=True):
    """From the store's head, so that it grows when the relay is dead too."""

    events: int = 0
    seconds: float = 0.0
    """How long the oldest of those events has been in the store."""


class LogStatus(Struct, frozen=True):
    name: str
    state: LogState
    events: int
    lag: Lag
    advice: list[str] = []
    stray_records: int = 0
    """Records in its topic that are not its events."""


class ProjectionStatus(Struct, frozen=True):
    name: str
    state: ProjectionState
    lag: Lag | None = None
    """Unknown without access to the store."""
    applied: int = 0
    quarantined: int = 0
    discarded: int = 0
    is_rebuilding: bool = False
    advice: list[str] = []
    reads: list[str] = []
    """Its logs and foreign topics."""
    skipped: dict[str, int] = {}
    """Records of a foreign topic that its settings leave out, by reason."""


class FlowStatus(Struct, frozen=True):
    """A source, an ingested topic or a sink, as its last step left it."""

    name: str
    state: FlowState
    events: int = 0
    lag: int | None = None
    advice: list[str] = []


class ProjectStatus(Struct, frozen=True):
    logs: list[LogStatus]
    projections: list[ProjectionStatus]
    sources: list[FlowStatus] = []
    sinks: list[FlowStatus] = []

    @property
    def is_healthy(self) -> bool:
        states: list[str] = [each.state for each in self.logs] + [
            each.state for each in self.projections
        ]
        states += [each.state for each in (*self.sources, *self.sinks)]
        return not any(state in _TROUBLE for state in states)


def status(project: ProjectContext) -> ProjectStatus:
    defined = definitions.load(project.root, project.settings)
    logs = project.store.logs() if project.has_store else []
    settings, survey = project.settings, ForeignSurvey(project)
    sources = [*settings.sources, *(n for n, each in settings.topics.items() if each.ingest_into)]
    reports = journal.reports(project.models.notes) if settings.sinks else {}
    reports |= journal.reports(project.store.notes) if sources and project.has_store else {}
    return ProjectStatus(
        [_log(project.store, log) for log in logs],
        [_projection(project, survey, defined, name) for name in defined.names],
        [_flow(name, reports.get(f"source {name}")) for name in sorted(sources)],
        [_flow(name, reports.get(f"sink {name}")) for name in sorted(settings.sinks)],
    )


def _flow(name: str, report: journal.StepReport | None) -> FlowStatus:
    if report is None:
        return FlowStatus(name, "new", advice=["`gapless run` starts it."])
    if report.trouble:
        return FlowStatus(name, "failed", report.events, report.lag, [report.trouble])
    state: FlowState = "following" if report.lag is None else "behind" if report.lag else "current"
    return FlowStatus(name, state, report.events, report.lag)


def _log(store: Store, log: LogInfo) -> LogStatus:
    progress_store = ProgressStore(store, log.name)
    progress = progress_store.load()
    lag = _lag(store, log.name, progress.verified)
    events = sum(head.position for head in store.heads(log.name).values())
    state, advice = _relay_state(store, log, progress_store, progress, lag)
    if strays := sum(each.count for each in progress.strays.values()):
        places = (f"partition {p} offset {s.last_offset}" for p, s in progress.strays.items())
        advice.append(
            f"The relay has passed over {counted(strays, 'stray record')} in its topic, most "
            f"recently at {', '.join(islice(places, 3))}. Find what else writes there."
        )
    return LogStatus(log.name, state, events, lag, advice, strays)


def _relay_state(
    store: Store, log: LogInfo, progress_store: ProgressStore, progress: RelayProgress, lag: Lag
) -> tuple[LogState, list[str]]:
    if log.fence:
        return "fenced", [log.fence]
    holds = [hold.reason for _, hold in sorted(progress.holds.items())]
    if holders(store.notes, progress_store.job):
        return "held" if holds else "relaying" if lag.events else "relayed", holds
    trouble, age = journal.last_trouble(store.notes, progress_store.job) or (None, 0.0)
    if trouble and age < _FAILING_SECONDS:
        return "failed", [trouble, *holds]
    if not lag.events:
        return "relayed", []
    advice = ["Events wait. Run `gapless run`.", *holds]
    return "held" if holds else "no relay", advice + [f"Its last error: {trouble}"] * bool(trouble)


def _projection(
    project: ProjectContext, survey: ForeignSurvey, defined: definitions.Definitions, name: str
) -> ProjectionStatus:
    if name in defined.bad:
        return ProjectionStatus(name, "invalid", advice=[str(defined.bad[name])])
    definition, models = defined.good[name], project.models
    live, lag = models.find(name), None
    own = [log for log in definition.plan.logs if log not in project.settings.topics]
    topics = survey.of(definition, live)
    if (project.has_store or not own) and topics.lags is not None:
        logs = [log for log in own if project.store.find_log(log)]
        lags = [_lag(project.store, log, _positions(live, log)) for log in logs]
        lags += [Lag(*each) for each in topics.lags]
        lag = Lag(sum(each.events for each in lags), max((x.seconds for x in lags), default=0.0))
    counts = models.quarantine(live).counts() if live else {}
    waiting = counts.get(State.BAD, 0) + counts.get(State.PARKED, 0)
    state, advice = _state(definition, live, lag, name in models.paused())
    if live and (damage := models.damage(live)):
        state, advice = "failed", [f"{damage} Run `gapless rebuild {name}`."]
    if live and own and project.has_store and (hold := _rewound(project.store, live)):
        state, advice = "held", [hold]
    if topics.trouble and state in ("current", "behind", "following"):
        state, advice = "held", [topics.trouble]
    if topics.failure and topics.failure not in advice:
        state, advice = "failed" if state == "following" else state, [*advice, topics.failure]
    if state == "behind":
        advice += _why_behind(project, name, own, lag)
    if waiting:
        advice.append(f"{counted(waiting, 'event')} set aside: `gapless quarantine list {name}`.")
    return ProjectionStatus(
        name,
        state,
        lag,
        applied=live.events if live else 0,
        quarantined=waiting + counts.get(State.RELEASED, 0),
        discarded=counts.get(State.DISCARDED, 0),
        is_rebuilding=models.find(name, Role.SHADOW) is not None,
        advice=advice,
        reads=list(definition.plan.logs),
        skipped=topics.skipped,
    )


def _why_behind(project: ProjectContext, name: str, logs: list[str], lag: Lag | None) -> list[str]:
    """What keeps a table from catching up. A run that must end holds no lease."""
    stored = [log for log in logs if project.store.find_log(log)]
    holds = [
        hold for log in stored for hold in ProgressStore(project.store, log).load().holds.values()
    ]
    is_late = lag is not None and lag.seconds > LEASE_SECONDS
    is_alone = is_late and not holders(project.models.notes, f"projection {name}")
    return [hold.reason for hold in holds] + [_NO_PROJECTOR] * is_alone


def _state(
    definition: definitions.Definition, live: Generation | None, lag: Lag | None, is_paused: bool
) -> tuple[ProjectionState, list[str]]:
    name = definition.name
    if is_paused:
        return "paused", [f"`gapless resume {name}` lets it go on."]
    if live is None:
        return "new", ["`gapless run` makes its table, once Spark has started."]
    if not definition.matches(live.fingerprint):
        edited = f"Its definition or its log's schema changed. Run `gapless rebuild {name}`."
        return "edited", [edited, *live.holds]
    if live.failure:
        return "failed", [live.failure]
    if live.holds:
        return "held", live.holds
    return ("following" if lag is None else "behind" if lag.events else "current"), []


def _rewound(store: Store, live: Generation) -> str | None:
    """Seen here too, since `status` is the first command after a restore."""
    for log, cursors in live.cursors.items():
        for partition, cursor in cursors.items():
            position = 0 if cursor.place else cursor.head.position
            try:
                if position and (
                    not store.find_log(log) or store.has_lost(log, partition, cursor.head)
                ):
                    return rewound(live.name, log, partition, position)
            except PartitionHeld as damage:
                return damage.reason
    return None


def _positions(live: Generation | None, log: str) -> dict[int, int]:
    cursors = live.cursors.get(log, {}) if live else {}
    return {partition: cursor.head.position for partition, cursor in cursors.items()}


def _lag(store: Store, log: str, positions: Mapping[int, int]) -> Lag:
    now, events, seconds = time.time(), 0, 0.0
    for partition, head in store.heads(log).items():
        position = positions.get(partition, 0)
        if position < head.position:
            events += head.position - position
            seconds = max(seconds, now - (store.stored_at(log, partition, position + 1) or now))
    return Lag(events, round(seconds, 3))
