"""Finds where a partition resumes: loads the committed offset, and checks it against the topic."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial

from msgspec.structs import replace

from gapless.client.consumer import committed_offset
from gapless.client.consumer.committed_offset import CommittedOffset, Held, Resumption
from gapless.client.consumer.cursors import Cursors
from gapless.client.consumer.fetcher import Fetcher
from gapless.client.consumer.offset_backup import OffsetBackup
from gapless.client.consumer.options import ConsumerOptions
from gapless.client.consumer.partition_state import Commits, PartitionState
from gapless.client.consumer.retry_queue import RetryQueue
from gapless.client.consumer.retry_topics import RetryTopics
from gapless.client.consumer.sequence_check import SequenceCheck
from gapless.errors import GaplessError, InvalidInput, Unavailable
from gapless.kafka import truncation
from gapless.kafka.log_topic import LogTopic
from gapless.kafka.topic import Topic, is_compacted
from gapless.kafka.truncation import Continuity, OffsetHistory, RecordHashes

_log = logging.getLogger(__name__)


class OffsetResolver:
    def __init__(
        self,
        options: ConsumerOptions,
        topics: Mapping[str, Topic],
        logs: Mapping[str, Callable[[], str]],
        fetcher: Fetcher,
        cursors: Cursors | None,
        retry_topics: RetryTopics,
        backup: OffsetBackup | None,
    ) -> None:
        """`logs` has, by topic, what the store says of its log's identity."""
        self._backup = backup
        self._identities: dict[str, str] = {}
        self._committed: dict[str, str] = {}
        """By topic, the identity of the log that the group has read."""
        self._options, self._topics, self._logs = options, topics, logs
        self._fetcher, self._cursors, self._retry_topics = fetcher, cursors, retry_topics

    def open(self, name: str, states: Sequence[PartitionState]) -> None:
        """Start fetching these partitions. One that cannot be opened says why, and backs off."""
        topic = self._topics[name]
        try:
            saved, layout = self._load(states), topic.extent()
            histories = {state.partition: _history(saved[state], layout.id) for state in states}
            hashes = RecordHashes(topic, layout, histories)
        except GaplessError as error:
            for state in states:
                _postpone(state, error)
            return
        for state in states:
            p, history = state.partition, histories[state.partition]
            try:
                # The config is read only for a missing record, as it needs an ACL of its own.
                is_missing = hashes.get((p, history.last.offset)) == 0
                layout = replace(layout, is_compacted=is_missing and is_compacted(topic.config()))
                found = truncation.check(layout, p, history, hashes)
                self._open(state, saved[state], found, layout.kept(p))
            except GaplessError as error:
                _postpone(state, error)

    def check(self, states: Collection[PartitionState]) -> bool:
        """Refresh the end offsets of open partitions, and return whether Kafka answered.

        librdkafka keeps reading a recreated topic as if it were the old one, so its partitions
        are closed. So is one that has fetched records which an erasure has replaced since.
        """
        has_answered = True
        for name in {state.topic for state in states}:
            try:
                layout = self._topics[name].extent()
            except Unavailable:
                has_answered = False
                continue
            for state in (state for state in states if state.topic == name):
                state.end = layout.kept(state.partition).stop
                if (
                    state.to_commit and state.to_commit.offset_history.topic_id != layout.id
                ) or self._has_replaced_records(state, layout.kept(state.partition)):
                    state.close()
        return has_answered

    def _has_replaced_records(self, state: PartitionState, kept: range) -> bool:
        is_deleted = state.sequence and state.queue and (state.queue[0].offset() or 0) < kept.start
        with suppress(Unavailable):
            return bool(is_deleted) and self._is_republished(state)
        return False

    def _load(self, states: Sequence[PartitionState]) -> Commits:
        if self._cursors:
            return {state: self._cursors.claim(state) for state in states}
        saved = {state: state.to_commit for state in states}
        if unknown := [state for state in states if not saved[state]]:
            saved |= self._fetcher.committed(unknown)
        if self._backup and (unknown := [state for state in states if not saved[state]]):
            saved |= self._backup.load(unknown)
        return saved

    def _open(
        self, state: PartitionState, saved: CommittedOffset | None, found: Continuity, kept: range
    ) -> None:
        options, is_log, state.end = self._options, state.topic in self._logs, kept.stop
        resume = committed_offset.resume_log if is_log else committed_offset.resume_foreign
        unread = range(saved.offset if saved else 0, kept.start)
        is_redrive = state.topic == self._retry_topics.redrive
        is_rewritten = is_redrive and bool(unread) and self._retry_topics.resend(unread)
        accepts_loss = options.unsafe_accept_loss or is_rewritten
        resumption = resume(saved, found, kept, options.start, accepts_loss)
        if is_rewritten or (is_log and unread and self._is_republished(state)):
            resumption = replace(resumption, warning=None)
        commit = resumption.to_commit
        if commit.identity:
            self._identities[state.topic] = self._committed[state.topic] = commit.identity
        sequence = self._sequence(state.topic, resumption) if is_log else None
        state.open(resumption, sequence, self._retry_queue(state, commit))
        if saved is None:
            _log.info("%s: the group has no offset, and begins at %d.", state, resumption.offset)
        self._fetcher.start(state, resumption.offset)

    def _sequence(self, name: str, resumption: Resumption) -> SequenceCheck:
        # Each is asked once, since it reads the topic, and the check may ask for every record.
        commit, owner = resumption.to_commit, cache(partial(self._identity, name))
        return SequenceCheck(
            *(commit.head, commit.epoch, resumption.may_skip, commit.identity or ""),
            *(owner, resumption.is_first, cache(partial(self._is_replaced, name))),
        )

    def _is_replaced(self, name: str) -> bool:
        if not (own := self._committed.get(name)):
            return False
        with LogTopic(self._topics[name].kafka, name) as topic:
            return not any(each.may_be_of(own) for each in topic.first_record_headers().values())

    def _is_republished(self, state: PartitionState) -> bool:
        """Whether the partition begins with the log's first event, as it does after an erasure."""
        with LogTopic(self._topics[state.topic].kafka, state.topic) as topic:
            first = topic.first_record_headers().get(state.partition)
        return first is not None and first.position == 1 and first.erasure > 0

    def _identity(self, name: str) -> str:
        """The log's identity: from another partition's commit, the store or the first events."""
        if not self._identities.get(name):
            with LogTopic(self._topics[name].kafka, name) as topic:
                self._identities[name] = self._logs[name]() or topic.owner()
        return self._identities[name]

    def _retry_queue(self, state: PartitionState, commit: CommittedOffset) -> RetryQueue:
        found = [
            failed
            for failed in self._retry_topics.pending(commit.waiting)
            if (failed.failure.topic, failed.failure.partition) == (state.topic, state.partition)
        ]
        if lost := len(commit.waiting) - len(found):
            loss = f"{lost} records that awaited a retry are gone from {self._retry_topics.retry}."
            if not self._options.unsafe_accept_loss:
                raise Held(f"{loss} To go on without them, run once with unsafe_accept_loss=True.")
            _log.warning("%s: %s", state, loss)
        return RetryQueue(found)


def _history(saved: CommittedOffset | None, topic_id: str) -> OffsetHistory:
    """An offset that another program committed is taken to be of the present topic."""
    history = saved.offset_history if saved else OffsetHistory()
    return replace(history, topic_id=history.topic_id or topic_id)


def _postpone(state: PartitionState, error: GaplessError) -> None:
    if isinstance(error, InvalidInput):
        raise error
    state.report(str(error), is_held=not isinstance(error, Unavailable))
    state.close()
