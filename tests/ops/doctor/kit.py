"""Runs the commands in this process, and stages topics for them to look at."""

import contextlib
import json
import time
from uuid import uuid4

from confluent_kafka import ConsumerGroupTopicPartitions, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec
from typer.testing import CliRunner

from gapless.cli.main import application
from tests.servers import eventually

DAY = 86_400


def gapless(*arguments, folder="."):
    with contextlib.chdir(folder):
        return CliRunner().invoke(application(), list(map(str, arguments)), catch_exceptions=False)


class Findings:
    """What `gapless doctor --json` said."""

    def __init__(self, *arguments, folder="."):
        result = gapless("doctor", "--json", *arguments, folder=folder)
        self.output, self.status = result.output, result.exit_code
        report = json.loads(result.stdout)
        self.all, self.checked = report["findings"], report["checked"]
        self.unchecked = [f"{gap['subject']}: {gap['reason']}" for gap in report["unchecked"]]
        is_risky = any(finding["severity"] == "risk" for finding in self.all)
        assert (self.status, report["healthy"]) == (int(is_risky), not is_risky)

    def of(self, subject=""):
        """By id, the severity of each finding whose subject ends so."""
        return {f["id"]: f["severity"] for f in self.all if f["subject"].endswith(subject)}

    def one(self, id, subject=""):
        [finding] = [f for f in self.all if f["id"] == id and f["subject"].endswith(subject)]
        return finding


class Stage:
    """Its topics' and groups' names all begin with `prefix`."""

    def __init__(self, bootstrap):
        self.bootstrap, self.prefix = bootstrap, f"doctor-{uuid4().hex[:6]}-"
        self.admin = AdminClient({"bootstrap.servers": bootstrap, "log_level": 0})

    def make(self, topics):
        """Each name has its settings, its `partitions`, and the `brokers` of its one partition."""
        new = []
        for name, settings in topics.items():
            config = {key: str(value) for key, value in settings.items() if "." in key}
            placed = {"replica_assignment": [settings["brokers"]]} if "brokers" in settings else {}
            count = settings.get("partitions", 1)
            new.append(NewTopic(self.prefix + name, count, config=config, **placed))
        for made in self.admin.create_topics(new).values():
            made.result()
        for name, settings in topics.items():
            self.await_leaders(name, settings.get("partitions", 1))

    def await_leaders(self, name, partitions):
        places = [TopicPartition(self.prefix + name, p) for p in range(partitions)]

        def answer():
            with contextlib.suppress(KafkaException):
                self.admin.list_topics(self.prefix + name, timeout=30)  # refreshes its cache
                ends = self.admin.list_offsets(dict.fromkeys(places, OffsetSpec.latest()))
                return all(end.result().offset >= 0 for end in ends.values())

        eventually(answer, timeout=30)

    def write(self, name, keys=(), days_old=(), **settings):
        """A partition's records go in one batch, so no segment ever holds the old ones alone."""
        ours = {"bootstrap.servers": self.bootstrap, "linger.ms": 60_000, "log_level": 0}
        producer, errors = Producer(ours | settings), []
        producer.list_topics(self.prefix + name, timeout=30)
        records = [(key, 0) for key in keys] + [("key", days) for days in days_old]
        for key, days in records:
            producer.produce(
                *(self.prefix + name, b"value", key),
                timestamp=int((time.time() - days * DAY) * 1000),
                on_delivery=lambda error, _: errors.append(error),
            )
        assert producer.flush(60) == 0 and errors == [None] * len(records)

    def commit(self, group, **offsets):
        """In each topic's first partition."""
        places = [TopicPartition(self.prefix + name, 0, at) for name, at in offsets.items()]

        def committed():
            with contextlib.suppress(KafkaException):  # while the coordinator loads
                request = [ConsumerGroupTopicPartitions(group, places)]
                answer = self.admin.alter_consumer_group_offsets(request)[group].result()
                return not any(place.error for place in answer.topic_partitions)

        eventually(committed, timeout=30)

    def doctor(self, *arguments):
        return Findings("--bootstrap", self.bootstrap, "--topic", f"{self.prefix}*", *arguments)
