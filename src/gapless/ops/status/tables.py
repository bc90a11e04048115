"""The status of a projection, and the advice that goes with it."""

from collections import Counter

from gapless.core import jobs, journal
from gapless.core.lease import holders
from gapless.errors import GaplessError, Unavailable, counted
from gapless.ops import checks, unknown_fields
from gapless.ops.status.report import (
    ProjectionState,
    ProjectionStatus,
)
from gapless.projector.alignment import is_in_step
from gapless.projector.holds import Explainer
from gapless.projector.inputs.base import Lag
from gapless.projector.inputs.kinds import inputs_of, unapplied_erasures
from gapless.tables.context import ProjectContext
from gapless.tables.models import rewinds
from gapless.tables.models.models import Generation, Role
from gapless.tables.models.quarantine import State
from gapless.tables.projections import definitions


def projection_status(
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
        is_running=bool(holders(models.notes, jobs.projection(definition.group[0].name))),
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
