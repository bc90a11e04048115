"""A foreign topic on a real cluster, as a reader of committed records sees it."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from confluent_kafka import Consumer, IsolationLevel
from confluent_kafka.admin import ConfigResource  # type: ignore[attr-defined]
from xxhash import xxh64_intdigest

from gapless.errors import GaplessError
from gapless.kafka import admin
from gapless.kafka.foreign_offsets import TopicLayout
from gapless.kafka.topic import Topic, TopicMissing

_CONFIG_SECONDS = 30.0


class ForeignTopic(Topic):
    def __init__(self, kafka: Mapping[str, str], name: str, timeout: float = 10.0) -> None:
        super().__init__(kafka, name)
        self._timeout = timeout
        self._config: dict[str, str] = {}
        self._config_until = 0.0
        self._shape: tuple[str, int] | None = None

    def layout(self) -> TopicLayout:
        with self._asking():
            found = self._describe()
            committed = IsolationLevel.READ_COMMITTED
            ends = admin.offsets(self._admin, found, self._timeout, isolation_level=committed)
        if self._shape != (shape := (str(found.topic_id), len(found.partitions))):
            self._shape, self._config_until = shape, 0.0
        config = self.config()
        return TopicLayout(
            self.name,
            shape[0],
            {p: range(start, max(start, end)) for p, (start, end) in sorted(ends.items())},
            is_compacted="compact" in config["cleanup.policy"],
            tombstone_seconds=int(config.get("delete.retention.ms", 86_400_000)) / 1000,
        )

    def describe(self) -> Any:
        with self._asking():
            return self._describe()

    def config(self) -> dict[str, str]:
        if time.monotonic() > self._config_until:
            with self._asking("DescribeConfigs"):
                resource = ConfigResource("topic", self.name)
                futures = self._admin.describe_configs([resource], request_timeout=self._timeout)
                self._config = {k: entry.value for k, entry in futures[resource].result().items()}
            self._config_until = time.monotonic() + _CONFIG_SECONDS
        return self._config

    def record_hashes(self, offsets: Mapping[int, int]) -> dict[int, int]:
        spans = {partition: range(offset, offset + 1) for partition, offset in offsets.items()}
        return dict.fromkeys(offsets, 0) | {r.partition(): record_hash(r) for r in self.read(spans)}

    def _client(self, kind: type, settings: dict[str, Any]) -> Any:
        committed = {"isolation.level": "read_committed"} if kind is Consumer else {}
        return super()._client(kind, settings | committed)

    @contextmanager
    def _asking(self, acl: str = "Describe") -> Iterator[None]:
        try:
            with self._translating(acl):
                yield
        except TopicMissing:  # no relay will make it, so there is nothing to wait for
            raise GaplessError(
                f"Kafka has no topic {self.name}. Check its name, and whether it was deleted."
            ) from None


def record_hash(record: Any) -> int:
    """A record's fingerprint, which is never 0."""
    described = repr((record.timestamp()[1], record.key(), record.value() is None)).encode()
    return xxh64_intdigest(described + (record.value() or b"")) >> 1 | 1


def micros(record: Any) -> int:
    """Its timestamp. Kafka's -1 for none reads as 1970."""
    return max(0, int(record.timestamp()[1])) * 1000


def key_text(key: bytes | None) -> str:
    """A key as a stream's name: its text, or `\\x` and hexadecimal digits if it is no text."""
    try:
        if b"\0" not in (key or b""):
            return (key or b"").decode()
    except UnicodeDecodeError:
        pass
    return "\\x" + (key or b"").hex().upper()
