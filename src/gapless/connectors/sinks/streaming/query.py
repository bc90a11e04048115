"""What the running query reads in this batch.

`foreachBatch` is told no offsets, and a batch's rows cannot tell a filtered record from one that
Spark never read. So this asks the query's plan, which ties it to the pinned version of Spark.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from gapless.errors import InvalidInput

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_KAFKA = "org.apache.spark.sql.kafka010.KafkaMicroBatchStream"
_SCAN = "StreamingDataSourceV2ScanRelation"
_STATEFUL = {
    "Aggregate": "an aggregation",
    "Deduplicate": "dropDuplicates",
    "Distinct": "distinct",
    "GlobalLimit": "a limit",
    "WithState": "a stateful function",
}


@dataclass(frozen=True)
class StreamingSource:
    """One topic's part of a batch."""

    topic: str
    starts: dict[int, int]
    """It lacks a partition that is new in this batch, which Spark reads from its start."""
    ends: dict[int, int]
    servers: str = field(compare=False)
    is_secured: bool = field(compare=False)


def sources(spark: SparkSession) -> list[StreamingSource]:
    """Each topic's offsets in the batch. Call it on the thread that runs the batch."""
    found: dict[str, StreamingSource] = {}
    for node in _streaming(_plan(spark)):
        _refuse_state(node)
        for source in _sources(node) if node.children().isEmpty() else ():
            if found.setdefault(source.topic, source) != source:
                raise InvalidInput(
                    f"The query reads topic {source.topic} twice, at different offsets. Load it "
                    "once, and use that DataFrame in both places."
                )
    return list(found.values())


def _plan(spark: Any) -> Any:
    if not hasattr(spark, "_jsparkSession"):
        raise InvalidInput("SqlSink cannot see a query through Spark Connect. Use spark-submit.")
    if not (id := spark.sparkContext.getLocalProperty("sql.streaming.queryId")):
        raise InvalidInput(
            "SqlSink was called outside a streaming query. Pass it to writeStream.foreachBatch, "
            "or call it on the thread of the function that you pass."
        )
    running = spark._jsparkSession.sharedState().activeStreamingQueries()
    return running.get(spark._jvm.java.util.UUID.fromString(id)).lastExecution().analyzed()


def _streaming(node: Any) -> Iterator[Any]:
    if node.isStreaming():
        yield node
    for child in _children(node):
        yield from _streaming(child)


def _children(node: Any) -> list[Any]:
    children = node.children()
    return [children.apply(index) for index in range(children.size())]


def _refuse_state(node: Any) -> None:
    """State lives in the checkpoint, and makes a row depend on more than its own record."""
    name = node.nodeName()
    what = next((text for part, text in _STATEFUL.items() if part in name), None)
    if name == "Join" and all(child.isStreaming() for child in _children(node)):
        what = "a join of two streams"
    if what:
        raise InvalidInput(
            f"The query has {what} before the sink, whose state would be lost with the "
            "checkpoint. Move it into `rows`, with `key` and `add` for totals, or use `dedupe_by`."
        )


def _sources(leaf: Any) -> list[StreamingSource]:
    if leaf.nodeName() == "LocalRelation":  # Spark's stand-in for a source with nothing new
        return []
    if leaf.nodeName() != _SCAN or leaf.stream().getClass().getName() != _KAFKA:
        raise InvalidInput(
            "The query reads a stream that is not Kafka, whose records have no offsets to go by. "
            'Read with format("kafka") alone.'
        )
    options = leaf.relation().options()
    servers = options.get("kafka.bootstrap.servers")
    is_secured = (options.get("kafka.security.protocol") or "plaintext").lower() != "plaintext"
    starts, ends = _offsets(leaf.startOffset()), _offsets(leaf.endOffset())
    return [
        StreamingSource(topic, starts.get(topic, {}), ends[topic], servers, is_secured)
        for topic in ends
    ]


def _offsets(option: Any) -> dict[str, dict[int, int]]:
    topics = json.loads(option.get().json())
    return {topic: {int(p): at for p, at in offsets.items()} for topic, offsets in topics.items()}
