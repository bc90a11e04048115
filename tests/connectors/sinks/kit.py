"""Topics and destinations, with ways to look at them that do not go through Gapless."""

import json
import shutil
from collections import Counter
from uuid import uuid4

import pyarrow as pa
from confluent_kafka import KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec
from deltalake import DeltaTable, write_deltalake
from google.api_core.exceptions import NotFound
from google.auth.credentials import AnonymousCredentials
from google.cloud import bigquery

from gapless.schema import log_schema
from tests.servers import eventually


class Feed:
    """A topic that other producers write."""

    def __init__(self, bootstrap, partitions=2):
        self.bootstrap, self.name, self.partitions = bootstrap, f"feed-{uuid4().hex}", partitions
        self.properties = {"bootstrap.servers": bootstrap, "log_level": 0}
        self.admin = AdminClient(self.properties)
        self.create()

    def create(self):
        self.admin.create_topics([NewTopic(self.name, self.partitions, 1)])[self.name].result()
        eventually(self._has_leaders)

    def recreate(self):
        self.admin.delete_topics([self.name])[self.name].result()
        eventually(lambda: self.name not in self.admin.list_topics(timeout=30).topics)
        self.create()

    def send(self, partition, values):
        producer, reports = Producer(self.properties | {"enable.idempotence": True}), []
        for value in values:
            payload = json.dumps(value).encode()
            producer.produce(
                self.name, payload, None, partition, lambda error, _: reports.append(error)
            )
        producer.flush(60)
        assert reports == [None] * len(values)

    def expire(self, partition, before):
        place = TopicPartition(self.name, partition, before)
        assert self.admin.delete_records([place])[place].result().low_watermark == before

    def _has_leaders(self):
        places = {TopicPartition(self.name, p): OffsetSpec.latest() for p in range(self.partitions)}
        try:
            return all(f.result().offset == 0 for f in self.admin.list_offsets(places).values())
        except KafkaException:
            return False


class Lake:
    def __init__(self, folder):
        self.folder = folder
        self.settings = {"url": f"delta:///{folder}"}

    def records(self):
        if not DeltaTable.is_deltatable(str(self.folder)):
            return []
        return pa.table(DeltaTable(self.folder).scan()).to_pylist()

    def rows(self, *names):
        return Counter(tuple(record[name] for name in names) for record in self.records())

    def delete(self, where):
        DeltaTable(self.folder).delete(where)

    def update(self, column, value, where):
        DeltaTable(self.folder).update({column: value}, predicate=where)

    def copy(self, where):
        rows = pa.table(DeltaTable(self.folder).scan(predicate=where))
        write_deltalake(self.folder, rows, mode="append")

    def drop(self):
        shutil.rmtree(self.folder)


class Warehouse(Lake):
    def __init__(self, endpoint):
        options = {"api_endpoint": endpoint}
        self.client = bigquery.Client("test-shop", AnonymousCredentials(), client_options=options)
        self.dataset = self.client.create_dataset(f"d{uuid4().hex}").dataset_id
        self.table = f"test-shop.{self.dataset}.sales"
        self.settings = {"url": f"bigquery://{self.table.replace('.', '/')}", "emulator": endpoint}

    def records(self):
        try:
            self.client.get_table(self.table)
        except NotFound:
            return []
        return [dict(row) for row in self.client.query(f"SELECT * FROM `{self.table}`").result()]

    def delete(self, where):
        self._run(f"DELETE FROM `{self.table}` WHERE {where}")

    def update(self, column, value, where):
        self._run(f"UPDATE `{self.table}` SET {column} = {value} WHERE {where}")

    def copy(self, where):
        self._run(f"INSERT INTO `{self.table}` SELECT * FROM `{self.table}` WHERE {where}")

    def _run(self, statement):
        self.client.query(statement).result()

    def drop(self):
        self.client.delete_table(self.table)


def declare_sink(rig, place, log="log", **settings):
    rig.settings["sinks"] = {"out": {"log": log, **place.settings, **settings}}
    rig.reopen()


def declare_feed(rig, feed, columns, **settings):
    rig.settings["topics"] = {"feed": {"topic": feed.name, **settings}}
    log_schema.save(
        rig.root, "feed", {name: log_schema.parse_type(of) for name, of in columns.items()}
    )
