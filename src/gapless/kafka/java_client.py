"""Translates `[kafka]` from librdkafka's names to those of the Java client that Spark uses."""

import re
from collections.abc import Mapping

from gapless.errors import Denied, InvalidInput
from gapless.kafka import certificates, listener

PREFIX = "java."
"""A setting under this prefix goes to the Java client as it is, and not to librdkafka."""

READING = {
    "kafka.allow.auto.create.topics": "false",
    "kafka.default.api.timeout.ms": "15000",
    "kafka.request.timeout.ms": "10000",
    "kafka.fetch.max.wait.ms": "10",
    "kafka.max.poll.records": "10000",
    "kafka.receive.buffer.bytes": "-1",
}
"""What the client gets for a read of known offsets, unless `spark_options` says otherwise."""

_LOGIN_MODULES = {
    "PLAIN": "org.apache.kafka.common.security.plain.PlainLoginModule",
    "SCRAM-SHA-256": "org.apache.kafka.common.security.scram.ScramLoginModule",
    "SCRAM-SHA-512": "org.apache.kafka.common.security.scram.ScramLoginModule",
}
_TRANSLATED = {
    *certificates.SETTINGS,
    "ssl.endpoint.identification.algorithm",
    "ssl.ca.certificate.stores",  # Windows only
}
_SUBSTITUTES = {
    "ssl.cipher.suites": "ssl.cipher.suites",  # the two libraries name ciphers differently
    "ssl.providers": "ssl.provider",
}
_ANY_TLS = "ssl.engine.factory.class"
_SAME = ("client.rack",)
_REFUSAL = re.compile(
    r"org\.apache\.kafka\.common\.errors\.(\w+)Auth(?:orization|entication)Exception: (.*)"
)
_MEANINGS = {
    "Topic": "Kafka: an ACL is missing. Allow this client Describe and Read on topic {name}.",
    "Group": "Kafka: an ACL is missing. Allow this client Describe on group gapless-spark*.",
    "Sasl": "Kafka refuses the user name or password of Spark's Java client, or its token. Check "
    "[kafka].",
    "Ssl": "Kafka and Spark's Java client do not trust each other's certificate. Check "
    "ssl.ca.location: without it, Java trusts its own list of authorities and not the system's.",
}


def spark_options(kafka: Mapping[str, str]) -> dict[str, str]:
    """What Spark's Kafka source needs in order to connect. The values hold secrets.

    They name no file, since an executor may be another machine.
    """
    own = {key.removeprefix(PREFIX): text for key, text in kafka.items() if key.startswith(PREFIX)}
    protocol = kafka.get("security.protocol", "plaintext").upper()
    servers = listener.addresses(kafka["bootstrap.servers"])
    options = {"bootstrap.servers": ",".join(f"{host}:{port}" for host, port in servers)}
    options |= {key: kafka[key] for key in _SAME if key in kafka}
    if protocol != "PLAINTEXT":
        options["security.protocol"] = protocol
    if protocol.endswith("SSL"):
        options |= _tls(kafka, own)
    if protocol.startswith("SASL"):
        options |= _sasl(kafka, own)
    prefixed = {f"kafka.{key}": text for key, text in (options | own).items()}
    return prefixed | {"groupIdPrefix": "gapless-spark"}  # the rest of each id is random


def denial(error: str) -> Denied | None:
    """The error to raise if a Java exception's text shows that Kafka refused the client."""
    found = _REFUSAL.search(error)
    if not found or found[1] not in _MEANINGS:
        return None
    return Denied(_MEANINGS[found[1]].format(name=found[2].rpartition("[")[2].partition("]")[0]))


def _tls(kafka: Mapping[str, str], own: Mapping[str, str]) -> dict[str, str]:
    for key in kafka:
        substitute = _SUBSTITUTES.get(key, _ANY_TLS)
        if key.startswith("ssl.") and key not in _TRANSLATED and substitute not in own:
            raise _untranslatable(key, substitute)
    has_truststore = any(key.startswith("ssl.truststore.") for key in own)
    verifies = kafka.get("enable.ssl.certificate.verification", "true").lower()
    if verifies in ("false", "f", "0") and not has_truststore and _ANY_TLS not in own:
        raise _untranslatable("enable.ssl.certificate.verification", "ssl.truststore.location")
    options = {}
    if kafka.get("ssl.endpoint.identification.algorithm", "").lower() == "none":
        options["ssl.endpoint.identification.algorithm"] = ""
    if not has_truststore and (trusted := certificates.trusted(kafka)):
        options |= {"ssl.truststore.type": "PEM", "ssl.truststore.certificates": trusted}
    has_keystore = any(key.startswith("ssl.keystore.") for key in own)
    if not has_keystore and (identity := certificates.identity(kafka)):
        options["ssl.keystore.type"] = "PEM"
        options["ssl.keystore.key"], options["ssl.keystore.certificate.chain"] = identity
    return options


def _sasl(kafka: Mapping[str, str], own: Mapping[str, str]) -> dict[str, str]:
    mechanism = kafka.get("sasl.mechanism", kafka.get("sasl.mechanisms", "GSSAPI"))
    options = {"sasl.mechanism": mechanism}
    if mechanism == "GSSAPI":
        options["sasl.kerberos.service.name"] = kafka.get("sasl.kerberos.service.name", "kafka")
    if "sasl.jaas.config" in own:
        return options
    if mechanism not in _LOGIN_MODULES:
        raise _untranslatable(f"sasl.mechanism = {mechanism}", "sasl.jaas.config")
    if not (kafka.get("sasl.username") and kafka.get("sasl.password")):
        raise InvalidInput(f"[kafka] needs sasl.username and sasl.password for {mechanism}.")
    user, password = _quoted(kafka["sasl.username"]), _quoted(kafka["sasl.password"])
    login = f"{_LOGIN_MODULES[mechanism]} required username={user} password={password};"
    return options | {"sasl.jaas.config": login}


def _quoted(text: str) -> str:
    """Quote for java.io.StreamTokenizer, which reads octal escapes and stops at a line's end."""
    return '"' + re.sub(r'["\\\x00-\x1f]', lambda found: f"\\{ord(found[0]):03o}", text) + '"'


def _untranslatable(setting: str, substitute: str) -> InvalidInput:
    return InvalidInput(
        f"[kafka] {setting} has no translation for Spark's Java client. Remove it, or give Java's "
        f'own setting beside it: "{PREFIX}{substitute}".'
    )
