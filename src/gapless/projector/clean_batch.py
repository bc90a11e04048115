"""Applies the usual batch, in which every event is valid. It gives up at the first bad one."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from pyspark.sql import DataFrame

from gapless.errors import Rejected
from gapless.projector import staging
from gapless.projector.commit import Commit
from gapless.schema.decoding import PROBLEM
from gapless.tables.models.cursor import Cursor
from gapless.tables.models.quarantine import State
from gapless.tables.projections.definitions import Definition
from gapless.tables.projections.plan import Changes, Distributable
from gapless.tables.spark import frames, session

# To Spark the partition's id is unpredictable. So it computes this for every event, whatever the
# query filters out, and does not push it below the decoding, which would then run once more.
_GUARD = f"IF({PROBLEM} IS NULL, spark_partition_id(), raise_error('bad event')) AS _gapless_guard"
STAGED_EVENTS = 20_000
"""From this size on, a batch on a cluster is written by the executors."""


class CleanBatch:
    def __init__(self, definition: Definition, commit: Commit, models_url: str) -> None:
        self._definition, self._commit, self._url = definition, commit, models_url
        states = commit.models.quarantine(commit.generation).counts()
        self.has_quarantine = bool(states)
        self.is_possible = not any(definition.is_ordered or s is not State.BAD for s in states)
        """Whether the quarantine cannot affect the batch. A bad event blocks only ordered ones."""

    def apply(
        self,
        decoded: DataFrame,
        count: int,
        after: Mapping[int, Cursor],
        is_proven: Callable[[], bool] = lambda: True,
    ) -> bool:
        """Return whether it has committed. `is_proven` is called once the events are read."""
        try:
            with session.translating(), self._changes(_guarded(decoded), count) as changes:
                if is_verified := is_proven():
                    self._commit(changes, after)
                return is_verified
        except Rejected:
            return False

    @contextmanager
    def _changes(self, events: DataFrame, count: int) -> Iterator[Changes | staging.Staged]:
        plan, commit = self._definition.plan, self._commit
        # Staged state cannot be merged again after another process's commit.
        may_stage = count >= STAGED_EVENTS and not (commit.share and plan.key is not None)
        if not isinstance(plan, Distributable):
            with frames.pinned(events, eager=True) as fixed:
                yield plan.step(fixed, commit.look_up_state)
        elif may_stage and session.is_cluster():
            look_up_state = staging.look_up_state_anywhere(self._url, commit.generation)
            with (
                plan.distribute(events, look_up_state) as spread,
                staging.staged(commit.models, self._url, commit.generation.shape, spread) as staged,
            ):
                yield staged
        else:
            yield plan.step(events, commit.look_up_state)


def _guarded(decoded: DataFrame) -> DataFrame:
    guarded = decoded.selectExpr("*", _GUARD).where("_gapless_guard >= 0")
    return guarded.drop(PROBLEM, "_gapless_guard")
