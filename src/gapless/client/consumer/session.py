"""One run of a consumer: it wires the parts together, and runs the poll loop."""

import logging
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, TypeVar

from gapless.client.consumer.calling import Caller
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
        caller: Caller,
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
        readers = {
            topic: LogReader(caller.function, log, project, options.batch is not None)
            for topic, log in logs.items()
        }
        if project and project.has_store:
            for reader in readers.values():
                reader.warn_if_not_relayed(project)
        enter = resources.enter_context
        retry_topics = enter(closing(RetryTopics(kafka, options.group)))
        topics = {name: enter(Topic(kafka, name, record_hash)) for name in self._names}
        for topic in topics.values():
            topic.extent()  # a subscription to a missing topic would wait silently
        if options.retry.attempts:
            largest = max(int(topic.config()["max.message.bytes"]) for topic in topics.values())
            retry_topics.prepare(largest, retries=options.retry.where == "topic")
            topics[retry_topics.redrive] = enter(Topic(kafka, retry_topics.redrive, record_hash))
        if project and project.has_store:
            for reader in readers.values():
                reader.announce(project, options.group)
        cursors = None
        if options.database:
            cursors = enter(closing(Cursors(options.database, options.group)))
            cursors.prepare()
        self._group_pauses = _if_allowed(GroupPauses, kafka, options.group, resources)
        backup = None if cursors else _if_allowed(OffsetBackup, kafka, options.group, resources)
        self._fetcher = enter(closing(Fetcher(kafka, options.group, options.batch)))
        self.member = enter(closing(Member(kafka, options.group, list(topics), backup)))
        self.worker = HandlerLoop(caller, options, readers, cursors, retry_topics)
        self.worker.counts.begin(topics)
        identities = {topic: reader.identity for topic, reader in readers.items()}
        self._resolver = OffsetResolver(
            options, topics, identities, self._fetcher, cursors, retry_topics, backup
        )
        self._check_at = time.monotonic() + _CHECK_SECONDS
        self.paused_by_group: set[str] = set()
        self.statistics = self._fetcher.statistics
        self.polled_at = time.monotonic()
        self._has_answered = True
        self._has_waited = False

    @property
    def reaches_kafka(self) -> bool:
        """Whether Kafka answered the last check, and no partition has since failed to open."""
        states = self.partitions()
        is_waiting = any(state.trouble and not (state.is_open or state.is_held) for state in states)
        return self._has_answered and not is_waiting

    def partitions(self, names: frozenset[str] | None = None) -> list[PartitionState]:
        """All partitions, or those that these names pause. Any name pauses the redrive topic."""
        assigned = self.member.partitions.values()
        return [state for state in assigned if names is None or self._is_among(state, names)]

    def poll(self, paused: Callable[[], frozenset[str]]) -> None:
        """Give each partition a time slice, and fetch once none has anything to do."""
        self.polled_at = time.monotonic()
        if self.member.failure:
            raise self.member.failure
        self._open_partitions()
        self._read_group_pauses()
        # The partition whose back-off ended earliest comes first, so a breaker's probes rotate.
        states = sorted(self.partitions(), key=lambda state: state.not_before)
        if not any([self._work(state, paused) for state in states]):  # noqa: C419
            self._fetcher.fetch(_IDLE_SECONDS)

    def is_done(self) -> bool:
        """Whether every partition is read to its end. Raises if only held ones are left."""
        had_joined, states = self.member.has_joined, self.partitions()
        if not had_joined or not self.member.has_joined:  # a rebalance may lie between the reads
            return False
        if not all(state.is_held or state.is_caught_up for state in states):
            return False
        if held := [f"{state}: {state.trouble}" for state in states if state.is_held]:
            raise Held("\n".join(held))
        return True

    def _work(self, state: PartitionState, paused: Callable[[], frozenset[str]]) -> bool:
        with state.lock:
            # A pause, stop or revocation is set before the interrupt, so one of the two is seen.
            state.is_interrupted = False
            now = time.monotonic()
            is_blocked = state.is_revoked or self._is_among(state, paused() | self.paused_by_group)
            if is_blocked or not state.has_work(now) or not self.worker.circuit.allows(now):
                return False
            self.worker.work(state)
            return True

    def _is_among(self, state: PartitionState, names: frozenset[str]) -> bool:
        return self._names[state.topic] in names if state.topic in self._names else bool(names)

    def _open_partitions(self) -> None:
        now, states = time.monotonic(), self.partitions()
        if now >= self._check_at:
            if not (self.member.has_joined or self._has_waited):
                _log.warning(
                    "Waiting for partitions. After a crash, Kafka keeps them for the dead member "
                    "until its session.timeout.ms is over, by default 45 s."
                )
            self._has_waited = True
            opened = [state for state in states if state.is_open]
            self._has_answered = self._resolver.check(opened)
            for state in states:
                if state.is_open and state.is_held and not state.queue:
                    state.close()
            self._check_at = time.monotonic() + _CHECK_SECONDS
        due = [state for state in states if not state.is_open and now >= state.not_before]
        for topic in {state.topic for state in due}:
            self._resolver.open(topic, [state for state in due if state.topic == topic])

    def _read_group_pauses(self) -> None:
        names = set(self._names.values())
        pauses = self._group_pauses.paused([EVERYTHING, *names]) if self._group_pauses else {}
        paused = names if EVERYTHING in pauses else set(pauses)
        if paused != self.paused_by_group:
            _log.info("The group is paused for: %s.", ", ".join(sorted(paused)) or "nothing now")
            self.paused_by_group = paused
        self.member.pause = max(pauses.values(), default=0.0)  # no record is being handled here


def _if_allowed(
    kind: type[T], kafka: Mapping[str, str], group: str, resources: ExitStack
) -> T | None:
    """A cluster may deny the consumer these shared topics, and it can do without them."""
    try:
        return resources.enter_context(closing(kind(kafka, group)))
    except (InvalidInput, Unavailable):
        raise
    except GaplessError as error:
        lack = "`gapless group pause`" if kind is GroupPauses else "a backup of its offsets"
        _log.warning("Running without %s. %s", lack, error)
        return None
