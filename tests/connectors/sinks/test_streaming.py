"""A user's own Structured Streaming query, with `SqlSink` as its `foreachBatch`."""

import itertools
import random
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import psycopg
import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource
from msgspec.structs import replace
from pyspark.errors import StreamingQueryException
from pyspark.sql import functions as F

from gapless import SqlSink
from gapless.connectors.sinks.streaming.query import StreamingSource
from gapless.connectors.sinks.streaming.survey import compare_offsets
from gapless.errors import GaplessError, InvalidInput
from gapless.kafka.topic import Topic
from tests.connectors.sinks import job
from tests.servers import eventually


def sql(url, statement):
    if url.startswith("sqlite"):
        connection = sqlite3.connect(url.removeprefix("sqlite:///"), isolation_level=None)
    else:
        connection = psycopg.connect(url, autocommit=True)
    with closing(connection):
        if url.startswith("sqlite"):
            connection.create_collation("decimal", lambda a, b: int(Decimal(a).compare(Decimal(b))))
        cursor = connection.execute(statement)
        return Counter(cursor.fetchall()) if cursor.description else None


def sales(numbers):
    shops = ("north", "", None)
    return [{"id": f"s{n}", "shop": shops[n % 3], "amount": f"{10**16 + n}.01"} for n in numbers]


def ids(*numbers):
    return Counter((f"s{n}",) for n in itertools.chain(*numbers))


def totals_in(url):
    return {shop: (Decimal(total), n) for shop, total, n in sql(url, "SELECT * FROM totals")}


def totals_of(sent):
    groups = {
        s["shop"]: [Decimal(e["amount"]) for e in sent if e["shop"] == s["shop"]] for s in sent
    }
    return {shop: (sum(amounts), len(amounts)) for shop, amounts in groups.items()}


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{tmp_path}/shop.db"


@pytest.fixture
def stream(spark, feed):
    """In a session with Spark's looser settings and another zone, as a user's may be."""
    own = spark.newSession()
    own.conf.set("spark.sql.ansi.enabled", "false")
    own.conf.set("spark.sql.session.timeZone", "Asia/Tokyo")
    return lambda **options: job.stream(own, feed.bootstrap, feed.name, **options)


@pytest.fixture
def afresh(tmp_path):
    """Runs a query to the topic's end, as after its checkpoint was deleted."""
    numbers = itertools.count()
    return lambda frame, sink: job.run(frame, sink, tmp_path / f"checkpoint-{next(numbers)}")


def test_totals_survive_a_kill_after_the_commit_and_a_deleted_checkpoint(
    feed, stream, postgres, tmp_path
):
    url, checkpoint, sent = postgres.new_database(), tmp_path / "checkpoint", sales(range(24))
    feed.send(0, sent[:12])
    feed.send(1, sent[12:])
    command = [sys.executable, job.__file__, feed.bootstrap, feed.name, url, checkpoint]
    killed = subprocess.run(command, capture_output=True, text=True, check=False)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    assert totals_in(url) == totals_of(sent[:8] + sent[12:20])
    assert (checkpoint / "offsets" / "1").exists() and not (checkpoint / "commits" / "1").exists()

    job.run(stream(), job.totals(url), checkpoint)
    assert totals_in(url) == totals_of(sent)

    shutil.rmtree(checkpoint)
    feed.send(0, more := sales(range(24, 30)))
    job.run(stream(maxOffsetsPerTrigger=25), job.totals(url), checkpoint)
    assert totals_in(url) == totals_of(sent + more)


def test_a_topic_that_holds_every_record_twice_lands_once(feed, stream, new_database, afresh):
    url, nameless = new_database(), {"shop": "nameless"}
    feed.send(0, [*sales([0, 0]), nameless, *sales(range(1, 8))])
    feed.send(1, [nameless, *sales(range(7, 0, -1))])
    with closing(SqlSink(url, "sales", dedupe_by="id")) as sink:
        afresh(stream(maxOffsetsPerTrigger=10), sink)
    assert sql(url, "SELECT id FROM sales") == ids(range(8)) + Counter({(None,): 2})


def test_the_last_row_of_a_key_wins_in_a_table_of_the_users(feed, stream, new_database, afresh):
    url = new_database()
    moment = "timestamptz" if url.startswith("postgres") else "TEXT"
    sql(url, f"CREATE TABLE shops (id TEXT PRIMARY KEY, shop TEXT, at {moment}, note TEXT)")
    steps = [("a", "1"), ("b", "1"), ("a", "2"), ("c", "1"), ("a", None), ("b", None), ("a", "3")]
    at = "2024-10-27T02:30:00.000001+02:00"
    feed.send(0, [{"id": id, "shop": shop, "at": at, "_deleted": not shop} for id, shop in steps])
    with closing(SqlSink(url, "shops", lambda batch: batch.drop("amount"), key="id")) as sink:
        afresh(stream(maxOffsetsPerTrigger=4), sink)
    utc = "2024-10-27 00:30:00.000001" + "Z" * url.startswith("postgres")
    kept = sql(url, f"SELECT id, shop FROM shops WHERE at = '{utc}'")
    assert kept == sql(url, "SELECT id, shop FROM shops") == Counter([("a", "3"), ("c", "1")])


def test_a_key_in_several_partitions_has_one_winner_however_the_batches_fall(
    feed, spark, url, afresh
):
    rng, producer = random.Random(1), Producer(feed.properties | {"enable.idempotence": True})
    sent = [("moved", 0, 10, "x"), ("moved", 0, 5, "y"), ("moved", 1, 8, "z")]
    sent += [
        (f"k{rng.randrange(8)}", rng.randrange(2), rng.randrange(1, 9), rng.choice([None, f"v{n}"]))
        for n in range(40)
    ]
    start = time.time_ns() // 1_000_000
    for key, partition, at, value in sent:
        producer.produce(feed.name, value, key, partition, timestamp=start + at)
    assert producer.flush(60) == 0
    owners = {key: max((t, p) for k, p, t, _ in sent if k == key)[1] for key, *_ in sent}
    last = {key: value for key, partition, _, value in sent if partition == owners[key]}
    assert last["moved"] == "y" and None in last.values()

    def shaped(batch):
        columns = ("string(key) AS id", "string(value) AS value", "value IS NULL AS _deleted")
        return batch.selectExpr(*columns, "partition", "offset", "timestamp")

    options = {"kafka.bootstrap.servers": feed.bootstrap, "kafka.fetch.max.wait.ms": "10"}
    source = spark.readStream.format("kafka").options(**options, subscribe=feed.name)
    for size in (100, 12):  # the second fill must not see the first one's ranks
        with closing(SqlSink(url, "latest", shaped, key="id")) as sink:
            sink.accept_loss()
            afresh(
                source.options(startingOffsets="earliest", maxOffsetsPerTrigger=size).load(), sink
            )
        assert sql(url, "SELECT id, value FROM latest") == Counter(i for i in last.items() if i[1])
        sql(url, "DROP TABLE latest")


def test_a_job_that_another_copy_has_overtaken_is_fenced(feed, stream, url, afresh):
    feed.send(0, sales(range(9)))
    shaped = []

    def overtaken(batch):
        shaped.append(batch.count())
        if len(shaped) == 1:
            feed.send(0, sales([9, 10]))
            afresh(stream(), SqlSink(url, "sales"))
        return batch

    afresh(stream(), SqlSink(url, "sales", overtaken))
    assert shaped == [9]
    assert sql(url, "SELECT id FROM sales") == ids(range(11))


def test_what_would_skip_records_is_refused_until_it_is_accepted(feed, stream, url, afresh):
    def run(**options):
        afresh(stream(**options).where("id != 's3'"), sink)

    sink = SqlSink(url, "sales")
    feed.send(0, sales(range(4)))
    feed.send(1, sales([4]))
    run()
    feed.send(0, sales([5, 6, 7]))
    with pytest.raises(StreamingQueryException, match=r"would skip offsets 4 to 6 .* table lacks"):
        run(startingOffsets="latest")

    feed.expire(0, 5)
    with pytest.raises(StreamingQueryException, match="Kafka has dropped those below 5"):
        run()
    sink.accept_loss()
    run()
    assert sql(url, "SELECT id FROM sales") == ids([0, 1, 2, 4, 6, 7])

    feed.recreate()
    feed.send(0, sales(range(10, 20)))
    with pytest.raises(StreamingQueryException, match="deleted and made again"):
        run()
    sink.accept_loss()
    run()
    assert sql(url, "SELECT id FROM sales") == ids([0, 1, 2, 4, 6, 7], range(10, 20))

    sql(url, "DROP TABLE sales")
    with pytest.raises(StreamingQueryException, match="Table sales is gone"):
        run()


def test_queries_that_cannot_be_made_right_are_refused_with_nothing_written(
    feed, stream, url, afresh, spark
):
    feed.send(0, [*sales([0, 3]), {"id": "x"}])
    plain = SqlSink(url, "sales")
    huge = SqlSink(
        url, "sales", lambda b: b.selectExpr("shop", f"{2**62}L AS n"), key="shop", add="n"
    )
    unordered = SqlSink(url, "sales", lambda batch: batch.select("shop", "id"), key="shop")
    ticks = spark.readStream.format("rate-micro-batch").option("rowsPerBatch", 1).load()
    for frame, sink, message in [
        (stream().dropDuplicates(["id"]), plain, "has dropDuplicates before the sink"),
        (stream().drop("offset"), plain, "lacks Kafka's column 'offset'"),
        (stream().withColumn("offset", F.lit(99)), plain, "not those of a record in this batch"),
        (ticks, plain, "a stream that is not Kafka"),
        (stream(), unordered, "nothing says which is later"),
        (stream(), huge, "sum of n no longer fits"),
    ]:
        with pytest.raises(StreamingQueryException, match=message):
            afresh(frame, sink)
    assert not sql(url, "SELECT name FROM sqlite_master WHERE name = 'sales'")
    assert not sql(url, "SELECT * FROM _gapless_notes")
    with pytest.raises(InvalidInput, match="outside a streaming query"):
        plain(spark.range(1), 0)


def test_two_topics_a_static_join_and_an_explode_may_come_before_the_sink(
    feed, stream, url, tmp_path
):
    other = type(feed)(feed.bootstrap, partitions=1)
    first = stream()
    both = first.unionByName(job.stream(first.sparkSession, other.bootstrap, other.name))
    shops = first.sparkSession.sql("SELECT DISTINCT 'north' AS shop, array(1, 2) AS tills")
    frame = both.join(shops, "shop").withColumn("till", F.explode("tills"))
    feed.send(0, sales([0, 1]))
    other.send(0, sales([3]))
    job.run(frame, SqlSink(url, "sales"), tmp_path / "checkpoint")
    other.send(0, sales([6]))  # the first topic is idle in this batch
    job.run(frame, SqlSink(url, "sales"), tmp_path / "checkpoint")
    wanted = Counter((f"s{n}", till, "[1,2]") for n in (0, 3, 6) for till in (1, 2))
    assert sql(url, "SELECT id, till, tills FROM sales") == wanted


def test_the_documented_job_goes_on_when_its_connection_breaks(
    feed, spark, postgres, tmp_path, caplog
):
    page = (Path(__file__).parents[3] / "docs/connect/structured-streaming.md").read_text()
    url, code = postgres.new_database(), re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0]
    for shown, real in {
        '"postgresql://shop@localhost/shop"': url,
        '"localhost:9092"': feed.bootstrap,
        '"checkpoints/orders"': str(tmp_path / "checkpoint"),
    }.items():
        code = code.replace(shown, repr(real))
    own = spark.newSession()
    exec(code.replace('"subscribe", "orders"', f'"subscribe", "{feed.name}"'), {"spark": own})
    [query] = own.streams.active
    try:
        feed.send(0, [{"id": "s1", "total": 1}])
        query.processAllAvailable()
        others = "datname = current_database() AND application_name = 'gapless'"
        ended = sql(url, f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {others}")
        feed.send(0, [{"id": "s1", "total": 1}, {"id": "s2", "total": 2}])
        query.processAllAvailable()
    finally:
        query.stop()
    assert ended and "cannot be reached" in caplog.text
    assert sql(url, "SELECT id FROM orders") == ids([1, 2])


def test_other_records_at_the_saved_offsets_are_noticed_behind_a_commit_marker(feed):
    """A new topic under the old one's id stands in for a log that was cut and has grown back."""
    producer = Producer(feed.properties | {"transactional.id": feed.name})
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.produce(feed.name, b"{}", partition=0)
    producer.commit_transaction(60)
    with closing(Topic(feed.properties | {"log_level": "0"}, feed.name)) as topic:
        eventually(lambda: topic.extent().offsets[0] == range(2))
        saved = compare_offsets(
            topic, StreamingSource(feed.name, {0: 0}, {0: 2}, "", False), None
        ).after
        batch = StreamingSource(feed.name, {0: 2}, {0: 3}, "", False)
        feed.send(0, sales([1]))
        assert compare_offsets(topic, batch, saved).fresh == {0: range(2, 3)}

        feed.recreate()
        feed.send(0, sales(range(3)))
        with pytest.raises(GaplessError, match=r"lost records of .*:0 below offset 2"):
            compare_offsets(topic, batch, replace(saved, topic_id=topic.extent().id))


def commit(feed, *transactions):
    """Writes each transaction's one record to partition 0, and then all their markers."""
    producers = [
        Producer(feed.properties | {"transactional.id": feed.name + t}) for t in transactions
    ]
    for producer in producers:
        producer.init_transactions(60)
        producer.begin_transaction()
        producer.produce(feed.name, b"{}", partition=0)
        assert producer.flush(60) == 0
    for producer in producers:
        producer.commit_transaction(60)


def test_a_marker_where_the_last_record_stood_is_a_truncation_unless_compaction_explains_it(feed):
    """A new topic under the old one's id stands in for a log that was cut and has grown back."""
    feed.send(0, sales(range(2)))
    with closing(Topic(feed.properties | {"log_level": "0"}, feed.name)) as topic:
        saved = compare_offsets(
            topic, StreamingSource(feed.name, {0: 0}, {0: 2}, "", False), None
        ).after
        feed.recreate()
        commit(feed, "a")
        eventually(lambda: topic.extent().offsets[0] == range(2))
        feed.send(0, sales([2]))
        assert topic.record_hashes(saved.hashed_offsets) == {0: 0}
        saved = replace(saved, topic_id=topic.extent().id)
        batch = StreamingSource(feed.name, {0: 2}, {0: 3}, "", False)
        with pytest.raises(GaplessError, match=r"lost records of .*:0 below offset 2"):
            compare_offsets(topic, batch, saved)

        compacted = ConfigEntry(
            "cleanup.policy", "compact", incremental_operation=AlterConfigOpType.SET
        )
        resource = ConfigResource("topic", feed.name, incremental_configs=[compacted])
        feed.admin.incremental_alter_configs([resource])[resource].result()

        def policy():
            return (
                feed.admin.describe_configs([resource])[resource].result()["cleanup.policy"].value
            )

        eventually(lambda: policy() == "compact")
        assert compare_offsets(topic, batch, saved).fresh == {0: range(2, 3)}


def test_the_last_record_is_marked_behind_any_number_of_commit_markers(feed):
    commit(feed, *"abcde")
    with closing(Topic(feed.properties | {"log_level": "0"}, feed.name)) as topic:
        eventually(lambda: topic.extent().offsets[0] == range(10))
        saved = compare_offsets(
            topic, StreamingSource(feed.name, {0: 0}, {0: 10}, "", False), None
        ).after
    assert saved.hashed_offsets == {0: 4}
