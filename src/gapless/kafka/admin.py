"""An admin client that keeps clear of the ways in which librdkafka 2.16 aborts the process.

- When a request about a group times out and its coordinator is found afterwards, librdkafka frees
  the request twice. `list_offsets` can be freed by its timeout too. So no request times out in
  librdkafka: the deadline is ours, and the owner closes a client that has missed one.
- `describe_cluster` fails an assertion if the answer lists no broker, as happens when a broker
  has been fenced after a pause. So it must not be used to learn whether Kafka is up.
- While a partition has no known leader, `list_offsets` works on its request from the calling thread
  and lets any new metadata free it from another. So `offsets` asks only when all have leaders, and
  an admin client serves one thread at a time.
"""

import logging
import time
from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any

from confluent_kafka import KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import NewTopic, OffsetSpec  # type: ignore[attr-defined]

from gapless.kafka.ownership import Client

_log = logging.getLogger(__name__)
_REFUSED_SETTING = (KafkaError.POLICY_VIOLATION, KafkaError.INVALID_CONFIG)
_LONGEST_SECONDS = 3600.0  # that librdkafka accepts
_BLOCKING = {"cluster_id", "list_topics", "poll"}


class Answer:
    """A future with a deadline."""

    def __init__(self, admin: "Admin", future: Future[Any], deadline: float) -> None:
        self._admin, self._future, self._deadline = admin, future, deadline

    def result(self) -> Any:
        try:
            return self._future.result(max(0.0, self._deadline - time.monotonic()))
        except TimeoutError:
            raise KafkaException(KafkaError(KafkaError._TIMED_OUT)) from None


class Admin(Client):
    """Each request needs a `request_timeout`, and gives an `Answer` in place of each future."""

    def __getattr__(self, name: str) -> Any:
        method = super().__getattr__(name)
        if name in _BLOCKING:
            return method

        def request(*arguments: Any, request_timeout: float, **options: Any) -> Any:
            deadline = time.monotonic() + request_timeout
            asked = method(*arguments, request_timeout=_LONGEST_SECONDS, **options)
            if isinstance(asked, dict):
                return {key: Answer(self, future, deadline) for key, future in asked.items()}
            return Answer(self, asked, deadline)

        return request


def offsets(admin: Any, topic: Any, timeout: float, **options: Any) -> dict[int, range]:
    """Each partition's start and end offset, for a topic that `admin` has just described."""
    leaderless = KafkaException(KafkaError(KafkaError.LEADER_NOT_AVAILABLE))
    if not all(each.leader and each.leader.host for each in topic.partitions):
        raise leaderless
    partitions = [TopicPartition(topic.name, each.id) for each in topic.partitions]
    sides = []
    for spec in (OffsetSpec.earliest(), OffsetSpec.latest()):  # type: ignore[no-untyped-call]
        specs = dict.fromkeys(partitions, spec)
        asked = admin.list_offsets(specs, request_timeout=timeout, **options)
        sides.append([asked[each].result().offset for each in partitions])
        if min(sides[-1], default=0) < 0:  # and no error, for a leader that it cannot reach
            raise leaderless
    return {p.partition: range(*ends) for p, *ends in zip(partitions, *sides, strict=True)}


def make_topic(
    admin: Any, name: str, partitions: int, config: Mapping[str, str], timeout: float
) -> int | None:
    """Create a topic as safely as possible. Returns its replication factor, or None if it exists.

    Metadata lists only the brokers that are up, so counting them would leave a topic that is made
    during an outage weak for good. The controller knows them all, and refuses what is too much.
    A hosted cluster may keep a setting to itself. One that only adds safety is then left out.
    """
    replicas, refused = 3, set[str]()
    while True:
        safe = {
            "min.insync.replicas": "2" if replicas == 3 else "1",
            "unclean.leader.election.enable": "false",
        }
        safe = {key: value for key, value in safe.items() if key not in refused}
        topic = NewTopic(name, partitions, replicas, config=safe | dict(config))
        try:
            admin.create_topics([topic], request_timeout=timeout)[name].result()
            break
        except KafkaException as raised:
            code, text = raised.args[0].code(), raised.args[0].str()
            if code == KafkaError.TOPIC_ALREADY_EXISTS:
                return None
            if code in _REFUSED_SETTING and (named := {key for key in safe if key in text}):
                refused |= named
            elif code == KafkaError.INVALID_REPLICATION_FACTOR and replicas > 1:
                replicas -= 1
            else:
                raise
    for key in sorted(refused):
        _log.warning(
            "Kafka does not let topic %s set %s, so it has the cluster's value. "
            "`gapless doctor` says whether that is safe.",
            name,
            key,
        )
    return replicas
