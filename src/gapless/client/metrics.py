"""The consumer's and the producer's metrics. They are updated in batches, never per record."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from gapless.core.telemetry.meter import Meter
from gapless.core.telemetry.probes import Series

_CONSUMER, _PRODUCER = "gapless_consumer", "gapless_producer"
_TOPIC = ("group", "topic")
_PARTITION = (*_TOPIC, "partition")

HANDLED = Meter(f"{_CONSUMER}_handled_records_total", "Calls that the handler finished.", *_TOPIC)
FAILURES = Meter(f"{_CONSUMER}_handler_failures_total", "Calls in which it raised.", *_TOPIC)
DEAD_LETTERS = Meter(f"{_CONSUMER}_dead_letters_total", "Records that it gave up on.", *_TOPIC)
TOO_OLD = Meter(f"{_CONSUMER}_too_old_records_total", "Records skipped for max_age.", *_TOPIC)
BUSY = Meter(f"{_CONSUMER}_busy_seconds_total", "Time spent on records.", *_TOPIC)
LAG = Series(f"{_CONSUMER}_lag_records", "The end offset minus its own.", *_PARTITION)
STALLED = Series(f"{_CONSUMER}_stalled", "1 while it is held or its record fails.", *_PARTITION)
WAITING = Series(f"{_CONSUMER}_waiting_records", "Records in the retry topic.", *_PARTITION)
PAUSED = Series(f"{_CONSUMER}_paused", "1 while it is paused.", *_PARTITION)
BREAKER = Series(f"{_CONSUMER}_open_breakers", "Consumers whose breaker is open.", "group")

DELIVERED = Meter(f"{_PRODUCER}_delivered_records_total", "Records that Kafka took.", "client_id")
UNDELIVERED = Meter(
    f"{_PRODUCER}_undelivered_records_total", "Records handed back to the caller.", "client_id"
)
SPOOLED = Series(f"{_PRODUCER}_spooled_records", "Records that wait in the spool.", "spool")
SPOOL_BYTES = Series(f"{_PRODUCER}_spool_bytes", "What those records take.", "spool")
SPOOL_LIMIT = Series(f"{_PRODUCER}_spool_limit_bytes", "The most that they may take.", "spool")


class HandlerCounts:
    """A consumer's plain counts, which reach the metrics once for each slice of time."""

    _METERS = (HANDLED, FAILURES, DEAD_LETTERS, TOO_OLD, BUSY)

    def __init__(self, group: str) -> None:
        self._group = group
        self.handled = self.failures = self.dead_letters = self.too_old = 0

    def begin(self, topics: Iterable[str]) -> None:
        for topic in topics:
            for meter in self._METERS:
                meter.begin(self._group, topic)

    @contextmanager
    def slice(self, topic: str) -> Iterator[None]:
        before = self._counts()
        try:
            yield
        finally:
            for meter, was, now in zip(self._METERS, before, self._counts(), strict=True):
                if now > was:
                    meter.count(self._group, topic, by=now - was)

    def _counts(self) -> tuple[float, ...]:
        return self.handled, self.failures, self.dead_letters, self.too_old, time.monotonic()
