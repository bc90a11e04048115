"""How the clients reach Kafka: their properties, their reader and their record hash."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from confluent_kafka import Consumer
from xxhash import xxh64

from gapless.core.settings import property_text
from gapless.errors import InvalidInput
from gapless.kafka import properties

if TYPE_CHECKING:
    from gapless.tables.context import ProjectContext

Kafka: TypeAlias = "ProjectContext | Mapping[str, Any]"
"""A project, or client properties under librdkafka's names."""

MANUAL_OFFSETS = {
    "enable.auto.commit": "false",
    "enable.auto.offset.store": "false",
    "auto.offset.reset": "error",
}
_READER_DEFAULTS = {
    "isolation.level": "read_committed",
    "fetch.wait.max.ms": "100",
    "fetch.queue.backoff.ms": "10",
}


def properties_of(kafka: Kafka) -> dict[str, str]:
    if isinstance(kafka, str):
        raise InvalidInput('Pass a project, or properties: {"bootstrap.servers": "host:9092"}.')
    given = kafka if isinstance(kafka, Mapping) else kafka.kafka
    if "bootstrap.servers" not in given:
        raise InvalidInput('The client properties name no brokers. Add "bootstrap.servers".')
    return {key: _text(value) for key, value in given.items()}


def _text(value: Any) -> Any:
    """A property as gapless.toml would give it. Callbacks stay as they are."""
    return property_text(value) if isinstance(value, list | tuple | int | float) else value


def reader(kafka: Mapping[str, str], group: str = "gapless-reader") -> Any:
    """A Kafka consumer with manual assignment: it never joins `group`, and never commits."""
    own = {key: value for key, value in kafka.items() if key != "group.instance.id"}
    fixed = MANUAL_OFFSETS | {"enable.partition.eof": "true", "group.id": group}
    return properties.make(Consumer, _READER_DEFAULTS | properties.common(own) | fixed)


def record_hash(message: Any) -> int:
    """The hash in a consumer's checkpoints, which is never 0. It is stored, so it cannot change."""
    digest = xxh64(b"%d " % message.timestamp()[1] + (message.key() or b"") + b" ")
    digest.update(message.value() or b"")
    return digest.intdigest() >> 1 | 1
