"""librdkafka's send buffer, in which each record ends as delivered, refused or purged."""

import time
from collections.abc import Mapping
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer
from msgspec import Struct

from gapless.client import metrics
from gapless.client.producer.spool import Outgoing, check_types
from gapless.client.statistics import Statistics
from gapless.errors import InvalidInput
from gapless.kafka import access, ownership, properties
from gapless.kafka.failures import missing_acl

_DEFAULTS = {
    "queue.buffering.max.kbytes": "32768",
    "topic.metadata.propagation.max.ms": "3000",
}
# A record that timed out by itself could be overtaken by a later one. So none does: they are all
# purged together.
_OURS = {"message.timeout.ms": "0", "delivery.report.only.error": True}
_RESERVED = ("message.timeout.ms", "delivery.timeout.ms", "retries", "message.send.max.retries")
_SHUT_OUT_SECONDS = 0.5
_PURGED = (KafkaError._PURGE_QUEUE, KafkaError._PURGE_INFLIGHT, KafkaError._FATAL)


class _Report(Struct, gc=False):
    """A record's delivery callback. Closures would cost more in garbage collection than in use."""

    buffer: "SendBuffer"
    number: int
    topic: str
    value: Any
    key: Any
    headers: Any

    def __call__(self, error: Any, _: object = None) -> None:
        self.buffer.on_failure(self.number, (self.topic, self.value, self.key, self.headers), error)


class SendBuffer:
    """It is not thread-safe, and the records' sequence numbers must increase."""

    def __init__(self, kafka: Mapping[str, str]) -> None:
        if reserved := [key for key in _RESERVED if key in kafka]:
            raise InvalidInput(
                f"{reserved[0]} lets later records overtake a failed one. Remove it, and give the "
                "producer a `timeout`."
            )
        self.statistics = Statistics(kafka)
        self._kafka, self.watch = kafka, access.Watch(kafka)
        callbacks = {"error_cb": self.watch} | self.statistics.properties
        self._settings = _DEFAULTS | properties.producer(kafka) | _OURS | callbacks
        self.client_id = str(self._settings["client.id"])
        metrics.DELIVERED.begin(self.client_id)
        self._failed: list[tuple[int, Outgoing, Any]] = []
        self._renew()

    def _renew(self) -> None:
        self._client: Any = properties.make(Producer, self._settings)
        self._produce, self._unanswered = self._client.produce, self._client.__len__
        self._put = self._answered = 0
        self._counted = 0
        """How many of the answered records have failed or are already in the metrics."""
        self._progress_at = time.monotonic()
        self.is_broken = False

    def close(self) -> None:
        self._client.close()

    def put(self, number: int, record: Outgoing) -> None:
        """Raises BufferError if there is no room."""
        topic, value, key, headers = record
        report = _Report(self, number, topic, value, key, headers)
        try:
            self._produce(topic, value, key, -1, report, headers=headers)
            self._put += 1
        except KafkaException as error:
            self._fail(number, record, error.args[0])
        except TypeError:
            check_types(record)  # names the argument, and costs good records nothing
            raise

    def wait(self, seconds: float = 0) -> int:
        """Serve delivery reports, and return how many records have none yet."""
        try:
            if seconds:
                self._client.flush(seconds)
            else:
                self._client.poll(0)  # a flush would also send batches before they are full
        except KafkaException:
            self.is_broken = True
            return max(1, self._unanswered())
        unanswered: int = self._unanswered()
        if not unanswered or self._put - unanswered > self._answered:
            self._answered, self._progress_at = self._put - unanswered, time.monotonic()
        if self._answered > self._counted:
            metrics.DELIVERED.count(self.client_id, by=self._answered - self._counted)
            self._counted = self._answered
        return unanswered

    def is_stalled(self, timeout: float) -> bool:
        """Whether no answer has come for `timeout`, or none will come with these settings."""
        silence = time.monotonic() - self._progress_at
        return silence > timeout or (silence > _SHUT_OUT_SECONDS and self.watch.is_shut_out)

    def refused(self) -> list[tuple[int, Outgoing, str]]:
        """The records that Kafka has refused for good since the last call."""
        found = [each for each in self._failed if each[2].code() not in _PURGED]
        if found:
            self._failed = [each for each in self._failed if each[2].code() in _PURGED]
        return [(number, record, self._reason(record[0], error)) for number, record, error in found]

    def _reason(self, topic: str, error: Any) -> str:
        return str(missing_acl(error, self._kafka, topic=topic, acl="Write") or error.str())

    def purge(self) -> list[Outgoing]:
        """Remove and return the unanswered records, in order. Those in flight may be in Kafka."""
        if self._unanswered() or self.is_broken:
            ownership.purge(self._client)
            self._client.close()
            self._renew()
        purged = {number: record for number, record, e in self._failed if e.code() in _PURGED}
        self._failed = [each for each in self._failed if each[0] not in purged]
        return [purged[number] for number in sorted(purged)]

    def on_failure(self, number: int, record: Outgoing, error: Any) -> None:
        self._counted += 1
        self._fail(number, record, error)

    def _fail(self, number: int, record: Outgoing, error: Any) -> None:
        self._failed.append((number, record, error))
        self.is_broken |= error.code() in _PURGED
