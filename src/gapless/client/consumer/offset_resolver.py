"""Finds where a lane goes on: it loads the group's place, and checks it against the topic."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import closing
from functools import partial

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
from gapless.client.topics import AnyTopic
from gapless.errors import GaplessError, InvalidInput, Unavailable
from gapless.kafka.log_topic import LogTopic
from gapless.kafka.offset_history import OffsetHistory, open_windows

_log = logging.getLogger(__name__)


class OffsetResolver:
    def __init__(
        self,
        options: ConsumerOptions,
        topics: Mapping[str, AnyTopic],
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

    def open(self, topic: str, lanes: Sequence[PartitionState]) -> None:
        """Start fetching these lanes. One that cannot be opened says why, and rests."""
        try:
            saved = dict(zip(lanes, self._load(lanes), strict=True))
            extent = self._topics[topic].extent()
            for lane, place in saved.items():
                if place and not place.offset_history.topic_id:
                    offset_history = OffsetHistory(
                        extent.topic_id, place.offset_history.checkpoints
                    )
                    saved[lane] = replace(place, offset_history=offset_history)
            offset_histories = {
                lane.partition: (place or CommittedOffset()).offset_history
                for lane, place in saved.items()
            }
            windows = open_windows(self._topics[topic], offset_histories, 0)
        except GaplessError as error:
            for lane in lanes:
                _postpone(lane, error)
            return
        for lane, place in saved.items():
            try:
                kept = extent.offsets.get(lane.partition, range(0))
                lane.end = kept.stop
                self._open(lane, place, windows[lane.partition].offset_history, kept)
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
                extent = self._topics[name].extent()
            except Unavailable:
                has_answered = False
                continue
            for lane in (lane for lane in lanes if lane.topic == name):
                lane.end = extent.offsets.get(lane.partition, range(0)).stop
                if lane.place and lane.place.offset_history.topic_id != extent.topic_id:
                    lane.close()
        return has_answered

    def _load(self, lanes: Sequence[PartitionState]) -> list[CommittedOffset | None]:
        if self._cursors:
            return [self._cursors.claim(lane) for lane in lanes]
        places = {lane: lane.place for lane in lanes}
        if unknown := [lane for lane, place in places.items() if not place]:
            places.update(zip(unknown, self._fetcher.places(unknown), strict=True))
        if self._archive and (unknown := [lane for lane, place in places.items() if not place]):
            places |= self._archive.load(unknown)
        return list(places.values())

    def _open(
        self,
        lane: PartitionState,
        saved: CommittedOffset | None,
        standing: OffsetHistory,
        kept: range,
    ) -> None:
        options, is_log = self._options, lane.topic in self._logs
        if (
            saved
            and saved.offset_history != standing
            and self._was_compacted(lane, saved, standing, kept)
        ):
            standing = saved.offset_history
        resume = resume_log if is_log else resume_foreign
        resumption = resume(saved, standing, kept, options.start, options.unsafe_accept_loss)
        if resumption.place.identity:
            self._identities[lane.topic] = resumption.place.identity
        owner = partial(self._identity, lane.topic) if is_log else None
        lane.open(resumption, owner, self._waiting(lane, resumption.place))
        if saved is None:
            _log.info("%s: the group has no offset, and begins at %d.", lane, resumption.offset)
        self._fetcher.start(lane, resumption.offset)

    def _identity(self, name: str) -> str:
        """That of the store, of another partition's place, or of the topic's first events."""
        if not self._identities.get(name):
            with closing(LogTopic(self._topics[name].kafka, name)) as topic:
                self._identities[name] = self._logs[name]() or topic.owner()
        return self._identities[name]

    def _was_compacted(
        self, lane: PartitionState, saved: CommittedOffset, standing: OffsetHistory, kept: range
    ) -> bool:
        """Whether the last record that was read is gone only because its key has a newer one."""
        topic, last = self._topics[lane.topic], saved.offset_history.last.offset
        return (
            saved.offset_history.topic_id == standing.topic_id
            and last in kept
            and not topic.record_hashes({lane.partition: last})[lane.partition]
            and "compact" in topic.config()["cleanup.policy"]
        )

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


def _postpone(lane: PartitionState, error: GaplessError) -> None:
    if isinstance(error, InvalidInput):
        raise error
    lane.report(str(error), is_held=not isinstance(error, Unavailable))
    lane.close()
