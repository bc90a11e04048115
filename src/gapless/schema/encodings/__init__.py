"""Plain values to payloads and back. Each library is imported when its encoding is first used."""

from typing import Protocol

from gapless.schema.fields import Plain
from gapless.schema.versions import Schema


class Codec(Protocol):
    def encode(self, plain: Plain) -> bytes: ...

    def decode(self, payload: bytes) -> Plain:
        """Fields that the payload lacks are left out. Raises `ValueError` for a bad one."""


def codec(schema: Schema) -> Codec:
    if schema.encoding == "protobuf":
        from gapless.schema.encodings.protobuf import Protobuf

        return Protobuf(schema)
    if schema.encoding == "avro":
        from gapless.schema.encodings.avro import Avro

        return Avro(schema)
    from gapless.schema.encodings.json import Json

    return Json()
