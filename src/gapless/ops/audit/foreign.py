"""Finds out why a table over a foreign topic cannot be verified. Kafka has the only copy."""

from collections.abc import Iterator

from pyspark.sql import SparkSession

from gapless.projector.inputs.kinds import input_named, inputs_of
from gapless.schema.decoding import PROBLEM
from gapless.schema.types import quote
from gapless.tables.context import ProjectContext
from gapless.tables.models.models import Generation
from gapless.tables.projections.definitions import Definition, mentioned_in
from gapless.tables.projections.filters.deduplicated import Deduplicated
from gapless.tables.projections.sql.aggregates import digest
from gapless.tables.projections.sql.batch import BatchQuery
from gapless.tables.spark import session


def doubts(
    project: ProjectContext,
    spark: SparkSession,
    definition: Definition,
    live: Generation,
    listed: int,
) -> Iterator[str]:
    """Yield each reason why a correct table could differ from its inputs as they are now."""
    for each in inputs_of(project, definition):
        if doubt := each.audit_doubt(live.cursors.get(each.name, {}), has_quarantine=listed > 0):
            yield doubt
    plan = definition.plan
    is_deduplicated = isinstance(plan, Deduplicated) and not definition.is_recomputed
    if is_deduplicated and _has_unequal_duplicates(project, spark, definition, live):
        yield (
            f"The table differs from what {plan.logs[0]} holds, but the order of reading has "
            "decided which repeats count: some differ between partitions, or lie further apart "
            "than the window."
        )


def _has_unequal_duplicates(
    project: ProjectContext, spark: SparkSession, definition: Definition, live: Generation
) -> bool:
    """Return whether the query's result depends on which duplicate of some record was kept."""
    plan = definition.plan
    assert isinstance(plan, Deduplicated)
    uses = mentioned_in(plan.inner.sql) if isinstance(plan.inner, BatchQuery) else bool
    events = input_named(project, plan.topic).events(spark, live.cursors.get(plan.topic, {}))
    with session.translating():
        decoded = definition.decoders[plan.topic].decode(events)
        decoded.where(f"{PROBLEM} IS NULL").createOrReplaceTempView("_gapless_copies")
        seen = digest([plan.value, *map(quote, filter(uses, decoded.columns[:-1]))])
        unequal = spark.sql(
            f"SELECT 1 FROM _gapless_copies WHERE {plan.value} IS NOT NULL "
            f"GROUP BY {plan.value} "
            f"HAVING min(_partition) < max(_partition) AND min({seen}) < max({seen}) "
            f"OR unix_micros(max(_time)) - unix_micros(min(_time)) > {plan.window}L"
        )
        return not unequal.isEmpty()
