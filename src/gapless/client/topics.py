"""What the clients ask of a topic, beyond what a log does, and the topics that they make."""

import logging
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeAlias

from confluent_kafka.admin import ConfigResource  # type: ignore[attr-defined]
from xxhash import xxh64

from gapless.core.settings import property_text
from gapless.errors import InvalidInput, Unavailable
from gapless.kafka.topic import Topic
from gapless.kafka.topic_creation import make_topic

if TYPE_CHECKING:
    from gapless.tables.context import ProjectContext

Kafka: TypeAlias = "ProjectContext | Mapping[str, Any]"
"""A project, or client properties under librdkafka's names."""

_log = logging.getLogger(__name__)
_TIMEOUT = 10.0


def properties_of(kafka: Kafka) -> dict[str, str]:
    if isinstance(kafka, str):
        raise InvalidInput('Pass a project, or properties: {"bootstrap.servers": "host:9092"}.')
    given = kafka if isinstance(kafka, Mapping) else kafka.kafka
    if "bootstrap.servers" not in given:
        raise InvalidInput('The client properties name no brokers. Add "bootstrap.servers".')
    return {key: _text(value) for key, value in given.items()}


def _text(value: Any) -> Any:
    """As gapless.toml would give it. Callbacks stay as they are."""
    return property_text(value) if isinstance(value, list | tuple | int | float) else value


def record_hash(message: Any) -> int:
    """Tells a record from another that has come to lie at its offset. Never 0."""
    digest = xxh64(b"%d " % message.timestamp()[1] + (message.key() or b"") + b" ")
    digest.update(message.value() or b"")
    return digest.intdigest() >> 1 | 1


class AnyTopic(Topic):
    """A topic that need not carry a log."""

    def _record_hash(self, record: Any) -> int:
        return record_hash(record)

    def config(self) -> dict[str, str]:
        resource = ConfigResource("topic", self.name)
        with self._translating("DescribeConfigs"):
            answer = self._admin.describe_configs([resource], request_timeout=_TIMEOUT)
            return {name: entry.value for name, entry in answer[resource].result().items()}

    def ensure(self, config: Mapping[str, str]) -> None:
        """Make the topic, with one partition, unless it exists."""
        with self._translating("Describe, and Create if it is missing,"):
            cluster = self._admin.list_topics(timeout=_TIMEOUT)
            if self.name in cluster.topics:
                return
            if make_topic(self._admin, self.name, 1, config, _TIMEOUT):
                _log.info("Made topic %s.", self.name)
        deadline = time.monotonic() + _TIMEOUT
        while time.monotonic() < deadline:  # its leader takes a moment to hear of it
            with suppress(Unavailable):
                self.extent()
                return
            time.sleep(0.05)
