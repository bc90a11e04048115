"""librdkafka's settings, made safe. Its own defaults lose, reorder and misplace records."""

import logging
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient

from gapless.errors import Denied, InvalidInput
from gapless.kafka import java_client, tokens
from gapless.kafka.admin import Admin
from gapless.kafka.ownership import Client

_SILENT = logging.Logger("librdkafka", logging.CRITICAL + 1)

_SECRET = re.compile(r"pass(word|phrase)|secret|jaas|key(\.pem)?$|bearer\.(config|ext)|user\.info")

_NO_KERBEROS = (
    "sasl.mechanism is GSSAPI, which is the default, and confluent-kafka's wheel has no Kerberos. "
    "Set another mechanism, or build confluent-kafka against a librdkafka that has Cyrus SASL"
)

UNSAFE = "unsafe_overrides"
_SAFE_PRODUCER = {
    "acks": ("all", "-1"),
    "request.required.acks": ("all", "-1"),
    "enable.idempotence": ("true",),
    "partitioner": ("murmur2_random", "murmur2"),
}
_PRODUCER = {
    "enable.idempotence": "true",  # which makes librdkafka demand acks=all
    "partitioner": "murmur2_random",
    "compression.type": "lz4",
}


def common(user: Mapping[str, str]) -> dict[str, Any]:
    """What every client gets. librdkafka's own log is shown with --verbose only."""
    quiet = not logging.getLogger("gapless").isEnabledFor(logging.DEBUG)
    ours: dict[str, Any] = {
        "client.id": "gapless",
        "allow.auto.create.topics": "false",
        "reconnect.backoff.max.ms": "1000",
        "log_level": 0 if quiet else 6,
        "error_cb": _note_error,
    }
    if quiet:  # level 0 still lets through errors that it calls fatal, and that we recover from
        ours["logger"] = _SILENT
    theirs = {k: v for k, v in user.items() if k != UNSAFE and not k.startswith(java_client.PREFIX)}
    return ours | theirs


def producer(user: Mapping[str, str]) -> dict[str, Any]:
    allowed = user.get(UNSAFE, "").split(",")
    for key, value in user.items():
        safe = _SAFE_PRODUCER.get(key.removeprefix("topic."))  # librdkafka takes both spellings
        if safe and str(value).lower() not in safe and key not in allowed:
            raise InvalidInput(
                f"[kafka] {key} = {value} can lose, reorder or misplace records. Remove it, "
                f'or accept the risk with {UNSAFE} = ["{key}"].'
            )
    if "transactional.id" in user:
        raise InvalidInput("Remove transactional.id from [kafka]: Gapless opens no transactions.")
    acks = {str(value).lower() for key, value in user.items() if key.split(".")[-1] == "acks"}
    weakened = {} if acks <= {*_SAFE_PRODUCER["acks"]} else {"enable.idempotence": "false"}
    return _PRODUCER | weakened | common(user)


def check(user: Mapping[str, str]) -> None:
    """Refuse what is unsafe, and what librdkafka does not know. No broker is contacted."""
    make(Producer, producer(user) | {"bootstrap.servers": "", "metadata.broker.list": ""}).close()


def make(kind: Callable[[dict[str, Any]], Any], properties: dict[str, Any]) -> Client:
    """The one way to a Producer, Consumer or AdminClient. The caller closes it."""
    for key, value in properties.items():
        if key.endswith(".location") and "-----BEGIN" in str(value):  # librdkafka would quote it
            raise InvalidInput(f"[kafka] {key} takes a path. PEM text goes in a .pem setting.")
        is_path = key.startswith("ssl.") and key.endswith(".location") and value != "probe"
        if is_path and key != "ssl.engine.location" and not Path(value).exists():
            raise InvalidInput(f"[kafka] {key} names {value}, which does not exist. Correct it.")
    if isinstance(function := properties.get(tokens.SETTING), str):
        properties = properties | {tokens.SETTING: tokens.callback(function)}
    try:
        return (Admin if kind is AdminClient else Client)(kind, properties)
    except KafkaException as raised:
        error = raised.args[0]
    if error.code() == KafkaError.SASL_AUTHENTICATION_FAILED:  # it has waited for its first token
        raise Denied(
            f"[kafka] has no OAUTHBEARER token. Check that {tokens.SETTING} returns a token and "
            "the time at which it expires, in seconds since 1970."
        )
    cause = _NO_KERBEROS if "No provider for SASL mechanism GSSAPI" in error.str() else error.str()
    raise InvalidInput(f"[kafka] in gapless.toml: {cause}.")


def is_secret(name: str) -> bool:
    """Whether the value of a client property, librdkafka's or Java's, must not be shown."""
    return bool(_SECRET.search(name))


def _note_error(error: object) -> None:
    logging.getLogger(__name__).debug("Kafka: %s", error)
