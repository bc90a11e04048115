"""Samples each topic's records, at both ends of its partitions and at its readers' offsets."""

import time
from collections.abc import Iterable, Mapping
from contextlib import closing
from itertools import zip_longest
from typing import Any, TypeAlias

from confluent_kafka import TIMESTAMP_NOT_AVAILABLE, Consumer, KafkaError, TopicPartition
from msgspec.structs import replace

from gapless.kafka import failures, properties
from gapless.ops.doctor.facts import RecordFacts, TopicFacts
from gapless.ops.doctor.gather.cluster import TIMEOUT
from gapless.ops.doctor.report import Unchecked

Partition: TypeAlias = tuple[str, int]
RECORDS, PARTITIONS, TOPICS, READERS = 50, 16, 200, 20
"""The most records per end, partitions per topic, topics, and slowest readers per partition."""

_CONSUMER = {
    "group.id": "gapless-reader",  # never joined and never committed to
    "enable.auto.commit": "false",
    "enable.partition.eof": "true",
    "auto.offset.reset": "earliest",
    "isolation.level": "read_committed",
    "fetch.wait.max.ms": "5",
    "fetch.queue.backoff.ms": "10",
    "fetch.message.max.bytes": "65536",
    "queued.min.messages": "1000",
}


def with_records(
    kafka: Mapping[str, str], topics: list[TopicFacts], unchecked: list[Unchecked]
) -> tuple[TopicFacts, ...]:
    filled = [topic for topic in topics if any(each.offsets for each in topic.partitions)]
    if not filled:
        return tuple(topics)
    for topic in filled[TOPICS:]:
        reason = f"Keys and timestamps are sampled in {TOPICS} topics. Name others with --topic."
        unchecked.append(Unchecked(topic.subject, reason))
    with closing(_Sampler(kafka)) as sampler:
        records, lags = sampler.ends(filled[:TOPICS]), sampler.lags(filled)
    for name, cause in sampler.failures.items():
        reason = f"Its keys, timestamps and readers' lag are unknown. {cause}"
        unchecked.append(Unchecked(f"topic {name}", reason))

    def completed(topic: TopicFacts) -> TopicFacts:
        readers = (
            replace(each, lag=lags.get((topic.name, each.partition, each.offset), 0))
            for each in topic.readers
        )
        return replace(topic, records=tuple(records.get(topic.name, ())), readers=tuple(readers))

    return tuple(map(completed, topics))


class _Sampler:
    def __init__(self, kafka: Mapping[str, str]) -> None:
        self.failures: dict[str, str] = {}
        self._kafka = kafka
        self._consumer: Any = properties.make(Consumer, properties.common(kafka) | _CONSUMER)

    def close(self) -> None:
        self._consumer.close()

    def ends(self, topics: Iterable[TopicFacts]) -> dict[str, list[RecordFacts]]:
        retained = {key: offsets for t in topics for key, offsets in _retained(t)[:PARTITIONS]}
        heads = {key: offsets[0] for key, offsets in retained.items()}
        tails = {key: each[-RECORDS] for key, each in retained.items() if len(each) > RECORDS}
        records: dict[str, list[RecordFacts]] = {}
        for topic, record in (*self._read(heads, RECORDS), *self._read(tails, RECORDS)):
            records.setdefault(topic, []).append(record)
        return records

    def lags(self, topics: Iterable[TopicFacts]) -> dict[tuple[str, int, int], float]:
        """By topic, partition and offset, the age of the first record from there on."""
        waiting = [
            [(key, offset) for offset in _unread(topic, key[1], retained)[:READERS]]
            for topic in topics
            for key, retained in _retained(topic)
        ]
        lags = {}
        for turn in zip_longest(*waiting):  # a partition is read at one offset at a time
            starts = dict(filter(None, turn))
            for topic, record in self._read(starts, 1):
                lags[topic, record.partition, starts[topic, record.partition]] = record.age
        return lags

    def _read(self, starts: Mapping[Partition, int], count: int) -> list[tuple[str, RecordFacts]]:
        wanted = {key: count for key in starts if key[0] not in self.failures}
        self._consumer.assign([TopicPartition(*key, starts[key]) for key in wanted])
        records, deadline = [], time.monotonic() + TIMEOUT
        while wanted and time.monotonic() < deadline:
            message = self._consumer.poll(0.2)
            if message is None or (key := (message.topic(), message.partition())) not in wanted:
                continue  # also an error about the group, which an assigned consumer can ignore
            if not (error := message.error()):
                records.append((key[0], _record(message)))
            elif error.code() != KafkaError._PARTITION_EOF:
                cause = failures.translate(error, self._kafka, key[0], "Read")
                self.failures[key[0]] = str(cause)
            wanted[key] -= 1
            if error or not wanted[key]:
                del wanted[key]
                self._consumer.incremental_unassign([TopicPartition(*key)])
            deadline = time.monotonic() + TIMEOUT
        for topic, _ in wanted:
            self.failures.setdefault(topic, "A leader did not send its records.")
        return records


def _retained(topic: TopicFacts) -> list[tuple[Partition, range]]:
    return [((topic.name, each.id), each.offsets) for each in topic.partitions if each.offsets]


def _unread(topic: TopicFacts, partition: int, retained: range) -> list[int]:
    offsets = {reader.offset for reader in topic.readers if reader.partition == partition}
    return sorted(offset for offset in offsets if offset in retained)


def _record(message: Any) -> RecordFacts:
    kind, milliseconds = message.timestamp()
    has_time = kind != TIMESTAMP_NOT_AVAILABLE and milliseconds >= 0
    age = time.time() - milliseconds / 1000 if has_time else 0
    return RecordFacts(message.partition(), message.offset(), message.key(), age)
