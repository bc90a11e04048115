"""The one way to follow a log by its name, whether it is Gapless's own or a foreign topic."""

from collections.abc import Callable

from pyspark.sql import SparkSession

from gapless.core.settings import ProjectionSettings
from gapless.projector.inputs.foreign_reader import ForeignReader
from gapless.projector.inputs.kafka_reader import BackfillingReader, KafkaReader
from gapless.projector.inputs.reader import Reader
from gapless.tables.context import ProjectContext


def follow(
    project: ProjectContext,
    spark: SparkSession,
    log: str,
    settings: ProjectionSettings,
    relay_is_away: Callable[[], bool] = lambda: False,
    *,
    applies_deletes: bool = False,
) -> Reader:
    """A caller that `applies_deletes` is stopped where a tombstone may have expired unread."""
    if log in project.settings.topics:
        return ForeignReader(project, spark, log, settings, applies_deletes=applies_deletes)
    if project.has_store:
        return BackfillingReader(project, spark, log, settings, relay_is_away)
    return KafkaReader(project, spark, log, settings)
