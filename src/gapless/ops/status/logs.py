"""The status of a log and its relay."""

from itertools import islice

from gapless.core import journal
from gapless.core.lease import holders
from gapless.errors import counted
from gapless.ops.status.report import LogState, LogStatus
from gapless.projector.inputs.base import Lag
from gapless.projector.inputs.logs import StoredLogInput
from gapless.store import LogInfo, Store, erasures
from gapless.store.relay.progress import ProgressStore, RelayProgress
from gapless.tables.context import ProjectContext

_FAILING_SECONDS = 60.0
"""A relay that is still running has retried within this time."""


def log_status(project: ProjectContext, log: LogInfo) -> LogStatus:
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
