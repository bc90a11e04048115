"""A second copy of groups' committed offsets, in a compacted topic.

Kafka forgets a group's offsets when their topic is deleted, and when the group has been empty for
some days. The group would then pass for a new one, and handle everything again.
"""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from confluent_kafka import KafkaException, Producer

from gapless.client.consumer.committed_offset import CommittedOffset
from gapless.client.consumer.partition_state import Commits, PartitionState
from gapless.kafka import properties
from gapless.kafka.topic import Topic

_log = logging.getLogger(__name__)
TOPIC = "gapless.places"
# Small segments are compacted sooner. Confluent Cloud takes none smaller than this.
_CONFIG = {"cleanup.policy": "compact", "segment.bytes": str(50 << 20)}


class OffsetBackup:
    """A copy may be older than the commit, or a stale owner's. Either costs repeats at worst."""

    def __init__(self, kafka: Mapping[str, str], group: str) -> None:
        self._kafka, self._group = kafka, group
        with Topic(kafka, TOPIC) as topic:
            topic.ensure(_CONFIG)
        self._producer: Any = properties.make(Producer, properties.producer(kafka))
        self._saved: dict[bytes, CommittedOffset] = {}

    def close(self) -> None:
        with self._producer:
            self._producer.flush(10)

    def save(self, states: Sequence[PartitionState]) -> None:
        """Send the offsets that have changed, without waiting. Only one thread may call it."""
        try:
            self._producer.poll(0)
            for state in states:
                key, commit = self._key(state), state.to_commit
                if commit and commit != self._saved.get(key):
                    self._producer.produce(TOPIC, commit.encode(), key, 0, self._delivered)
                    self._saved[key] = commit
        except (BufferError, KafkaException) as error:
            self._delivered(error, None)

    def load(self, states: Sequence[PartitionState]) -> Commits:
        wanted = {self._key(state): state for state in states}
        with Topic(self._kafka, TOPIC) as topic:
            copies = topic.read({0: topic.extent().offsets[0]})
            texts = {wanted[each.key()]: each.value() for each in copies if each.key() in wanted}
        return {state: CommittedOffset.decode(text) for state, text in texts.items()}

    def _key(self, state: PartitionState) -> bytes:
        return f"{self._group} {state.topic} {state.partition}".encode()

    def _delivered(self, error: object, _: object) -> None:
        if error:
            _log.warning("A backup of the group's offsets did not reach %s: %s", TOPIC, error)
            self._saved.clear()
