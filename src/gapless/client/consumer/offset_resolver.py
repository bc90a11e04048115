"""Finds where a lane goes on: it loads the group's place, and checks it against the topic."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache, partial

from msgspec.structs import replace

from gapless.client.consumer.committed_offset import (
    CommittedOffset,
    Held,
    resume_foreign,
    resume_log,
)
from gapless.client.consumer.cursors import Cursors
from gapless.client.consumer.fetcher import Fetcher
from gapless.client.consumer.offset_backup import OffsetBackup
from gapless.client.consumer.options import ConsumerOptions
from gapless.client.consumer.partition_state import PartitionState
from gapless.client.consumer.retry_queue import RetryQueue
from gapless.client.consumer.retry_topics import RetryTopics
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
        archive: OffsetBackup | None,
    ) -> None:
        """`logs` has, by topic, what the store says of its log's identity."""
        self._archive = archive
        self._identities: dict[str, str] = {}
        self._options, self._topics, self._logs = options, topics, logs
        self._fetcher, self._cursors, self._retry_topics = fetcher, cursors, retry_topics

    def open(self, name: str, lanes: Sequence[PartitionState]) -> None:
        """Start fetching these partitions. One that cannot be opened says why, and backs off."""
        topic = self._topics[name]
        try:
            saved, layout = self._load(lanes), topic.extent()
            histories = {lane.partition: _history(saved[lane], layout.id) for lane in lanes}
            hashes = RecordHashes(topic, layout, histories)
        except GaplessError as error:
            for lane in lanes:
                _postpone(lane, error)
            return
        for lane in lanes:
            p, history = lane.partition, histories[lane.partition]
            try:
                # The config is read only for a missing record, as it needs an ACL of its own.
                is_missing = hashes.get((p, history.last.offset)) == 0
                layout = replace(layout, is_compacted=is_missing and is_compacted(topic.config()))
                found = truncation.check(layout, p, history, hashes)
                self._open(lane, saved[lane], found, layout.kept(p))
            except GaplessError as error:
                _postpone(lane, error)

    def check(self, lanes: Collection[PartitionState]) -> bool:
        """Note where open lanes end, and say whether Kafka answered.

        librdkafka reads on in a topic that was made again, as if it were the old one. So such a
        topic's lanes are closed.
        """
        has_answered = True
        for name in {lane.topic for lane in lanes}:
            try:
                layout = self._topics[name].extent()
            except Unavailable:
                has_answered = False
                continue
            for lane in (lane for lane in lanes if lane.topic == name):
                lane.end = layout.kept(lane.partition).stop
                if lane.place and lane.place.offset_history.topic_id != layout.id:
                    lane.close()
        return has_answered

    def _load(
        self, lanes: Sequence[PartitionState]
    ) -> dict[PartitionState, CommittedOffset | None]:
        if self._cursors:
            return {lane: self._cursors.claim(lane) for lane in lanes}
        saved = {lane: lane.place for lane in lanes}
        if unknown := [lane for lane in lanes if not saved[lane]]:
            saved |= self._fetcher.committed(unknown)
        if self._archive and (unknown := [lane for lane in lanes if not saved[lane]]):
            saved |= self._archive.load(unknown)
        return saved

    def _open(
        self, lane: PartitionState, saved: CommittedOffset | None, found: Continuity, kept: range
    ) -> None:
        options, is_log, lane.end = self._options, lane.topic in self._logs, kept.stop
        resume = resume_log if is_log else resume_foreign
        resumption = resume(saved, found, kept, options.start, options.unsafe_accept_loss)
        if resumption.place.identity:
            self._identities[lane.topic] = resumption.place.identity
        # Asked once, since a topic that begins in format 1 would be read again for every record.
        owner = cache(partial(self._identity, lane.topic)) if is_log else None
        lane.open(resumption, owner, self._waiting(lane, resumption.place))
        if saved is None:
            _log.info("%s: the group has no offset, and begins at %d.", lane, resumption.offset)
        self._fetcher.start(lane, resumption.offset)

    def _identity(self, name: str) -> str:
        """That of the store, of another partition's place, or of the topic's first events."""
        if not self._identities.get(name):
            with LogTopic(self._topics[name].kafka, name) as topic:
                self._identities[name] = self._logs[name]() or topic.owner()
        return self._identities[name]

    def _waiting(self, lane: PartitionState, place: CommittedOffset) -> RetryQueue:
        found = [
            letter
            for letter in self._retry_topics.waiting(place.waiting)
            if (letter.failure.topic, letter.failure.partition) == (lane.topic, lane.partition)
        ]
        if lost := len(place.waiting) - len(found):
            loss = (
                f"{lost} records that waited for a retry are gone from {self._retry_topics.retry}."
            )
            if not self._options.unsafe_accept_loss:
                raise Held(f"{loss} To go on without them, run once with unsafe_accept_loss=True.")
            _log.warning("%s: %s", lane, loss)
        return RetryQueue(found)


def _history(saved: CommittedOffset | None, topic_id: str) -> OffsetHistory:
    """An offset that another program committed is taken to be of the present topic."""
    history = saved.offset_history if saved else OffsetHistory()
    return replace(history, topic_id=history.topic_id or topic_id)


def _postpone(lane: PartitionState, error: GaplessError) -> None:
    if isinstance(error, InvalidInput):
        raise error
    lane.report(str(error), is_held=not isinstance(error, Unavailable))
    lane.close()
