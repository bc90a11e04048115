"""An event as a Kafka record: the payload alone as its value, and the rest in headers."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Struct
from xxhash import xxh64_intdigest

from gapless.core import formats
from gapless.core.events import StoredEvent, from_micros

FORMAT = 2
HEADER, METADATA = "gapless", "gapless_metadata"
HEADERS = (HEADER, "ce_id", "ce_type", "content-type", "ce_time", "ce_source", "ce_specversion")
"""Readers find these by index, so their order is fixed. `METADATA` follows if there is any."""
_FIXED = len(HEADERS)

_ADDRESS = re.compile(rb"(\d{1,4}) ([0-9a-f]{16}) (\d{4}) (?:(\d{9}) )?")
"""Format, log identity and partition begin the header in every format from 2 on."""
ADDRESS = {"identity": (3, 16), "partition": (20, 4), "erasure": (25, 9)}
"""Each field's start in `HEADER`, from 1, and its width. Spark's substring is faster than split."""
BODY = {1: 3, 2: 35}
"""By format, where the part begins that both formats share."""
NUMBERS = {"epoch": (1, 5), "position": (7, 15), "checksum": (23, 19), "version": (43, 15)}
"""Each number's start within the body, and its width."""
_PADDED = b"".join(b"0" * width + b" " for _, width in NUMBERS.values())
_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
_BODY_1, _BODY_2 = BODY[1] - 1, BODY[2] - 1
HASHED = 59
"""Where the body's rest begins: the flag that ends an append, the time and the schema version."""
ENVELOPE_BYTES = 700
"""An upper bound on what Kafka's framing and our fixed headers add to an event."""
_TRACEPARENT_LENGTH = 55
_MALFORMED = (AttributeError, IndexError, TypeError, ValueError)


class RecordHeader(Struct, frozen=True, gc=False):
    """A record's position in its log. A stray record, which no relay wrote, has position 0."""

    offset: int
    epoch: int = 0
    position: int = 0
    checksum: int = 0
    ends_append: bool = False
    identity: str = ""
    """The identity of its log. A record of format 1 has none."""
    event_hash: int = 0
    """The hash of the record as it was read, for readers that compute it."""
    erasure: int = 0
    """The last erasure in its partition that the store had carried out when the relay read it."""

    def may_be_of(self, identity: str) -> bool:
        """Whether it can belong to this log. If an identity is unknown, only checksums can tell."""
        return bool(self.position) and (not identity or self.identity in ("", identity))


def headers(
    event: StoredEvent, log: str, identity: str, epoch: int, erasure: int = 0
) -> list[tuple[str, Any]]:
    time = event.time
    header = (  # zfill takes half the time of a format with widths
        f"{_prefix(identity, event.partition, erasure, epoch)} {str(event.position).zfill(15)} "
        f"{str(event.checksum).zfill(19)} {str(event.version).zfill(15)} "
        f"{'1' if event.ends_append else '0'} {time} {event.schema_version}"
    )
    moment, source, specification = _general(time, log)
    pairs = [
        (HEADER, header),
        ("ce_id", event.id),
        ("ce_type", event.type),
        ("content-type", event.content_type),
        moment,
        source,
        specification,
    ]
    return pairs + _metadata(event.metadata) if event.metadata else pairs


def read_header(record: Any, own: str = "") -> RecordHeader:
    """The record header of a confluent-kafka message. See `read` for `own`."""
    try:
        (identity, erasure), body = _split(record.headers(), record.partition(), own)
        epoch, position, checksum, _, ends, _ = body.split(b" ", 5)
        numbers = int(epoch), int(position), int(checksum)
        return RecordHeader(record.offset(), *numbers, ends == b"1", identity, 0, erasure)
    except _MALFORMED:
        return RecordHeader(record.offset())


def read(record: Any, own: str = "") -> tuple[str, int, StoredEvent] | None:
    """A message's log identity, epoch and unchecked event; None for a stray record.

    A newer format is refused, unless the record is of another log than the reader's `own`.
    """
    try:
        headers, partition = record.headers(), record.partition()
        (identity, _), body = _split(headers, partition, own)
        metadata = "" if len(headers) == _FIXED else _metadata_in(headers[_FIXED])
        epoch, position, checksum, version, ends, time, schema = body.split(b" ", 6)
        event = StoredEvent(
            partition,
            int(position),
            record.key().decode(),
            int(version),
            headers[1][1].decode(),
            headers[2][1].decode(),
            schema.decode(),
            headers[3][1].decode(),
            int(time),
            metadata,
            record.value() or b"",
            ends == b"1",
            int(checksum),
        )
        return identity, int(epoch), event
    except _MALFORMED:
        return None


def erasure(record: Any) -> int:
    """The header's erasure, for a record that `read` has accepted."""
    return _split(record.headers(), record.partition(), "")[0][1]


def event(record: Any) -> StoredEvent | None:
    found = read(record)
    return found[2] if found else None


def _split(
    headers: Sequence[tuple[str, Any]], partition: int, own: str
) -> tuple[tuple[str, int], bytes]:
    """The log identity with the erasure, and the body. A stray record raises a `_MALFORMED`."""
    name, header = headers[0]
    if name != HEADER:
        raise ValueError(name)
    if header[:_BODY_1] == b"1 ":
        address, body = ("", 0), header[_BODY_1:]
    else:
        address, body = _address(header[:_BODY_2], partition, own), header[_BODY_2:]
    if body[: HASHED - 1].translate(_ZEROS) != _PADDED:
        raise ValueError(body)
    return address, body


@lru_cache(maxsize=4096)  # the records of a partition have one address
def _address(address: bytes, partition: int, own: str) -> tuple[str, int]:
    found = _ADDRESS.match(address)
    if not found or int(found[3]) != partition:
        raise ValueError(address)
    format, identity = int(found[1]), found[2].decode()
    if format == FORMAT and found[4]:
        return identity, int(found[4])
    if own in ("", identity):
        formats.check("A record on Kafka", format, FORMAT)
    raise ValueError(address)


def record_hash(record: Any) -> int:
    """The stored hash of a log's record, never 0. Its timestamp tells it from a later copy."""
    identity = repr((record.timestamp(), (record.headers() or ())[:1])).encode()
    return xxh64_intdigest(identity) >> 1 | 1


@lru_cache(maxsize=64)
def _prefix(identity: str, partition: int, erasure: int, epoch: int) -> str:
    return f"{FORMAT} {identity} {partition:04} {erasure:09} {epoch:05}"


@lru_cache(maxsize=64)  # the events of an append have one time
def _general(time: int, log: str) -> tuple[tuple[str, bytes], ...]:
    moment = f"{_second(time // 1_000_000)}.{time % 1_000_000:06}Z"
    source = f"/gapless/{log}"
    return ("ce_time", moment.encode()), ("ce_source", source.encode()), ("ce_specversion", b"1.0")


@lru_cache(maxsize=1024)
def _second(since_1970: int) -> str:
    return from_micros(since_1970 * 1_000_000).isoformat().removesuffix("+00:00")


def _metadata_in(header: tuple[str, Any]) -> str:
    return header[1].decode() if header[0] == METADATA else ""


def _metadata(metadata: str) -> list[tuple[str, Any]]:
    """The trace context also goes where other teams' OpenTelemetry looks for it."""
    if '"traceparent"' in metadata:
        parent = msgspec.json.decode(metadata).get("traceparent", "")
        if len(parent) == _TRACEPARENT_LENGTH:
            return [(METADATA, metadata), ("traceparent", parent)]
    return [(METADATA, metadata)]
