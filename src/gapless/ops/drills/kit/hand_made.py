"""A careful hand-made set-up, which checks deliveries and saves offsets with its results."""

from collections.abc import Sequence
from typing import Any

import msgspec
from confluent_kafka import KafkaError, KafkaException, Producer

from gapless.errors import GaplessError
from gapless.kafka import delivery
from gapless.kafka.properties import make
from gapless.ops.drills.kit import topics
from gapless.ops.drills.kit.record import AppendRecord, Event
from gapless.ops.drills.kit.report import Side


class HandMade:
    """A producer and a consumer on a topic of their own."""

    def __init__(self, bootstrap: str, topic: str, producer: dict[str, Any] | None = None) -> None:
        self.topic = topic
        self.offsets: dict[int, int] = {}
        self._bootstrap, self._producer = bootstrap, producer or {}
        self._applied: list[Event] = []

    def send(self, events: Sequence[Event]) -> None:
        """Returns once Kafka has acknowledged them all."""
        failures: list[KafkaError] = []
        settings = topics.client(self._bootstrap) | self._producer
        with make(Producer, settings) as producer:
            for event in events:
                producer.produce(
                    self.topic,
                    msgspec.json.encode(event),
                    event.stream,
                    on_delivery=lambda error, _: failures.extend(filter(None, [error])),
                )
            try:
                delivery.flush(producer, failures)
            except KafkaException as error:
                raise GaplessError(
                    f"Kafka refused a hand-made send: {error.args[0]}. Run the drill again."
                ) from None

    def consume(self) -> None:
        """Apply whatever follows the saved offsets."""
        messages = topics.read(self._bootstrap, self.topic, self.offsets)
        self._applied += events_of(messages)
        self.offsets |= topics.ends(messages)

    def side(self, record: AppendRecord) -> Side:
        return record.judge("hand-made consumer", self._applied, reads=len(self._applied))


def events_of(messages: Sequence[topics.Message]) -> list[Event]:
    return [msgspec.json.decode(message.value, type=Event) for message in messages]
