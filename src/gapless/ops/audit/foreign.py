"""Finds out why a table over a foreign topic cannot be verified. Kafka has the only copy."""

from collections.abc import Iterator

from pyspark.sql import SparkSession

from gapless.projector.inputs.kinds import input_named, inputs_of
from gapless.schema.decoding import PROBLEM
from gapless.schema.types import quote
from gapless.tables.changes import digest
from gapless.tables.context import ProjectContext
from gapless.tables.models.models import Generation
from gapless.tables.projections.definitions import Definition, mentioned_in
from gapless.tables.projections.sql.planner import SqlPlan
from gapless.tables.projections.views import View
from gapless.tables.spark import session


def doubts(
    project: ProjectContext,
    spark: SparkSession,
    definition: Definition,
    live: Generation,
    listed: int,
) -> Iterator[str]:
    """Yield each reason why a correct table could differ from its inputs as they are now."""
    for each in (
        i
        for i in inputs_of(project, definition)
        if definition.is_recomputed or i.name in definition.decoders
    ):
        if doubt := each.audit_doubt(live.cursors.get(each.name, {}), has_quarantine=listed > 0):
            yield doubt
    for view in () if definition.is_recomputed else definition.plan.views:
        if view.dedupe and _has_unequal_duplicates(project, spark, definition, view, live):
            yield (
                f"The table differs from what {view.source} holds, but the order of reading has "
                "decided which repeats count: some differ between partitions, or lie further apart "
                "than the window."
            )


def _has_unequal_duplicates(
    project: ProjectContext,
    spark: SparkSession,
    definition: Definition,
    view: View,
    live: Generation,
) -> bool:
    """Return whether the query's result depends on which duplicate of some record was kept."""
    assert view.dedupe
    plan, topic, value = definition.plan, view.source, view.dedupe.value()
    uses = mentioned_in(plan.text) if isinstance(plan, SqlPlan) and not view.is_latest else bool
    events = input_named(project, topic).events(spark, live.cursors.get(topic, {}))
    with session.translating():
        decoded = definition.decoders[topic].decode(events)
        decoded.where(f"{PROBLEM} IS NULL").createOrReplaceTempView("_gapless_copies")
        seen = digest([value, *map(quote, filter(uses, decoded.columns[:-1]))])
        unequal = spark.sql(
            f"SELECT 1 FROM _gapless_copies WHERE {value} IS NOT NULL GROUP BY {value} "
            f"HAVING min(_partition) < max(_partition) AND min({seen}) < max({seen}) "
            f"OR unix_micros(max(_time)) - unix_micros(min(_time)) > {view.dedupe.window}L"
        )
        return not unequal.isEmpty()
