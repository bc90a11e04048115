"""Encodes typed events as JSON, Avro or Protobuf. Each library is imported on first use."""

from typing import Protocol

from gapless.schema.values import Plain
from gapless.schema.versions import Schema


class Codec(Protocol):
    def encode(self, plain: Plain) -> bytes: ...

    def decode(self, payload: bytes) -> Plain:
        """Decodes the fields that the payload has. Raises `ValueError` for a bad payload."""


def codec(schema: Schema) -> Codec:
    if schema.encoding == "protobuf":
        from gapless.schema.encodings.protobuf import Protobuf

        return Protobuf(schema)
    if schema.encoding == "avro":
        from gapless.schema.encodings.avro import Avro

        return Avro(schema)
    from gapless.schema.encodings.json import Json

    return Json()
