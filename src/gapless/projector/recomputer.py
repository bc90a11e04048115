"""Updates a read model that has no incremental plan, by recomputing it from all its events."""

import logging
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from gapless.errors import GaplessError
from gapless.projector import staging
from gapless.projector.generation_start import check_fingerprint
from gapless.projector.inputs.kinds import input_named, inputs_of, pin
from gapless.projector.lost_rows import refuse_shrinking, save_if_lost
from gapless.projector.projector import Projected
from gapless.schema.decoding import PROBLEM
from gapless.schema.types import quote
from gapless.tables.context import ProjectContext
from gapless.tables.models import rewinds
from gapless.tables.models.cursor import Cursors
from gapless.tables.models.models import Generation, Role
from gapless.tables.projections.definitions import Definition
from gapless.tables.projections.plan import DistributedChanges, storable
from gapless.tables.spark import frames, session

_log = logging.getLogger(__name__)


class Recomputer:
    def __init__(
        self, project: ProjectContext, spark: SparkSession, definition: Definition, interval: float
    ) -> None:
        self._project, self._spark, self._definition = project, spark, definition
        self._interval, self._inputs = interval, inputs_of(project, definition)

    def close(self) -> None:
        pass

    def step(self, generation: Generation) -> Projected:
        check_fingerprint(self._definition, generation)
        project, models = self._project, self._project.models
        is_due = generation.age >= self._interval or not generation.cursors
        if not is_due or (cursors := pin(project, self._inputs)) == generation.cursors:
            return Projected(generation, has_more=False)
        if generation.role is Role.LIVE:
            rewinds.fence_if_ahead(project, generation)
        refuse_shrinking(project, self._definition, generation)
        with ExitStack() as stack:
            logs = stack.enter_context(logs_at(project, self._spark, self._definition, cursors))
            answer = storable(self._definition.plan.answer(logs))
            staged, rows = None, None
            if session.is_cluster():
                url, changes = project.models_url, DistributedChanges(answer)
                staged = stack.enter_context(staging.staged(models, url, generation.shape, changes))
            else:
                rows = answer.toArrow()
            if generation.role is Role.LIVE and (saved := save_if_lost(project, generation.name)):
                _log.warning("%s", saved)
            with models.committing(generation):
                models.hold_definition(generation)
                models.table(generation).clear()
                if staged:
                    staged.apply(models, generation)
                else:
                    models.table(generation).insert(rows)
                models.save_cursors(generation, cursors)
        return Projected(models.get(generation.name, generation.role), has_more=False)


@contextmanager
def logs_at(
    project: ProjectContext,
    spark: SparkSession,
    definition: Definition,
    cursors: Cursors,
    without: Collection[str] = (),
) -> Iterator[dict[str, DataFrame]]:
    """Yield each input's decoded events up to these cursors, except those with these ids."""
    left_out = pa.table({"id": pa.array(without, pa.string())})
    with session.translating(), ExitStack() as stack:
        logs = {}
        for log, decoder in definition.decoders.items():
            events = input_named(project, log).events(spark, cursors.get(log, {}))
            decoded = decoder.decode(frames.matching(events, left_out, "anti"))
            decoded = stack.enter_context(frames.pinned(decoded))
            bad = decoded.select("_partition", "_position", PROBLEM).dropna().orderBy("_position")
            for partition, position, problem in bad.limit(1).collect():
                raise GaplessError(
                    f"Event {partition}:{position} of {log} cannot be read. {problem} "
                    "Change the log's schema to fit it."
                )
            logs[log] = decoded.select(*map(quote, decoded.columns[:-1]))
        yield logs
