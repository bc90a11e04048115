"""A second copy of groups' places, in a compacted topic.

Kafka forgets a group's offsets when their topic is deleted, and when the group has been empty for
some days. The group would then pass for a new one, and handle everything again.
"""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from confluent_kafka import KafkaException, Producer

from gapless.client.consumer.committed_offset import CommittedOffset
from gapless.client.consumer.partition_state import PartitionState
from gapless.kafka import properties
from gapless.kafka.topic import Topic

_log = logging.getLogger(__name__)
TOPIC = "gapless.places"
_CONFIG = {"cleanup.policy": "compact", "segment.bytes": str(16 << 20)}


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

    def save(self, lanes: Sequence[PartitionState]) -> None:
        """For one thread. It does not wait."""
        try:
            self._producer.poll(0)
            for lane in lanes:
                if (place := lane.place) and place != self._saved.get(key := self._key(lane)):
                    self._producer.produce(TOPIC, place.encode(), key, 0, self._delivered)
                    self._saved[key] = place
        except (BufferError, KafkaException) as error:
            self._delivered(error, None)

    def load(self, lanes: Sequence[PartitionState]) -> dict[PartitionState, CommittedOffset | None]:
        wanted = {self._key(lane): lane for lane in lanes}
        with Topic(self._kafka, TOPIC) as topic:
            copies = topic.read({0: topic.extent().offsets[0]})
            texts = {wanted[each.key()]: each.value() for each in copies if each.key() in wanted}
        return {lane: CommittedOffset.decode(text) for lane, text in texts.items()}

    def _key(self, lane: PartitionState) -> bytes:
        return f"{self._group} {lane.topic} {lane.partition}".encode()

    def _delivered(self, error: object, _: object) -> None:
        if error:
            _log.warning("A copy of the group's place did not reach %s: %s", TOPIC, error)
            self._saved.clear()
