"""A project and what it has on Kafka, as files, and back. Nothing here goes through Gapless.

Names of topics and groups end in a tag, and are given a new one on the way back, so that tests can
share a broker. Kafka chooses the ids of a cluster and its topics, so those are exchanged too. All
else is byte for byte.
"""

import json
import shutil
import sqlite3
from contextlib import closing
from decimal import Decimal
from pathlib import Path
from uuid import uuid4

import pytest
from confluent_kafka import (
    Consumer,
    ConsumerGroupTopicPartitions,
    Producer,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec

from tests.servers import eventually

RELEASES = sorted((Path(__file__).parents[1] / "fixtures").glob("release-*"))
# CI opens only the oldest on servers, since that one goes through every migration.
SERVER_FIXTURES = [
    pytest.param(release / "servers", id=release.name, marks=[pytest.mark.extended] if n else [])
    for n, release in enumerate(RELEASES)
]
SHARED_TOPICS = ("gapless.pauses", "gapless.places")
_ANY_TIME = {"retention.ms": "-1", "message.timestamp.after.max.ms": str(2**63 - 1)}
_LEFT_OUT = shutil.ignore_patterns("*.db", "*.db-*", "*.lock", "__pycache__", ".gapless")


def new_tag():
    """All have one length, so that one can replace another in binary data too."""
    return uuid4().hex[:12]


def environment(bootstrap, postgres, tag, cassandra=""):
    """What the project's gapless.toml reads."""
    values = {"KAFKA": bootstrap, "POSTGRES": postgres, "TAG": tag, "CASSANDRA": cassandra}
    return {f"FIXTURE_{name}": value for name, value in values.items()}


def connect(file):
    connection = sqlite3.connect(file)
    connection.create_collation("decimal", lambda a, b: int(Decimal(a).compare(Decimal(b))))
    return closing(connection)


def freeze(root, bootstrap, tag, fixture):
    shutil.copytree(root, fixture / "project", ignore=_LEFT_OUT, dirs_exist_ok=True)
    for file in root.rglob("*.db"):
        with connect(file) as database:
            dump = "".join(f"{line}\n" for line in database.iterdump())
        (fixture / f"{file.stem}.sql").write_text(f"-- {file.relative_to(root)}\n{dump}", "utf-8")
    admin = AdminClient({"bootstrap.servers": bootstrap})
    known = admin.list_topics(timeout=30).topics
    topics = {name: len(known[name].partitions) for name in sorted(known) if tag in name}
    groups = [g.group_id for g in admin.list_consumer_groups().result().valid if tag in g.group_id]
    records = [
        record
        for name, partitions in (topics | dict.fromkeys(SHARED_TOPICS, 1)).items()
        for partition in range(partitions)
        for record in read(bootstrap, name, partition)
        if name in topics or tag in record["key"]
    ]
    commits = [commit for group in sorted(groups) for commit in _commits(admin, group)]
    cluster = {"tag": tag, "partitions": topics, "ids": _ids(admin, topics), "commits": commits}
    cluster |= {"cluster": _cluster_id(admin), "starts": _starts(admin, topics)}
    (fixture / "kafka.json").write_text(json.dumps(cluster, indent=2) + "\n")
    (fixture / "records.jsonl").write_text("".join(json.dumps(each) + "\n" for each in records))


def thaw(fixture, root, bootstrap, tag):
    """Gives the function that reads a file of the fixture with its tags and ids exchanged."""
    admin = AdminClient({"bootstrap.servers": bootstrap})
    old = json.loads((fixture / "kafka.json").read_text())
    names = {name: name.replace(old["tag"], tag) for name in old["partitions"]}
    create(admin, {names[name]: count for name, count in old["partitions"].items()})
    ids = _ids(admin, names.values())
    exchanges = {old["tag"]: tag, old["tag"].encode().hex().upper(): tag.encode().hex()}
    exchanges |= {id: ids[names[name]] for name, id in old["ids"].items()}
    if "cluster" in old:
        exchanges[old["cluster"]] = _cluster_id(admin)
    for name, partition, offset in old.get("starts", ()):
        _start_at(admin, bootstrap, TopicPartition(names[name], partition, offset))

    def text(file):
        content = file.read_text("utf-8")
        for before, after in exchanges.items():
            content = content.replace(before, after)
        return content

    shutil.copytree(fixture / "project", root)
    for file in root.rglob("_delta_log/*.json"):
        file.write_text(text(file), "utf-8")
    for script in map(text, fixture.glob("*.sql")):
        file = root / script.partition("\n")[0].removeprefix("-- ")
        file.parent.mkdir(exist_ok=True)
        with connect(file) as database:
            database.executescript(script)
    produce(bootstrap, map(json.loads, text(fixture / "records.jsonl").splitlines()))
    for group, *place in json.loads(text(fixture / "kafka.json"))["commits"]:
        request = ConsumerGroupTopicPartitions(group, [TopicPartition(*place)])
        admin.alter_consumer_group_offsets([request])[group].result()
    return text


def read(bootstrap, topic, partition=0):
    """Bytes are given as Latin-1, which keeps text readable."""
    properties = {"group.id": "test", "enable.partition.eof": True, "fetch.wait.max.ms": 10}
    with closing(Consumer({"bootstrap.servers": bootstrap, **properties})) as consumer:
        consumer.assign([TopicPartition(topic, partition, -2)])
        while not (record := consumer.poll(60)).error():
            yield {
                "topic": topic,
                "partition": partition,
                "timestamp": record.timestamp()[1],
                "key": _text(record.key()),
                "value": _text(record.value()),
                "headers": [(name, _text(value)) for name, value in record.headers() or ()],
            }
        assert record.error().name() == "_PARTITION_EOF", record.error()


def produce(bootstrap, records):
    producer, errors = Producer({"bootstrap.servers": bootstrap, "enable.idempotence": True}), []
    for record in records:
        raw = {name: _bytes(record[name]) for name in ("key", "value")}
        raw["headers"] = [(name, _bytes(value)) for name, value in record.get("headers", ())]
        producer.produce(**record | raw, on_delivery=lambda error, _: errors.append(error))
    assert producer.flush(60) == 0
    assert not any(errors), errors


def _text(data):
    return None if data is None else data.decode("latin-1")


def _bytes(text):
    return None if text is None else text.encode("latin-1")


def create(admin, partitions):
    topics = [NewTopic(name, count, config=_ANY_TIME) for name, count in partitions.items()]
    topics += [NewTopic(name, 1, config={"cleanup.policy": "compact"}) for name in SHARED_TOPICS]
    for name, made in admin.create_topics(topics).items():
        assert name in SHARED_TOPICS or not made.exception(), made.exception()
    wanted = {topic.topic for topic in topics}
    eventually(lambda: wanted <= admin.list_topics(timeout=30).topics.keys())


def _ids(admin, names):
    found = admin.describe_topics(TopicCollection(list(names)))
    return {name: str(each.result().topic_id) for name, each in found.items()}


def _cluster_id(admin):
    return admin.list_topics(timeout=30).cluster_id


def _starts(admin, partitions):
    """The partitions whose first records are deleted, as after an erasure."""
    places = [TopicPartition(name, n) for name, count in partitions.items() for n in range(count)]
    found = admin.list_offsets(dict.fromkeys(places, OffsetSpec.earliest()))
    starts = [(each.topic, each.partition, found[each].result().offset) for each in places]
    return [start for start in starts if start[2]]


def _start_at(admin, bootstrap, place):
    filler = {"topic": place.topic, "partition": place.partition, "key": None, "value": None}
    produce(bootstrap, [filler] * place.offset)
    [deleted] = admin.delete_records([place]).values()
    assert deleted.result().low_watermark == place.offset


def _commits(admin, group):
    found = admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)])[group]
    places = found.result().topic_partitions
    return [(group, each.topic, each.partition, each.offset, each.metadata) for each in places]
