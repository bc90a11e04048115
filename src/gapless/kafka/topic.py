"""A topic on a real cluster: how it is made, how far it reaches, and its records."""

import logging
import time
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from confluent_kafka import (
    Consumer,
    KafkaError,
    KafkaException,
    Producer,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, ConfigResource  # type: ignore[attr-defined]

from gapless.core.forks import PerProcess
from gapless.errors import InvalidInput, Unavailable
from gapless.kafka import access, admin, pool, properties, record_format
from gapless.kafka.failures import TopicMissing as TopicMissing
from gapless.kafka.failures import translate
from gapless.kafka.offset_history import Extent
from gapless.kafka.ownership import Client
from gapless.kafka.topic_creation import make_topic

_log = logging.getLogger(__name__)
_TIMEOUT = 10.0
_KAFKA_MESSAGE_BYTES = 1_048_588  # Kafka's default limit
READER = {
    "group.id": "gapless-reader",  # never joined and never committed to
    "enable.auto.commit": "false",
    "enable.partition.eof": "true",
    "auto.offset.reset": "error",
    "isolation.level": "read_uncommitted",
    "fetch.wait.max.ms": "5",
    "fetch.message.max.bytes": "262144",  # many reads want one record
    "fetch.queue.backoff.ms": "10",
    "fetch.error.backoff.ms": "50",
}


class Topic:
    """For one thread. After any failure it makes new clients, which hold no stale state.

    It owns its producer, and borrows the other clients for the time of a `_translating` block.
    """

    _timeout = _TIMEOUT

    def __init__(self, kafka: Mapping[str, str], name: str) -> None:
        self.name, self.kafka = name, kafka
        self._pool = PerProcess(partial(pool.shared, kafka, name))
        self._leases: dict[Hashable, pool.Loan] = {}
        self._depth = 0
        self._producer: Client | None = None
        self._id = ""
        self._record_bytes = _KAFKA_MESSAGE_BYTES
        """The largest batch that the topic takes, as `create` last found it."""
        self._failures: list[KafkaError] = []

    def close(self) -> None:
        if shared := self._pool.peek():
            shared.clear()
        self._give_back(is_sound=False)
        self._close_producer()

    def create(self, partitions: int, max_event_bytes: int) -> None:
        """Make the topic if it is missing, and refuse one that cannot carry the log."""
        with self._translating("Describe, DescribeConfigs, and Create if it is missing"):
            cluster = self._admin.list_topics(timeout=_TIMEOUT)
            if self.name in cluster.topics:
                self._check(len(cluster.topics[self.name].partitions), partitions)
                return
            self._record_bytes = max(_KAFKA_MESSAGE_BYTES, max_event_bytes * 21 // 20)
            config = {"cleanup.policy": "delete", "max.message.bytes": str(self._record_bytes)}
            replicas = make_topic(self._admin, self.name, partitions, config, _TIMEOUT)
        if replicas:
            shape = f"{partitions} partitions, replication {replicas}"
            _log.info("Made topic %s: %s.", self.name, shape)
        deadline = time.monotonic() + _TIMEOUT
        while time.monotonic() < deadline:  # its leaders take a moment to hear of it
            with suppress(Unavailable):
                self.extent()
                return
            time.sleep(0.05)

    def extent(self) -> Extent:
        with self._translating():
            found = self._describe()
            ends = admin.offsets(self._admin, found, self._timeout)
            if any(start > end for start, end in ends.values()):
                raise KafkaException(KafkaError(KafkaError.LEADER_NOT_AVAILABLE))
            return Extent(self._id, {partition: range(*each) for partition, each in ends.items()})

    def record_hashes(self, offsets: Mapping[int, int]) -> dict[int, int]:
        record_hashes = dict.fromkeys(offsets, 0)
        for record in self.read({p: range(offset, offset + 1) for p, offset in offsets.items()}):
            record_hashes[record.partition()] = self._record_hash(record)
        return record_hashes

    def read(self, spans: Mapping[int, range]) -> Iterator[Any]:
        """The messages at these offsets, or as many of them as Kafka still has."""
        unread = {partition: span for partition, span in spans.items() if span}
        if not unread:
            return
        with self._translating("Read"):
            consumer = self._client(Consumer, properties.common(self.kafka) | READER)
            consumer.assign([TopicPartition(self.name, p, s.start) for p, s in unread.items()])
            deadline = time.monotonic() + _TIMEOUT
            while unread:
                if (first := consumer.poll(0.2)) is None:
                    if time.monotonic() > deadline:
                        raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
                    continue
                for record in (first, *consumer.consume(1000, 0)):
                    partition, error = record.partition(), record.error()
                    if error and error.code() not in (
                        error._PARTITION_EOF,
                        error._AUTO_OFFSET_RESET,
                    ):
                        raise KafkaException(error)
                    if (span := unread.get(partition)) is None:
                        continue
                    if not error and record.offset() in span:
                        yield record
                    if error or record.offset() >= span[-1]:
                        del unread[partition]
                        consumer.incremental_unassign([TopicPartition(self.name, partition)])
                deadline = time.monotonic() + _TIMEOUT

    def _record_hash(self, record: Any) -> int:
        return record_format.record_hash(record)

    def _check(self, partitions: int, needed: int) -> None:
        resource = ConfigResource("topic", self.name)
        answer = self._admin.describe_configs([resource], request_timeout=_TIMEOUT)[resource]
        config = {name: entry.value for name, entry in answer.result().items()}
        sizes = (config.get(name) for name in ("max.message.bytes", "segment.bytes"))
        self._record_bytes = min(map(int, filter(None, sizes)), default=_KAFKA_MESSAGE_BYTES)
        is_compacted = "compact" in config["cleanup.policy"]
        if is_compacted or partitions < needed:
            fault = "is compacted" if is_compacted else f"has {partitions} of {needed} partitions"
            raise InvalidInput(
                f"Topic {self.name} {fault}, so it cannot carry a log. Change it, or name another "
                "topic under the log's section in gapless.toml."
            )

    def _describe(self) -> Any:
        """librdkafka would go on using what it had learnt of a topic that has since changed."""
        while True:
            names = TopicCollection([self.name])
            asked = self._admin.describe_topics(names, request_timeout=self._timeout)
            found = asked[self.name].result()
            if self._id not in ("", str(found.topic_id)):
                self._close_producer()
            self._id = str(found.topic_id)
            if not self._pool.get().has_changed((self._id, len(found.partitions))):
                return found
            self.close()

    @property
    def _admin(self) -> Any:
        return self._borrow(AdminClient, partial(access.admin, self.kafka, self._timeout))

    def _client(self, kind: type, settings: dict[str, Any]) -> Any:
        make = partial(properties.make, kind, settings)
        if kind is not Producer:
            return self._borrow((kind, settings["isolation.level"]), make)
        self._producer = self._producer or make()
        return self._producer

    def _borrow(self, kind: Hashable, make: Callable[[], Client]) -> Any:
        if kind not in self._leases:
            self._leases[kind] = self._pool.get().borrow(kind, make, self._timeout)
        return self._leases[kind].client

    def _give_back(self, *, is_sound: bool) -> None:
        while self._leases:
            self._pool.get().give_back(self._leases.popitem()[1], is_sound=is_sound)

    def _close_producer(self) -> None:
        if self._producer:
            self._producer.close()
            self._producer, self._failures = None, []

    @contextmanager
    def _translating(self, acl: str = "Describe") -> Iterator[None]:
        """`acl` is what the block needs on the topic."""
        self._depth += 1
        try:
            yield
        except BaseException as raised:
            self.close()
            if not isinstance(raised, KafkaException):
                raise
            raise translate(raised.args[0], self.kafka, self.name, acl) from None
        finally:
            self._depth -= 1
            if not self._depth:
                self._give_back(is_sound=True)
