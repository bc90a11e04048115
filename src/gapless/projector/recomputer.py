"""Updates a read model that has no incremental plan, by recomputing it from all its events."""

import logging
from contextlib import ExitStack

from pyspark.sql import SparkSession

from gapless.projector import staging
from gapless.projector.answers import Recomputation
from gapless.projector.generation_start import check_fingerprint
from gapless.projector.group import Generations
from gapless.projector.inputs.kinds import inputs_of, pin
from gapless.projector.log_projector import Projected
from gapless.projector.lost_rows import refuse_shrinking, save_if_lost
from gapless.tables.changes import DistributedChanges, storable
from gapless.tables.context import ProjectContext
from gapless.tables.models import rewinds
from gapless.tables.models.models import Role
from gapless.tables.projections.definitions import Definition
from gapless.tables.spark import session

_log = logging.getLogger(__name__)


class Recomputer:
    def __init__(
        self, project: ProjectContext, spark: SparkSession, definition: Definition, interval: float
    ) -> None:
        self._project, self._spark, self._definition = project, spark, definition
        self._interval, self._inputs = interval, inputs_of(project, definition)

    def close(self) -> None:
        pass

    def step(self, generations: Generations) -> Projected:
        check_fingerprint(self._definition, generation := generations[self._definition.name])
        project, models = self._project, self._project.models
        if generation.age < self._interval and generation.cursors:
            return Projected(generations, has_more=False)
        cursors, recomputation = pin(project, self._inputs), Recomputation(models, self._definition)
        if (cursors, recomputation.layout) == (generation.cursors, generation.layout):
            return Projected(generations, has_more=False)
        if generation.role is Role.LIVE:
            rewinds.fence_if_ahead(project, generation)
        refuse_shrinking(project, self._definition, generation)
        with ExitStack() as stack:
            answer = storable(
                stack.enter_context(recomputation.answer(project, self._spark, cursors))
            )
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
                models.save_layout(generation, recomputation.layout)
        return Projected(models.get_all([generation.name], generation.role), has_more=False)
