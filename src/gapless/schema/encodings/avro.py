"""Encodes events as binary Avro, without a header: an event's type and version name its schema."""

from collections.abc import Callable
from io import BytesIO
from typing import Any, cast

import fastavro

from gapless.schema.fields import DURATION, LIST, MAP, SET, STRUCT, TAG, UNION, Field, Fields, walk
from gapless.schema.values import MICROSECOND, Plain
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
    "time": {"type": "long", "logicalType": "time-micros"},
    "duration": "long",  # microseconds
}


class Avro:
    def __init__(self, schema: Schema) -> None:
        self._root = Field(schema.title, STRUCT, fields=schema.fields)
        self._parsed = fastavro.parse_schema(definition(schema))
        self._is_converted = any(each.type in (UNION, DURATION) for each in walk(schema.fields))

    def encode(self, plain: Plain) -> bytes:
        buffer = BytesIO()
        fastavro.schemaless_writer(
            buffer, self._parsed, _written(self._root, plain, self._root.name)
        )
        return buffer.getvalue()

    def decode(self, payload: bytes) -> Plain:
        """Decodes this version's fields. Those of a later minor version follow, and are ignored."""
        try:
            found = fastavro.schemaless_reader(
                BytesIO(payload), self._parsed, None, return_record_name=self._is_converted
            )
            return cast(
                Plain, _read(self._root, found, self._root.name) if self._is_converted else found
            )
        except (EOFError, IndexError, OverflowError, MemoryError) as error:
            raise ValueError("it is not an Avro record of this schema") from error


def definition(schema: Schema) -> dict[str, Any]:
    """Returns the content of the schema's .avsc file."""
    return _record(schema.title, schema.fields)


def _record(path: str, fields: Fields) -> dict[str, Any]:
    members = [{"name": f.name, "type": _type(f"{path}_{f.name}", f)} for f in fields]
    return {"type": "record", "name": path, "fields": members}


def _type(path: str, field: Field) -> Any:
    """`path` is the name that the field's record has, if it is one."""
    if field.type == STRUCT:
        of: Any = _record(path, field.fields)
    elif field.type == UNION:
        of = [_record(f"{path}_{branch.name}", branch.fields) for branch in field.fields]
    elif field.type == MAP:
        of = {"type": "map", "values": _type(path, field.fields[-1])}
    elif field.type in (LIST, SET):
        of = {"type": "array", "items": _type(path, field.fields[-1])}
    elif field.is_decimal:
        precision, scale = field.digits
        of = {"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale}
    else:
        of = _TYPES[field.type]
    if field.repeated:
        return {"type": "array", "items": of}
    return ["null", *(of if field.type == UNION else [of])] if field.nullable else of


def _written(field: Field, value: Any, path: str) -> Any:
    if field.is_decimal:  # fastavro refuses more digits than the scale, even if they are zeros
        return field.rounded(value)
    if field.type == UNION:
        name = f"{path}_{value[TAG]}"
        return name, _written(field.branch(value), value, name)
    return value // MICROSECOND if field.type == DURATION else _inside(field, value, path, _written)


def _read(field: Field, value: Any, path: str) -> Any:
    if field.type == UNION:
        name, record = value
        tagged = {TAG: name.removeprefix(f"{path}_")}
        return tagged | _read(field.branch(tagged), record, name)
    if isinstance(value, tuple):  # a record that may be null comes with its name too
        value = value[1]
    return value * MICROSECOND if field.type == DURATION else _inside(field, value, path, _read)


def _inside(field: Field, value: Any, path: str, convert: Callable[[Field, Any, str], Any]) -> Any:
    """Converts the members of a record, or the items of a collection."""
    if not field.fields and field.type != STRUCT:
        return value

    def whole(part: Field, given: Any, at: str) -> Any:
        if part.repeated:
            return [convert(part, item, at) for item in given]
        return None if given is None else convert(part, given, at)

    if field.type == STRUCT:
        return {f.name: whole(f, value[f.name], f"{path}_{f.name}") for f in field.fields}
    if field.type == MAP:
        return {key: whole(field.fields[-1], item, path) for key, item in value.items()}
    return [whole(field.fields[-1], item, path) for item in value]
