"""Converts a foreign record's value to JSON, using its writer schema.

JSON is the one form from which columns are made, so `inspect`, projections and ingestion all see
the same values. Everything here can be sent to Spark's executors, and holds no secret.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import msgspec

from gapless.errors import Rejected
from gapless.schema.types import Columns

RECORD, TOMBSTONE = "record", "tombstone"
"""The values of `_type`."""

FRAME_BYTES = 5
"""The length of Confluent's wire format header: a zero byte, then the schema id."""


class BadSchema(ValueError):
    """Says what is wrong in a schema. Whoever catches it says which schema that is."""


class WriterSchema(Protocol):
    """One schema that records were written with."""

    def read(self, body: bytes) -> Any:
        """Raises anything at all for a body that the schema did not write."""

    def columns(self, body: bytes) -> Columns: ...


@dataclass(frozen=True)
class Transcoder:
    """Converts values. `writers` maps a schema id to a reader's factory, or to why it has none.

    The id None stands for records without a frame.
    """

    writers: Mapping[int | None, Callable[[], WriterSchema] | str]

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

    @cached_property
    def _made(self) -> dict[int | None, WriterSchema | str]:
        return {id: each if isinstance(each, str) else each() for id, each in self.writers.items()}

    def _split(self, value: bytes) -> tuple[WriterSchema, bytes]:
        id = None if None in self.writers else schema_id(value)
        writer = self._made.get(id, "The value does not begin with a registered schema's id.")
        if isinstance(writer, str):
            raise Rejected(writer)
        return writer, value if id is None else value[FRAME_BYTES:]


def schema_id(value: bytes) -> int | None:
    is_framed = len(value) >= FRAME_BYTES and value[0] == 0
    return int.from_bytes(value[1:FRAME_BYTES]) if is_framed else None


def unframed(value: bytes) -> bytes:
    """Strips the wire format header from JSON, which itself never begins with a zero byte."""
    return value if schema_id(value) is None else value[FRAME_BYTES:]


def _spelled(value: Any) -> Any:
    """Spells NaN and the infinities as Spark reads them, since msgspec would write null."""
    if isinstance(value, dict):
        return {name: _spelled(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_spelled(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    return value
