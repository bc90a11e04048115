"""Prefetches at a topic's end, so that a new record is available as soon as it is asked for."""

from collections.abc import Mapping
from threading import Lock
from typing import Any
from weakref import WeakSet

from confluent_kafka import Consumer, TopicPartition

from gapless.core.forks import PerProcess
from gapless.kafka import properties
from gapless.kafka.topic import READER, poll_batch

_WAITING = {
    "enable.partition.eof": "false",
    "fetch.wait.max.ms": "200",
    "queued.max.messages.kbytes": "4096",
}
MOST = 16
"""At most this many tails in a process have a consumer. The others return no records."""
_following: PerProcess[tuple[Lock, WeakSet["Tail"]]] = PerProcess(lambda: (Lock(), WeakSet()))


class Tail:
    """A best-effort reader. Its caller must check for errors, truncation and missing records."""

    def __init__(self, kafka: Mapping[str, str], topic: str) -> None:
        self._kafka, self._topic = kafka, topic
        self._consumer: Any = None
        self._next: dict[int, int] = {}
        self._failed: set[tuple[int, int]] = set()

    def close(self) -> None:
        if self._consumer is not None:
            self._consumer.close()
        self._consumer, self._next = None, {}
        lock, tails = _following.get()
        with lock:
            tails.discard(self)

    def take(self, offsets: Mapping[int, int], seconds: float, most: int) -> list[Any]:
        """The records that have arrived from these offsets on. It waits `seconds` for the first."""
        if self._consumer is None:
            lock, tails = _following.get()
            with lock:
                if len(tails) >= MOST and self not in tails:
                    return []
                tails.add(self)
            settings = properties.common(self._kafka) | READER | _WAITING
            self._consumer = properties.make(Consumer, settings)
        self._failed &= offsets.items()
        offsets = dict(offsets.items() - self._failed)
        if offsets != self._next:
            self._next = dict(offsets)
            self._consumer.assign([TopicPartition(self._topic, *each) for each in offsets.items()])
        records = poll_batch(self._consumer, seconds, most)
        for partition in {record.partition() for record in records if record.error()}:
            if partition in offsets:  # it is left out until another offset is asked for
                self._failed.add((partition, offsets[partition]))
        records = [record for record in records if not record.error()]
        self._next |= {record.partition(): record.offset() + 1 for record in records}
        return records
