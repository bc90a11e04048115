"""A group's retry, dead-letter and redrive topics."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from confluent_kafka import KafkaException, Producer
from msgspec.structs import replace

from gapless.client.consumer import dead_letters
from gapless.client.consumer.dead_letters import FailedRecord, Failure
from gapless.errors import InvalidInput, Unavailable
from gapless.kafka import delivery, properties
from gapless.kafka.failures import TopicMissing, missing_acl
from gapless.kafka.topic import Topic

_HEADROOM = 65_536  # for our header, beside a record at its own topic's limit
_RETRY_RETENTION = 30 * 86_400_000
_LIMITS = {"delivery.timeout.ms": "15000", "message.max.bytes": "100000000", "linger.ms": "0"}


def check_group(group: str) -> str:
    if not isinstance(group, str) or not re.fullmatch(r"[a-zA-Z0-9._-]{1,240}", group):
        raise InvalidInput(
            f"{group!r} cannot be a group id. Use letters, digits, dots, hyphens and "
            "underscores, and the same id at every start."
        )
    return group


class RetryTopics:
    """Each topic has one partition, so an offset identifies a record. It is not thread-safe."""

    def __init__(self, kafka: Mapping[str, str], group: str) -> None:
        self._kafka = kafka
        self.retry, self.dead, self.redrive = (
            f"{check_group(group)}.{kind}" for kind in ("retry", "dead", "redrive")
        )
        self._producer: Any = None

    def close(self) -> None:
        if self._producer:
            self._producer.close()
        self._producer = None

    def prepare(self, largest_record: int, *, retries: bool) -> None:
        for name in (self.dead, self.redrive, *([self.retry] if retries else [])):
            config = {
                "cleanup.policy": "delete",
                "retention.ms": str(_RETRY_RETENTION if name == self.retry else -1),
                "retention.bytes": "-1",
                "max.message.bytes": str(largest_record + _HEADROOM),
            }
            with Topic(self._kafka, name) as topic:
                topic.ensure(config)

    def send(self, topic: str, original: Any, failure: Failure) -> FailedRecord:
        """Send a failed record, and return once Kafka has acknowledged it."""
        self._producer = self._producer or properties.make(
            Producer, properties.producer(self._kafka) | _LIMITS
        )
        reports: list[tuple[Any, Any]] = []
        try:
            self._producer.produce(
                topic,
                original.value(),
                original.key(),
                0,
                headers=dead_letters.headers(original, failure),
                on_delivery=lambda *report: reports.append(report),
            )
            delivery.flush(self._producer, [])
            [(error, stored)] = reports
            if error:
                raise KafkaException(error)
        except KafkaException as refusal:
            self.close()
            denied = missing_acl(refusal.args[0], self._kafka, topic=topic, acl="Write")
            raise denied or Unavailable(
                f"Topic {topic} did not take a failed record: {refusal.args[0].str()}. Check the "
                "brokers, and that the topic exists and its max.message.bytes suffices."
            ) from None
        return FailedRecord(stored.offset(), failure, original)

    def pending(self, offsets: Sequence[int]) -> list[FailedRecord]:
        """The records at these offsets that the retry topic still has."""
        if not (wanted := set(offsets)):
            return []
        span = range(min(wanted), max(wanted) + 1)
        return [failed for failed in self._read(self.retry, span) if failed.offset in wanted]

    def dead_letters(self) -> Iterator[FailedRecord]:
        """The dead letters that have not been redriven."""
        with Topic(self._kafka, self.dead) as topic:
            try:
                topic.extent()
            except TopicMissing:
                raise InvalidInput(
                    f"There is no topic {self.dead}. Check the group id: its consumers make the "
                    "topic when they start with Retry(attempts=...)."
                ) from None
        redriven = {failed.failure.dead_offset for failed in self._read(self.redrive)}
        return (failed for failed in self._read(self.dead) if failed.offset not in redriven)

    def send_to_redrive(self, dead: FailedRecord) -> None:
        """One write both hands a dead letter to its own group alone, and marks it as redriven."""
        self.send(self.redrive, dead.original, replace(dead.failure, dead_offset=dead.offset))

    def _read(self, name: str, span: range | None = None) -> Iterator[FailedRecord]:
        with Topic(self._kafka, name) as topic:
            try:
                kept = topic.extent().offsets[0]
            except TopicMissing:
                return
            span = span or kept
            both = range(max(span.start, kept.start), min(span.stop, kept.stop))
            yield from filter(None, map(dead_letters.read, topic.read({0: both})))
