"""Reads a foreign topic's committed records as a DataFrame with the columns of `StoredEvent`."""

import json
from collections.abc import Mapping

from pyspark.sql import DataFrame, SparkSession

from gapless.core.settings.foreign import TopicSettings
from gapless.kafka.foreign_offsets import ForeignOffset
from gapless.kafka.java_client import READING, spark_options
from gapless.schema.records.transcoder import IN_HEADER, KEY_HEADER, RECORD, TOMBSTONE, VALUE_HEADER
from gapless.schema.records.unwrapping import Unwrapper
from gapless.tables.spark import frames


def from_kafka(
    spark: SparkSession,
    kafka: Mapping[str, str],
    topic: str,
    spans: Mapping[int, range],
    settings: TopicSettings,
) -> DataFrame:
    """A record's position is its offset plus one. Its id differs from a later record's there.

    The metadata has its key and its headers, if the settings make use of them.
    """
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
    if settings.needs_registry or settings.keys_need_registry or settings.headers_column:
        options["includeHeaders"] = "true"
    value = _with_schema_id("value", VALUE_HEADER) if settings.needs_registry else "value"
    records = spark.read.format("kafka").options(**options).load()
    return records.selectExpr(
        "cast(partition AS bigint) AS partition",
        "offset + 1 AS position",
        f"coalesce({_text('key')}, '') AS stream",
        "offset + 1 AS version",
        "concat_ws('-', partition, offset, hex(xxhash64(timestamp, key, value))) AS id",
        f"IF(value IS NULL, '{TOMBSTONE}', '{RECORD}') AS type",
        "'1.0' AS schema_version",
        "'application/octet-stream' AS content_type",
        "greatest(0L, unix_micros(timestamp)) AS time",
        f"{_metadata(settings)} AS metadata",
        f"coalesce({value}, X'') AS payload",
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


def _metadata(settings: TopicSettings) -> str:
    if Unwrapper(settings).is_plain:
        return "''"
    key = _with_schema_id("key", KEY_HEADER) if settings.keys_need_registry else "key"
    headers = f", 'headers', transform(headers, h -> array(h.key, {_text('h.value')}))"
    return f"to_json(named_struct('key', hex({key}){headers * bool(settings.headers_column)}))"


def _with_schema_id(data: str, header: str) -> str:
    """This is `transcoder.with_schema_id` in Spark SQL."""
    named = f"get(filter(headers, h -> h.key = '{header}'), 0).value"
    return f"coalesce(concat(X'{IN_HEADER.hex()}', {named}, {data}), {data})"


def _text(data: str) -> str:
    """This is `transcoder.key_text` in Spark SQL, but null for null."""
    text = f"cast({data} AS string)"
    is_text = f"is_valid_utf8({text}) AND NOT contains({text}, char(0))"
    return f"IF({is_text}, {text}, concat('\\\\x', hex({data})))"
