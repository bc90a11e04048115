"""Fetches records into the partitions' queues, through a client that belongs to no group."""

import logging
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from confluent_kafka import KafkaException, TopicPartition

from gapless.client.consumer.committed_offset import CommittedOffset
from gapless.client.consumer.partition_state import Commits, PartitionState
from gapless.client.statistics import Statistics
from gapless.client.topics import reader
from gapless.errors import Unavailable
from gapless.kafka.topic import poll_batch

_log = logging.getLogger(__name__)
_BATCH_RECORDS = 250
"""So many stay in the processor's cache until they are handled."""


class Fetcher:
    """Only the handler's thread may use it."""

    def __init__(self, kafka: Mapping[str, str], group: str, batch: int | None = None) -> None:
        self._records = max(_BATCH_RECORDS, batch or 0)
        self.statistics = Statistics(kafka)
        self._client = reader({**kafka, **self.statistics.properties}, group)
        self._states: dict[tuple[str, int], PartitionState] = {}
        self._paused: set[PartitionState] = set()

    def close(self) -> None:
        self._client.close()

    def committed(self, states: Sequence[PartitionState]) -> Commits:
        asked = list(map(_partition, states))
        try:
            found = {(p.topic, p.partition): p for p in self._client.committed(asked, 10)}
            return {state: _decoded(found[state.topic, state.partition]) for state in states}
        except KafkaException as error:
            cause = error.args[0].str()
            raise Unavailable(f"The group's offsets cannot be read: {cause}.") from None

    def start(self, state: PartitionState, offset: int) -> None:
        self._drop_ended(state)
        if all(topic != state.topic for topic, _ in self._states):
            with suppress(KafkaException):  # or librdkafka would look for the leaders in a second
                self._client.list_topics(state.topic, 1)
        self._states[state.topic, state.partition] = state
        self._client.incremental_assign([TopicPartition(state.topic, state.partition, offset)])
        self._client.resume([_partition(state)])  # librdkafka remembers a pause from before

    def fetch(self, timeout: float) -> None:
        """Call it when no partition can work. One that still has queued records is paused."""
        self._drop_ended()
        blocked = {state for state in self._states.values() if state.queue}
        if blocked != self._paused:
            self._client.pause(list(map(_partition, blocked - self._paused)))
            self._client.resume(list(map(_partition, self._paused - blocked)))
            self._paused = blocked
        queues = {key: state.queue for key, state in self._states.items()}
        strays: deque[Any] = deque()
        for message in poll_batch(self._client, timeout, self._records):
            queues.get((message.topic(), message.partition()), strays).append(message)
        for message in strays:
            _log.debug("Kafka: %s", message.error())

    def _drop_ended(self, restarting: PartitionState | None = None) -> None:
        for key, state in list(self._states.items()):
            if state.is_revoked or not state.is_open or state is restarting:
                self._client.incremental_unassign([_partition(state)])
                self._paused.discard(state)
                del self._states[key]


def _decoded(found: Any) -> CommittedOffset | None:
    if found.error:
        raise KafkaException(found.error)
    if found.offset < 0:
        return None
    ours = CommittedOffset.decode(found.metadata)
    return ours if ours and ours.offset == found.offset else CommittedOffset.at(found.offset)


def _partition(state: PartitionState) -> TopicPartition:
    return TopicPartition(state.topic, state.partition)
