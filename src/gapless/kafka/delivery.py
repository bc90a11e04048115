"""Waits for a producer's delivery reports."""

import time
from typing import Any

from confluent_kafka import KafkaError, KafkaException

_SILENCE_SECONDS = 120.0
"""librdkafka fails a record sooner, unless the user's `delivery.timeout.ms` says otherwise."""


def flush(producer: Any, failures: list[KafkaError]) -> None:
    """Return once Kafka has every record, or raise the first of the callbacks' `failures`."""
    fewest, deadline = None, 0.0
    # The waits are short, so that a failure or Ctrl-C is noticed at once.
    while (left := producer.flush(0.2)) and not failures:
        if fewest is None or left < fewest:
            fewest, deadline = left, time.monotonic() + _SILENCE_SECONDS
        if time.monotonic() > deadline:
            raise KafkaException(KafkaError(KafkaError._MSG_TIMED_OUT))
    if failures:
        raise KafkaException(failures[0])
