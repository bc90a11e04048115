"""Compares a topic with the store, event by event, on Spark."""

from collections.abc import Collection
from contextlib import closing

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.functions import expr

from gapless.kafka.failures import TopicMissing
from gapless.kafka.log_topic import LogTopic
from gapless.kafka.truncation import OffsetHistory, TopicLayout
from gapless.ops.audit.report import EXAMPLES, AuditFinding, EventPosition, TopicAudit
from gapless.store import identity
from gapless.store.relay.claim import check
from gapless.store.relay.progress import ProgressStore
from gapless.tables.context import ProjectContext
from gapless.tables.spark import frames, session

_FINDINGS = """
WITH copies AS (
    SELECT r.partition, r.position, r.stream, r.offset,
        s.position IS NOT NULL AS is_known,
        coalesce(r.hash = s.hash AND r.checksum = s.checksum, false) AS is_true
    FROM records r LEFT JOIN stored s ON r.partition = s.partition AND r.position = s.position
), sorted AS (
    -- The relay passes no record of a lost event, so what it has passed is a stray one.
    SELECT *, position IS NULL OR (NOT is_known AND offset <= passed) AS is_stray
    FROM copies LEFT JOIN relayed USING (partition)
), placed AS (
    SELECT partition, position, min(stream) AS stream, bool_or(is_known) AS is_known,
        count_if(is_true) AS copies, min(offset) FILTER (WHERE is_true) AS offset
    FROM sorted WHERE is_stray IS NOT TRUE GROUP BY partition, position
), ordered AS (
    SELECT *, position < max(position) FILTER (WHERE copies > 0)
        OVER (PARTITION BY partition ORDER BY offset ROWS UNBOUNDED PRECEDING) AS is_late
    FROM placed
), firsts AS (
    SELECT partition, min_by(position, offset) AS first FROM records
    WHERE position IS NOT NULL GROUP BY partition
), judged AS (
    SELECT partition, position, coalesce(s.stream, o.stream) AS stream, array_compact(array(
        CASE WHEN NOT is_known THEN 'unknown'
            WHEN copies = 0 THEN 'altered'
            WHEN copies IS NOT NULL THEN NULL
            WHEN position > verified THEN 'not yet relayed'
            WHEN position <= expired OR (has_expiry AND position < first) THEN 'expired'
            ELSE 'missing' END,
        CASE WHEN copies > 1 THEN 'repeated' END,
        CASE WHEN copies > 0 AND is_late THEN 'out of order' END)) AS kinds
    FROM stored s FULL JOIN ordered o USING (partition, position)
    LEFT JOIN firsts USING (partition) LEFT JOIN relayed USING (partition)
)
SELECT partition, position, stream, explode(kinds) AS kind FROM judged
UNION ALL
SELECT partition, 0, stream, 'foreign' FROM sorted WHERE is_stray
"""


def audit_topic(project: ProjectContext, spark: SparkSession, log: str) -> TopicAudit:
    store, name = project.store, project.settings.topic(log)
    # In this order, traffic cannot make a difference: what the relay had verified is within the
    # extent, and what is within the extent is below the heads.
    histories = ProgressStore(store, log).load().offset_histories
    known = identity.load(store.notes, log)
    with closing(LogTopic(project.kafka, name, known.id)) as topic:
        try:
            extent = topic.extent()
            if known.id and known.topic != topic.address():
                check(store, log, topic)
        except TopicMissing:
            extent = TopicLayout(name, "", {})
    heads = store.heads(log)
    own = identity.load(store.notes, log).id  # it has one before its first record is published
    is_current = f"epoch >= {store.log(log).epoch} OR position IS NULL"

    def read(partitions: Collection[int]) -> tuple[DataFrame, DataFrame]:
        offsets = {p: span for p, span in extent.offsets.items() if p in partitions}
        spans = [(p, range(1, head.position + 1)) for p, head in heads.items() if p in partitions]
        records = (
            frames.from_kafka(spark, project.kafka, name, offsets)
            .withColumn("position", expr(f"IF(identity IN ('', '{own}'), position, NULL)"))
            .where(is_current)
            .selectExpr(*frames.PLACE, f"{frames.EVENT_HASH} AS hash", "offset")
        )
        return records, frames.hashes_from_store(spark, project.store_url, log, spans)

    findings = {}
    with session.translating():
        if doubtful := _doubtful_partitions(*read({*heads, *extent.offsets})):
            relayed = [_relayed(p, history, extent) for p, history in histories.items()]
            findings = _findings(*read(doubtful), relayed)
    return TopicAudit(log, sum(head.position for head in heads.values()), findings)


def _findings(records: DataFrame, stored: DataFrame, relayed: list[str]) -> dict[str, AuditFinding]:
    spark = records.sparkSession
    with frames.pinned(records) as records, frames.pinned(stored) as stored:
        records.createOrReplaceTempView("records")
        stored.createOrReplaceTempView("stored")
        spark.sql(
            "CREATE OR REPLACE TEMP VIEW relayed "
            f"(partition, verified, passed, expired, has_expiry) AS VALUES {', '.join(relayed)}"
        )
        with frames.pinned(spark.sql(_FINDINGS)) as found:
            return _summarize(found)


def _doubtful_partitions(records: DataFrame, stored: DataFrame) -> list[int]:
    """Sums over every event show which partitions are flawless. Only the others need the joins."""

    def sums(events: DataFrame, is_in_order: str) -> set[tuple[int, ...]]:
        each = ("count(*)", "bit_xor(xxhash64(position, hash, checksum))", is_in_order)
        return set(map(tuple, events.groupBy("partition").agg(*map(expr, each)).collect()))

    is_in_order = "count(position) = count(*) AND min(offset - position) = max(offset - position)"
    return sorted(
        {partition for partition, *_ in sums(records, is_in_order) ^ sums(stored, "true")}
    )


def _relayed(partition: int, history: OffsetHistory, extent: TopicLayout) -> str:
    """Records below the log's start have expired only if it is still the same topic."""
    is_same = extent.may_be(history.topic_id)
    start = extent.offsets.get(partition, range(0)).start if is_same else 0
    expired = max((each.position for each in history.checkpoints if each.offset < start), default=0)
    passed = history.last.offset if is_same else -1
    return f"({partition}L, {history.last.position}L, {passed}L, {expired}L, {start > 0})"


def _summarize(found: DataFrame) -> dict[str, AuditFinding]:
    groups = found.groupBy("kind", "partition").agg({"position": "min", "*": "count"}).collect()
    findings = {}
    for kind in sorted({group.kind for group in groups}):
        parts = [group for group in groups if group.kind == kind]
        examples = found.where(found.kind == kind).drop("kind").orderBy("partition", "position")
        findings[kind] = AuditFinding(
            count=sum(part["count(1)"] for part in parts),
            first={part.partition: part["min(position)"] for part in parts},
            examples=[EventPosition(*row) for row in examples.limit(EXAMPLES).collect()],
        )
    return findings
