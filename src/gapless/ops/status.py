"""Gathers the status of a project. It starts no JVM, and asks Kafka only about foreign topics."""

from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import Literal, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from gapless.connectors.sources.progress import notes_of
from gapless.core import journal
from gapless.core.lease import holders
from gapless.errors import GaplessError, Unavailable, counted
from gapless.ops import checks, unknown_fields
from gapless.ops.lifecycle.orphans import orphans
from gapless.ops.unknown_fields import UnknownFields
from gapless.projector.alignment import is_in_step
from gapless.projector.holds import Explainer
from gapless.projector.inputs.base import Lag as Lag
from gapless.projector.inputs.kinds import input_named, inputs_of, unapplied_erasures
from gapless.projector.inputs.logs import StoredLogInput
from gapless.store import LogInfo, Store, erasures
from gapless.store.relay.progress import ProgressStore, RelayProgress
from gapless.tables.context import ProjectContext
from gapless.tables.models import rewinds
from gapless.tables.models.models import Generation, Role
from gapless.tables.models.quarantine import State
from gapless.tables.projections import definitions

LogState: TypeAlias = Literal["relayed", "relaying", "no relay", "fenced", "held", "failed"]
ProjectionState: TypeAlias = Literal[
    "current", "behind", "following", "new", "paused", "held", "edited", "failed", "invalid"
]
FlowState: TypeAlias = Literal["current", "behind", "following", "new", "failed"]
_TROUBLE = ("no relay", "fenced", "held", "edited", "failed", "invalid")
_FAILING_SECONDS = 60.0
"""A relay that is still running has retried within this time."""


class LogStatus(Struct, frozen=True):
    name: str
    state: LogState
    events: int
    lag: Lag
    advice: list[str] = []
    stray_records: int = 0
    """The number of records in its topic that are not its events."""
    is_running: bool = False
    """Whether a process holds the lease of its relay."""


class ProjectionStatus(Struct, frozen=True):
    name: str
    state: ProjectionState
    lag: Lag | None = None
    """None without access to the store."""
    applied: int = 0
    quarantined: int = 0
    discarded: int = 0
    is_rebuilding: bool = False
    advice: list[str] = []
    reads: list[str] = []
    """The logs and foreign topics that it reads itself."""
    skipped: dict[str, int] = {}
    """Records of a foreign topic that its settings leave out, by reason."""
    unknown_fields: UnknownFields = {}
    tables: list[str] = []
    """The projections that it reads."""
    state_entries: int = 0
    """The size of its saved state. PostgreSQL estimates a large one."""
    check: checks.Check | None = None
    is_running: bool = False


class FlowStatus(Struct, frozen=True):
    """The status of a source, an ingested topic or a sink after its last step."""

    name: str
    state: FlowState
    events: int = 0
    lag: int | None = None
    advice: list[str] = []
    unknown_fields: UnknownFields = {}
    is_running: bool = False


class ProjectStatus(Struct, frozen=True):
    logs: list[LogStatus]
    projections: list[ProjectionStatus]
    sources: list[FlowStatus] = []
    sinks: list[FlowStatus] = []
    orphans: list[str] = []
    """The tables whose projection is gone."""

    @property
    def is_healthy(self) -> bool:
        parts: list[Sequence[LogStatus | ProjectionStatus | FlowStatus]]
        parts = [self.logs, self.projections, self.sources, self.sinks]
        if any(each.check and each.check.rows for each in self.projections):
            return False
        return not any(each.state in _TROUBLE for part in parts for each in part)


def status(project: ProjectContext) -> ProjectStatus:
    defined = definitions.load(project.root, project.settings)
    logs = project.store.logs() if project.has_store else []
    settings, outages = project.settings, list[Unavailable]()
    sources = [*settings.sources, *(n for n, each in settings.topics.items() if each.ingest_into)]
    reports = journal.reports(project.models.notes) if settings.sinks else {}
    reports |= journal.reports(notes_of(project)) if sources else {}
    return ProjectStatus(
        [_log(project, log) for log in logs],
        [_projection(project, defined, name, outages) for name in defined.names],
        [_source(project, name, reports.get(f"source {name}")) for name in sorted(sources)],
        [_sink(project, name, reports.get(f"sink {name}")) for name in sorted(settings.sinks)],
        orphans(project, defined),
    )


def _source(project: ProjectContext, name: str, report: journal.StepReport | None) -> FlowStatus:
    settings = project.settings.sources.get(name)
    job = f"source {name}" if settings else f"ingest {name}"
    if settings and settings.capture:
        from gapless.connectors.sources.wal import slot

        job = f"capture {slot.address(settings)}"
    is_running = bool(holders(notes_of(project), job))
    return replace(_flow(project, name, name, report), is_running=is_running)


def _sink(project: ProjectContext, name: str, report: journal.StepReport | None) -> FlowStatus:
    log = project.settings.sinks[name].log
    is_running = bool(holders(project.models.notes, f"sink {name}"))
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


def _log(project: ProjectContext, log: LogInfo) -> LogStatus:
    store = project.store
    progress_store = ProgressStore(store, log.name)
    progress = progress_store.load()
    lag = StoredLogInput(project, log.name).lag(progress.verified)
    events = sum(head.position for head in store.heads(log.name).values())
    is_running = bool(holders(store.notes, progress_store.job))
    state, advice = _relay_state(store, log, progress, lag, is_running)
    if strays := sum(each.count for each in progress.strays.values()):
        offsets = (f"partition {p} offset {s.last_offset}" for p, s in progress.strays.items())
        advice.append(
            f"The relay has passed over {counted(strays, 'stray record')} in its topic, most "
            f"recently at {', '.join(islice(offsets, 3))}. Find what else writes there."
        )
    if (erased := erasures.progress(store.notes, log.name)).finished < erased.last:
        advice.append(f"An erasure is unfinished. `gapless erase {log.name}` finishes it.")
    return LogStatus(log.name, state, events, lag, advice, strays, is_running)


def _relay_state(
    store: Store, log: LogInfo, progress: RelayProgress, lag: Lag, is_running: bool
) -> tuple[LogState, list[str]]:
    if log.fence:
        return "fenced", [log.fence]
    holds = [hold.reason for _, hold in sorted(progress.holds.items())]
    if is_running:
        return "held" if holds else "relaying" if lag.events else "relayed", holds
    job = ProgressStore(store, log.name).job
    trouble, age = journal.last_error(store.notes, job) or (None, 0.0)
    if trouble and age < _FAILING_SECONDS:
        return "failed", [trouble, *holds]
    if not lag.events:
        return "relayed", []
    return "held" if holds else "no relay", holds + [f"Its last error: {trouble}"] * bool(trouble)


def _projection(
    project: ProjectContext, defined: definitions.Definitions, name: str, outages: list[Unavailable]
) -> ProjectionStatus:
    if name in defined.bad:
        return ProjectionStatus(name, "invalid", advice=[str(defined.bad[name])])
    definition, models = defined.good[name], project.models
    while True:
        found = models.find_all([name, *definition.parents])
        try:
            return _table(project, definition, found, outages)
        except GaplessError:  # a rebuild drops the state that it replaces
            if name not in found or models.is_current(found[name]):
                raise


def _table(
    project: ProjectContext,
    definition: definitions.Definition,
    found: dict[str, Generation],
    outages: list[Unavailable],
) -> ProjectionStatus:
    name, models = definition.name, project.models
    live, lag = found.get(name), None
    inputs = [each.status(live, outages) for each in inputs_of(project, definition)]
    if len(lags := [each.lag for each in inputs if each.lag]) == len(inputs):
        lag = Lag(sum(each.events for each in lags), max((x.seconds for x in lags), default=0.0))
    counts = models.quarantine(live).counts() if live else {}
    waiting = counts.get(State.BAD, 0) + counts.get(State.PARKED, 0)
    state, advice = _state(definition, live, lag, models.paused())
    if refusal := not live and journal.last_error(models.notes, definition.subject):
        state, advice = "invalid", [refusal[0]]
    is_stale = live and not (definition.is_recomputed or is_in_step(definition, found))
    if is_stale and state in ("current", "behind", "following"):
        state, advice = "behind", ["It lacks changes of a table below it. `gapless run` fills it."]
    if live and unapplied_erasures(project, definition, live):
        state = "behind" if state in ("current", "following") else state
        advice.append("It has applied events that were erased since. `gapless run` fills it again.")
    if damage := live and models.damage(live):
        state, advice = "failed", [f"{damage} Run `gapless rebuild {name}`."]
    # Checked here too, since `status` is the first command after a restore.
    if live and (ahead := rewinds.first_ahead(project, live)):
        hold = Explainer("projections", name, ahead.log).rewound(ahead.partition, ahead.cursor)
        state, advice = "held", [ahead.damage or hold]
    for each in inputs:
        if each.hold and not definition.is_recomputed and state in ("current", "behind"):
            state, advice = "held", [each.hold]
        if each.failure and each.failure not in advice:
            state, advice = "failed" if state == "following" else state, [*advice, each.failure]
    if state == "behind":
        advice += [hold for each in inputs for hold in each.relay_holds]
    if waiting:
        advice.append(f"{counted(waiting, 'event')} set aside: `gapless quarantine list {name}`.")
    unknown = unknown_fields.in_cursors(project, live.cursors) if live else {}
    advice += unknown_fields.advice(unknown)
    if check := checks.of(project, name):
        advice += check.advice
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
        skipped=dict(sum((Counter(each.skipped) for each in inputs), Counter[str]())),
        unknown_fields=unknown,
        tables=list(definition.parents),
        state_entries=models.state_size(live) if live and not damage else 0,
        check=check,
        is_running=bool(holders(models.notes, f"projection {definition.group[0].name}")),
    )


def _state(
    definition: definitions.Definition, live: Generation | None, lag: Lag | None, paused: set[str]
) -> tuple[ProjectionState, list[str]]:
    name = definition.name
    if name in paused:
        return "paused", [f"`gapless resume {name}` lets it go on."]
    for other in (each.name for each in definition.group if each.name in paused):
        return "paused", [f"It commits together with {other}: `gapless resume {other}`."]
    if live is None:
        return "new", []
    if live.detachment:
        return "held", [live.detachment]
    if not definition.matches(live.fingerprint):
        if definition.widens(live.basis) and not live.failure:
            return "behind", ["Its log's schema was widened. `gapless run` fills it again."]
        below = ", or a table that it reads," * bool(definition.parents)
        what = "--edited" if len(definition.group) > 1 else name
        edited = f"Its definition or its log's schema{below} changed. Run `gapless rebuild {what}`."
        return "edited", [edited, *filter(None, [live.failure]), *live.holds]
    if live.failure:
        return "failed", [live.failure]
    if live.holds:
        return "held", live.holds
    return ("following" if lag is None else "behind" if lag.events else "current"), []
