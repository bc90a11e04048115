"""Applies the usual batch, in which every event is valid. It gives up at the first bad one."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import pyarrow as pa
from pyspark.sql import DataFrame

from gapless.errors import Rejected
from gapless.projector import staging
from gapless.projector.commit import AllChanges, Commit
from gapless.projector.group import blaming
from gapless.schema.decoding import PROBLEM
from gapless.tables.models.cursor import PartitionCursors
from gapless.tables.models.quarantine import State
from gapless.tables.models.state import RemoteState
from gapless.tables.operators.base import Rows
from gapless.tables.spark import session
from gapless.tables.spark.frames import Events

# To Spark the partition's id is unpredictable. So it computes this for every event, whatever the
# query filters out, and does not push it below the decoding, which would then run once more.
_GUARD = f"IF({PROBLEM} IS NULL, spark_partition_id(), raise_error('bad event')) AS _gapless_guard"
STAGED_EVENTS = 20_000
"""From this size on, a batch on a cluster stays on the executors."""


class CleanBatch:
    def __init__(self, commit: Commit, models_url: str) -> None:
        self._commit, self._url = commit, models_url
        listed = [
            (each, commit.models.quarantine(commit.generations[each.name], commit.log).counts())
            for each in commit.group.readers(commit.log)
        ]
        self.has_quarantine = any(states for _, states in listed)
        self.is_possible = not any(
            d.is_ordered or s is not State.BAD for d, of in listed for s in of
        )
        """Whether the quarantine cannot affect the batch. A bad event blocks only ordered ones."""

    def apply(
        self,
        decoded: Mapping[str, Events],
        count: int,
        after: PartitionCursors,
        is_proven: Callable[[], bool] = lambda: True,
    ) -> bool:
        """Return whether it has committed. `is_proven` is called once the events are read."""
        try:
            events = {name: _guarded(each) for name, each in decoded.items()}
            with session.translating(), self._changes(events, count) as changes:
                if is_verified := is_proven():
                    self._commit(changes, after)
                return is_verified
        except Rejected:
            return False

    @contextmanager
    def _changes(self, events: Mapping[str, Rows | DataFrame], count: int) -> Iterator[AllChanges]:
        commit, models = self._commit, self._commit.models
        first, *others = commit.group.members
        graph, generation = commit.group.graphs.of(first), commit.generations[first.name]
        # Staged state cannot be merged again after another process's commit.
        may_stage = count >= STAGED_EVENTS and not (others or (commit.share and graph.operators))
        if not (may_stage and graph.can_distribute and session.is_cluster()):
            yield commit.group.step(models, commit.generations, commit.log, events, commit.states)
            return
        state = RemoteState(self._url, generation.state_table)
        with (
            blaming(first.name),
            graph.distribute({commit.log: events[first.name]}, state) as spread,
            staging.staged(models, self._url, generation.shape, spread) as staged,
        ):
            yield {first.name: staged}


def _guarded(decoded: Events) -> Rows | DataFrame:
    if isinstance(decoded, pa.Table):
        if decoded[PROBLEM].null_count < decoded.num_rows:
            raise Rejected("A payload cannot be read.")
        return Rows.of(decoded.drop_columns(PROBLEM))
    guarded = decoded.selectExpr("*", _GUARD).where("_gapless_guard >= 0")
    return guarded.drop(PROBLEM, "_gapless_guard")
