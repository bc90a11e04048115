"""Produces a table's rows to a topic, at least once. A duplicate has the same `ce_id` header."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing

from confluent_kafka import KafkaError, KafkaException, Producer
from xxhash import xxh3_64_hexdigest

from gapless.connectors.sources.destination import SourceOutput
from gapless.connectors.sources.rows import Row
from gapless.core.events import JSON, from_micros
from gapless.core.settings import LogSettings
from gapless.errors import InvalidInput
from gapless.kafka import delivery, properties
from gapless.kafka.failures import TopicMissing, translate
from gapless.kafka.topic import Topic
from gapless.schema.types import Columns

_LIMITS = {"delivery.timeout.ms": "15000", "message.max.bytes": "70000000"}


class ToTopic(SourceOutput):
    drops_repeats = False

    def __init__(self, kafka: Mapping[str, str], source: str, topic: str) -> None:
        self._kafka, self._source, self._topic = kafka, source, topic
        ours = {"delivery.report.only.error": True}
        self._producer = properties.make(Producer, _LIMITS | properties.producer(kafka) | ours)

    def prepare(self, columns: Columns) -> Columns:
        with closing(Topic(self._kafka, self._topic)) as topic:
            try:
                topic.extent()
            except TopicMissing:
                topic.create(LogSettings().partitions, LogSettings().max_event_bytes)
        return columns

    def alter(self, change: Callable[[Columns], Columns]) -> None:
        """A topic has no saved schema."""

    def deliver(self, rows: Sequence[Row], confirm: Callable[[], None]) -> int:
        if not rows:
            return 0
        confirm()
        failures: list[KafkaError] = []
        try:
            for row in rows:
                self._send(row, failures)
            delivery.flush(self._producer, failures)
        except KafkaException as error:
            failures.append(error.args[0])
        if failures:
            raise translate(failures[0], self._kafka, self._topic, "Write")
        return len(rows)

    def close(self) -> None:
        self._producer.close()

    def _send(self, row: Row, failures: list[KafkaError]) -> None:
        headers: dict[str, str | bytes | None] = {
            "ce_id": f"{self._source}:{row.key}:{xxh3_64_hexdigest(row.payload)}",
            "ce_type": row.type or "row",
            "ce_source": f"/gapless/sources/{self._source}",
            "ce_specversion": "1.0",
            "content-type": JSON,
        }
        if row.time is not None:
            headers["ce_time"] = from_micros(row.time).isoformat()
        for has_flushed in (False, True):
            try:
                self._producer.produce(
                    self._topic,
                    row.payload,
                    row.stream,
                    headers=headers,
                    on_delivery=lambda error, _: failures.append(error),
                )
                return
            except BufferError:
                if has_flushed:
                    raise InvalidInput(
                        "A row does not fit the producer's buffer. Raise [kafka] "
                        "queue.buffering.max.kbytes."
                    ) from None
                delivery.flush(self._producer, failures)
