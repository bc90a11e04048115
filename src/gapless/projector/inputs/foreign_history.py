"""What a foreign topic can still give of all that a read model has applied."""

import time
from collections.abc import Iterator, Mapping
from contextlib import closing

from msgspec.structs import replace
from pyspark.sql import DataFrame, SparkSession

from gapless.errors import GaplessError
from gapless.kafka.foreign_follower import Follower, losses
from gapless.kafka.foreign_offsets import find_shrinkage
from gapless.kafka.foreign_topic import ForeignTopic
from gapless.projector.inputs import foreign_records
from gapless.schema.records.transcoder import TOMBSTONE
from gapless.tables.context import ProjectContext
from gapless.tables.models.cursor import Cursor, Cursors, places_of
from gapless.tables.models.models import Generation, Role
from gapless.tables.projections.definitions import Definition
from gapless.tables.projections.filters import repeats


def open_topic(project: ProjectContext, name: str) -> "closing[ForeignTopic]":
    return closing(ForeignTopic(project.kafka, project.settings.topic(name)))


def shrinkage(project: ProjectContext, cursors: Cursors, *, by_key: bool = False) -> Iterator[str]:
    """Each reason why reading the topics again could give less than these cursors have passed.

    With `by_key`, compaction is no reason in any topic.
    """
    for name in sorted(cursors.keys() & project.settings.topics.keys()):
        places = places_of(cursors[name])
        is_keyed = by_key or project.settings.topics[name].tombstones == "delete"
        with open_topic(project, name) as topic:
            layout = topic.layout()
            applied = {p: at for p, at in places.items() if at.offset > at.origin or at.has_lost}
            lost = losses(topic, layout, applied)
        for partition, place in applied.items():
            if loss := lost.get(partition):
                yield loss.cause
            elif cause := find_shrinkage(place, partition, layout, by_key=is_keyed):
                yield cause


def refuse_shrinking(project: ProjectContext, definition: Definition, live: Generation) -> None:
    is_waived = definition.is_recomputed and definition.settings.start == "earliest"
    if is_waived or live.role is not Role.LIVE:
        return
    cursors = {log: each for log, each in live.cursors.items() if log in definition.decoders}
    for cause in shrinkage(project, cursors):
        always = f', or always with start = "earliest" in [projections.{live.name}]'
        always *= definition.is_recomputed
        raise GaplessError(
            f"{live.name} would lose rows if it were filled anew, so it stays as it is. {cause} "
            f"Fill it from what the topic holds now with `gapless rebuild {live.name} "
            f"--accept-loss`{always}. To keep all records from now on, ingest the topic into a log."
        )


def pin(project: ProjectContext, name: str) -> dict[int, Cursor]:
    """Cursors that have passed all that the topic holds now. They change only when it does."""
    with open_topic(project, name) as topic:
        follower = Follower(topic, project.settings.topics[name].max_age)
        plan = follower.plan(dict.fromkeys(topic.layout().offsets), 2**62)
        places = follower.after(plan, {}, {})
    return {p: Cursor.at(replace(at, safe_at=0.0, level_at=0.0)) for p, at in places.items()}


def passed(
    project: ProjectContext, spark: SparkSession, name: str, cursors: Mapping[int, Cursor]
) -> DataFrame:
    """The records that these cursors have passed, less those that the topic's settings skip."""
    places = places_of(cursors)
    spans = {partition: range(at.origin, at.offset) for partition, at in places.items()}
    found = foreign_records.from_kafka(spark, project.kafka, project.settings.topic(name), spans)
    if project.settings.topics[name].tombstones == "skip":
        found = found.where(f"type != '{TOMBSTONE}'")
    return found.where(
        f"NOT {foreign_records.is_too_old({p: at.since for p, at in places.items()})}"
    )


def forget_repeats(project: ProjectContext, generation: Generation) -> None:
    """Drop the saved values that have left the window. No round depends on when this happens."""
    for name, cursors in generation.cursors.items():
        topic, places = project.settings.topics.get(name), places_of(cursors).values()
        if topic and topic.dedupe_by and all(len(places) >= at.partitions for at in places):
            window, now = int(topic.dedupe_window * 1e6), int(time.time() * 1e6)
            project.models.database.execute(
                f"DELETE FROM {generation.state_table} WHERE key LIKE $1 AND state < $2",
                *(f"{repeats.SEEN}%", repeats.spelled(repeats.horizon(places, window, now))),
            )
