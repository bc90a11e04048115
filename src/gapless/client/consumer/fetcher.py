"""Reads records into lanes, through a client that belongs to no group."""

import logging
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from confluent_kafka import KafkaException, TopicPartition

from gapless.client.consumer.committed_offset import CommittedOffset
from gapless.client.consumer.partition_state import PartitionState
from gapless.client.statistics import Statistics
from gapless.client.topics import reader
from gapless.errors import Unavailable
from gapless.kafka.topic import poll_batch

_log = logging.getLogger(__name__)


class Fetcher:
    """For the handler's thread."""

    def __init__(self, kafka: Mapping[str, str], group: str) -> None:
        self.statistics = Statistics(kafka)
        self._client = reader({**kafka, **self.statistics.properties}, group)
        self._lanes: dict[tuple[str, int], PartitionState] = {}
        self._paused: set[PartitionState] = set()

    def close(self) -> None:
        self._client.close()

    def committed(
        self, lanes: Sequence[PartitionState]
    ) -> dict[PartitionState, CommittedOffset | None]:
        asked = list(map(_partition, lanes))
        try:
            found = {(p.topic, p.partition): p for p in self._client.committed(asked, 10)}
            return {lane: _decoded(found[lane.topic, lane.partition]) for lane in lanes}
        except KafkaException as error:
            cause = error.args[0].str()
            raise Unavailable(f"The group's offsets cannot be read: {cause}.") from None

    def start(self, lane: PartitionState, offset: int) -> None:
        self._drop_ended(lane)
        if all(topic != lane.topic for topic, _ in self._lanes):
            with suppress(KafkaException):  # or librdkafka would look for the leaders in a second
                self._client.list_topics(lane.topic, 1)
        self._lanes[lane.topic, lane.partition] = lane
        self._client.incremental_assign([TopicPartition(lane.topic, lane.partition, offset)])
        self._client.resume([_partition(lane)])  # librdkafka remembers a pause from before

    def fetch(self, timeout: float) -> None:
        """Call it when no lane can work. One that still has records then fetches no more."""
        self._drop_ended()
        blocked = {lane for lane in self._lanes.values() if lane.queue}
        if blocked != self._paused:
            self._client.pause(list(map(_partition, blocked - self._paused)))
            self._client.resume(list(map(_partition, self._paused - blocked)))
            self._paused = blocked
        queues = {key: lane.queue for key, lane in self._lanes.items()}
        strays: deque[Any] = deque()
        for message in poll_batch(self._client, timeout):
            queues.get((message.topic(), message.partition()), strays).append(message)
        for message in strays:
            _log.debug("Kafka: %s", message.error())

    def _drop_ended(self, restarting: PartitionState | None = None) -> None:
        for key, lane in list(self._lanes.items()):
            if lane.is_revoked or not lane.is_open or lane is restarting:
                self._client.incremental_unassign([_partition(lane)])
                self._paused.discard(lane)
                del self._lanes[key]


def _decoded(found: Any) -> CommittedOffset | None:
    if found.error:
        raise KafkaException(found.error)
    if found.offset < 0:
        return None
    ours = CommittedOffset.decode(found.metadata)
    return ours if ours and ours.offset == found.offset else CommittedOffset.at(found.offset)


def _partition(lane: PartitionState) -> TopicPartition:
    return TopicPartition(lane.topic, lane.partition)
