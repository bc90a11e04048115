"""A user's streaming job. Run by itself, it is killed just after its second commit."""

import itertools
import signal
import sys

from pyspark.sql import functions as F

import gapless


def stream(spark, bootstrap, topic, **options):
    given = {
        "kafka.bootstrap.servers": bootstrap,
        "subscribe": topic,
        "startingOffsets": "earliest",
    }
    quick = {"kafka.fetch.max.wait.ms": "10"}
    records = spark.readStream.format("kafka").options(**given | quick | options).load()
    schema = "id string, shop string, amount decimal(20,2), at timestamp, _deleted boolean"
    parsed = F.from_json(F.col("value").cast("string"), schema).alias("sale")
    return records.select("topic", "partition", "offset", parsed).select("*", "sale.*").drop("sale")


def run(frame, sink, checkpoint):
    writer = frame.writeStream.foreachBatch(sink).option("checkpointLocation", str(checkpoint))
    writer.trigger(availableNow=True).start().awaitTermination()


def totals(url):
    def by_shop(batch):
        return batch.groupBy("shop").agg(F.sum("amount").alias("total"), F.count("*").alias("n"))

    return gapless.SqlSink(url, "totals", by_shop, key="shop", add=["total", "n"])


if __name__ == "__main__":
    from gapless.tables.spark import session

    bootstrap, topic, url, checkpoint = sys.argv[1:]
    sink, calls = totals(url), itertools.count(1)

    def doomed(batch, batch_id):
        sink(batch, batch_id)
        if next(calls) == 2:
            signal.raise_signal(signal.SIGKILL)

    run(stream(session.start({}), bootstrap, topic, maxOffsetsPerTrigger=8), doomed, checkpoint)
