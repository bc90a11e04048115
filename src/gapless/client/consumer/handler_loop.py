"""Calls the handler with a partition's records, in order."""

import logging
import time
from collections.abc import Mapping
from typing import Any

from confluent_kafka import KafkaError
from msgspec.structs import replace

from gapless.client import tracing
from gapless.client.consumer import batches, dead_letters, erasure_notices
from gapless.client.consumer.calling import Caller, Item
from gapless.client.consumer.committed_offset import CommittedOffset
from gapless.client.consumer.cursors import CursorMoved, Cursors
from gapless.client.consumer.failure_handler import FailureHandler
from gapless.client.consumer.handler import LogReader
from gapless.client.consumer.options import ConsumerOptions
from gapless.client.consumer.partition_state import PartitionState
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
"""How long one partition may work before the others do, and before its offset can be committed."""


class HandlerLoop:
    def __init__(
        self,
        caller: Caller,
        options: ConsumerOptions,
        readers: Mapping[str, LogReader],
        cursors: Cursors | None,
        retry_topics: RetryTopics,
    ) -> None:
        self.counts = HandlerCounts(options.group)
        self._is_tracing = False
        self._caller = caller
        self._options, self._readers = options, readers
        self._cursors, self._retry_topics = cursors, retry_topics
        self._failures = FailureHandler(options, retry_topics, self.counts)
        self.circuit, self._newest = self._failures.circuit, retry_topics.replacements.newest
        self._saved: CommittedOffset | None = None

    def work(self, state: PartitionState) -> None:
        """Work for one time slice. The caller holds the lock, and has checked for any pause."""
        deadline, self._saved = time.monotonic() + _SLICE_SECONDS, state.to_commit
        self._is_tracing = is_tracing()
        try:
            try:
                with self.counts.slice(state.topic):
                    if self._retry_due(state, deadline):
                        self._handle_queue(state, deadline)
            finally:
                state.store_offset()
            if self._cursors and state.to_commit and state.to_commit != self._saved:
                with self._cursors.moving(state, state.to_commit):
                    pass
        except (CursorMoved, Unavailable, SeveralLogs) as error:
            state.report(str(error), is_held=isinstance(error, SeveralLogs))
            state.close()

    def _handle_queue(self, state: PartitionState, deadline: float) -> None:
        """Handle the fetched records. This is the consumer's hot path."""
        queue, sequence, retries, clock = state.queue, state.sequence, state.retries, time.monotonic
        is_redrive, max_age = state.topic == self._retry_topics.redrive, self._options.max_age
        stored: StoredEvent | None = None
        batch = 0 if is_redrive else self._options.batch
        while queue and not state.is_interrupted and not retries.is_full and clock() < deadline:
            if batch and not (state.singly or state.trouble) and self._handle_batch(state, batch):
                continue
            message = original = queue[0]
            if message.error():
                self._on_error_or_end(state, queue.popleft())
                continue
            if sequence and not (stored := self._next_event(state, message)):
                if not self._pass_over(state, message):
                    return
                continue
            if is_redrive:
                if (failed := dead_letters.read(message)) and failed.is_copy:
                    state.last = queue.popleft()
                    continue
                original = failed and self._newest(failed.original)
                stored = self._event_of(original)
            elif state.trouble and sequence:
                original = self._newest(message)
                stored = self._event_of(original)
            if original is None:
                _log.warning("%s: offset %d is not a dead letter.", state, message.offset())
            elif max_age and not is_redrive and self._is_too_old(message, stored):
                self.counts.too_old += 1
            elif retries.by_key and message.key() in retries.by_key:
                self._failures.queue_behind(state, message)
            else:
                after = state.offset_after(message, stored) if self._cursors else None
                error = self._call(state, original, stored, after)
                if error and not self._failures.handle(state, original, error, None):
                    return
            if sequence and stored:
                sequence.advance(stored)
            state.last = queue.popleft()
            if state.singly:
                state.singly -= 1
            if state.trouble:
                state.recover()

    def _handle_batch(self, state: PartitionState, most: int) -> bool:
        """Return whether several records are finished. After a failure they go one by one, so
        that retries and dead letters concern only the record that is at fault."""
        records, sequence = batches.gather(state, most, self._is_too_old)
        if len(records) < 2:
            return False
        after = state.offset_after(*records[-1], sequence) if self._cursors else None
        try:
            if items := [item for each in records for item in self._items(*each)]:
                self._invoke(state, items, after)
        except CursorMoved:
            raise
        except Exception:
            _log.debug("%s: a batch has failed.", state, exc_info=True)
            self.counts.failures += 1
            state.singly = len(records)
            return False
        if items:
            self.counts.handled += len(items)
            self.circuit.succeed()
        if state.sequence and sequence:
            state.sequence.follow(sequence)
        for _ in records:
            state.last = state.queue.popleft()
        return True

    def _retry_due(self, state: PartitionState, deadline: float) -> bool:
        """Retry the records that are due. Returns False if the partition has to back off."""
        while (failed := state.retries.due(time.time())) and not state.is_interrupted:
            after = state.offset_after(None) if self._cursors else None
            if after:
                after = replace(after, waiting=tuple(sorted({*after.waiting} - {failed.offset})))
            original = self._newest(failed.original)
            error = self._call(state, original, self._event_of(original), after)
            if not error:
                state.retries.finish(failed)
            elif not self._failures.handle(state, failed.original, error, failed):
                return False
            if not (state.sequence and state.sequence.is_broken):
                state.recover()
            if time.monotonic() > deadline:
                break
        return True

    def _call(
        self,
        state: PartitionState,
        original: Any,
        stored: StoredEvent | None,
        after: CommittedOffset | None,
    ) -> Exception | None:
        """Return the handler's error, if any. On success, a database holds the offset `after`."""
        try:
            if not (items := self._items(original, stored)):
                return None
            if self._is_tracing:
                with tracing.handling(self._options.group, original, stored):
                    self._invoke(state, items, after)
            elif after or not self._caller.is_bare:
                self._invoke(state, items, after)
            else:
                for value, _, _ in items:
                    if (result := self._caller.function(value)) is not None:
                        self._caller.finish(result)
        except CursorMoved:
            raise
        except Exception as error:
            self.counts.failures += 1
            return error
        self.counts.handled += len(items)
        if self.circuit.failures:
            self.circuit.succeed()
        return None

    def _items(self, message: Any, stored: StoredEvent | None) -> list[Item]:
        if stored is None:
            return [(record(message), None, 0)]
        return [(event, stored, n) for n, event in self._readers[message.topic()].decode(stored)]

    def _invoke(
        self, state: PartitionState, items: list[Item], after: CommittedOffset | None
    ) -> None:
        if after and self._cursors:
            with self._cursors.moving(state, after) as transaction:
                self._caller(items, transaction)
            self._saved = after
        else:
            self._caller(items)

    def _is_too_old(self, message: Any, stored: StoredEvent | None) -> bool:
        return bool((most := self._options.max_age) and _age(message, stored) > most)

    def _next_event(self, state: PartitionState, message: Any) -> StoredEvent | None:
        assert state.sequence
        found = record_format.read(message, state.sequence.identity)
        if found and not state.sequence.is_stray(found[0]):
            identity, epoch, event = found
            if state.sequence.admits(event, epoch, identity):
                return event
        elif not state.has_strays:
            state.has_strays = True
            _log.warning("%s: skipping stray records that no relay wrote for this log.", state)
        return None

    def _pass_over(self, state: PartitionState, message: Any) -> bool:
        """Finish a record that is not the next event. Returns False if it has to back off."""
        assert state.sequence
        try:
            erasure_notices.follow(state, message, self._options.on_erasure, self._caller)
        except Exception as error:
            _log.debug("The error in full:", exc_info=True)
            state.report(f"on_erasure: {dead_letters.describe(error)}")
            state.outages += 1
            state.not_before = time.monotonic() + self._options.breaker.delay(state.outages)
            return False
        # The offset stays before a gap, so that a truncation cannot hide the republished records.
        if not state.sequence.is_broken:
            state.last = message
        state.queue.popleft()
        return True

    def _event_of(self, original: Any) -> StoredEvent | None:
        return record_format.event(original) if original is not None and self._readers else None

    def _on_error_or_end(self, state: PartitionState, message: Any) -> None:
        if (error := message.error()).code() != KafkaError._PARTITION_EOF:
            group = self._options.group
            denied = missing_acl(error, {}, topic=state.topic, acl="Read", group=group)
            raise denied or Unavailable(f"Checking its offset again after: {error.str()}.")
        state.reach_end(message.offset())
        if state.sequence and (trouble := state.sequence.trouble(self._readers[state.topic].log)):
            state.report(trouble, is_held=True)
        else:
            state.recover()


def _age(message: Any, stored: StoredEvent | None) -> float:
    if stored:
        return time.time() - stored.time / 1e6
    clock, milliseconds = message.timestamp()
    return time.time() - milliseconds / 1e3 if clock else 0.0
