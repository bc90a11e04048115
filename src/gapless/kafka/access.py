"""Explains why a client cannot connect: failed authentication, TLS or the wrong protocol.

To its caller, librdkafka makes a wrong password look like an outage: it tries again until the call
times out. The reason goes to the client's error callback alone.
"""

import logging
import math
import re
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient

from gapless.errors import Denied
from gapless.kafka import listener, properties
from gapless.kafka.ownership import Client

_log = logging.getLogger(__name__)
# librdkafka reports failures repeatedly, and never a success. So each report expires.
_DOWN_SECONDS, _ASK_AGAIN_SECONDS, _REFUSAL_SECONDS = 2.0, 10.0, 15.0
_POLL_SECONDS = 0.05
_BROKER = re.compile(r"(?:GroupCoordinator: )?(?:\w+://)?([^\s/]+:\d+)(?:/\w+)?: ")
_NO_TOKEN = "Failed to acquire SASL OAUTHBEARER token"
_OAUTH_REFUSAL = re.compile(  # the codes of RFC 6749
    "invalid_(request|client|grant|scope)|unauthorized_client|unsupported_grant_type|access_denied"
)
_TOKEN_REFUSED = (
    "refuses the OAUTHBEARER token. Check that its issuer, audience and scope are those that the "
    "brokers expect, and that its owner may connect."
)
_REFUSALS = {
    r"Unsupported SASL mechanism.*mechanisms: (?P<offered>[\w,-]*)": (
        "does not offer the SASL mechanism. Set sasl.mechanism to one of: {offered}."
    ),
    r"SASL authentication error: (?!.*Local: )": (
        "refuses the user name or password. Check sasl.username and sasl.password, and "
        "that the user exists for this sasl.mechanism."
    ),
    r"certificate verify failed": (
        "has a certificate that is not trusted. Check that ssl.ca.location has its "
        "authority, and that the certificate is in date and names this host."
    ),
    r"alert (certificate \w+|bad certificate|unknown ca|unsupported certificate)": (
        "wants a client certificate that it trusts. Check ssl.certificate.location and "
        "ssl.key.location."
    ),
}


class Watch:
    """A client's `error_cb`. It gets errors only while the client is polled."""

    def __init__(self, kafka: Mapping[str, Any]) -> None:
        self._servers = listener.addresses(kafka["bootstrap.servers"])
        self._protocol = kafka.get("security.protocol", "plaintext").upper()
        self._theirs: Callable[[KafkaError], object] | None = kafka.get("error_cb")
        self._mechanism = kafka.get("sasl.mechanism", kafka.get("sasl.mechanisms", ""))
        self.lacks_token = False
        """Whether a token could not be had. Without one, librdkafka tries no broker."""
        self._refusal = ""
        self._refused_at = self._down_at = self._ask_at = -math.inf

    @property
    def refusal(self) -> str | None:
        """Why a broker could not be used recently, if a setting is to blame."""
        return self._refusal if time.monotonic() - self._refused_at < _REFUSAL_SECONDS else None

    @property
    def is_shut_out(self) -> bool:
        """Whether all brokers are down and one refused the client. Another might accept it."""
        is_down = self.lacks_token or time.monotonic() - self._down_at < _DOWN_SECONDS
        return is_down and self.refusal is not None

    def __call__(self, error: KafkaError) -> None:
        _log.debug("Kafka: %s", error)
        self.lacks_token = error.str().startswith(_NO_TOKEN)
        if refusal := explain(error.str(), self._protocol, self._mechanism):
            self._refusal, self._refused_at = refusal, time.monotonic()
        if error.code() == KafkaError._ALL_BROKERS_DOWN:
            self._down_at = time.monotonic()
            if self._down_at >= max(self._ask_at, self._refused_at + _ASK_AGAIN_SECONDS):
                self._ask_at = math.inf
                threading.Thread(target=self._ask, name="gapless-protocol", daemon=True).start()
        if self._theirs:
            self._theirs(error)

    def _ask(self) -> None:
        """Probe the brokers' protocol, since librdkafka gives no reason for a disconnect."""
        answers = {}
        for host, port in self._servers:
            if spoken := listener.protocols(host, port):
                answers[f"{host}:{port}"] = spoken
        if answers and all(self._protocol not in spoken for spoken in answers.values()):
            broker, spoken = answers.popitem()
            self._refusal = _other_protocol(broker, " or ".join(spoken), self._protocol)
            self._refused_at = time.monotonic()
        self._ask_at = time.monotonic() + _ASK_AGAIN_SECONDS


def explain(complaint: str, protocol: str, mechanism: str = "") -> str | None:
    """The cause and fix, or None for an outage. It quotes nothing, as the text may hold a login."""
    if complaint.startswith(_NO_TOKEN) and (code := _OAUTH_REFUSAL.search(complaint)):
        return (
            f"The OIDC provider refuses this Kafka client a token ({code[0]}). Check "
            "sasl.oauthbearer.client.id, sasl.oauthbearer.client.secret and sasl.oauthbearer.scope."
        )
    if not (broker := _BROKER.match(complaint)):
        return None
    if "not valid in current SASL state" in complaint:
        return _other_protocol(broker[1], protocol.removeprefix("SASL_"), protocol)
    for sign, meaning in _REFUSALS.items():
        if found := re.search(sign, complaint):
            if mechanism == "OAUTHBEARER" and sign.startswith("SASL authentication"):
                meaning = _TOKEN_REFUSED
            return f"Kafka at {broker[1]} {meaning.format(**found.groupdict())}"
    return None


def _other_protocol(broker: str, spoken: str, configured: str) -> str:
    return (
        f"Kafka at {broker} speaks {spoken}, not {configured}. Set security.protocol to that, or "
        "use another port."
    )


def admin(kafka: Mapping[str, str], timeout: float) -> Client:
    """A connected admin client. Raises Denied, or KafkaException if no broker answers."""
    watch, deadline = Watch(kafka), time.monotonic() + timeout
    client = properties.make(AdminClient, properties.common(kafka) | {"error_cb": watch})
    try:
        while not _has_metadata(client):
            client.poll(0)
            is_late = time.monotonic() > deadline
            if (watch.is_shut_out or is_late) and (refusal := watch.refusal):
                raise Denied(refusal)
            if is_late and watch.lacks_token:
                cause = "no OAUTHBEARER token came from sasl.oauthbearer.token.endpoint.url"
                raise KafkaException(KafkaError(KafkaError._TIMED_OUT, cause))
            if is_late:
                raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
    except BaseException:
        client.close()
        raise
    return client


def _has_metadata(client: Client) -> bool:
    """A new client requests metadata by itself, and needs no ACL for that."""
    began = time.monotonic()
    try:
        client.cluster_id(timeout=_POLL_SECONDS)
    except KafkaException:  # at once if the metadata has come, and the cluster has no id
        return time.monotonic() - began < _POLL_SECONDS / 2
    return True
