"""Reads a few records of each topic: from its partitions' ends, and where its readers stand."""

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

Place: TypeAlias = tuple[str, int]
RECORDS, PARTITIONS, TOPICS, READERS = 50, 16, 200, 20
"""At each end of a partition; of a topic; of a cluster; of a partition, the slowest first."""

_ONLOOKER = {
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
        self._consumer: Any = properties.make(Consumer, properties.common(kafka) | _ONLOOKER)

    def close(self) -> None:
        self._consumer.close()

    def ends(self, topics: Iterable[TopicFacts]) -> dict[str, list[RecordFacts]]:
        kept = {place: offsets for t in topics for place, offsets in _kept(t)[:PARTITIONS]}
        heads = {place: offsets[0] for place, offsets in kept.items()}
        tails = {place: each[-RECORDS] for place, each in kept.items() if len(each) > RECORDS}
        records: dict[str, list[RecordFacts]] = {}
        for topic, record in (*self._read(heads, RECORDS), *self._read(tails, RECORDS)):
            records.setdefault(topic, []).append(record)
        return records

    def lags(self, topics: Iterable[TopicFacts]) -> dict[tuple[str, int, int], float]:
        """By topic, partition and offset, the age of the first record from there on."""
        waiting = [
            [(place, offset) for offset in _unread(topic, place[1], kept)[:READERS]]
            for topic in topics
            for place, kept in _kept(topic)
        ]
        lags = {}
        for turn in zip_longest(*waiting):  # a partition is read at one offset at a time
            starts = dict(filter(None, turn))
            for topic, record in self._read(starts, 1):
                lags[topic, record.partition, starts[topic, record.partition]] = record.age
        return lags

    def _read(self, starts: Mapping[Place, int], count: int) -> list[tuple[str, RecordFacts]]:
        wanted = {place: count for place in starts if place[0] not in self.failures}
        self._consumer.assign([TopicPartition(*place, starts[place]) for place in wanted])
        records, deadline = [], time.monotonic() + TIMEOUT
        while wanted and time.monotonic() < deadline:
            message = self._consumer.poll(0.2)
            if message is None or (place := (message.topic(), message.partition())) not in wanted:
                continue  # also an error about the group, which a reader by hand can do without
            if not (error := message.error()):
                records.append((place[0], _record(message)))
            elif error.code() != KafkaError._PARTITION_EOF:
                cause = failures.translate(error, self._kafka, place[0], "Read")
                self.failures[place[0]] = str(cause)
            wanted[place] -= 1
            if error or not wanted[place]:
                del wanted[place]
                self._consumer.incremental_unassign([TopicPartition(*place)])
            deadline = time.monotonic() + TIMEOUT
        for topic, _ in wanted:
            self.failures.setdefault(topic, "A leader did not send its records.")
        return records


def _kept(topic: TopicFacts) -> list[tuple[Place, range]]:
    return [((topic.name, each.id), each.offsets) for each in topic.partitions if each.offsets]


def _unread(topic: TopicFacts, partition: int, kept: range) -> list[int]:
    offsets = {reader.offset for reader in topic.readers if reader.partition == partition}
    return sorted(offset for offset in offsets if offset in kept)


def _record(message: Any) -> RecordFacts:
    kind, milliseconds = message.timestamp()
    has_time = kind != TIMESTAMP_NOT_AVAILABLE and milliseconds >= 0
    age = time.time() - milliseconds / 1000 if has_time else 0
    return RecordFacts(message.partition(), message.offset(), message.key(), age)
