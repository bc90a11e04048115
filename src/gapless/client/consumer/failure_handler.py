"""Routes a record whose handler failed: to a back-off, the retry topic or the dead-letter topic."""

import logging
import time
from typing import Any

from msgspec.structs import replace

from gapless.client.consumer import dead_letters
from gapless.client.consumer.committed_offset import Held
from gapless.client.consumer.dead_letters import FailedRecord
from gapless.client.consumer.options import ConsumerOptions
from gapless.client.consumer.partition_state import PartitionState
from gapless.client.consumer.policy import Circuit
from gapless.client.consumer.retry_topics import RetryTopics
from gapless.client.metrics import HandlerCounts

_log = logging.getLogger(__name__)


class FailureHandler:
    def __init__(
        self, options: ConsumerOptions, topics: RetryTopics, counts: HandlerCounts
    ) -> None:
        self._options, self._topics, self._counts = options, topics, counts
        self.circuit = Circuit(options.breaker)

    def handle(
        self, state: PartitionState, original: Any, error: Exception, failed: FailedRecord | None
    ) -> bool:
        """Return True once the record is in another topic. Otherwise its partition backs off.

        `failed` is the record's copy in the retry topic, if this attempt came from there.
        """
        retry, breaker, topics = self._options.retry, self._options.breaker, self._topics
        reason = dead_letters.describe(error)
        _log.debug("The handler's error in full:", exc_info=error)
        state.report(f"Offset {original.offset()}: {reason}", is_held=isinstance(error, Held))
        if isinstance(error, Held) or breaker.is_outage(error):
            state.outages += 1
            state.not_before = time.monotonic() + breaker.delay(state.outages)
            if not isinstance(error, Held):
                self.circuit.fail(time.monotonic())
            return False
        state.failures = 0 if failed else state.failures + 1
        attempts = failed.failure.attempts + 1 if failed else state.failures
        delay, now = retry.delay(attempts), time.time()
        first = failed.failure if failed else dead_letters.origin(original)
        failure = replace(first, attempts=attempts, error=reason, failed_at=now)
        if delay is None:
            topics.send(topics.dead, original, failure)
            self._counts.dead_letters += 1
            _log.warning("%s: offset %d is now a dead letter.", state, original.offset())
            if failed:
                state.retries.finish(failed)
        elif failed:
            failure = replace(failure, due=now + delay)
            state.retries.renew(topics.send(topics.retry, original, failure))
        elif retry.where == "topic" and state.topic != topics.redrive:
            failure = replace(failure, due=now + delay, order=state.retries.next_order)
            state.retries.add(topics.send(topics.retry, original, failure))
        else:
            state.not_before = time.monotonic() + delay
            return False
        return True

    def queue_behind(self, state: PartitionState, message: Any) -> None:
        """Queue a record in the retry topic, behind an earlier one of its key."""
        failure = replace(dead_letters.origin(message), order=state.retries.next_order)
        state.retries.add(self._topics.send(self._topics.retry, message, failure))
