"""A consumer group as Kafka describes it, for the commands that pause one."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from confluent_kafka import (
    ConsumerGroupState,
    ConsumerGroupTopicPartitions,
    KafkaError,
    KafkaException,
)
from confluent_kafka.admin import AdminClient

from gapless.client.consumer.committed_offset import CommittedOffset
from gapless.errors import Unavailable
from gapless.kafka import properties
from gapless.kafka.failures import missing_acl

_TIMEOUT = 10.0
_SETTLED = (ConsumerGroupState.STABLE, ConsumerGroupState.EMPTY, ConsumerGroupState.DEAD)

Partition = tuple[str, int]


class Group:
    def __init__(self, kafka: Mapping[str, str], name: str) -> None:
        self.name, self._kafka = name, kafka
        self._admin: Any = properties.make(AdminClient, properties.common(kafka))

    def close(self) -> None:
        self._admin.close()

    def all_names(self) -> list[str]:
        """The ids of all the cluster's groups."""
        with self._translating():
            listed = self._admin.list_consumer_groups(request_timeout=_TIMEOUT).result()
        return sorted(each.group_id for each in listed.valid)

    def topics(self) -> set[str]:
        """The topics that it reads or has read."""
        return {topic for topic, _ in (*self._assigned()[0], *self._commits())}

    def unconfirmed(self, topics: Collection[str], pause: float) -> list[str] | None:
        """The partitions whose owners have yet to stop for a pause; None during a rebalance.

        Empty `topics` means all. Redriven records may be of any topic, so their topic counts too.
        """
        owned, is_settled = self._assigned()
        if not is_settled:
            return None
        if topics and any(topic in topics for topic, _ in owned):
            topics = {*topics, f"{self.name}.redrive"}
        commits = self._commits()
        return [
            f"{topic} partition {number}"
            for topic, number in sorted(owned)
            if (not topics or topic in topics)
            and commits.get((topic, number), CommittedOffset()).pause < pause
        ]

    def _assigned(self) -> tuple[set[Partition], bool]:
        """The partitions that its members own, and whether no rebalance is under way."""
        with self._translating():
            answer = self._admin.describe_consumer_groups([self.name], request_timeout=_TIMEOUT)
            try:
                group = answer[self.name].result()
            except KafkaException as error:
                if error.args[0].code() != KafkaError.GROUP_ID_NOT_FOUND:
                    raise
                return set(), True
        owned = (p for each in group.members for p in each.assignment.topic_partitions or ())
        return {(p.topic, p.partition) for p in owned}, group.state in _SETTLED

    def _commits(self) -> dict[Partition, CommittedOffset]:
        with self._translating():
            request = [ConsumerGroupTopicPartitions(self.name)]
            answer = self._admin.list_consumer_group_offsets(request, request_timeout=_TIMEOUT)
            found = answer[self.name].result().topic_partitions or ()
        return {
            (p.topic, p.partition): CommittedOffset.decode(p.metadata) or CommittedOffset()
            for p in found
        }

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except KafkaException as raised:
            error = raised.args[0]
            raise missing_acl(error, self._kafka, group=self.name) or Unavailable(
                f"Kafka, group {self.name}: {error.str().rstrip('.')}. Check the brokers."
            ) from None
