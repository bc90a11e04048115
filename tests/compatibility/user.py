"""What a user of the projects in a fixture's `servers` folder does, before and after an upgrade."""

import json
import sys
from contextlib import chdir
from datetime import UTC, datetime

from pyspark.sql import functions as F
from typer.testing import CliRunner

import gapless
from gapless.cli.main import application
from tests.compatibility import frozen


def day(number):
    return datetime(2024, 1, number, tzinfo=UTC)


def append(log, *entries):
    """Each entry is a day, which is the event's time and its id, a stream and an event."""
    return [
        log.append(stream, event, id=f"day-{number}", time=day(number))
        for number, stream, event in entries
    ]


def send(bootstrap, topic, *entries):
    """Each entry is a partition, a day, a key, and a JSON value or None for a tombstone."""
    records = [
        {
            "topic": topic,
            "partition": partition,
            "timestamp": int(day(number).timestamp()) * 1000,
            "key": key,
            "value": value and json.dumps(value),
        }
        for partition, number, key, value in entries
    ]
    frozen.produce(bootstrap, records)


def stream_visits(spark, bootstrap, topic, urls, checkpoint):
    """Counts a topic's records by page through a `SqlSink` on each database, repeats included."""

    def by_page(batch):
        page = F.get_json_object(F.col("value").cast("string"), "$.page").alias("page")
        return batch.groupBy(page).agg(F.count("*").alias("records"))

    def write(batch, batch_id):
        for sink in sinks:
            sink(batch, batch_id)

    sinks = [gapless.SqlSink(url, "streamed", by_page, key="page", add=["records"]) for url in urls]
    options = {"kafka.bootstrap.servers": bootstrap, "subscribe": topic}
    records = spark.readStream.format("kafka").options(**options, startingOffsets="earliest").load()
    writer = records.writeStream.foreachBatch(write).option("checkpointLocation", str(checkpoint))
    writer.trigger(availableNow=True).start().awaitTermination()


def command(project, *arguments, statuses=(0,)):
    with chdir(project.root):
        result = CliRunner().invoke(application(), arguments, catch_exceptions=False)
    assert result.exit_code in statuses, result.output
    return result.stdout


def load(log, stream, evolve):
    """A stream's state and version, and how many events `evolve` was given for them."""
    calls = []
    sys.setprofile(lambda frame, what, _: calls.append((frame.f_code, what)))
    try:
        state, version = log.load(stream, evolve, snapshot_after=100)
    finally:
        sys.setprofile(None)
    return state, version, calls.count((evolve.__code__, "call"))
