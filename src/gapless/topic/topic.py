"""One log's topic on a real cluster."""

import logging
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from confluent_kafka import (
    OFFSET_END,
    Consumer,
    KafkaError,
    KafkaException,
    Producer,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, ConfigResource  # type: ignore[attr-defined]

from gapless.errors import InvalidInput, Unavailable
from gapless.events import StoredEvent
from gapless.forks import PerProcess
from gapless.topic import access, admin, pool, properties, wire
from gapless.topic.delivery import flush as _flush
from gapless.topic.failures import TopicMissing as TopicMissing
from gapless.topic.failures import translate
from gapless.topic.making import make_topic
from gapless.topic.ownership import Client
from gapless.topic.trail import Extent

_log = logging.getLogger(__name__)
_TIMEOUT = 10.0
_KAFKA_MESSAGE_BYTES = 1_048_588  # Kafka's default limit
_BUFFER_BYTES, _RECORD_BYTES = 48_000_000, 500  # and so fewer records than librdkafka queues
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
        self._leases: dict[Hashable, pool.Lease] = {}
        self._depth = 0
        self._producer: Client | None = None
        self._id = ""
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
            config = {
                "cleanup.policy": "delete",
                "max.message.bytes": str(max(_KAFKA_MESSAGE_BYTES, max_event_bytes * 21 // 20)),
            }
            replicas = make_topic(self._admin, self.name, partitions, config, _TIMEOUT)
        _log.info("Made topic %s: %d partitions, replication %d.", self.name, partitions, replicas)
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

    def stamps(self, offsets: Mapping[int, int]) -> dict[int, int]:
        stamps = dict.fromkeys(offsets, 0)
        for record in self.read({p: range(offset, offset + 1) for p, offset in offsets.items()}):
            # Spark would pass over a newer format. Each window that it reads ends in one of these.
            wire.mark(record.offset(), record.headers())
            stamps[record.partition()] = wire.stamp(record)
        return stamps

    def marks(self, spans: Mapping[int, range]) -> dict[int, list[wire.Mark]]:
        marks: dict[int, list[wire.Mark]] = {partition: [] for partition in spans}
        for record in self.read(spans):
            if mark := wire.mark(record.offset(), record.headers()):
                marks[record.partition()].append(mark)
        return marks

    def edges(
        self, windows: Mapping[int, tuple[range, tuple[int, int]]]
    ) -> dict[int, list[wire.Mark]]:
        """The first and last mark of each range, if one leader took both at these times."""
        if self.kafka.get(properties.UNSAFE):  # an acknowledgement may then mean nothing
            return {}
        firsts, lasts = (
            {r.partition(): r for r in self.read({p: w[0][end] for p, w in windows.items()})}
            for end in (slice(1), slice(-1, None))
        )
        found = {}
        for partition in firsts.keys() & lasts.keys():
            pair = firsts[partition], lasts[partition]
            marks = [mark for r in pair if (mark := wire.mark(r.offset(), r.headers()))]
            is_ours = tuple(record.timestamp()[1] for record in pair) == windows[partition][1]
            if is_ours and len(marks) == 2 and _have_one_leader(*pair):
                found[partition] = marks
        return found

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

    def publish(self, events: Iterable[StoredEvent], log: str, epoch: int) -> int:
        """Returns their timestamp once Kafka has acknowledged them, which is not yet proof."""
        now = time.time_ns() // 1_000_000
        limits = {"delivery.timeout.ms": "15000", "message.max.bytes": "70000000"}
        failures, name, headers = self._failures, self.name, wire.headers
        ours = {"delivery.report.only.error": True, "on_delivery": lambda e, _: failures.append(e)}
        with self._translating("Write"):
            producer = self._client(Producer, limits | properties.producer(self.kafka) | ours)
            produce, room = producer.produce, _BUFFER_BYTES
            for event in events:
                # By position, since keywords take a fifth of the call.
                produce(
                    name,
                    event.payload,
                    event.stream,
                    event.partition,
                    None,
                    None,
                    now,
                    headers(event, log, epoch),
                )
                room -= len(event.payload) + _RECORD_BYTES
                if room < 0:
                    _flush(producer, failures)
                    room = _BUFFER_BYTES
            _flush(producer, failures)
        return now

    def delete_records(self) -> None:
        everything = [TopicPartition(self.name, p, OFFSET_END) for p in self.extent().offsets]
        with self._translating("Delete"):
            for future in self._admin.delete_records(everything, request_timeout=60).values():
                future.result()

    def _check(self, partitions: int, needed: int) -> None:
        resource = ConfigResource("topic", self.name)
        config = self._admin.describe_configs([resource], request_timeout=_TIMEOUT)[resource]
        is_compacted = "compact" in config.result()["cleanup.policy"].value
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


def _have_one_leader(first: Any, last: Any) -> bool:
    return first.leader_epoch() is not None and first.leader_epoch() == last.leader_epoch()
