"""A topic on a real cluster: its creation, config, offsets and records."""

import logging
import time
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from confluent_kafka import (
    OFFSET_END,
    Consumer,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, ConfigResource  # type: ignore[attr-defined]

from gapless.core.forks import PerProcess
from gapless.errors import InvalidInput, Unavailable, counted
from gapless.kafka import access, admin, pool, properties
from gapless.kafka.failures import TopicMissing, translate
from gapless.kafka.ownership import Client, Closing
from gapless.kafka.record_format import record_hash
from gapless.kafka.truncation import TopicLayout

Hash = Callable[[Any], int]
_log = logging.getLogger(__name__)
_TIMEOUT = 10.0
_KAFKA_MESSAGE_BYTES = 1_048_588  # Kafka's default limit
_END_OF_READ = (KafkaError._PARTITION_EOF, KafkaError._AUTO_OFFSET_RESET)
_CREATE_ACL = "Describe, and Create if it is missing,"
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


def is_compacted(config: Mapping[str, str]) -> bool:
    return "compact" in config["cleanup.policy"]


def poll_batch(consumer: Any, timeout: float, most: int = 2000) -> list[Any]:
    """Return as soon as any record has arrived: `consume` alone waits for a full batch."""
    first = consumer.poll(timeout)
    return [] if first is None else [first, *consumer.consume(most, 0)]


class Topic(Closing):
    """One thread's handle on a topic. After any failure it makes new clients, with no stale state.

    It owns its producer, and borrows the other clients for the length of a `_translating` block.
    """

    _timeout, _isolation = _TIMEOUT, READER["isolation.level"]

    def __init__(self, kafka: Mapping[str, str], name: str, hash: Hash = record_hash) -> None:
        self.name, self.kafka, self._hash = name, kafka, hash
        self._pool = PerProcess(partial(pool.shared, kafka, name))
        self._loans: dict[Hashable, pool.Loan] = {}
        self._depth = 0
        self._producer: Client | None = None
        self._id = ""
        self._record_bytes = _KAFKA_MESSAGE_BYTES
        """The largest batch that the topic takes, as `create` last found it."""
        self._failures: list[KafkaError] = []

    def close(self) -> None:
        if shared := self._pool.peek():
            shared.clear()
        self._give_back(is_healthy=False)
        self._close_producer()

    def create(self, partitions: int, max_event_bytes: int) -> None:
        """Create a log's topic if it is missing, and refuse one that cannot carry the log."""
        acl = "Describe, DescribeConfigs, and Create if it is missing"
        limit = max(_KAFKA_MESSAGE_BYTES, max_event_bytes * 21 // 20)
        config = {"cleanup.policy": "delete", "max.message.bytes": str(limit)}
        if (found := self.ensure(config, partitions, acl)) is None:
            self._record_bytes = limit
            return
        with self._translating(acl):
            config = self._describe_config(_TIMEOUT)
        sizes = (config.get(name) for name in ("max.message.bytes", "segment.bytes"))
        self._record_bytes = min(map(int, filter(None, sizes)), default=_KAFKA_MESSAGE_BYTES)
        if is_compacted(config) or found < partitions:
            too_few = f"has {found} of {partitions} partitions"
            raise InvalidInput(
                f"Topic {self.name} {'is compacted' if is_compacted(config) else too_few}, so it "
                "cannot carry a log. Change it, or name another topic under the log's section in "
                "gapless.toml."
            )

    def ensure(
        self, config: Mapping[str, str], partitions: int = 1, acl: str = _CREATE_ACL
    ) -> int | None:
        """Create the topic and wait for its leaders. If it exists, return its partition count."""
        with self._translating(acl):
            if found := self._admin.list_topics(timeout=_TIMEOUT).topics.get(self.name):
                return len(found.partitions)
            if replicas := admin.make_topic(self._admin, self.name, partitions, config, _TIMEOUT):
                shape = f"{counted(partitions, 'partition')}, replication {replicas}"
                _log.info("Created topic %s: %s.", self.name, shape)
        deadline = time.monotonic() + _TIMEOUT
        while time.monotonic() < deadline:
            with suppress(Unavailable):
                self.extent()
                break
            time.sleep(0.05)
        return None

    def delete(self) -> None:
        """Delete the topic if it is there, and wait until the metadata no longer lists it."""
        with suppress(TopicMissing), self._translating("Delete"):
            self._admin.delete_topics([self.name], request_timeout=60)[self.name].result()
        deadline = time.monotonic() + _TIMEOUT
        with self._translating():
            while self.name in self._admin.list_topics(timeout=_TIMEOUT).topics:
                if time.monotonic() > deadline:
                    raise Unavailable(
                        f"Kafka still lists the deleted topic {self.name}. Stop any client that "
                        "creates it again, and repeat this."
                    )
                time.sleep(0.05)

    def config(self) -> dict[str, str]:
        with self._translating("DescribeConfigs"):
            return self._describe_config(self._timeout)

    def extent(self) -> TopicLayout:
        """The topic's id and offsets, without what only its config can tell."""
        with self._translating():
            found = self._describe()  # first, since it may replace the admin client
            offsets = admin.offsets(self._admin, found, self._timeout)
            if any(span.start > span.stop for span in offsets.values()):
                raise KafkaException(KafkaError(KafkaError.LEADER_NOT_AVAILABLE))
            return TopicLayout(self.name, self._id, offsets)

    def record_hashes(self, offsets: Mapping[int, int]) -> dict[int, int]:
        """By partition, the hash of the record at an offset, or 0 if none is there."""
        records = self.read({p: range(offset, offset + 1) for p, offset in offsets.items()})
        return dict.fromkeys(offsets, 0) | {r.partition(): self._record_hash(r) for r in records}

    def read(self, spans: Mapping[int, range]) -> Iterator[Any]:
        """The messages at these offsets, or as many of them as Kafka still has."""
        unread = {partition: span for partition, span in spans.items() if span}
        if not unread:
            return
        with self._translating("Read"):
            settings = properties.common(self.kafka) | READER | {"isolation.level": self._isolation}
            consumer = self._borrow(self._isolation, partial(properties.make, Consumer, settings))
            consumer.assign([TopicPartition(self.name, p, s.start) for p, s in unread.items()])
            deadline = time.monotonic() + _TIMEOUT
            while unread:
                if not (records := poll_batch(consumer, 0.2, 1000)):
                    if time.monotonic() > deadline:
                        raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
                    continue
                for record in records:
                    partition, error = record.partition(), record.error()
                    if error and error.code() not in _END_OF_READ:
                        raise KafkaException(error)
                    if (span := unread.get(partition)) is None:
                        continue
                    if not error and record.offset() in span:
                        yield record
                    if error or record.offset() >= span[-1]:
                        del unread[partition]
                        consumer.incremental_unassign([TopicPartition(self.name, partition)])
                deadline = time.monotonic() + _TIMEOUT

    def delete_records(self, before: Mapping[int, int] | None = None) -> None:
        """Delete the records before these offsets, by partition, or else all."""
        before = dict.fromkeys(self.extent().offsets, OFFSET_END) if before is None else before
        asked = [TopicPartition(self.name, *each) for each in before.items()]
        with self._translating("Delete"):
            for future in self._admin.delete_records(asked, request_timeout=60).values():
                future.result()

    def all_names(self) -> list[str]:
        """The cluster's topics that this client may describe."""
        with self._translating():
            return sorted(self._admin.list_topics(timeout=_TIMEOUT).topics)

    def _record_hash(self, record: Any) -> int:
        return self._hash(record)

    def _describe_config(self, timeout: float) -> dict[str, str]:
        resource = ConfigResource("topic", self.name)
        answer = self._admin.describe_configs([resource], request_timeout=timeout)[resource]
        return {name: entry.value for name, entry in answer.result().items()}

    def _describe(self) -> Any:
        """Replace the clients if the topic has changed, as they would keep stale metadata."""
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

    def _borrow(self, kind: Hashable, make: Callable[[], Client]) -> Any:
        if kind not in self._loans:
            self._loans[kind] = self._pool.get().borrow(kind, make, self._timeout)
        return self._loans[kind].client

    def _give_back(self, *, is_healthy: bool) -> None:
        while self._loans:
            self._pool.get().give_back(self._loans.popitem()[1], is_healthy=is_healthy)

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
                self._give_back(is_healthy=True)
