"""Hands a lane's records to the handler, in order."""

import logging
import time
from collections.abc import Callable, Mapping
from typing import Any

from confluent_kafka import KafkaError
from msgspec.structs import replace

from gapless.client import tracing
from gapless.client.consumer import dead_letters, handler
from gapless.client.consumer.committed_offset import CommittedOffset
from gapless.client.consumer.cursors import Cursors, Fenced
from gapless.client.consumer.failure_handler import FailureHandler
from gapless.client.consumer.handler import LogReader
from gapless.client.consumer.options import ConsumerOptions
from gapless.client.consumer.partition_state import PartitionState
from gapless.client.consumer.policy import Circuit
from gapless.client.consumer.record import record
from gapless.client.consumer.retry_topics import RetryTopics
from gapless.client.metrics import HandlerCounts
from gapless.core.events import StoredEvent
from gapless.core.telemetry.tracing import is_on as is_tracing
from gapless.errors import Unavailable
from gapless.kafka import record_format
from gapless.kafka.failures import missing_acl
from gapless.kafka.log_topic import SeveralLogs

_log = logging.getLogger(__name__)
_SLICE_SECONDS = 0.1
"""How long one lane may work before the others, and before its place can be committed."""


class HandlerLoop:
    def __init__(
        self,
        function: Callable[..., object],
        options: ConsumerOptions,
        readers: Mapping[str, LogReader],
        cursors: Cursors | None,
        retry_topics: RetryTopics,
    ) -> None:
        self.circuit = Circuit(options.breaker)
        self.tally = HandlerCounts(options.group)
        self._is_tracing = False
        self._function, self._wanted = function, handler.check(function, options)
        self._options, self._readers = options, readers
        self._cursors, self._retry_topics = cursors, retry_topics
        self._failure_handler = FailureHandler(options, retry_topics, self.circuit, self.tally)
        self._saved: CommittedOffset | None = None

    def work(self, lane: PartitionState) -> None:
        """One slice of time. The caller holds the lane's lock, and has looked at its gates."""
        deadline, self._saved = time.monotonic() + _SLICE_SECONDS, lane.place
        self._is_tracing = is_tracing()
        try:
            try:
                with self.tally.slice(lane.topic):
                    if self._retry_waiting(lane, deadline):
                        self._flow(lane, deadline)
            finally:
                lane.settle()
            if self._cursors and lane.place and lane.place != self._saved:
                with self._cursors.moving(lane, lane.place):
                    pass
        except (Fenced, Unavailable) as error:
            lane.report(str(error))
            lane.close()
        except SeveralLogs as error:
            lane.report(str(error), is_held=True)
            lane.close()

    def _flow(self, lane: PartitionState, deadline: float) -> None:
        """The loop that every record passes."""
        queue, sequence, waiting, clock = lane.queue, lane.sequence, lane.waiting, time.monotonic
        is_redrive, max_age = lane.topic == self._retry_topics.redrive, self._options.max_age
        stored: StoredEvent | None = None
        while queue and not lane.is_interrupted and not waiting.is_full and clock() < deadline:
            message = original = queue[0]
            if message.error():
                self._note(lane, queue.popleft())
                continue
            if sequence and not (stored := self._next_event(lane, message)):
                queue.popleft()
                continue
            if is_redrive:
                original = (letter := dead_letters.read(message)) and letter.original
                stored = self._event_of(original)
            if original is None:
                _log.warning("%s: offset %d is no dead letter.", lane, message.offset())
            elif max_age and not is_redrive and _age(message, stored) > max_age:
                self.tally.too_old += 1
            elif waiting.lines and message.key() in waiting.lines:
                self._failure_handler.wait_behind(lane, message)
            else:
                after = lane.place_after(message, stored) if self._cursors else None
                error = self._call(lane, original, stored, after)
                if error and not self._failure_handler.set_aside(lane, original, error):
                    return
            if sequence and stored:
                sequence.advance(stored)
            lane.last = queue.popleft()
            if lane.trouble:
                lane.recover()

    def _retry_waiting(self, lane: PartitionState, deadline: float) -> bool:
        """False if the lane has to rest."""
        while (letter := lane.waiting.due(time.time())) and not lane.is_interrupted:
            after = lane.place_after(None) if self._cursors else None
            after = after and replace(
                after, waiting=tuple(each for each in after.waiting if each != letter.offset)
            )
            error = self._call(lane, letter.original, self._event_of(letter.original), after)
            if not error:
                lane.waiting.finish(letter)
            elif not self._failure_handler.set_aside(lane, letter.original, error, letter):
                return False
            if not (lane.sequence and lane.sequence.is_broken):
                lane.recover()
            if time.monotonic() > deadline:
                break
        return True

    def _call(
        self,
        lane: PartitionState,
        original: Any,
        stored: StoredEvent | None,
        after: CommittedOffset | None,
    ) -> Exception | None:
        """None once the record is finished; a database then holds the place `after` it."""
        try:
            if stored is None:
                item: object = record(original)
            elif (reader := self._readers[original.topic()]).types is None or (
                stored.type in reader.types
            ):
                item = reader.decode(stored)
            else:
                return None
            if self._is_tracing:
                with tracing.handling(self._options.group, original, stored):
                    self._hand_over(lane, item, stored, after)
            elif after or self._wanted:
                self._hand_over(lane, item, stored, after)
            else:
                self._function(item)
        except Fenced:
            raise
        except Exception as error:
            self.tally.failures += 1
            return error
        self.tally.handled += 1
        if self.circuit.failures:
            self.circuit.succeed()
        return None

    def _hand_over(
        self,
        lane: PartitionState,
        item: object,
        stored: StoredEvent | None,
        after: CommittedOffset | None,
    ) -> None:
        if after and self._cursors:
            with self._cursors.moving(lane, after) as transaction:
                self._function(item, **handler.extras(self._wanted, stored, item, transaction))
            self._saved = after
        else:
            self._function(item, **handler.extras(self._wanted, stored, item, None))

    def _next_event(self, lane: PartitionState, message: Any) -> StoredEvent | None:
        assert lane.sequence
        found = record_format.read(message, lane.sequence.identity)
        if found and not lane.sequence.is_stray(found[0]):
            identity, epoch, event = found
            if lane.sequence.admits(event, epoch, identity):
                return event
        elif not lane.has_strays:
            lane.has_strays = True
            _log.warning("%s: passing over records that no relay wrote for this log.", lane)
        # Beyond a hole the place stays, so that a cut behind it cannot hide the mended records.
        if not lane.sequence.is_broken:
            lane.last = message
        return None

    def _event_of(self, original: Any) -> StoredEvent | None:
        return record_format.event(original) if original is not None and self._readers else None

    def _note(self, lane: PartitionState, message: Any) -> None:
        if (error := message.error()).code() != KafkaError._PARTITION_EOF:
            denied = missing_acl(error, {}, topic=lane.topic, acl="Read", group=self._options.group)
            raise denied or Unavailable(f"Checking its place again after: {error.str()}.")
        lane.reach_end(message.offset())
        if lane.sequence and (trouble := lane.sequence.trouble(self._readers[lane.topic].log)):
            lane.report(trouble, is_held=True)
        else:
            lane.recover()


def _age(message: Any, stored: StoredEvent | None) -> float:
    if stored:
        return time.time() - stored.time / 1e6
    clock, milliseconds = message.timestamp()
    return time.time() - milliseconds / 1e3 if clock else 0.0
