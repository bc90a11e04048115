"""Fetches a partition's record batches as the broker stores them.

librdkafka and Spark's connector make objects of every record and header, which takes most of a
backlog's time. aiokafka's client gives the bytes, and `record_columns` reads them as Arrow.
"""

import asyncio
import ssl
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, Self

from aiokafka import AIOKafkaClient
from aiokafka.errors import for_code
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.structs import TopicPartition

from gapless.errors import GaplessError
from gapless.kafka import certificates, listener
from gapless.kafka.record_columns import RecordBatch, split

_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
_HOST_CHECK = "ssl.endpoint.identification.algorithm"
_SECURITY = ("ssl.", "enable.ssl.", "java.", "client.rack")
_UNDERSTOOD = ("ssl.ca.location", "ssl.ca.pem", _HOST_CHECK)
_FETCH_BYTES, _TIMEOUT_MS = 2_000_000, 10_000
_READ_UNCOMMITTED = 0


@dataclass(frozen=True)
class Fetcher:
    """It names no file, so it can be sent to executors."""

    options: Mapping[str, Any] = field(repr=False)
    trusted: str
    checks_host: bool

    @classmethod
    def of(cls, kafka: Mapping[str, str]) -> Self | None:
        """Return None if `[kafka]` asks for more than TLS with a password, such as a client key."""
        protocol = kafka.get("security.protocol", "plaintext").upper()
        mechanism = kafka.get("sasl.mechanism", kafka.get("sasl.mechanisms"))
        if any(key.startswith(_SECURITY) and key not in _UNDERSTOOD for key in kafka):
            return None
        if protocol.startswith("SASL") and mechanism not in _MECHANISMS:
            return None
        servers = listener.addresses(kafka["bootstrap.servers"])
        options = {
            "bootstrap_servers": [f"{host}:{port}" for host, port in servers],
            "client_id": kafka.get("client.id", "gapless"),
            "request_timeout_ms": _TIMEOUT_MS,
            "security_protocol": protocol,
            "sasl_mechanism": mechanism,
            "sasl_plain_username": kafka.get("sasl.username"),
            "sasl_plain_password": kafka.get("sasl.password"),
        }
        trusted = certificates.trusted(kafka) if protocol.endswith("SSL") else ""
        return cls(options, trusted, kafka.get(_HOST_CHECK, "").lower() != "none")

    def batches(self, topic: str, partition: int, offsets: range) -> Iterator[RecordBatch]:
        """Yield the batches that cover these offsets. It retries nothing."""
        with closing(asyncio.new_event_loop()) as loop:  # a `Runner` takes the repr of each result
            run, offset = loop.run_until_complete, offsets.start
            client = run(self._client())
            try:
                leader = run(_leader(client, topic, partition))
                while offset < offsets.stop:
                    batches = list(split(run(_fetch(client, leader, topic, partition, offset))))
                    if not batches or batches[-1].offsets.stop <= offset:
                        raise GaplessError(f"{topic} {partition} has no record at offset {offset}.")
                    yield from (each for each in batches if each.offsets.start < offsets.stop)
                    offset = batches[-1].offsets.stop
            finally:
                run(client.close())

    async def _client(self) -> Any:
        context = None
        if self.options["security_protocol"].endswith("SSL"):
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.check_hostname = self.checks_host
            if self.trusted:
                context.load_verify_locations(cadata=self.trusted)
            else:
                context.load_default_certs()
        return AIOKafkaClient(ssl_context=context, **self.options)


async def _leader(client: Any, topic: str, partition: int) -> int:
    await client.bootstrap()
    request = MetadataRequest([topic], allow_auto_topic_creation=False)  # its own would create it
    client.cluster.update_metadata(await client.send(client.get_random_node(), request))
    leader = client.cluster.leader_for_partition(TopicPartition(topic, partition))
    if leader in (None, -1):
        raise GaplessError(f"{topic} {partition} has no leader.")
    return int(leader)


async def _fetch(client: Any, leader: int, topic: str, partition: int, offset: int) -> bytes:
    wanted = [(topic, [(partition, offset, _FETCH_BYTES)])]
    request = FetchRequest(0, 1, _FETCH_BYTES, _READ_UNCOMMITTED, wanted)
    [(_, [(_, error, *_, data)])] = (await client.send(leader, request)).topics
    if error:
        raise for_code(error)
    return data or b""
