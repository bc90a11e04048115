"""Translates Kafka's errors into retriable ones, and fatal ones that name their fix."""

from collections.abc import Mapping

from confluent_kafka import KafkaError

from gapless.errors import Denied, GaplessError, Unavailable

_FIXES = {
    KafkaError.MSG_SIZE_TOO_LARGE: "Raise the topic's max.message.bytes to the log's limit.",
    KafkaError.RECORD_LIST_TOO_LARGE: "Raise the topic's segment.bytes above the log's limit.",
    KafkaError.INVALID_TIMESTAMP: "Set this machine's clock, which is far from the broker's.",
    KafkaError.INVALID_RECORD: "Check that the topic is not compacted and validates no schema.",
    KafkaError.TOPIC_EXCEPTION: "Choose another name: Kafka takes a dot and a _ as the same.",
    KafkaError.INVALID_CONFIG: "Make the topic by hand, with settings that the cluster takes.",
    KafkaError.TOPIC_DELETION_DISABLED: "Set delete.topic.enable on the brokers.",
    KafkaError.POLICY_VIOLATION: "Make the topic by hand, as the cluster's policy wants it.",
}


class TopicMissing(Unavailable):
    pass


def translate(
    error: KafkaError, kafka: Mapping[str, str], topic: str, acl: str = "Describe"
) -> GaplessError:
    """`acl` is what the failed call needs on the topic."""
    if denied := missing_acl(error, kafka, topic=topic, acl=acl):
        return denied
    if error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
        return TopicMissing(
            f"Kafka has no topic {topic}. Check its name. For a log, `gapless run` makes it."
        )
    cause = f"Kafka, topic {topic}: {error.str().rstrip('.')}."
    if error.code() in _FIXES:
        return GaplessError(f"{cause} {_FIXES[error.code()]}")
    return Unavailable(f"{cause} Check the brokers at {kafka['bootstrap.servers']}.")


def missing_acl(
    error: KafkaError,
    kafka: Mapping[str, str],
    *,
    topic: str = "",
    acl: str = "Describe",
    group: str = "",
) -> Denied | None:
    """Name the ACL that an authorization error needs. `group` is empty if the client joins none."""
    what = f"{acl} on topic {topic}" if topic else f"{acl} on its topics"
    if error.code() == KafkaError.GROUP_AUTHORIZATION_FAILED:
        what = f"Read on group {group}" if group else "Describe on group gapless-reader"
    elif error.code() == KafkaError.CLUSTER_AUTHORIZATION_FAILED:
        # A producer that may write to no topic at all is refused its id, in the cluster's name.
        what = what if acl == "Write" else f"{acl} on the cluster"
    elif error.code() != KafkaError.TOPIC_AUTHORIZATION_FAILED:
        return None
    who = f"user {kafka['sasl.username']}" if "sasl.username" in kafka else "this client"
    return Denied(f"Kafka: an ACL is missing. Allow {who} {what}.")
