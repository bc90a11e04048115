"""Reads Avro records of any schema, and derives the columns that hold them."""

from collections.abc import Iterator, Sequence
from io import BytesIO
from itertools import count
from typing import Any

import fastavro

from gapless.schema.log_schema import MAX_PRECISION
from gapless.schema.records import avro_bounds, avro_schemas
from gapless.schema.records.inference import has_room
from gapless.schema.types import ArrayType, Columns, DecimalType, Scalar, StructType, Type

_SCALARS = {
    "boolean": Scalar.BOOLEAN,
    "int": Scalar.BIGINT,
    "long": Scalar.BIGINT,
    "float": Scalar.DOUBLE,
    "double": Scalar.DOUBLE,
    "bytes": Scalar.BINARY,
    "fixed": Scalar.BINARY,
}
_LOGICAL = {
    "date": Scalar.DATE,
    "time-millis": Scalar.STRING,
    "time-micros": Scalar.STRING,
    "timestamp-millis": Scalar.TIMESTAMP,
    "timestamp-micros": Scalar.TIMESTAMP,
    "local-timestamp-millis": Scalar.TIMESTAMP,
    "local-timestamp-micros": Scalar.TIMESTAMP,
}


class AvroWriter:
    """An Avro writer schema, last in `texts` after its references. A bare value is `value`."""

    def __init__(self, texts: Sequence[str], *, is_framed: bool = False) -> None:
        self._holder, self._named = avro_schemas.parse(texts)
        self._schema = schema = self._holder["fields"][0]["type"]
        # Confluent's serializers write a bare `bytes` value without its length.
        kind = schema["type"] if isinstance(schema, dict) else schema
        self._lacks_length = is_framed and kind == "bytes"
        self._of = self._type(self._schema, (), count())
        self._is_bounded = avro_bounds.is_bounded(self._schema, self._named)

    def read(self, body: bytes) -> Any:
        if self._lacks_length:
            fastavro.schemaless_writer(whole := BytesIO(), "bytes", body)
            body = whole.getvalue()
        if not self._is_bounded:
            avro_bounds.check(body, self._schema, self._named)
        stream = BytesIO(body)
        held: Any = fastavro.schemaless_reader(stream, self._holder, None)
        if stream.tell() != len(body):
            raise ValueError("bytes are left over")
        return held["value"] if isinstance(self._of, StructType) else held

    def columns(self, body: bytes) -> Columns:
        return self._of.fields if isinstance(self._of, StructType) else {"value": self._of}

    def _type(self, schema: Any, within: tuple[str, ...], objects: Iterator[int]) -> Type:
        """Maps an Avro type. What no column can hold, such as a map or recursion, is JSON text."""
        if isinstance(schema, list):
            types = [self._type(each, within, objects) for each in schema if each != "null"]
            return types[0] if types and types.count(types[0]) == len(types) else Scalar.STRING
        if isinstance(schema, str):
            if named := self._named.get(schema):
                return self._type(named, within, objects)
            return _SCALARS.get(schema, Scalar.STRING)
        kind, logical = schema["type"], schema.get("logicalType")
        if logical == "decimal":
            precision, scale = schema["precision"], schema.get("scale", 0)
            return DecimalType(precision, scale) if precision <= MAX_PRECISION else Scalar.STRING
        if logical in _LOGICAL:
            return _LOGICAL[logical]
        if kind == "array":
            return ArrayType(self._type(schema["items"], within, objects))
        is_new = kind == "record" and schema["fields"] and schema["name"] not in within
        if is_new and has_room(within, objects):
            inner, fields = (*within, schema["name"]), schema["fields"]
            return StructType({f["name"]: self._type(f["type"], inner, objects) for f in fields})
        return _SCALARS.get(kind, Scalar.STRING)
