"""Makes topics and looks into them with plain clients, so that no proof rests on Gapless."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic  # type: ignore[attr-defined]
from msgspec import Struct

from gapless.kafka.properties import make
from gapless.ops.drills.kit.report import Fact
from gapless.ops.drills.kit.stage import PATIENCE_SECONDS, wait_for


class Message(Struct, frozen=True):
    """A Kafka record. Its timestamp distinguishes it from a later copy at the same offset."""

    partition: int
    offset: int
    timestamp: int
    value: bytes
    headers: tuple[tuple[str, bytes], ...]


class Replicas(Struct, frozen=True):
    leader: int
    in_sync: frozenset[int]


def client(bootstrap: str) -> dict[str, Any]:
    """librdkafka's defaults, but quiet, and quick to find a broker that has come back."""
    return {"bootstrap.servers": bootstrap, "log_level": 0, "reconnect.backoff.max.ms": 500}


def create(
    bootstrap: str, topic: str, assignment: Sequence[Sequence[int]], config: Mapping[str, str]
) -> None:
    """`assignment` gives each partition's brokers, the leader first."""
    brokers = [list(each) for each in assignment]
    new = NewTopic(topic, len(brokers), replica_assignment=brokers, config=dict(config))
    with make(AdminClient, client(bootstrap)) as admin:
        admin.create_topics([new], request_timeout=PATIENCE_SECONDS)[topic].result()
    partitions(bootstrap, topic)


def partitions(bootstrap: str, topic: str) -> list[Replicas]:
    """As `replicas`, but waits for an answer."""
    return wait_for(f"the topic {topic}", lambda: replicas(bootstrap, topic))


def replicas(bootstrap: str, topic: str) -> list[Replicas]:
    """Each partition's replicas, or an empty list if the broker does not know them yet."""
    try:
        with make(AdminClient, client(bootstrap)) as admin:
            found = admin.list_topics(timeout=2).topics.get(topic)
    except KafkaException:
        return []
    partitions = sorted(found.partitions.items()) if found else []
    return [Replicas(each.leader, frozenset(each.isrs)) for _, each in partitions]


def wait_in_sync(bootstrap: str, topics: Sequence[str], brokers: Sequence[int]) -> None:
    """Wait until exactly these brokers are in sync for every partition, and one of them leads."""

    def is_in_sync(topic: str) -> bool:
        states = replicas(bootstrap, topic)
        return bool(states) and all(
            each.in_sync == set(brokers) and each.leader in brokers for each in states
        )

    wait_for(f"brokers {list(brokers)} to be in sync", lambda: all(map(is_in_sync, topics)))


def read(bootstrap: str, topic: str, offsets: Mapping[int, int] | None = None) -> list[Message]:
    """Read from these offsets to the end. An offset out of range resets to the beginning."""
    unread = set(range(len(partitions(bootstrap, topic))))
    starts = dict.fromkeys(unread, OFFSET_BEGINNING) | dict(offsets or {})
    settings = {
        "group.id": "drill",
        "enable.auto.commit": False,
        "enable.partition.eof": True,
        "auto.offset.reset": "earliest",
        "fetch.wait.max.ms": 10,
    }
    messages = []
    with make(Consumer, client(bootstrap) | settings) as consumer:
        consumer.assign([TopicPartition(topic, *start) for start in starts.items()])

        def has_read_all() -> bool:
            batch: list[Any] = consumer.consume(100_000, 0.05)
            for each in batch:
                if not each.error():
                    fields = (each.partition(), each.offset(), each.timestamp()[1])
                    messages.append(Message(*fields, each.value(), tuple(each.headers() or ())))
                elif each.error().code() == KafkaError._PARTITION_EOF:
                    unread.discard(each.partition())
            return not unread

        wait_for(f"the end of {topic}", has_read_all)
    return messages


def ends(messages: Sequence[Message]) -> dict[int, int]:
    """By partition, the offset that follows these messages."""
    return {message.partition: message.offset + 1 for message in messages}


def snapshot(bootstrap: str, topics: Sequence[str]) -> dict[str, list[Message]]:
    return {topic: read(bootstrap, topic) for topic in topics}


def losses(bootstrap: str, before: Mapping[str, Sequence[Message]]) -> Iterator[Fact]:
    """For each topic of a snapshot, the claim that some of its messages are no longer in it."""
    for topic, messages in before.items():
        gone = set(messages) - set(read(bootstrap, topic))
        yield Fact(f"{len(gone):,} acknowledged records are gone from {topic}.", bool(gone))
