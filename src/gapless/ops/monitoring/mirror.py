"""Copies each projection's cursors to a Kafka consumer group, where lag tools look.

Nothing reads the copy back. It may be late, lost or reset by hand, and no table changes.
"""

import logging
import time
from collections.abc import Callable, Iterable
from typing import Any

from confluent_kafka import ConsumerGroupTopicPartitions, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient

from gapless.core.settings import Settings
from gapless.errors import GaplessError, Unavailable
from gapless.kafka import properties
from gapless.ops.runner.worker import Pace, Worker
from gapless.tables.context import ProjectContext
from gapless.tables.models.models import Generation

_log = logging.getLogger(__name__)
_EVERY_SECONDS = 2.0
_RENEW_SECONDS = 600.0
"""Kafka forgets the offsets of a group without members after some days."""
_TIMEOUT = 5.0

Offsets = dict[tuple[str, int], int]


def offsets(live: Generation, settings: Settings) -> Offsets:
    """Return the next offset by topic and partition. A table that reads only the store has none."""
    return {
        (settings.topic(log), partition): offset
        for log, cursors in live.cursors.items()
        for partition, cursor in cursors.items()
        if (offset := cursor.next_offset) is not None
    }


class Mirroring(Worker):
    """It is not among the run's workers, so its errors show in no exit status or route."""

    def __init__(self, project: ProjectContext, projections: Callable[[], Iterable[str]]) -> None:
        super().__init__("mirror of cursors", once=False)
        self._project, self._projections = project, projections
        self._admin: Any = None
        self._copied: dict[str, Offsets] = {}
        self._copy_at = time.monotonic() + _EVERY_SECONDS
        self._renew_at = 0.0

    def step(self) -> Pace:
        if (now := time.monotonic()) >= self._renew_at:
            self._copied, self._renew_at = {}, now + _RENEW_SECONDS
        if now >= self._copy_at:
            self._copy()
            self.trouble, self._copy_at = None, time.monotonic() + _EVERY_SECONDS
        return Pace.IDLE

    def close(self) -> None:
        try:
            if not self.trouble:
                self._copy()
        except GaplessError as error:
            _log.warning("%s: %s", self.name, error)
        finally:
            self._disconnect()

    def finish(self) -> None:
        """Copy the cursors a last time, unless Kafka is unreachable."""
        self.stopping.set()
        self.join(0 if self.trouble else _TIMEOUT)

    def _copy(self) -> None:
        """Commit each group's offsets. One group's failure does not stop the others."""
        project, failure = self._project, None
        for name in self._projections():
            live = project.models.find(name)
            found = offsets(live, project.settings) if live else {}
            if found and found != self._copied.get(name) and self._connect():
                group = project.settings.monitoring.mirror_prefix + name
                try:
                    self._commit(group, found)
                    self._copied[name] = found
                except KafkaException as error:
                    failure = failure or _explained(group, error.args[0])
                    if error.args[0].code() == KafkaError._TIMED_OUT:
                        break
        if failure:
            self._disconnect()  # nothing polls it, so its errors would pile up
            raise failure

    def _connect(self) -> bool:
        """Connect if Kafka is running. A copy is no reason to start the local stack."""
        if self._admin is None:
            if not (kafka := self._project.running_kafka()):
                return False
            self._admin = properties.make(AdminClient, properties.common(kafka))
        return True

    def _disconnect(self) -> None:
        if self._admin:
            self._admin.close()
        self._admin = None

    def _commit(self, group: str, found: Offsets) -> None:
        partitions = [TopicPartition(*key, offset) for key, offset in found.items()]
        request = [ConsumerGroupTopicPartitions(group, partitions)]
        answer = self._admin.alter_consumer_group_offsets(request, request_timeout=_TIMEOUT)
        for partition in answer[group].result().topic_partitions:
            if partition.error:
                raise KafkaException(partition.error)


def _explained(group: str, error: KafkaError) -> GaplessError:
    cause = f"Group {group} is not kept up to date, which matters only to lag tools"
    if error.code() == KafkaError.UNKNOWN_MEMBER_ID:
        return GaplessError(f"{cause}: consumers use that id. Set [monitoring] mirror_prefix.")
    if error.code() in (error.GROUP_AUTHORIZATION_FAILED, error.TOPIC_AUTHORIZATION_FAILED):
        return GaplessError(
            f"{cause}: access is denied. Grant Read on the group and its topic, or set "
            "[monitoring] mirror_cursors = false."
        )
    return Unavailable(f"{cause}: {error.str().rstrip('.')}.")
