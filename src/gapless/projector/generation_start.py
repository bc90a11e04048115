"""Creates a generation, and checks that it still matches its definition."""

from pyspark.sql import SparkSession
from pyspark.sql.pandas.types import to_arrow_schema

from gapless.core.database import connect
from gapless.errors import GaplessError
from gapless.schema.decoding import PROBLEM
from gapless.tables.context import ProjectContext
from gapless.tables.models import generations
from gapless.tables.models.models import Generation, Models, Role
from gapless.tables.models.shape import Column, Shape
from gapless.tables.projections.definitions import Definition
from gapless.tables.projections.plan import Changes, storable
from gapless.tables.spark import frames, session


def begin(
    project: ProjectContext, spark: SparkSession, definition: Definition, role: Role
) -> Generation:
    """Create a generation that has applied no event, once Spark has accepted the query."""
    shape, first = outline(project, spark, definition)
    return generations.begin(
        project.models, definition.name, role, definition.fingerprint, shape, first
    )


def outline(
    project: ProjectContext, spark: SparkSession, definition: Definition
) -> tuple[Shape, Changes]:
    plan = definition.plan
    with session.translating():
        nothing = {
            log: decoder.decode(frames.of(spark, [])).drop(PROBLEM)
            for log, decoder in definition.decoders.items()
        }
        answer = plan.answer(nothing)
        key = None if definition.is_recomputed else plan.key
        shape = Shape(tuple(Column(*column) for column in answer.dtypes), key)
        shape.check(connect(project.models_url).dialect, definition.settings.indexes)
        if key == ():
            return shape, plan.step(nothing[plan.logs[0]], lambda _: {})
        schema = to_arrow_schema(storable(answer).schema, timezone="UTC")
        return shape, Changes(schema.empty_table())


def adopt(models: Models, definition: Definition) -> Generation | None:
    """Return the live generation, after updating a fingerprint that an earlier release made."""
    live = models.find(definition.name)
    if live and live.fingerprint != definition.fingerprint and definition.matches(live.fingerprint):
        generations.replace_fingerprint(
            models, live.name, definition.former, definition.fingerprint
        )
        return models.find(definition.name)
    return live


class Edited(GaplessError):
    pass


def check_fingerprint(definition: Definition, generation: Generation) -> None:
    if not definition.matches(generation.fingerprint):
        raise Edited(
            "Its definition or its log's schema has changed since its table was filled. "
            f"Run `gapless rebuild {definition.name}`."
        )
