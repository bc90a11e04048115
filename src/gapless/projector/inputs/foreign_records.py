"""Reads a foreign topic's committed records as a DataFrame with the columns of `StoredEvent`."""

import json
from collections.abc import Mapping

from pyspark.sql import DataFrame, SparkSession

from gapless.kafka.foreign_offsets import ForeignOffset
from gapless.kafka.java_client import READING, spark_options
from gapless.schema.records.transcoder import RECORD, TOMBSTONE
from gapless.tables.spark import frames

_KEY = "cast(key AS string)"
_STREAM = (
    f"CASE WHEN key IS NULL THEN '' WHEN is_valid_utf8({_KEY}) AND NOT contains({_KEY}, char(0)) "
    f"THEN {_KEY} ELSE concat('\\\\x', hex(key)) END"
)
"""This is `foreign_topic.key_text` in Spark SQL."""


def from_kafka(
    spark: SparkSession, kafka: Mapping[str, str], topic: str, spans: Mapping[int, range]
) -> DataFrame:
    """A record's position is its offset plus one. Its id differs from a later record's there."""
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


def is_too_old(offsets: Mapping[int, ForeignOffset]) -> str:
    """Return a Spark SQL test for records before their partition's earliest accepted timestamp."""
    limited = {p: at.since for p, at in offsets.items() if at.since is not None}
    tests = [f"partition = {p} AND time < {since}L" for p, since in limited.items()]
    return f"({' OR '.join(tests) or 'false'})"


def is_skipped(tombstones: str) -> str:
    """Return a Spark SQL test for the tombstones that the topic's settings leave out."""
    return f"type = '{TOMBSTONE}'" if tombstones == "skip" else "false"
