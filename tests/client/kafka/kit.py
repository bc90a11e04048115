"""Plain clients that write and look, so that no expected answer rests on the code under test."""

import threading
import uuid
from collections.abc import Iterable, Mapping
from contextlib import closing
from typing import Any

from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient

from gapless.ops.drills.kit import topics
from tests.servers import eventually

CLASSIC = {"heartbeat.interval.ms": 100}
PROTOCOLS = {
    "eager": CLASSIC | {"partition.assignment.strategy": "range"},
    "cooperative": CLASSIC,
    "kip-848": {"group.protocol": "consumer"},
}


def unique(word: str) -> str:
    return f"{word}_{uuid.uuid4().hex[:10]}"


class Broker:
    def __init__(self, address: str) -> None:
        self.address = address
        self.properties = {"bootstrap.servers": address}
        self.admin = AdminClient(topics.client(address))

    def topic(self, partitions: int = 1, config: Mapping[str, str] = {}, name: str = "") -> str:
        name = name or unique("topic")
        topics.create(self.address, name, [[1]] * partitions, config)
        return name

    def recreate(self, topic: str) -> None:
        self.admin.delete_topics([topic])[topic].result()
        eventually(lambda: topic not in self.admin.list_topics(timeout=60).topics)
        self.topic(name=topic)

    def expire(self, topic: str, before: int) -> None:
        [done] = self.admin.delete_records([TopicPartition(topic, 0, before)]).values()
        assert done.result().low_watermark == before

    def send(self, topic: str, values: Iterable[Any], **each: Any) -> None:
        """A value is a number, bytes or None, or else a dict of `produce` arguments."""
        errors: list[object] = []
        producer = Producer(topics.client(self.address) | {"enable.idempotence": True})
        for value in values:
            data = str(value) if isinstance(value, int) else value
            arguments = each | (value if isinstance(value, dict) else {"value": data})
            producer.produce(topic, on_delivery=lambda error, _: errors.append(error), **arguments)
        assert producer.flush(120) == 0
        assert not any(errors)

    def read(self, topic: str) -> list[topics.Message]:
        return topics.read(self.address, topic)

    def numbers(self, topic: str) -> list[int]:
        return [int(message.value) for message in self.read(topic)]

    def committed(self, group: str, topic: str) -> TopicPartition:
        with closing(Consumer(topics.client(self.address) | {"group.id": group})) as client:
            return client.committed([TopicPartition(topic, 0)], 120)[0]

    def commit(self, group: str, topic: str, offset: int, metadata: str = "") -> None:
        with closing(Consumer(topics.client(self.address) | {"group.id": group})) as client:
            client.commit(offsets=[TopicPartition(topic, 0, offset, metadata)], asynchronous=False)


class Running:
    """A consumer on a thread of its own. Stopping it raises what its run raised."""

    def __init__(self, consumer: Any, kafka: Any) -> None:
        self.consumer, self._errors = consumer, []
        self._thread = threading.Thread(target=self._run, args=[kafka], daemon=True)
        self._thread.start()

    def _run(self, kafka: Any) -> None:
        try:
            self.consumer.run(kafka)
        except BaseException as error:
            self._errors.append(error)

    def troubles(self) -> str:
        return " ".join(filter(None, self.consumer.status().partitions.values()))

    def owns(self, topic: str) -> int:
        return sum(name == topic for name, _ in self.consumer.status().partitions)

    def stop(self) -> None:
        if self._thread.is_alive():
            self.consumer.stop()
        self._thread.join(120)
        assert not self._thread.is_alive()
        while self._errors:
            raise self._errors.pop()
