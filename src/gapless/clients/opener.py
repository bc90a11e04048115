"""Finds where a lane goes on: it loads the group's place, and checks it against the topic."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import closing
from functools import cache, partial

from msgspec.structs import replace

from gapless.clients.archive import Archive
from gapless.clients.cursors import Cursors
from gapless.clients.fetcher import Fetcher
from gapless.clients.lane import Lane
from gapless.clients.mailroom import Mailroom
from gapless.clients.options import Options
from gapless.clients.place import Held, Place, resume_foreign, resume_log
from gapless.clients.topics import AnyTopic
from gapless.clients.waiting import Waiting
from gapless.errors import GaplessError, InvalidInput, Unavailable
from gapless.topic.log_topic import LogTopic
from gapless.topic.trail import Trail, open_windows

_log = logging.getLogger(__name__)


class Opener:
    def __init__(
        self,
        options: Options,
        topics: Mapping[str, AnyTopic],
        logs: Mapping[str, Callable[[], str]],
        fetcher: Fetcher,
        cursors: Cursors | None,
        mailroom: Mailroom,
        archive: Archive | None,
    ) -> None:
        """`logs` has, by topic, what the store says of its log's identity."""
        self._archive = archive
        self._identities: dict[str, str] = {}
        self._options, self._topics, self._logs = options, topics, logs
        self._fetcher, self._cursors, self._mailroom = fetcher, cursors, mailroom

    def open(self, topic: str, lanes: Sequence[Lane]) -> None:
        """Start fetching these lanes. One that cannot be opened says why, and rests."""
        try:
            saved = dict(zip(lanes, self._load(lanes), strict=True))
            extent = self._topics[topic].extent()
            for lane, place in saved.items():
                if place and not place.trail.topic_id:
                    trail = Trail(extent.topic_id, place.trail.bookmarks)
                    saved[lane] = replace(place, trail=trail)
            trails = {lane.partition: (place or Place()).trail for lane, place in saved.items()}
            windows = open_windows(self._topics[topic], trails, 0)
        except GaplessError as error:
            for lane in lanes:
                _postpone(lane, error)
            return
        for lane, place in saved.items():
            try:
                kept = extent.offsets.get(lane.partition, range(0))
                lane.end = kept.stop
                self._open(lane, place, windows[lane.partition].trail, kept)
            except GaplessError as error:
                _postpone(lane, error)

    def check(self, lanes: Collection[Lane]) -> bool:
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
                if lane.place and lane.place.trail.topic_id != extent.topic_id:
                    lane.close()
        return has_answered

    def _load(self, lanes: Sequence[Lane]) -> list[Place | None]:
        if self._cursors:
            return [self._cursors.claim(lane) for lane in lanes]
        places = {lane: lane.place for lane in lanes}
        if unknown := [lane for lane, place in places.items() if not place]:
            places.update(zip(unknown, self._fetcher.places(unknown), strict=True))
        if self._archive and (unknown := [lane for lane, place in places.items() if not place]):
            places |= self._archive.load(unknown)
        return list(places.values())

    def _open(self, lane: Lane, saved: Place | None, standing: Trail, kept: range) -> None:
        options, is_log = self._options, lane.topic in self._logs
        if saved and saved.trail != standing and self._was_compacted(lane, saved, standing, kept):
            standing = saved.trail
        resume = resume_log if is_log else resume_foreign
        resumption = resume(saved, standing, kept, options.start, options.unsafe_accept_loss)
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
            with closing(LogTopic(self._topics[name].kafka, name)) as topic:
                self._identities[name] = self._logs[name]() or topic.owner()
        return self._identities[name]

    def _was_compacted(self, lane: Lane, saved: Place, standing: Trail, kept: range) -> bool:
        """Whether the last record that was read is gone only because its key has a newer one."""
        topic, last = self._topics[lane.topic], saved.trail.last.offset
        return (
            saved.trail.topic_id == standing.topic_id
            and last in kept
            and not topic.stamps({lane.partition: last})[lane.partition]
            and "compact" in topic.config()["cleanup.policy"]
        )

    def _waiting(self, lane: Lane, place: Place) -> Waiting:
        found = [
            letter
            for letter in self._mailroom.waiting(place.waiting)
            if (letter.failure.topic, letter.failure.partition) == (lane.topic, lane.partition)
        ]
        if lost := len(place.waiting) - len(found):
            loss = f"{lost} records that waited for a retry are gone from {self._mailroom.retry}."
            if not self._options.unsafe_accept_loss:
                raise Held(f"{loss} To go on without them, run once with unsafe_accept_loss=True.")
            _log.warning("%s: %s", lane, loss)
        return Waiting(found)


def _postpone(lane: Lane, error: GaplessError) -> None:
    if isinstance(error, InvalidInput):
        raise error
    lane.report(str(error), is_held=not isinstance(error, Unavailable))
    lane.close()
