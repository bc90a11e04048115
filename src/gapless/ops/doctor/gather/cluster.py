"""Reads a cluster's brokers, topics and groups through the admin API."""

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from typing import Any

from confluent_kafka import (
    ConsumerGroupState,
    ConsumerGroupTopicPartitions,
    KafkaError,
    KafkaException,
    TopicPartition,
)
from confluent_kafka.admin import AclOperation, ConfigResource, ConfigSource, OffsetSpec  # type: ignore[attr-defined]
from msgspec.structs import replace

from gapless.errors import Unavailable
from gapless.kafka import access, failures
from gapless.kafka.admin import Answer
from gapless.ops.doctor.facts import (
    BrokerFacts,
    ClusterFacts,
    Config,
    PartitionFacts,
    ReaderFacts,
    TopicFacts,
)
from gapless.ops.doctor.report import Unchecked
from gapless.ops.doctor.rules.brokers import abandoned_among

TIMEOUT = 10.0
MAX_GROUPS = 2000


class ClusterSurvey:
    """Reads one cluster. A request that fails is noted in `unchecked`, and the others continue."""

    def __init__(self, kafka: Mapping[str, str], unchecked: list[Unchecked]) -> None:
        self._kafka, self._unchecked = kafka, unchecked
        try:
            with ExitStack() as attempt:
                self._admin = attempt.enter_context(access.admin(kafka, TIMEOUT))
                listed = self._admin.list_topics(timeout=TIMEOUT)
                self._topics, self._up = listed.topics, set(listed.brokers)
                if not self._up:  # describe_cluster would abort the process
                    raise KafkaException(KafkaError(KafkaError.BROKER_NOT_AVAILABLE))
                self._cluster = self._admin.describe_cluster(
                    request_timeout=TIMEOUT, include_authorized_operations=True
                ).result()
                attempt.pop_all()
        except KafkaException as error:
            raise Unavailable(
                f"Kafka at {kafka['bootstrap.servers']} does not answer: "
                f"{error.args[0].str().rstrip('.')}. Check the address, and that it is running."
            ) from None

    def close(self) -> None:
        self._admin.close()

    @property
    def topic_names(self) -> list[str]:
        return sorted(self._topics)

    def cluster(self, names: Iterable[str], reads: Callable[[str, str], bool]) -> ClusterFacts:
        """The facts for these topics. `reads` says whether a group could miss a topic's records."""
        topics = self._describe(list(names))
        groups = self._groups()
        idle = tuple(sorted(group for group in groups if groups[group]))
        readers = self._readers(sorted(groups.keys() - abandoned_among(idle)), reads)
        # End offsets are read after the groups' offsets, or a reader could seem to be past one.
        topics = [
            replace(topic, readers=tuple(readers.get(topic.name, ())))
            for topic in self._with_offsets(topics)
        ]
        address = re.split(r"[,\s]+", self._kafka["bootstrap.servers"].strip())[0]
        return ClusterFacts(address.rpartition("://")[2], self._brokers(), tuple(topics), idle)

    def _brokers(self) -> tuple[BrokerFacts, ...]:
        nodes = sorted(self._cluster.nodes, key=lambda node: node.id)
        asked = [self._ask_configs("broker", [str(node.id)])[str(node.id)] for node in nodes]
        brokers = []
        for node, future in zip(nodes, asked, strict=True):
            entries = self._answer(future, f"broker {node.id}", "DescribeConfigs") or {}
            explicit = frozenset(name for name, entry in entries.items() if _is_set(entry))
            brokers.append(BrokerFacts(node.id, node.rack, _config(entries), explicit))
        return tuple(brokers)

    def _describe(self, names: list[str]) -> list[TopicFacts]:
        topics = []
        for name, future in self._ask_configs("topic", names).items():
            partitions = tuple(
                PartitionFacts(
                    id, p.leader if p.leader >= 0 else None, tuple(p.replicas), tuple(p.isrs)
                )
                for id, p in sorted(self._topics[name].partitions.items())
            )
            entries = self._answer(future, f"topic {name}", "DescribeConfigs", topic=name) or {}
            if partitions:
                topics.append(TopicFacts(name, partitions, _config(entries)))
            else:
                self._note(f"topic {name}", "It shows no partitions yet.")
        return topics

    def _ask_configs(self, kind: str, names: list[str]) -> dict[str, Answer]:
        resources = [ConfigResource(kind, name) for name in names]
        asked = self._admin.describe_configs(resources, request_timeout=TIMEOUT) if names else {}
        return {resource.name: future for resource, future in asked.items()}

    def _with_offsets(self, topics: list[TopicFacts]) -> list[TopicFacts]:
        led: dict[int, list[TopicPartition]] = {}
        for topic in topics:
            for each in topic.partitions:
                if each.leader is not None and each.leader in self._up and not topic.is_internal:
                    led.setdefault(each.leader, []).append(TopicPartition(topic.name, each.id))
        starts: dict[TopicPartition, Answer] = {}
        ends: dict[TopicPartition, Answer] = {}
        for keys in led.values():  # by leader, so that a silent one does not hide the others
            for side, spec in ((starts, OffsetSpec.earliest()), (ends, OffsetSpec.latest())):  # type: ignore[no-untyped-call]
                side |= self._admin.list_offsets(dict.fromkeys(keys, spec), request_timeout=TIMEOUT)

        def ranged(topic: TopicFacts, partition: PartitionFacts) -> PartitionFacts:
            key = TopicPartition(topic.name, partition.id)
            if key not in starts:
                return partition
            start, end = (
                self._answer(side[key], topic.subject, "Describe", topic.name)
                for side in (starts, ends)
            )
            # librdkafka gives a negative offset, and no error, for a leader that it cannot reach.
            if start and end and 0 <= start.offset <= end.offset:
                return replace(partition, offsets=range(start.offset, end.offset))
            self._note(topic.subject, "A leader did not give its offsets, so lag is not checked.")
            return partition

        return [replace(t, partitions=tuple(ranged(t, p) for p in t.partitions)) for t in topics]

    def _groups(self) -> dict[str, bool]:
        """For each group, whether it has no members."""
        if AclOperation.DESCRIBE not in (self._cluster.authorized_operations or ()):
            self._note(
                "consumer groups and topics",
                "Kafka hides those that this client may not describe. Allow it Describe on the "
                "cluster, and on all groups and topics.",
            )
        asked = self._admin.list_consumer_groups(request_timeout=TIMEOUT)
        if (listed := self._answer(asked, "consumer groups", "Describe")) is None:
            return {}
        for error in listed.errors:
            self._note("consumer groups", f"A broker did not list its own: {error.str()}.")
        return {group.group_id: group.state == ConsumerGroupState.EMPTY for group in listed.valid}

    def _readers(
        self, groups: list[str], reads: Callable[[str, str], bool]
    ) -> dict[str, list[ReaderFacts]]:
        if len(groups) > MAX_GROUPS:
            self._note("consumer groups", f"The offsets of only {MAX_GROUPS:,} were read.")
        asked = {
            group: self._admin.list_consumer_group_offsets(
                [ConsumerGroupTopicPartitions(group)], request_timeout=TIMEOUT
            )[group]
            for group in groups[:MAX_GROUPS]
        }
        readers: dict[str, list[ReaderFacts]] = {}
        for group, future in asked.items():
            answer = self._answer(future, f"group {group}", "Describe")
            for saved in answer.topic_partitions if answer else ():
                if saved.offset >= 0 and reads(group, saved.topic):
                    reader = ReaderFacts(f"group {group}", saved.partition, saved.offset)
                    readers.setdefault(saved.topic, []).append(reader)
        return readers

    def _answer(self, future: Answer, subject: str, acl: str, topic: str = "") -> Any:
        try:
            return future.result()
        except KafkaException as raised:
            error = raised.args[0]
        if error.code() == error.GROUP_AUTHORIZATION_FAILED:
            self._note(subject, "Kafka: an ACL is missing. Allow Describe on the group.")
        else:
            denied = failures.missing_acl(error, self._kafka, topic=topic, acl=acl)
            self._note(subject, str(denied or f"Kafka: {error.str().rstrip('.')}."))
        return None

    def _note(self, subject: str, reason: str) -> None:
        if (gap := Unchecked(subject, reason)) not in self._unchecked:
            self._unchecked.append(gap)


def _config(entries: Mapping[str, Any]) -> Config:
    """The known values. Kafka withholds those of secrets and of settings that it does not know."""
    return Config({name: each.value for name, each in entries.items() if each.value is not None})


def _is_set(entry: Any) -> bool:
    is_unknown = entry.is_sensitive and not entry.synonyms and "password" not in entry.name
    return bool(entry.source != ConfigSource.DEFAULT_CONFIG.value or is_unknown)
