"""What becomes of a record that its handler failed: a rest, the retry topic, or a dead letter."""

import logging
import time
from typing import Any

from msgspec.structs import replace

from gapless.client.consumer import dead_letters
from gapless.client.consumer.committed_offset import Held
from gapless.client.consumer.dead_letters import DeadLetter
from gapless.client.consumer.options import ConsumerOptions
from gapless.client.consumer.partition_state import PartitionState
from gapless.client.consumer.policy import Circuit
from gapless.client.consumer.retry_topics import RetryTopics
from gapless.client.metrics import HandlerCounts

_log = logging.getLogger(__name__)


class FailureHandler:
    def __init__(
        self,
        options: ConsumerOptions,
        retry_topics: RetryTopics,
        circuit: Circuit,
        tally: HandlerCounts,
    ) -> None:
        self._options, self._retry_topics = options, retry_topics
        self._circuit, self._tally = circuit, tally

    def set_aside(
        self,
        lane: PartitionState,
        original: Any,
        error: Exception,
        letter: DeadLetter | None = None,
    ) -> bool:
        """True once a failed record is stored elsewhere. Otherwise the lane rests before it."""
        retry, breaker, reason = (
            self._options.retry,
            self._options.breaker,
            dead_letters.describe(error),
        )
        _log.debug("The handler's error in full:", exc_info=error)
        lane.report(f"Offset {original.offset()}: {reason}", is_held=isinstance(error, Held))
        if isinstance(error, Held) or breaker.is_outage(error):
            lane.outages += 1
            lane.not_before = time.monotonic() + breaker.delay(lane.outages)
            if not isinstance(error, Held):
                self._circuit.fail(time.monotonic())
            return False
        lane.failures = 0 if letter else lane.failures + 1
        attempts = letter.failure.attempts + 1 if letter else lane.failures
        delay, now = retry.delay(attempts), time.time()
        first = letter.failure if letter else dead_letters.origin(original)
        failure = replace(first, attempts=attempts, error=reason, failed_at=now)
        if delay is None:
            self._retry_topics.post(self._retry_topics.dead, original, failure)
            self._tally.dead_letters += 1
            _log.warning("%s: offset %d is now a dead letter.", lane, original.offset())
            if letter:
                lane.waiting.finish(letter)
        elif letter:
            failure = replace(failure, due=now + delay)
            lane.waiting.renew(self._retry_topics.post(self._retry_topics.retry, original, failure))
        elif retry.where == "topic" and lane.topic != self._retry_topics.redrive:
            failure = replace(failure, due=now + delay, turn=lane.waiting.next_turn)
            lane.waiting.add(self._retry_topics.post(self._retry_topics.retry, original, failure))
        else:
            lane.not_before = time.monotonic() + delay
            return False
        return True

    def wait_behind(self, lane: PartitionState, message: Any) -> None:
        """Send a record after an earlier one of its key, which is in the retry topic."""
        failure = replace(dead_letters.origin(message), turn=lane.waiting.next_turn)
        lane.waiting.add(self._retry_topics.post(self._retry_topics.retry, message, failure))
