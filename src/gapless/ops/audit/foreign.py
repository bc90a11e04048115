"""What a table over a foreign topic cannot be held to. The topic is the only record there is."""

from collections.abc import Iterator

from pyspark.sql import SparkSession

from gapless.projector.inputs.foreign_history import open_topic, passed
from gapless.schema.decoding import PROBLEM
from gapless.schema.types import quote
from gapless.tables.context import ProjectContext
from gapless.tables.models.cursor import places_of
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
    """Each way in which a right table could differ from the topic as it is now."""
    for name in sorted(live.cursors.keys() & project.settings.topics.keys()):
        with open_topic(project, name) as topic:
            layout = topic.layout()
        places = places_of(live.cursors[name])
        is_level = all(
            p in places and places[p].offset >= s.stop for p, s in layout.offsets.items()
        )
        is_by_key = project.settings.topics[name].tombstones == "delete"
        if layout.is_compacted and not (is_by_key and is_level and not listed):
            fix = " Audit it when it has caught up, with an empty quarantine." * is_by_key
            yield (
                f"The table differs from what {layout.name} holds, but compaction may have dropped "
                f"records that it has applied.{fix}"
            )
    plan = definition.plan
    is_deduplicated = isinstance(plan, Deduplicated) and not definition.is_recomputed
    if is_deduplicated and _has_rivals(project, spark, definition, live):
        yield (
            f"The table differs from what {plan.logs[0]} holds, but the order of reading has "
            "decided which repeats count: some differ between partitions, or lie further apart "
            "than the window."
        )


def _has_rivals(
    project: ProjectContext, spark: SparkSession, definition: Definition, live: Generation
) -> bool:
    """Whether the query could tell which copy of some record was kept."""
    plan = definition.plan
    assert isinstance(plan, Deduplicated)
    uses = mentioned_in(plan.inner.sql) if isinstance(plan.inner, BatchQuery) else bool
    events = passed(project, spark, plan.topic, live.cursors.get(plan.topic, {}))
    with session.translating():
        decoded = definition.decoders[plan.topic].decode(events)
        decoded.where(f"{PROBLEM} IS NULL").createOrReplaceTempView("_gapless_copies")
        seen = digest([plan.value, *map(quote, filter(uses, decoded.columns[:-1]))])
        rivals = spark.sql(
            f"SELECT 1 FROM _gapless_copies WHERE {plan.value} IS NOT NULL "
            f"GROUP BY {plan.value} "
            f"HAVING min(_partition) < max(_partition) AND min({seen}) < max({seen}) "
            f"OR unix_micros(max(_time)) - unix_micros(min(_time)) > {plan.window}L"
        )
        return not rivals.isEmpty()
