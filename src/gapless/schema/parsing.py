"""Builds the Spark expressions that read one version of one event type inside the JVM."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import msgspec

from gapless.schema.decoding import text
from gapless.schema.event_type import EventType
from gapless.schema.fields import UUID, Field, columns_of
from gapless.schema.from_json import json_field, json_problem, parse_json
from gapless.schema.types import quote
from gapless.schema.versions import Schema

if TYPE_CHECKING:
    from pyspark.sql import Column

# Spark reads a bad record as all nulls, which a good one may be too. This extra field takes no
# bytes on the wire, and is null only in a bad one.
_WHOLE = "gapless_whole"
_LAST_FIELD_NUMBER = 2**29 - 1
_IN_YEARS_1_TO_9999 = {
    "date": "unix_date({}) BETWEEN -719162 AND 2932896",
    "timestamp": "unix_micros({}) BETWEEN -62135596800000000 AND 253402300799999999",
}


@dataclass(frozen=True)
class Parser:
    """Reads payloads that have the writer schema `writer` as the fields of `kind`."""

    kind: EventType
    writer: Schema
    name: str
    """The name of the column that `parsed` adds."""
    payload: str
    """An expression that is null for all other events."""

    def parsed(self) -> Sequence[Column]:
        """Returns the columns to select before using `value` and `problem`."""
        from pyspark.sql.functions import expr

        if self.writer.encoding == "json":
            columns = columns_of(self.writer.fields)
            return [expr(each) for each in parse_json(columns, self.payload, self.name)]
        read = _from_avro if self.writer.encoding == "avro" else _from_protobuf
        return [read(expr(self.payload), self.writer).alias(self.name)]

    def value(self, field: Field) -> str:
        column = columns_of([field])[field.name]
        if field.name in columns_of(self.writer.fields):
            return f"cast({self._value(field, self._raw(field), 0)} AS {column})"
        return f"cast({'array()' if field.repeated else _default(field)} AS {column})"

    def problem(self) -> str:
        invalid = f"The payload is not a valid {self.writer}"
        if self.writer.encoding == "json":
            whole = json_problem(columns_of(self.writer.fields), self.payload, self.name)
        else:
            whole = f"IF({self.name}.{_WHOLE} IS NULL, {text(f'{invalid}.')}, NULL)"
        faults = (
            f"IF({self._fault(field, self._raw(field), 0)}, "
            f"{text(f'{invalid}: {field.name} is missing or does not fit its type.')}, NULL)"
            for field in self.writer.fields
        )
        return f"coalesce({', '.join([whole, *faults])})"

    def _raw(self, field: Field) -> str:
        if self.writer.encoding == "json":
            return json_field(columns_of(self.writer.fields), self.name, field.name)
        return f"{self.name}.{quote(field.name)}"

    def _value(self, field: Field, raw: str, depth: int) -> str:
        if field.repeated:
            item = self._item(field, f"item{depth}", depth + 1)
            return f"coalesce(transform({raw}, item{depth} -> {item}), array())"
        return f"coalesce({self._item(field, raw, depth)}, {_default(field)})"

    def _item(self, field: Field, raw: str, depth: int) -> str:
        if field.fields:
            values = {f.name: self._value(f, f"{raw}.{quote(f.name)}", depth) for f in field.fields}
            return f"IF({raw} IS NULL, NULL, {struct(values)})"
        if self.writer.encoding == "protobuf" and field.is_decimal:
            return f"try_cast(IF({raw} = '', '0', {raw}) AS {field.type})"
        if self.writer.encoding == "protobuf" and field.type == "date":
            return f"date_from_unix_date({raw})"
        return raw

    def _fault(self, field: Field, raw: str, depth: int) -> str:
        """Returns SQL that is true where Python would refuse the value too."""
        tests = [f"{raw} IS NULL"] if field.required and not field.nullable else []
        item = f"item{depth}" if field.repeated else raw
        unfit = f"({item} IS NOT NULL AND NOT ({self._fits(field, item, depth + 1)}))"
        if field.repeated:
            unfit = f"exists({raw}, {item} -> {item} IS NULL OR {unfit})"
        return f"coalesce({' OR '.join([*tests, unfit])}, false)"

    def _fits(self, field: Field, raw: str, depth: int) -> str:
        if field.fields:
            faults = (self._fault(f, f"{raw}.{quote(f.name)}", depth) for f in field.fields)
            return f"NOT ({' OR '.join(faults)})"
        if field.choices:
            return f"{raw} IN ({', '.join(map(text, field.choices))})"
        if field.is_decimal and self.writer.encoding == "protobuf":
            exact = text(rf"^-?\d*(\.\d{{0,{field.digits[1]}}}0*)?$")
            return f"{raw} RLIKE {exact} AND {self._item(field, raw, depth)} IS NOT NULL"
        if field.type in _IN_YEARS_1_TO_9999:
            return _IN_YEARS_1_TO_9999[field.type].format(self._item(field, raw, depth))
        return {
            "string": f"is_valid_utf8({raw})",
            "double": f"abs({raw}) < double('inf')",
            UUID: f"{raw} RLIKE '^(?i)[0-9a-f]{{8}}(-[0-9a-f]{{4}}){{3}}-[0-9a-f]{{12}}$'",
        }.get(field.type, "true")


def struct(values: dict[str, str]) -> str:
    return f"named_struct({', '.join(f'{text(name)}, {sql}' for name, sql in values.items())})"


def _default(field: Field) -> str:
    if field.default is None:
        return "NULL"
    literal = text(str(field.default))
    is_binary = field.type == "binary"
    return f"unbase64({literal})" if is_binary else f"cast({literal} AS {field.element})"


def _from_avro(payload: Column, writer: Schema) -> Column:
    from pyspark.sql.avro.functions import from_avro

    from gapless.schema.encodings import avro

    record = avro.definition(writer)
    record["fields"].append({"name": _WHOLE, "type": {"type": "fixed", "name": _WHOLE, "size": 0}})
    return from_avro(payload, msgspec.json.encode(record).decode(), {"mode": "PERMISSIVE"})


def _from_protobuf(payload: Column, writer: Schema) -> Column:
    from pyspark.sql.protobuf.functions import from_protobuf

    from gapless.schema.encodings import protobuf

    files = protobuf.descriptors(writer)
    marker = files.file[-1].message_type[0].field.add(name=_WHOLE, number=_LAST_FIELD_NUMBER)
    marker.type, marker.label = marker.TYPE_BOOL, marker.LABEL_OPTIONAL
    return from_protobuf(
        payload,
        writer.title,
        binaryDescriptorSet=files.SerializeToString(),
        options={"mode": "PERMISSIVE", "emit.default.values": "true"},
    )
