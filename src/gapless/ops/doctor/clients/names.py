"""The names of client settings, and the library and role that each one indicates."""

from gapless.ops.doctor.facts import Library


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


IN_FLIGHT = "max.in.flight.requests.per.connection"
OTHER: dict[Library, Library] = {"java": "librdkafka", "librdkafka": "java"}

ALIASES: dict[Library, dict[str, str]] = {
    "java": {},
    "librdkafka": {
        "max.in.flight": IN_FLIGHT,
        "message.send.max.retries": "retries",
        "metadata.broker.list": "bootstrap.servers",
        "request.required.acks": "acks",
        "topic.acks": "acks",
        "topic.auto.offset.reset": "auto.offset.reset",
        "topic.partitioner": "partitioner",
        "topic.request.required.acks": "acks",
    },
}

BEFORE_KRAFT = {
    "zookeeper.connect": "bootstrap.servers",
    "zk.connect": "bootstrap.servers",
    "zookeeper.connection.timeout.ms": None,
    "zookeeper.session.timeout.ms": "session.timeout.ms",
    "zookeeper.sync.time.ms": None,
    "metadata.broker.list": "bootstrap.servers",
    "request.required.acks": "acks",
    "message.send.max.retries": "retries",
    "producer.type": None,
    "serializer.class": "value.serializer",
    "auto.commit.enable": "enable.auto.commit",
    "consumer.timeout.ms": None,
    "dual.commit.enabled": None,
    "offsets.storage": None,
}
"""Settings of the Scala clients, which Kafka 2.0 removed, each with its successor."""

ONLY: dict[Library, frozenset[str]] = {
    "java": _names(
        """
        buffer.memory fetch.max.wait.ms key.deserializer key.serializer max.block.ms
        max.request.size partitioner.class partitioner.ignore.keys sasl.jaas.config
        ssl.keystore.type ssl.truststore.certificates ssl.truststore.location
        ssl.truststore.password ssl.truststore.type value.deserializer value.serializer
        """
    ),
    "librdkafka": _names(
        """
        enable.auto.offset.store enable.partition.eof enable.ssl.certificate.verification
        fetch.wait.max.ms max.in.flight message.max.bytes message.timeout.ms partitioner
        queue.buffering.max.kbytes queued.min.messages receive.message.max.bytes sasl.mechanisms
        sasl.password sasl.username ssl.ca.location ssl.ca.pem ssl.certificate.location
        ssl.key.location statistics.interval.ms
        """
    ),
}

ROLES = {
    "producer": _names(
        """
        acks batch.num.messages batch.size buffer.memory compression.codec compression.type
        delivery.timeout.ms enable.idempotence key.serializer linger.ms max.block.ms max.in.flight
        max.in.flight.requests.per.connection max.request.size message.send.max.retries
        message.timeout.ms partitioner partitioner.class partitioner.ignore.keys producer.type
        queue.buffering.max.kbytes queue.buffering.max.ms request.required.acks retries
        serializer.class topic.acks topic.partitioner topic.request.required.acks transactional.id
        value.serializer
        """
    ),
    "consumer": _names(
        """
        auto.commit.enable auto.commit.interval.ms auto.offset.reset enable.auto.commit
        enable.auto.offset.store enable.partition.eof fetch.max.bytes fetch.max.wait.ms
        fetch.min.bytes fetch.wait.max.ms group.id group.instance.id group.protocol
        heartbeat.interval.ms isolation.level key.deserializer max.partition.fetch.bytes
        max.poll.interval.ms max.poll.records partition.assignment.strategy queued.min.messages
        receive.message.max.bytes session.timeout.ms topic.auto.offset.reset value.deserializer
        """
    ),
}

_WHOLE, _FLAG = (r"\d{1,19}", "a whole number"), ("true|false", "true or false")
JUDGED = {
    "acks": (r"all|-1|\d{1,4}", "all, 1 or 0"),
    "auto.offset.reset": (
        r"earliest|latest|none|by_duration:p[\w.]+",
        "earliest, latest, or to fail, none in Java and error in librdkafka",
    ),
    "bootstrap.servers": (r"[\w.:/%\[\], -]*", "a list of HOST:PORT"),
    "buffer.memory": _WHOLE,
    "enable.auto.commit": _FLAG,
    "enable.auto.offset.store": _FLAG,
    "enable.idempotence": _FLAG,
    IN_FLIGHT: _WHOLE,
    "max.request.size": _WHOLE,
    "message.max.bytes": _WHOLE,
    "partitioner": (r"random|(consistent|murmur2|fnv1a)(_random)?", "a name like murmur2_random"),
    "partitioner.class": (r"[\w.$]*", "a class name"),
    "partitioner.ignore.keys": _FLAG,
    "receive.message.max.bytes": _WHOLE,
    "retries": _WHOLE,
}
"""The settings that rules read: a pattern for each one's values, and that pattern in words."""

KNOWN = frozenset(
    {"client.id", "sasl.mechanism", "security.protocol"}.union(
        JUDGED, BEFORE_KRAFT, *ALIASES.values(), *ONLY.values(), *ROLES.values()
    )
)
