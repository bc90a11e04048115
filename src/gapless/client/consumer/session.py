"""One run of a consumer: it wires the parts together, and turns the loop."""

import logging
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, TypeVar

from gapless.client.consumer.committed_offset import Held
from gapless.client.consumer.cursors import Cursors
from gapless.client.consumer.fetcher import Fetcher
from gapless.client.consumer.group_pauses import EVERYTHING, GroupPauses
from gapless.client.consumer.handler import LogReader
from gapless.client.consumer.handler_loop import HandlerLoop
from gapless.client.consumer.member import Member
from gapless.client.consumer.offset_backup import OffsetBackup
from gapless.client.consumer.offset_resolver import OffsetResolver
from gapless.client.consumer.options import ConsumerOptions
from gapless.client.consumer.partition_state import PartitionState
from gapless.client.consumer.retry_topics import RetryTopics
from gapless.client.topics import record_hash
from gapless.errors import GaplessError, InvalidInput, Unavailable
from gapless.kafka.topic import Topic

if TYPE_CHECKING:
    from gapless.tables.context import ProjectContext

T = TypeVar("T", OffsetBackup, GroupPauses)

_log = logging.getLogger(__name__)
_IDLE_SECONDS = 0.05
_CHECK_SECONDS = 10.0


class ConsumerSession:
    """Making one raises `Unavailable` while a server or a topic is missing."""

    def __init__(
        self,
        function: Callable[..., object],
        options: ConsumerOptions,
        kafka: Mapping[str, str],
        project: "ProjectContext | None",
        resources: ExitStack,
    ) -> None:
        self._names = {
            project.settings.topic(name) if project and options.logs else name: name
            for name in options.names
        }
        """The log's or topic's name, by topic."""
        logs = self._names if options.logs else {}
        readers = {topic: LogReader(function, log, project) for topic, log in logs.items()}
        if project and project.has_store:
            for reader in readers.values():
                reader.warn_if_not_relayed(project)
        retry_topics = resources.enter_context(closing(RetryTopics(kafka, options.group)))
        topics = {n: resources.enter_context(Topic(kafka, n, record_hash)) for n in self._names}
        for topic in topics.values():
            topic.extent()  # a subscription to a missing topic would wait without a word
        if options.retry.attempts:
            largest = max(int(topic.config()["max.message.bytes"]) for topic in topics.values())
            retry_topics.prepare(largest, retries=options.retry.where == "topic")
            redrive = resources.enter_context(Topic(kafka, retry_topics.redrive, record_hash))
            topics[redrive.name] = redrive
        if project and project.has_store:
            for reader in readers.values():
                reader.announce(project, options.group)
        cursors = None
        if options.database:
            cursors = resources.enter_context(closing(Cursors(options.database, options.group)))
            cursors.prepare()
        self._switch = _if_allowed(GroupPauses, kafka, options.group, resources)
        archive = None if cursors else _if_allowed(OffsetBackup, kafka, options.group, resources)
        self._fetcher = resources.enter_context(closing(Fetcher(kafka, options.group)))
        self.member = resources.enter_context(
            closing(Member(kafka, options.group, list(topics), archive))
        )
        self.worker = HandlerLoop(function, options, readers, cursors, retry_topics)
        self.worker.tally.begin(topics)
        identities = {topic: reader.identity for topic, reader in readers.items()}
        self._offset_resolver = OffsetResolver(
            options, topics, identities, self._fetcher, cursors, retry_topics, archive
        )
        self._check_at = time.monotonic() + _CHECK_SECONDS
        self.paused_by_group: set[str] = set()
        self.statistics = self._fetcher.statistics
        self.turned_at = time.monotonic()
        self._has_answered = True
        self._has_waited = False

    @property
    def reaches_kafka(self) -> bool:
        """As of the last check. A lane that is closed and not held could not be opened."""
        lanes = self.lanes()
        is_waiting = any(lane.trouble and not (lane.is_open or lane.is_held) for lane in lanes)
        return self._has_answered and not is_waiting

    def lanes(self, names: frozenset[str] | None = None) -> list[PartitionState]:
        """All, or those that these names pause. Redriven records may be of any topic."""
        return [
            lane
            for lane in self.member.lanes.values()
            if names is None or self._is_among(lane, names)
        ]

    def turn(self, paused: Callable[[], frozenset[str]]) -> None:
        """Give each lane a slice of time, and fetch once none has anything to do."""
        self.turned_at = time.monotonic()
        if self.member.failure:
            raise self.member.failure
        self._open_lanes()
        self._look_at_switch()
        # The lane that has rested longest comes first, so a breaker's probes take turns.
        lanes = sorted(self.lanes(), key=lambda lane: lane.not_before)
        if not any([self._work(lane, paused) for lane in lanes]):  # noqa: C419
            self._fetcher.fetch(_IDLE_SECONDS)

    def is_done(self) -> bool:
        """Whether every partition is read to its end. Raises if only held ones are left."""
        had_joined, lanes = self.member.has_joined, self.lanes()
        if not had_joined or not self.member.has_joined:  # a rebalance may lie between the reads
            return False
        if not all(lane.is_held or lane.is_drained for lane in lanes):
            return False
        if held := [f"{lane}: {lane.trouble}" for lane in lanes if lane.is_held]:
            raise Held("\n".join(held))
        return True

    def _work(self, lane: PartitionState, paused: Callable[[], frozenset[str]]) -> bool:
        with lane.lock:
            # Whoever shuts a gate interrupts afterwards, so either is seen.
            lane.is_interrupted = False
            now = time.monotonic()
            is_shut = lane.is_revoked or self._is_among(lane, paused() | self.paused_by_group)
            if is_shut or not lane.has_work(now) or not self.worker.circuit.allows(now):
                return False
            self.worker.work(lane)
            return True

    def _is_among(self, lane: PartitionState, names: frozenset[str]) -> bool:
        return self._names[lane.topic] in names if lane.topic in self._names else bool(names)

    def _open_lanes(self) -> None:
        now, lanes = time.monotonic(), self.lanes()
        if now >= self._check_at:
            self._explain_waiting()
            self._has_answered = self._offset_resolver.check(
                [lane for lane in lanes if lane.is_open]
            )
            for lane in lanes:
                if lane.is_open and lane.is_held and not lane.queue:
                    lane.close()
            self._check_at = time.monotonic() + _CHECK_SECONDS
        due = [lane for lane in lanes if not lane.is_open and now >= lane.not_before]
        for topic in {lane.topic for lane in due}:
            self._offset_resolver.open(topic, [lane for lane in due if lane.topic == topic])

    def _explain_waiting(self) -> None:
        if not (self.member.has_joined or self._has_waited):
            _log.warning(
                "Waiting for partitions. After a crash, Kafka keeps them for the dead member until "
                "its session.timeout.ms is over, by default 45 s."
            )
        self._has_waited = True

    def _look_at_switch(self) -> None:
        names = set(self._names.values())
        pauses = self._switch.paused([EVERYTHING, *names]) if self._switch else {}
        paused = names if EVERYTHING in pauses else set(pauses)
        if paused != self.paused_by_group:
            _log.info("The group is paused for: %s.", ", ".join(sorted(paused)) or "nothing now")
            self.paused_by_group = paused
        self.member.pause = max(pauses.values(), default=0.0)  # no record is in hand here


def _if_allowed(
    kind: type[T], kafka: Mapping[str, str], group: str, resources: ExitStack
) -> T | None:
    """A cluster may deny the consumer these shared topics, and it can do without them."""
    try:
        return resources.enter_context(closing(kind(kafka, group)))
    except (InvalidInput, Unavailable):
        raise
    except GaplessError as error:
        lack = "`gapless group pause`" if kind is GroupPauses else "a copy of the group's place"
        _log.warning("Running without %s. %s", lack, error)
        return None
