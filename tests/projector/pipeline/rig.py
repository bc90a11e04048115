"""A project on the shared servers, with ways to look at it that do not go through Gapless."""

import json
import os
import sqlite3
import subprocess
import sys
from collections import Counter
from contextlib import closing, contextmanager
from decimal import Decimal
from pathlib import Path
from uuid import uuid4

import psycopg
import tomli_w
from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.admin import AdminClient
from typer.testing import CliRunner

from gapless.cli.main import application
from gapless.core.events import Append, NewEvent
from gapless.errors import GaplessError, InvalidInput
from gapless.kafka.log_topic import LogTopic
from gapless.ops.runner.run import Run
from gapless.schema import log_schema
from gapless.store.relay.claim import claim
from gapless.tables.context import ProjectContext
from tests.servers import eventually

TOTALS = "SELECT _stream AS stream, sum(amount) AS total, count(*) AS n FROM log GROUP BY _stream"
ROWS = "SELECT _stream AS stream, _version AS version, amount FROM log"


class Rig:
    """Its one log is named `log`. `sent` is the test's own record of what was acknowledged."""

    def __init__(self, root, bootstrap, store=None, models=None, partitions=2, topic=None):
        self.root, self.bootstrap = root, bootstrap
        self.topic = topic or f"log_{uuid4().hex}"
        self.settings = {
            "store": {"url": store or f"sqlite:///{root}/store.db"},
            "models": {"url": models or f"sqlite:///{root}/models.db"},
            "kafka": {"bootstrap.servers": bootstrap},
            "logs": {"log": {"topic": self.topic, "partitions": partitions}},
            "projections": {},
        }
        (root / "projections").mkdir(parents=True)
        self.sent, self.project = [], None
        self.admin = AdminClient({"bootstrap.servers": bootstrap, "log_level": 0})
        self.reopen()

    def reopen(self):
        self.close()
        (self.root / "gapless.toml").write_text(tomli_w.dumps(self.settings))
        self.project = ProjectContext(self.root)

    def close(self):
        if self.project:
            self.project.close()

    def declare(self, columns=None, log="log"):
        columns = columns or {"amount": "bigint"}
        log_schema.save(
            self.root, log, {name: log_schema.parse_type(t) for name, t in columns.items()}
        )
        if self.project.has_store:
            self.project.store.create_log(log, self.project.settings.log(log))
        return self

    def add_log(self, log, columns):
        self.settings["logs"][log] = self.settings["logs"]["log"] | {"topic": f"{self.topic}.{log}"}
        self.reopen()
        return self.declare(columns, log)

    def define(self, name, query, **settings):
        (self.root / "projections" / f"{name}.sql").write_text(query)
        self.settings["projections"][name] = settings
        self.reopen()
        return self

    def append(self, *events, time=None):
        """Each is a stream and its payload: an amount, a dict or bytes."""
        appends = []
        for stream, value in events:
            fields = {"amount": value} if isinstance(value, int) else value
            payload = value if isinstance(value, bytes) else json.dumps(fields).encode()
            appends.append(Append(stream, [NewEvent(uuid4().hex, "Noted", payload, time)]))
        receipts = self.project.store.append("log", appends)
        self.sent += events
        return receipts

    def fill(self, count):
        first = len(self.sent)
        self.append(*((f"s{n % 7}", n) for n in range(first, first + count)))

    def run(self, *only):
        """The troubles that are left, as text."""
        return [str(trouble) for trouble in Run(self.project, once=True, only=only)()]

    @contextmanager
    def running(self, *only):
        self._run = run = Run(self.project, only=only)
        run.start()
        try:
            yield run
        finally:
            run.stop()

    def wait_until_current(self, *names, seconds=120):
        """Until these tables have every stored event of their logs."""

        def is_current(name):
            assert not (troubles := [w.trouble for w in self._run.workers if w.trouble]), troubles
            live = self.project.models.find(name)
            return live and all(
                live.cursor(log, partition).head == head
                for log in live.logs
                for partition, head in self.project.store.heads(log).items()
            )

        eventually(lambda: all(map(is_current, names)), seconds)

    def cli(self, *arguments):
        """A command's exit status and output, run in this process to share its Spark."""
        before = Path.cwd()
        os.chdir(self.root)
        try:
            result = CliRunner().invoke(application(), arguments, catch_exceptions=False)
        except GaplessError as error:
            return 2 if isinstance(error, InvalidInput) else 1, str(error)
        finally:
            os.chdir(before)
        return result.exit_code, result.stderr if result.exit_code == 2 else result.stdout

    def json(self, *arguments):
        return json.loads(self.cli(*arguments, "--json")[1])

    def state(self, name):
        return next(each for each in self.json("status")["projections"] if each["name"] == name)

    def spawn(self, *arguments, aim="", spark=None):
        """The real command in a process of its own. See `aimed.py` for `aim` and `spark`."""
        environment = os.environ | {"AIM": aim}
        if spark:
            gateway = spark.sparkContext._gateway.gateway_parameters
            environment["PYSPARK_GATEWAY_PORT"] = str(gateway.port)
            environment["PYSPARK_GATEWAY_SECRET"] = gateway.auth_token
        command = [sys.executable, Path(__file__).with_name("aimed.py"), *arguments]
        return subprocess.Popen(
            command, cwd=self.root, env=environment, stderr=subprocess.PIPE, text=True
        )

    def sql(self, statement, database="models"):
        url = self.settings[database]["url"]
        if url.startswith("sqlite"):
            connection = sqlite3.connect(url.removeprefix("sqlite:///"), 60, isolation_level=None)
            connection.create_collation("decimal", lambda a, b: int(Decimal(a).compare(Decimal(b))))
        else:
            connection = psycopg.connect(url, autocommit=True)
        with closing(connection):
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else []

    def rows(self, table):
        try:
            return Counter(self.sql(f"SELECT * FROM {table}"))
        except (sqlite3.OperationalError, psycopg.errors.UndefinedTable):
            return None

    def expected_rows(self):
        versions = Counter()
        return Counter((s, versions.update([s]) or versions[s], amount) for s, amount in self.sent)

    def expected_totals(self):
        streams = {stream for stream, _ in self.sent}
        amounts = {stream: [a for s, a in self.sent if s == stream] for stream in streams}
        return Counter((stream, sum(each), len(each)) for stream, each in amounts.items())

    def stored(self, partition=0):
        head = self.project.store.heads("log")[partition]
        return list(self.project.store.read("log", partition, 0, head.position))

    def publish(self, events):
        """Put exactly these records on the topic, as a faulty relay or broker might."""
        with closing(LogTopic(self.project.kafka, self.topic)) as topic:
            topic.create(self.settings["logs"]["log"]["partitions"], 1_000_000)
            topic.identity = claim(self.project.store, "log", topic)
            topic.publish(events, "log", 1)

    def records(self, partition=0):
        properties = {"group.id": "test", "enable.partition.eof": True, "log_level": 0}
        consumer = Consumer({"bootstrap.servers": self.bootstrap, **properties})
        with closing(consumer):
            consumer.assign([TopicPartition(self.topic, partition, -2)])
            found = []
            while not (record := consumer.poll(60)).error():
                found.append(record)
            assert record.error().name() == "_PARTITION_EOF", record.error()
            return found

    def positions(self, partition=0):
        return [int(dict(r.headers())["gapless"].split()[5]) for r in self.records(partition)]

    def expire(self, before=-1, partition=0):
        """Move the log's start, as retention does."""
        for future in self.admin.delete_records(
            [TopicPartition(self.topic, partition, before)]
        ).values():
            assert future.result().low_watermark > 0

    def delete_topic(self):
        self.admin.delete_topics([self.topic])[self.topic].result()
        eventually(lambda: self.topic not in self.admin.list_topics(timeout=30).topics)
