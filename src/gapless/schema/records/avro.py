"""Reads Avro records of any schema, and derives the columns that hold them."""

from collections.abc import Iterator, Sequence
from io import BytesIO
from itertools import count
from typing import Any

import fastavro

from gapless.schema import types
from gapless.schema.log_schema import MAX_PRECISION
from gapless.schema.records import avro_bounds, avro_connect, avro_schemas
from gapless.schema.records.inference import has_room
from gapless.schema.types import ArrayType, Columns, DecimalType, Scalar, StructType, Type

BRANCH = "_branch"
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
        own: Columns = self._of.fields if isinstance(self._of, StructType) else {"value": self._of}
        self._columns = own | self._branches({"value": schema}, own)
        parts = (StructType(self._columns), *types.walk(self._of))
        structs = (each.fields for each in parts if isinstance(each, StructType))
        self._has_branches = any(name.endswith(BRANCH) for each in structs for name in each)
        self.connect_schema = avro_connect.connect_schema(texts)
        self._is_bounded = avro_bounds.is_bounded(self._schema, self._named)

    def read(self, body: bytes) -> Any:
        if self._lacks_length:
            fastavro.schemaless_writer(whole := BytesIO(), "bytes", body)
            body = whole.getvalue()
        if not self._is_bounded:
            avro_bounds.check(body, self._schema, self._named)
        stream = BytesIO(body)
        held: Any = fastavro.schemaless_reader(
            stream, self._holder, None, return_record_name=self._has_branches
        )
        if stream.tell() != len(body):
            raise ValueError("bytes are left over")
        is_record = isinstance(self._of, StructType)
        if not self._has_branches:
            return held["value"] if is_record else held
        if not is_record:
            return _named_branches(held, StructType(self._columns))
        row, is_union = _named_branches(held["value"], self._of), f"value{BRANCH}" in self._columns
        return {f"value{BRANCH}": _branch(held["value"])} | row if is_union and row else row

    def columns(self, body: bytes) -> Columns:
        return self._columns

    def _type(self, schema: Any, within: tuple[str, ...], objects: Iterator[int]) -> Type:
        """Maps an Avro type. What no column can hold, such as a map or recursion, is JSON text."""
        if isinstance(schema, list):
            kinds = [self._type(each, within, objects) for each in schema if each != "null"]
            return kinds[0] if kinds and kinds.count(kinds[0]) == len(kinds) else Scalar.STRING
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
            inner, fields = (
                (*within, schema["name"]),
                {f["name"]: f["type"] for f in schema["fields"]},
            )
            columns = {name: self._type(each, inner, objects) for name, each in fields.items()}
            return StructType(columns | self._branches(fields, columns))
        return _SCALARS.get(kind, Scalar.STRING)

    def _branches(self, fields: dict[str, Any], taken: Columns) -> Columns:
        """Returns a column for the record's name, beside each field that is a union of records."""
        found = {name + BRANCH: self._branch_type(schema) for name, schema in fields.items()}
        return {name: of for name, of in found.items() if of and name not in taken}

    def _branch_type(self, schema: Any) -> Type | None:
        if isinstance(schema, dict) and schema["type"] == "array":
            element = self._branch_type(schema["items"])
            return element and ArrayType(element)
        if not isinstance(schema, list):
            return None
        members = [
            self._named.get(m, m) if isinstance(m, str) else m for m in schema if m != "null"
        ]
        if len(members) == 1:
            return self._branch_type(members[0])
        records = sum(isinstance(each, dict) and each["type"] == "record" for each in members)
        return Scalar.STRING if records > 1 else None


def _named_branches(value: Any, of: Type | None) -> Any:
    """Moves the names that fastavro pairs a union's records with to their own columns."""
    if isinstance(value, tuple):
        return _named_branches(value[1], of)
    if isinstance(value, list):
        element = of.element if isinstance(of, ArrayType) else None
        return [_named_branches(item, element) for item in value]
    if not isinstance(value, dict):
        return value
    columns = of.fields if isinstance(of, StructType) else {}
    branches = {n + BRANCH: _branch(item) for n, item in value.items() if n + BRANCH in columns}
    return branches | {n: _named_branches(item, columns.get(n)) for n, item in value.items()}


def _branch(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_branch, value))
    return value[0] if isinstance(value, tuple) else None
