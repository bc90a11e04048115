"""What a team would write by hand on Structured Streaming, as Spark's and pgjdbc's docs advise."""

import os
from pathlib import Path
from uuid import uuid4

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.streaming import DataStreamWriter

from benchmarks.stage import LOG, PAYLOAD, TABLE, TOTALS, query
from gapless.tables.spark import session

_UPSERT = """INSERT INTO totals SELECT * FROM staged
ON CONFLICT (account) DO UPDATE SET total = excluded.total, payments = excluded.payments"""


def spark(*, tuned: bool) -> SparkSession:
    """In the same JVM as Gapless, so that neither is warmer."""
    own = session.start({})
    own.conf.set("spark.sql.adaptive.enabled", "true")
    own.conf.set("spark.sql.shuffle.partitions", os.cpu_count() if tuned else 200)
    return own


def payments(
    bootstrap: str, topic: str, *, tuned: bool = True, streaming: bool = True
) -> DataFrame:
    own = spark(tuned=tuned)
    options = {"kafka.bootstrap.servers": bootstrap, "subscribe": topic}
    if tuned:  # as Gapless sets its own consumers
        options |= {"kafka.max.poll.records": "10000", "kafka.receive.buffer.bytes": "-1"}
        options |= {"kafka.fetch.max.wait.ms": "10"}
    reader = (own.readStream if streaming else own.read).format("kafka").options(**options)
    records = reader.option("startingOffsets", "earliest").load()
    return records.selectExpr(f"from_json(string(value), '{PAYLOAD}') AS p").select("p.*")


def totals(events: DataFrame) -> DataFrame:
    events.createOrReplaceTempView(LOG)
    return events.sparkSession.sql(TOTALS)


def into_rows(events: DataFrame, url: str, folder: Path) -> DataStreamWriter:
    query(url, f"CREATE TABLE rows {TABLE}")
    writer = events.writeStream.foreachBatch(lambda batch, _: _append(batch, url, "rows"))
    return writer.option("checkpointLocation", str(folder / uuid4().hex))


def into_totals(events: DataFrame, url: str, folder: Path) -> DataStreamWriter:
    query(url, "CREATE TABLE totals (account text PRIMARY KEY, total bigint, payments bigint)")
    query(url, "CREATE UNLOGGED TABLE staged (LIKE totals)")

    def upsert(batch: DataFrame, _: int) -> None:
        _append(batch, url, "staged")
        query(url, f"{_UPSERT}; TRUNCATE staged")

    writer = totals(events).writeStream.outputMode("update").foreachBatch(upsert)
    return writer.option("checkpointLocation", str(folder / uuid4().hex))


def _append(batch: DataFrame, url: str, table: str) -> None:
    options = {"user": "postgres", "batchsize": "10000", "reWriteBatchedInserts": "true"}
    batch.write.jdbc(f"jdbc:{url.replace('postgres@', '')}", table, "append", options)
