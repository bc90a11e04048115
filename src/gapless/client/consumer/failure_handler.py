"""What becomes of a record that its handler failed: a rest, the retry topic, or a dead letter."""

import logging
import time
from typing import Any

from msgspec.structs import replace

from gapless.client.consumer import dead_letters
from gapless.client.consumer.committed_offset import Held
from gapless.client.consumer.dead_letters import Letter
from gapless.client.consumer.options import Options
from gapless.client.consumer.partition_state import Lane
from gapless.client.consumer.policy import Circuit
from gapless.client.consumer.retry_topics import Mailroom
from gapless.client.metrics import Tally

_log = logging.getLogger(__name__)


class Setbacks:
    def __init__(
        self, options: Options, mailroom: Mailroom, circuit: Circuit, tally: Tally
    ) -> None:
        self._options, self._mailroom = options, mailroom
        self._circuit, self._tally = circuit, tally

    def set_aside(
        self, lane: Lane, original: Any, error: Exception, letter: Letter | None = None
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
            self._mailroom.post(self._mailroom.dead, original, failure)
            self._tally.dead_letters += 1
            _log.warning("%s: offset %d is now a dead letter.", lane, original.offset())
            if letter:
                lane.waiting.finish(letter)
        elif letter:
            failure = replace(failure, due=now + delay)
            lane.waiting.renew(self._mailroom.post(self._mailroom.retry, original, failure))
        elif retry.where == "topic" and lane.topic != self._mailroom.redrive:
            failure = replace(failure, due=now + delay, turn=lane.waiting.next_turn)
            lane.waiting.add(self._mailroom.post(self._mailroom.retry, original, failure))
        else:
            lane.not_before = time.monotonic() + delay
            return False
        return True

    def wait_behind(self, lane: Lane, message: Any) -> None:
        """Send a record after an earlier one of its key, which is in the retry topic."""
        failure = replace(dead_letters.origin(message), turn=lane.waiting.next_turn)
        lane.waiting.add(self._mailroom.post(self._mailroom.retry, message, failure))
