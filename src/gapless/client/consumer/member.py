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
_COMMIT_SECONDS, _ARCHIVE_SECONDS, _LEAVE_SECONDS = 1.0, 10.0, 30.0


def check(kafka: Mapping[str, str]) -> None:
    """Refuse the properties that would take decisions out of our hands."""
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
        archive: OffsetBackup | None,
    ) -> None:
        self.lanes: dict[tuple[str, int], PartitionState] = {}
        """Replaced and never changed, so any thread may walk it."""
        self.has_joined = False
        self.pause = 0.0
        """Goes into each commit, which tells `gapless group pause` that this member has stopped."""
        self.failure: Exception | None = None
        self._patience = int(kafka.get("max.poll.interval.ms", 300_000)) / 2000
        self._kafka, self._group, self._archive = kafka, group, archive
        self._sent: dict[PartitionState, CommittedOffset] = {}
        self._unpaused: list[Any] = []
        self._leaving = threading.Event()
        is_classic = kafka.get("group.protocol", "classic") == "classic"
        defaults = {"topic.metadata.refresh.interval.ms": "30000"} | (
            {"partition.assignment.strategy": "cooperative-sticky"} if is_classic else {}
        )
        own = {"group.id": group, "auto.offset.reset": "latest", "on_commit": self._committed}
        self._client: Any = properties.make(
            Consumer, defaults | properties.common(kafka) | MANUAL_OFFSETS | own
        )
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
            commit_at = archive_at = 0.0
            while not self._leaving.is_set():
                self._poll()
                if time.monotonic() >= commit_at:
                    commit_at = time.monotonic() + _COMMIT_SECONDS
                    due = [x for x in self.lanes.values() if self._place(x) != self._sent.get(x)]
                    self._commit(due, wait=False)
                if self._archive and time.monotonic() >= archive_at:
                    archive_at = time.monotonic() + _ARCHIVE_SECONDS
                    self._archive.save(list(self.lanes.values()))
        except Exception as error:
            self.failure = error
        finally:
            with self._client, suppress(KafkaException, RuntimeError):  # the archive may be closed
                self._release(list(self.lanes.values()), commit=True)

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
            error = raised.args[0]
            topic = self._refused_topic(error, message)
            if denied := missing_acl(
                error, self._kafka, topic=topic, acl="Read", group=self._group
            ):
                raise denied from None
            if error.fatal() or error.code() in (error._FATAL, error.INCONSISTENT_GROUP_PROTOCOL):
                raise GaplessError(
                    f"Kafka refuses this member: {_text(raised)}. Check that the members agree "
                    "on their group properties."
                ) from None
            _log.debug("Kafka: %s", _text(raised))

    def _refused_topic(self, error: Any, message: Any) -> str:
        """The error of a fetch has its topic. That of the group names it in its text, or not."""
        if message is not None and message.topic():
            return str(message.topic())
        words = {word.rstrip(".") for word in re.findall(r"[\w.-]+", error.str())}
        return " and ".join([name for name in self._topics if name in words] or self._topics)

    def _assigned(self, _: object, partitions: list[Any]) -> None:
        self.lanes = self.lanes | {
            (p.topic, p.partition): PartitionState(p.topic, p.partition) for p in partitions
        }
        self._unpaused += partitions
        self.has_joined = True

    def _revoked(self, _: object, partitions: list[Any]) -> None:
        self._release(self._lanes_of(partitions), commit=True)

    def _lost(self, _: object, partitions: list[Any]) -> None:
        _log.warning("The group went on without this member, which joins it again.")
        self._release(self._lanes_of(partitions), commit=False)

    def _lanes_of(self, partitions: list[Any]) -> list[PartitionState]:
        return list(filter(None, (self.lanes.get((p.topic, p.partition)) for p in partitions)))

    def _release(self, lanes: list[PartitionState], *, commit: bool) -> None:
        for lane in lanes:
            lane.is_revoked = lane.is_interrupted = True
        if commit:
            # Waiting any longer would get this member expelled, and start another rebalance.
            deadline = time.monotonic() + self._patience
            for lane in lanes:
                if not lane.interrupt(max(0, deadline - time.monotonic())):
                    _log.warning("%s: given up while its handler still runs.", lane)
            self._commit(lanes, wait=True)
            if self._archive:
                self._archive.save(lanes)
        self.has_joined = self.has_joined and len(lanes) < len(self.lanes)
        self.lanes = {key: lane for key, lane in self.lanes.items() if not lane.is_revoked}
        self._sent.clear()

    def _place(self, lane: PartitionState) -> CommittedOffset | None:
        pause, place = self.pause, lane.place  # in this order, so that a paused place is final
        return place and replace(place, pause=pause)

    def _commit(self, lanes: Iterable[PartitionState], *, wait: bool) -> None:
        places = {lane: place for lane in lanes if (place := self._place(lane))}
        if not places:
            return
        self._sent |= places
        offsets = [
            TopicPartition(lane.topic, lane.partition, place.offset, place.encode())
            for lane, place in places.items()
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


def _text(error: KafkaException) -> str:
    return str(error.args[0].str()).rstrip(".")
