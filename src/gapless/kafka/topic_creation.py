"""Makes a topic as safe as the cluster allows."""

from collections.abc import Mapping
from typing import Any

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import NewTopic  # type: ignore[attr-defined]


def make_topic(
    admin: Any, name: str, partitions: int, config: Mapping[str, str], timeout: float
) -> int | None:
    """Returns the replication factor, or None if another process has just made the topic.

    Metadata lists only the brokers that are up, so counting them would leave a topic that is made
    during an outage weak for good. The controller knows them all, and refuses what is too much.
    """
    replicas = 3
    while True:
        safe = {
            "min.insync.replicas": "2" if replicas == 3 else "1",
            "unclean.leader.election.enable": "false",
        }
        topic = NewTopic(name, partitions, replicas, config=safe | dict(config))
        try:
            admin.create_topics([topic], request_timeout=timeout)[name].result()
            return replicas
        except KafkaException as error:
            if error.args[0].code() == KafkaError.TOPIC_ALREADY_EXISTS:
                return None
            if replicas == 1 or error.args[0].code() != KafkaError.INVALID_REPLICATION_FACTOR:
                raise
            replicas -= 1
