"""A foreign topic's committed records as a DataFrame, with the columns of `StoredEvent`."""

import json
from collections.abc import Mapping

from pyspark.sql import DataFrame, SparkSession

from gapless.kafka.java_client import READING, spark_options
from gapless.schema.records.transcoder import RECORD, TOMBSTONE
from gapless.tables.spark import frames

_KEY = "cast(key AS string)"
_STREAM = (
    f"CASE WHEN key IS NULL THEN '' WHEN is_valid_utf8({_KEY}) AND NOT contains({_KEY}, char(0)) "
    f"THEN {_KEY} ELSE concat('\\\\x', hex(key)) END"
)
"""`topic.key_text`, in Spark SQL."""


def from_kafka(
    spark: SparkSession, kafka: Mapping[str, str], topic: str, spans: Mapping[int, range]
) -> DataFrame:
    """A record's position is its offset plus one. Its id tells it from a later one put there."""
    spans = {partition: span for partition, span in spans.items() if span}
    if not spans:
        return frames.of(spark, [])
    options = {
        **READING,
        "kafkaConsumer.pollTimeoutMs": "10000",
        "fetchOffset.numRetries": "1",
        **spark_options(kafka),
        "kafka.isolation.level": "read_committed",
        "assign": json.dumps({topic: list(spans)}),
        "startingOffsets": json.dumps({topic: {p: span.start for p, span in spans.items()}}),
        "endingOffsets": json.dumps({topic: {p: span.stop for p, span in spans.items()}}),
        "failOnDataLoss": "true",
    }
    records = spark.read.format("kafka").options(**options).load()
    return records.selectExpr(
        "cast(partition AS bigint) AS partition",
        "offset + 1 AS position",
        f"{_STREAM} AS stream",
        "offset + 1 AS version",
        "concat_ws('-', partition, offset, hex(xxhash64(timestamp, key, value))) AS id",
        f"IF(value IS NULL, '{TOMBSTONE}', '{RECORD}') AS type",
        "'1.0' AS schema_version",
        "'application/octet-stream' AS content_type",
        "greatest(0L, unix_micros(timestamp)) AS time",
        "'' AS metadata",
        "coalesce(value, X'') AS payload",
        "true AS ends_append",
        "0L AS checksum",
    )


def is_too_old(since: Mapping[int, int | None]) -> str:
    """A test in Spark SQL, from each partition's earliest timestamp that counts."""
    tests = [f"partition = {p} AND time < {at}L" for p, at in since.items() if at is not None]
    return f"({' OR '.join(tests) or 'false'})"
