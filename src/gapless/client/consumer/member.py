"""Membership of a group: rebalances and commits, on a thread and a client of their own.

This client delivers no records, so no handler, back-off or pause can make it miss a poll, and no
rebalance can slip a record past a pause. No other thread may call it: confluent-kafka serves one
caller at a time, and the polling thread would starve the rest.
"""

import logging
import re
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition
from msgspec.structs import replace

from gapless.client.consumer.committed_offset import CommittedOffset
from gapless.client.consumer.offset_backup import OffsetBackup
from gapless.client.consumer.partition_state import PartitionState
from gapless.client.topics import MANUAL_OFFSETS
from gapless.errors import GaplessError, InvalidInput
from gapless.kafka import properties
from gapless.kafka.failures import missing_acl

_log = logging.getLogger(__name__)
_COMMIT_SECONDS, _BACKUP_SECONDS, _LEAVE_SECONDS = 1.0, 10.0, 30.0


def check(kafka: Mapping[str, str]) -> None:
    """Refuse the properties that would let librdkafka commit or reset offsets by itself."""
    for key, value in MANUAL_OFFSETS.items():
        if kafka.get(key, value) != value:
            raise InvalidInput(
                f"{key} = {kafka[key]} can skip records, so the consumer sets it itself. Remove "
                "it; `start` says where a new group begins."
            )
    if "group.id" in kafka:
        raise InvalidInput("Remove group.id from the client properties, and pass `group`.")


class Member:
    def __init__(
        self,
        kafka: Mapping[str, str],
        group: str,
        topics: Sequence[str],
        backup: OffsetBackup | None,
    ) -> None:
        self.partitions: dict[tuple[str, int], PartitionState] = {}
        """It is replaced and never changed, so any thread may iterate over it."""
        self.has_joined = False
        self.pause = 0.0
        """It goes into each commit, to tell `gapless group pause` that this member has stopped."""
        self.failure: Exception | None = None
        self._revoke_seconds = int(kafka.get("max.poll.interval.ms", 300_000)) / 2000
        self._kafka, self._group, self._backup = kafka, group, backup
        self._sent: dict[PartitionState, CommittedOffset] = {}
        self._unpaused: list[Any] = []
        self._leaving = threading.Event()
        is_classic = kafka.get("group.protocol", "classic") == "classic"
        defaults = {"topic.metadata.refresh.interval.ms": "30000"} | (
            {"partition.assignment.strategy": "cooperative-sticky"} if is_classic else {}
        )
        own = {"group.id": group, "auto.offset.reset": "latest", "on_commit": self._committed}
        settings = defaults | properties.common(kafka) | MANUAL_OFFSETS | own
        self._client: Any = properties.make(Consumer, settings)
        self._topics = list(topics)
        self._thread = threading.Thread(target=self._run, name="gapless-member", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Commit and leave. librdkafka gives a commit no deadline that its caller can set."""
        self._leaving.set()
        self._thread.join(_LEAVE_SECONDS)
        if self._thread.is_alive():
            _log.warning("Kafka has not answered the last commit, so records may be handled again.")

    def _run(self) -> None:
        try:
            self._client.subscribe(
                self._topics, on_assign=self._assigned, on_revoke=self._revoked, on_lost=self._lost
            )
            commit_at = backup_at = 0.0
            while not self._leaving.is_set():
                self._poll()
                if time.monotonic() >= commit_at:
                    commit_at = time.monotonic() + _COMMIT_SECONDS
                    self._commit(filter(self._has_moved, self.partitions.values()), wait=False)
                if self._backup and time.monotonic() >= backup_at:
                    backup_at = time.monotonic() + _BACKUP_SECONDS
                    self._backup.save(list(self.partitions.values()))
        except Exception as error:
            self.failure = error
        finally:
            with self._client, suppress(KafkaException, RuntimeError):  # the backup may be closed
                self._release(list(self.partitions.values()), commit=True)

    def _poll(self) -> None:
        message = None
        try:
            message = self._client.poll(0.2)
            if self._unpaused:
                self._client.pause(self._unpaused)
                self._unpaused = []
            if message is not None and message.error():
                raise KafkaException(message.error())
        except KafkaException as raised:
            error, text = raised.args[0], raised.args[0].str().rstrip(".")
            topic = self._refused_topic(error, message)
            denied = missing_acl(error, self._kafka, topic=topic, acl="Read", group=self._group)
            if denied:
                raise denied from None
            if error.fatal() or error.code() in (error._FATAL, error.INCONSISTENT_GROUP_PROTOCOL):
                raise GaplessError(
                    f"Kafka refuses this member: {text}. Check that the members agree "
                    "on their group properties."
                ) from None
            _log.debug("Kafka: %s", text)

    def _refused_topic(self, error: Any, message: Any) -> str:
        """A fetch error carries its topic. A group error may name it in its text."""
        if message is not None and message.topic():
            return str(message.topic())
        words = {word.rstrip(".") for word in re.findall(r"[\w.-]+", error.str())}
        return " and ".join([name for name in self._topics if name in words] or self._topics)

    def _assigned(self, _: object, partitions: list[Any]) -> None:
        self.partitions = self.partitions | {
            (p.topic, p.partition): PartitionState(p.topic, p.partition) for p in partitions
        }
        self._unpaused += partitions
        self.has_joined = True

    def _revoked(self, _: object, partitions: list[Any]) -> None:
        self._release(self._states_of(partitions), commit=True)

    def _lost(self, _: object, partitions: list[Any]) -> None:
        _log.warning("This member lost its partitions in a rebalance, and rejoins the group.")
        self._release(self._states_of(partitions), commit=False)

    def _states_of(self, partitions: list[Any]) -> list[PartitionState]:
        keys = ((each.topic, each.partition) for each in partitions)
        return [self.partitions[key] for key in keys if key in self.partitions]

    def _release(self, states: list[PartitionState], *, commit: bool) -> None:
        for state in states:
            state.is_revoked = state.is_interrupted = True
        if commit:
            # Waiting any longer would get this member expelled, and start another rebalance.
            deadline = time.monotonic() + self._revoke_seconds
            for state in states:
                if not state.interrupt(max(0, deadline - time.monotonic())):
                    _log.warning("%s: given up while its handler still runs.", state)
            self._commit(states, wait=True)
            if self._backup:
                self._backup.save(states)
        self.has_joined = self.has_joined and len(states) < len(self.partitions)
        self.partitions = {key: s for key, s in self.partitions.items() if not s.is_revoked}
        self._sent.clear()

    def _has_moved(self, state: PartitionState) -> bool:
        return self._to_commit(state) != self._sent.get(state)

    def _to_commit(self, state: PartitionState) -> CommittedOffset | None:
        # They are read in this order, so that the offset of a paused partition is final.
        pause, commit = self.pause, state.to_commit
        return commit and replace(commit, pause=pause)

    def _commit(self, states: Iterable[PartitionState], *, wait: bool) -> None:
        commits = {state: commit for state in states if (commit := self._to_commit(state))}
        if not commits:
            return
        self._sent |= commits
        offsets = [
            TopicPartition(state.topic, state.partition, commit.offset, commit.encode())
            for state, commit in commits.items()
        ]
        try:
            answer = self._client.commit(offsets=offsets, asynchronous=not wait)
            self._committed(None, answer or [])
        except KafkaException as error:
            self._committed(error.args[0], [])

    def _committed(self, error: Any, partitions: list[Any]) -> None:
        if error := error or next((p.error for p in partitions if p.error), None):
            is_routine = error.code() == KafkaError.REBALANCE_IN_PROGRESS
            level = logging.DEBUG if is_routine else logging.WARNING
            _log.log(level, "A commit failed, so records may be handled again: %s.", error.str())
            self._sent.clear()
