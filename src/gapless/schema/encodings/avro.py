"""Encodes events as binary Avro, without a header: an event's type and version name its schema."""

from io import BytesIO
from typing import Any, cast

import fastavro

from gapless.schema.fields import Field, Fields, Plain
from gapless.schema.versions import Schema

_TYPES: dict[str, Any] = {
    "string": "string",
    "uuid": "string",
    "boolean": "boolean",
    "bigint": "long",
    "double": "double",
    "binary": "bytes",
    "date": {"type": "int", "logicalType": "date"},
    "timestamp": {"type": "long", "logicalType": "timestamp-micros"},
}


class Avro:
    def __init__(self, schema: Schema) -> None:
        self._fields, self._parsed = schema.fields, fastavro.parse_schema(definition(schema))

    def encode(self, plain: Plain) -> bytes:
        buffer = BytesIO()
        fastavro.schemaless_writer(buffer, self._parsed, _scaled(plain, self._fields))
        return buffer.getvalue()

    def decode(self, payload: bytes) -> Plain:
        """Decodes this version's fields. Those of a later minor version follow, and are ignored."""
        try:
            return cast(Plain, fastavro.schemaless_reader(BytesIO(payload), self._parsed, None))
        except (EOFError, IndexError, OverflowError, MemoryError) as error:
            raise ValueError("it is not an Avro record of this schema") from error


def definition(schema: Schema) -> dict[str, Any]:
    """Returns the content of the schema's .avsc file."""
    return _record(schema.title, schema.fields)


def _record(name: str, fields: Fields) -> dict[str, Any]:
    members = [{"name": field.name, "type": _type(name, field)} for field in fields]
    return {"type": "record", "name": name, "fields": members}


def _type(record: str, field: Field) -> Any:
    if field.fields:
        of: Any = _record(f"{record}_{field.name}", field.fields)
    elif field.is_decimal:
        precision, scale = field.digits
        of = {"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale}
    else:
        of = _TYPES[field.type]
    if field.repeated:
        return {"type": "array", "items": of}
    return ["null", of] if field.nullable else of


def _scaled(plain: Plain, fields: Fields) -> Plain:
    """Rescales decimals: fastavro refuses more digits than the scale, even if they are zeros."""

    def one(field: Field, value: Any) -> Any:
        if value is not None and field.is_decimal:
            return field.rounded(value)
        return _scaled(value, field.fields) if value and field.fields else value

    return {
        f.name: [one(f, item) for item in plain[f.name]] if f.repeated else one(f, plain[f.name])
        for f in fields
    }
