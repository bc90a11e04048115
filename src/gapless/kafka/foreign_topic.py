"""A foreign topic on a real cluster, as a reader of committed records sees it."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from confluent_kafka import IsolationLevel
from xxhash import xxh64_intdigest

from gapless.errors import GaplessError
from gapless.kafka import admin
from gapless.kafka.failures import TopicMissing
from gapless.kafka.topic import Topic, is_compacted
from gapless.kafka.truncation import TopicLayout

_CONFIG_SECONDS = 30.0


class ForeignTopic(Topic):
    _isolation = "read_committed"

    def __init__(self, kafka: Mapping[str, str], name: str, timeout: float = 10.0) -> None:
        super().__init__(kafka, name, record_hash)
        self._timeout = timeout
        self._config: dict[str, str] = {}
        self._config_until = 0.0
        self._shape: tuple[str, int] | None = None

    def layout(self) -> TopicLayout:
        """The topic's id, config and offsets, which end before the first open transaction."""
        with self._asking():
            found, committed = self._describe(), IsolationLevel.READ_COMMITTED
            offsets = admin.offsets(self._admin, found, self._timeout, isolation_level=committed)
        if self._shape != (shape := (self._id, len(found.partitions))):
            self._shape, self._config_until = shape, 0.0
        config = self.config()
        offsets = {p: range(s.start, max(s.start, s.stop)) for p, s in sorted(offsets.items())}
        tombstone_seconds = int(config.get("delete.retention.ms", 86_400_000)) / 1000
        return TopicLayout(self.name, self._id, offsets, is_compacted(config), tombstone_seconds)

    def describe(self) -> Any:
        with self._asking():
            return self._describe()

    def config(self) -> dict[str, str]:
        if time.monotonic() > self._config_until:
            with self._asking():
                self._config = super().config()
            self._config_until = time.monotonic() + _CONFIG_SECONDS
        return self._config

    @contextmanager
    def _asking(self) -> Iterator[None]:
        try:
            with self._translating():
                yield
        except TopicMissing:  # no relay will create it, so there is nothing to wait for
            raise GaplessError(
                f"Kafka has no topic {self.name}. Check its name, and whether it was deleted."
            ) from None


def record_hash(record: Any) -> int:
    """The hash of a foreign record, which is never 0. It is stored, so it cannot change."""
    described = repr((record.timestamp()[1], record.key(), record.value() is None)).encode()
    return xxh64_intdigest(described + (record.value() or b"")) >> 1 | 1


def micros(record: Any) -> int:
    """A record's timestamp in microseconds. Kafka's -1, for no timestamp, reads as 1970."""
    return max(0, int(record.timestamp()[1])) * 1000
