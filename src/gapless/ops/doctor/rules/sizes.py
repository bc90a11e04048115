"""Rules about record size limits that disagree between clients, topics and brokers."""

from gapless.ops.doctor.facts import ClientFacts, ClusterFacts, TopicFacts
from gapless.ops.doctor.rules.rule import RuleVerdict, alter, named, rule

_LIMIT = "max.message.bytes"
_DROPPED = "A record between the two sizes is refused, and is lost unless its sender checks."
_RESPONSE_OVERHEAD = 512


@rule("size-limits", TopicFacts)
def topic_sizes(topic: TopicFacts, cluster: ClusterFacts) -> RuleVerdict | None:
    limit, segment = topic.config.number(_LIMIT), topic.config.number("segment.bytes")
    if topic.log and (events := topic.log.max_event_bytes) > min(limit, segment):
        needed = events * 21 // 20
        room = f"{_LIMIT}={max(limit, needed)}" + f",segment.bytes={needed}" * (segment < needed)
        return RuleVerdict(
            "risk",
            f"Log {topic.log.name} takes events of {events:,} bytes, and the topic only "
            f"{min(limit, segment):,}.",
            "A larger event is stored and cannot be published, so it and those after it reach no "
            "consumer.",
            f"Run {alter(topic, cluster, room)}.",
        )
    if limit > segment:
        return RuleVerdict(
            "warning",
            f"{_LIMIT} is {limit:,}, but a batch must fit segment.bytes, which is {segment:,}.",
            _DROPPED,
            f"Run {alter(topic, cluster, f'segment.bytes={limit}')}.",
        )
    request = "socket.request.max.bytes"
    if small := [each.id for each in cluster.brokers if each.config.number(request) < limit]:
        return RuleVerdict(
            "warning",
            f"{_LIMIT} is {limit:,}, but {request} is less on {named('broker', small)}.",
            "The broker drops the connection of a request between the two sizes. Its producer "
            "tries again until the record times out.",
            f"Lower {_LIMIT}, or raise {request} above it in server.properties.",
        )
    return None


@rule("size-limits", ClientFacts)
def producer_sizes(client: ClientFacts, cluster: ClusterFacts) -> RuleVerdict | None:
    if "producer" not in client.roles:
        return None
    name = "max.request.size" if client.library == "java" else "message.max.bytes"
    sends = client.config.number(name)
    if client.library == "java" and sends > (buffer := client.config.number("buffer.memory")):
        problem = f"{name} is {sends:,}, but a record must fit buffer.memory, which is {buffer:,}."
        return RuleVerdict("warning", problem, _DROPPED, f"Set buffer.memory={2 * sends}.")
    if small := {topic: limit for topic, limit in _limits(cluster).items() if limit < sends}:
        return RuleVerdict(
            "warning",
            f"{name} is {sends:,}, but {_LIMIT} is less on {named('topic', small)}.",
            _DROPPED,
            f"If it writes there, set {name}={min(small.values())}, or raise the topic's {_LIMIT}.",
        )
    return None


@rule("size-limits", ClientFacts)
def consumer_sizes(client: ClientFacts, cluster: ClusterFacts) -> RuleVerdict | None:
    """Checks the one hard limit. Fetch limits are soft, as a broker always returns one batch."""
    if "consumer" not in client.roles or client.library != "librdkafka":
        return None
    name = "receive.message.max.bytes"
    takes = client.config.number(name) - _RESPONSE_OVERHEAD
    if not (large := {topic: limit for topic, limit in _limits(cluster).items() if limit > takes}):
        return None
    return RuleVerdict(
        "warning",
        f"{name} is too small for the {_LIMIT} of {named('topic', large)}.",
        "The consumer is stuck forever at a larger batch, while later records expire unread.",
        f"Set {name}={max(large.values()) + _RESPONSE_OVERHEAD} or more.",
    )


def _limits(cluster: ClusterFacts) -> dict[str, int]:
    """Each topic's size limit. A log's topic is compared with the log's own limit instead."""
    plain = (topic for topic in cluster.topics if not topic.log and not topic.is_internal)
    return {topic.name: topic.config.number(_LIMIT) for topic in plain if _LIMIT in topic.config}
