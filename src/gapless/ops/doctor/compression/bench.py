"""Sends a sample through real producers to a temporary topic, and counts what they send."""

import json
import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any
from uuid import uuid4

from confluent_kafka import KafkaError, KafkaException, Producer
from confluent_kafka.admin import NewTopic  # type: ignore[attr-defined]

from gapless.errors import GaplessError, Unavailable
from gapless.kafka import access, delivery, failures, properties
from gapless.kafka.topic import Topic
from gapless.ops.doctor.compression import advice
from gapless.ops.doctor.compression.advice import Advice, Setting, Trial
from gapless.ops.doctor.compression.samples import SampleRecord

PREFIX = "gapless.compression."
_log = logging.getLogger(__name__)
_TIMEOUT = 30.0
_TOPIC = {
    "cleanup.policy": "delete",
    "compression.type": "producer",  # so that the broker stores each batch as it was sent
    "max.message.bytes": "2097152",
    "retention.ms": "3600000",  # in case a killed command leaves the topic behind
}
_PRODUCER = {
    "acks": "all",
    "enable.idempotence": "false",  # its handshake would hold the first records back
    "retries": "0",  # a batch that is sent again would be counted again
    "enable.sparse.connections": "false",
    "message.timeout.ms": "120000",
    "message.max.bytes": "1048576",
    "batch.num.messages": "1000000",
    "queue.buffering.max.messages": "2000000",
    "statistics.interval.ms": "20",
    "delivery.report.only.error": True,
}
_CONNECTING = ("bootstrap.", "security.", "ssl.", "sasl.", "enable.ssl.", "enable.sasl.", "broker.")
PACED_SECONDS = 2


def measure(
    kafka: Mapping[str, str], sample: Sequence[SampleRecord], rate: float, replication: int
) -> Advice:
    """Try codecs and batch sizes, then linger.ms at `rate` records a second to one partition."""
    with bench(kafka) as broker:
        _log.info("Measuring codecs and batch sizes.")
        settings = [Setting(codec, size) for codec in advice.CODECS for size in advice.BATCH_SIZES]
        full = [broker.in_full_batches(sample, setting) for setting in settings]
        best = advice.cheapest(full).setting
        _log.info("Measuring linger.ms.")
        # Small batches may not repay the codec that full ones do, so it runs against none again.
        settings = [
            Setting(codec, best.batch_size, linger)
            for codec in dict.fromkeys(("none", best.codec))
            for linger in advice.LINGERS_MS
        ]
        paced = broker.at_rate(_middle(sample, round(rate * PACED_SECONDS)), settings, rate)
    return Advice(full, paced, advice.cheapest(paced), rate, replication)


def _middle(sample: Sequence[SampleRecord], count: int) -> Sequence[SampleRecord]:
    """A contiguous slice of the sample, since neighbouring records compress together."""
    start = max(0, (len(sample) - count) // 2)
    return sample[start : start + max(1, count)]


class Bench:
    def __init__(self, kafka: Mapping[str, str], topic: str) -> None:
        self._kafka, self._topic = kafka, topic

    def in_full_batches(self, sample: Sequence[SampleRecord], setting: Setting) -> Trial:
        with closing(_Sender(self._kafka, self._topic, setting)) as sender:
            for message in sample:
                sender.send(message)
            return sender.finish(sample)

    def at_rate(
        self, sample: Sequence[SampleRecord], settings: Sequence[Setting], rate: float
    ) -> list[Trial]:
        """Paced trials. Each record goes to all producers at once, so all see the same rate."""
        with ExitStack() as opened:
            made = (_Sender(self._kafka, self._topic, setting) for setting in settings)
            senders = [opened.enter_context(closing(each)) for each in made]
            start = time.monotonic()
            for number, message in enumerate(sample):
                if (early := start + number / rate - time.monotonic()) > 0:
                    time.sleep(early)
                for sender in senders:
                    sender.send(message)
            if (reached := len(sample) / (time.monotonic() - start)) < rate * 0.8:
                _log.warning(
                    "This machine reached only %d records a second, so the batches at a rate are "
                    "smaller than yours would be.",
                    reached,
                )
            return [sender.finish(sample) for sender in senders]


@contextmanager
def bench(kafka: Mapping[str, str]) -> Iterator[Bench]:
    """Opens a temporary topic. It takes only connection settings, as a codec would interfere."""
    kafka = {name: value for name, value in kafka.items() if name.startswith(_CONNECTING)}
    name = PREFIX + uuid4().hex[:12]
    with _translating(kafka, name, "Create"):
        admin = access.admin(kafka, 10)
    with admin:
        try:
            with _translating(kafka, name, "Create"):
                topic = NewTopic(name, 1, config=_TOPIC)
                admin.create_topics([topic], request_timeout=_TIMEOUT)[name].result()
        except (KeyboardInterrupt, Unavailable):  # the request may have arrived
            _remove(admin, name)
            raise
        try:
            _await_leader(kafka, name)
            with _translating(kafka, name, "Write"):
                yield Bench(kafka, name)
        finally:
            _remove(admin, name)


class _Sender:
    """One trial's producer. Its statistics give each batch's compressed size, with its header."""

    def __init__(self, kafka: Mapping[str, str], topic: str, setting: Setting) -> None:
        self._topic, self._setting = topic, setting
        self._errors: list[KafkaError] = []
        self._totals = dict.fromkeys(("records", "batches", "bytes"), 0)
        errors, totals = self._errors, self._totals  # callbacks that held `self` would make a cycle

        def count(statistics: str) -> None:
            if window := json.loads(statistics)["topics"].get(topic):
                totals["records"] += window["batchcnt"]["sum"]
                totals["batches"] += window["batchsize"]["cnt"]
                totals["bytes"] += window["batchsize"]["sum"]

        own = {
            "compression.type": setting.codec,
            "batch.size": setting.batch_size,
            "linger.ms": 60_000 if setting.linger_ms is None else setting.linger_ms,
            "stats_cb": count,
            "on_delivery": lambda error, _: errors.append(error),
        }
        self._producer: Any = properties.make(Producer, properties.common(kafka) | _PRODUCER | own)
        try:
            self._producer.list_topics(topic, timeout=_TIMEOUT)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._producer.close()

    def send(self, message: SampleRecord) -> None:
        self._producer.produce(self._topic, message.value, message.key, 0, headers=message.headers)

    def finish(self, sample: Sequence[SampleRecord]) -> Trial:
        delivery.flush(self._producer, self._errors)
        deadline = time.monotonic() + _TIMEOUT
        while self._totals["records"] < len(sample) and time.monotonic() < deadline:
            self._producer.poll(0.02)
        self._producer.poll(0.04)  # a batch's size and its count can fall in two windows
        if self._totals["records"] != len(sample):
            raise GaplessError("A batch was sent twice, so the sizes are not exact. Try again.")
        before = sum(message.size for message in sample)
        batches, after = self._totals["batches"], self._totals["bytes"]
        return Trial(self._setting, len(sample), batches, before, after)


def _await_leader(kafka: Mapping[str, str], name: str) -> None:
    deadline = time.monotonic() + _TIMEOUT
    with closing(Topic(kafka, name)) as topic:
        while time.monotonic() < deadline:
            with suppress(Unavailable):
                topic.extent()
                return
            time.sleep(0.05)
        topic.extent()


def _remove(admin: Any, name: str) -> None:
    try:
        admin.delete_topics([name], request_timeout=_TIMEOUT)[name].result()
    except KafkaException as error:
        if error.args[0].code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
            return
        _log.warning(
            "Topic %s, which holds copies of the sample for an hour, could not be removed: %s "
            "Remove it with `kafka-topics.sh --delete`.",
            *(name, error.args[0].str()),
        )


@contextmanager
def _translating(kafka: Mapping[str, str], topic: str, acl: str) -> Iterator[None]:
    try:
        yield
    except KafkaException as error:
        raise failures.translate(error.args[0], kafka, topic, acl) from None
