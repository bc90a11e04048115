"""Converts a foreign record's value to JSON, using its writer schema.

JSON is the one form from which columns are made, so `inspect`, projections and ingestion all see
the same values. Everything here can be sent to Spark's executors, and holds no secret.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any, Protocol, TypeAlias
from uuid import UUID

import msgspec

from gapless.errors import Rejected
from gapless.schema.types import Columns

RECORD, TOMBSTONE = "record", "tombstone"
"""The values of `_type`."""

FRAME_BYTES = 5
"""The length of Confluent's wire format header: a zero byte, then the schema id."""
GUID_FRAME_BYTES = 17
KEY_HEADER, VALUE_HEADER = "__key_schema_id", "__value_schema_id"
"""The record headers in which Confluent's serializers may name the schemas instead."""
IN_HEADER = b"\xffschema"
"""It marks data that such a header's value has been put in front of."""

SchemaId: TypeAlias = int | str
"""A number or a GUID."""

parse = msgspec.json.Decoder(float_hook=Decimal).decode
encode = msgspec.json.Encoder(decimal_format="number").encode


class BadSchema(ValueError):
    """Says what is wrong in a schema. Whoever catches it says which schema that is."""


class WriterSchema(Protocol):
    """One schema that records were written with."""

    connect_schema: bytes | None
    """What Kafka Connect's converter has noted in it, as the JSON of a Connect schema."""

    def read(self, body: bytes) -> Any:
        """Raises anything at all for a body that the schema did not write."""

    def columns(self, body: bytes) -> Columns: ...


@dataclass(frozen=True)
class Transcoder:
    """Converts values. `writers` maps a schema id to a reader's factory, or to why it has none.

    The id None stands for records without a frame.
    """

    writers: Mapping[SchemaId | None, Callable[[], WriterSchema] | str]

    def json(self, value: bytes) -> bytes:
        """Raises `Rejected` for a value that cannot be read."""
        writer, body = self._split(value)
        try:
            plain = writer.read(body)
            encoded = msgspec.json.encode(plain)
            return msgspec.json.encode(_spelled(plain)) if b"null" in encoded else encoded
        except Rejected:
            raise
        except Exception as error:
            which = "its schema" if None in self.writers else f"its schema, {schema_id(value)}"
            raise Rejected(f"The value does not fit {which} ({type(error).__name__}).") from None

    def columns(self, value: bytes) -> Columns:
        writer, body = self._split(value)
        return writer.columns(body)

    def connect_schema(self, value: bytes) -> bytes | None:
        return self._split(value)[0].connect_schema

    @cached_property
    def _made(self) -> dict[SchemaId | None, WriterSchema | str]:
        return {id: each if isinstance(each, str) else each() for id, each in self.writers.items()}

    def _split(self, value: bytes) -> tuple[WriterSchema, bytes]:
        id, body = (None, value) if None in self.writers else _split_frame(value)
        writer = self._made.get(id, "The value does not begin with a registered schema's id.")
        if isinstance(writer, str):
            raise Rejected(writer)
        return writer, body


def schema_id(value: bytes) -> SchemaId | None:
    return _split_frame(value)[0]


def unframed(value: bytes) -> bytes:
    """Strips the wire format header from JSON, which itself never begins with such a byte."""
    return _split_frame(value)[1]


def with_schema_id(data: bytes | None, header: bytes | None) -> bytes | None:
    """Joins a key or a value to the header that names its schema, if it has one."""
    return data if data is None or header is None else IN_HEADER + header + data


def key_text(key: bytes | None) -> str:
    """A key as a stream's name: its text, or `\\x` and hexadecimal digits if it is binary."""
    try:
        if b"\0" not in (key or b""):
            return (key or b"").decode()
    except UnicodeDecodeError:
        pass
    return "\\x" + (key or b"").hex().upper()


def _split_frame(value: bytes) -> tuple[SchemaId | None, bytes]:
    framed = value.removeprefix(IN_HEADER)
    if len(framed) >= FRAME_BYTES and framed[0] == 0:
        return int.from_bytes(framed[1:FRAME_BYTES]), framed[FRAME_BYTES:]
    if GUID_FRAME_BYTES <= len(framed) < len(value) and framed[0] == 1:
        return str(UUID(bytes=framed[1:GUID_FRAME_BYTES])), framed[GUID_FRAME_BYTES:]
    return None, value


def _spelled(value: Any) -> Any:
    """Spells NaN and the infinities as Spark reads them, since msgspec would write null."""
    if isinstance(value, dict):
        return {name: _spelled(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_spelled(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    return value
