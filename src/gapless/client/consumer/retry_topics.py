"""A group's retry, dead-letter and redrive topics."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any

from confluent_kafka import KafkaException, Producer
from msgspec import UNSET
from msgspec.structs import replace

from gapless.client.consumer import dead_letters
from gapless.client.consumer.dead_letters import FailedRecord, Failure
from gapless.client.consumer.erased_records import Replacements
from gapless.errors import InvalidInput, Unavailable
from gapless.kafka import delivery, properties
from gapless.kafka.failures import TopicMissing, missing_acl
from gapless.kafka.topic import Topic

KINDS = ("retry", "dead", "redrive")
_HEADROOM = 65_536  # for our header, beside a record at its own topic's limit
_IN_FLIGHT = 200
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
        self.retry, self.dead, self.redrive = (f"{check_group(group)}.{kind}" for kind in KINDS)
        self._producer: Any = None
        self.replacements = Replacements(kafka)

    def close(self) -> None:
        self.replacements.close()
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
        if (newest := self.replacements.newest(original)) is not original:
            original, failure = newest, replace(failure, error=dead_letters.ERASED)
        failure, stored = replace(failure, copy_of=UNSET), list[Any]()
        with self._producing(topic, stored.append) as produce:
            produce(original, dead_letters.headers(original, failure))
        return FailedRecord(stored[0].offset(), failure, original)

    def rewrite(self, name: str, change: Callable[[FailedRecord], FailedRecord | None]) -> None:
        """Change or remove a topic's records. Each keeps the offset by which it is known.

        Kafka deletes only from the start, so all that stay are copied to the end first.
        """
        with Topic(self._kafka, name) as topic:
            span, seen = topic.extent().offsets[0], set()
            with self._producing(name, lambda _: None) as produce:
                for message in topic.read({0: span}):
                    if (failed := dead_letters.read(message)) is None:
                        produce(message, message.headers())
                    elif failed.offset not in seen and (new := change(failed)):
                        seen.add(failed.offset)
                        failure = replace(new.failure, copy_of=failed.offset)
                        produce(new.original, dead_letters.headers(new.original, failure))
            if topic.extent().offsets[0].start != span.start:
                raise Unavailable(f"Records of {name} were deleted while it was read. Try again.")
            topic.delete_records({0: span.stop})

    def pending(self, offsets: Sequence[int]) -> list[FailedRecord]:
        """The records at these offsets that the retry topic still has."""
        if not (wanted := set(offsets)):
            return []
        span = range(min(wanted), max(wanted) + 1)
        found = [failed for failed in self.read(self.retry, span) if failed.offset in wanted]
        if len(found) < len(wanted):  # an erasure may have copied them
            found = [failed for failed in self.read(self.retry) if failed.offset in wanted]
        return found

    def resend(self, deleted: range) -> bool:
        """Redrive again what a rewrite has deleted unhandled. Returns whether there was a rewrite.

        No consumer handles a copy, since it cannot tell whether it has handled the original.
        """
        found = list(self.read(self.redrive))
        resent = {failed.failure.resends for failed in found}
        for failed in (f for f in found if f.offset in deleted and f.offset not in resent):
            self.send(self.redrive, failed.original, replace(failed.failure, resends=failed.offset))
        return any(failed.is_copy for failed in found)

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
        redriven = {failed.failure.dead_offset for failed in self.read(self.redrive)}
        return (failed for failed in self.read(self.dead) if failed.offset not in redriven)

    def send_to_redrive(self, dead: FailedRecord) -> None:
        """One write both hands a dead letter to its own group alone, and marks it as redriven."""
        self.send(self.redrive, dead.original, replace(dead.failure, dead_offset=dead.offset))

    def read(self, name: str, span: range | None = None) -> Iterator[FailedRecord]:
        """Each record once, also while a rewrite has copied it and not yet deleted it."""
        with Topic(self._kafka, name) as topic:
            seen, start = set[int](), None
            try:
                while (kept := topic.extent().offsets[0]).start != start:
                    start, asked = kept.start, span or kept
                    both = range(max(asked.start, kept.start), min(asked.stop, kept.stop))
                    for failed in filter(None, map(dead_letters.read, topic.read({0: both}))):
                        if failed.offset not in seen:
                            seen.add(failed.offset)
                            yield failed
            except TopicMissing:
                return

    @contextmanager
    def _producing(
        self, topic: str, stored: Callable[[Any], object]
    ) -> Iterator[Callable[[Any, Any], None]]:
        """Yields a function of a message and its headers. The block ends once Kafka has all."""
        producer = self._producer = self._producer or properties.make(
            Producer, properties.producer(self._kafka) | _LIMITS
        )
        errors, sent = list[Any](), count(1)

        def report(error: Any, message: Any) -> None:
            (errors.append if error else stored)(error or message)

        def produce(message: Any, headers: Any) -> None:
            if next(sent) % _IN_FLIGHT == 0:
                delivery.flush(producer, errors)
            producer.produce(topic, message.value(), message.key(), 0, report, headers=headers)

        try:
            yield produce
            delivery.flush(producer, errors)
        except KafkaException as refusal:
            self.close()
            denied = missing_acl(refusal.args[0], self._kafka, topic=topic, acl="Write")
            raise denied or Unavailable(
                f"Topic {topic} did not take a failed record: {refusal.args[0].str()}. Check the "
                "brokers, and that the topic exists and its max.message.bytes suffices."
            ) from None
