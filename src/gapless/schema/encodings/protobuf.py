"""Encodes events as Protobuf 3. Fields are numbered in order, which a minor version only extends.

A field that may be None or has a default is `optional`, so that its absence shows. Any other
reads as zero where it is absent, as Protobuf has it.
"""

from collections.abc import Iterator
from datetime import UTC, date, timedelta
from decimal import Decimal
from typing import Any

from google.protobuf import descriptor_pool, message_factory, timestamp_pb2
from google.protobuf.descriptor_pb2 import DescriptorProto, FieldDescriptorProto, FileDescriptorSet
from google.protobuf.message import DecodeError

from gapless.schema.encodings.protobuf_forms import forms, packed, unpacked
from gapless.schema.fields import STRUCT, Field, Fields, are_basic
from gapless.schema.values import Plain
from gapless.schema.versions import Schema

_EPOCH = date(1970, 1, 1)
_TIMESTAMP = "google.protobuf.Timestamp"
_TYPES = {
    "boolean": "bool",
    "bigint": "int64",
    "double": "double",
    "binary": "bytes",
    "date": "int32",  # days since 1970
    "timestamp": _TIMESTAMP,
}


class Protobuf:
    def __init__(self, schema: Schema) -> None:
        pool = descriptor_pool.DescriptorPool()
        for file in descriptors(schema).file:
            pool.Add(file)
        self._fields, self._forms = schema.fields, forms(schema.fields)
        self._is_basic = are_basic(schema.fields)
        self._class = message_factory.GetMessageClass(pool.FindMessageTypeByName(schema.title))

    def encode(self, plain: Plain) -> bytes:
        message = self._class()
        _fill(message, plain if self._is_basic else packed(plain, self._fields), self._forms)
        return message.SerializeToString(deterministic=True)

    def decode(self, payload: bytes) -> Plain:
        try:
            plain = _plain(self._class.FromString(payload), self._forms)
            return plain if self._is_basic else unpacked(plain, self._fields)
        except (DecodeError, ArithmeticError, KeyError) as error:
            raise ValueError("it is not a Protobuf message of this schema") from error


def descriptors(schema: Schema) -> FileDescriptorSet:
    """Returns the schema's descriptor set, in which its own file comes last."""
    files = FileDescriptorSet()
    timestamp_pb2.DESCRIPTOR.CopyToProto(files.file.add())
    own = files.file.add(name="event.proto", syntax="proto3", dependency=[files.file[0].name])
    _describe(own.message_type.add(name=schema.title), f".{schema.title}", forms(schema.fields))
    return files


def definition(schema: Schema) -> str:
    """Returns the content of the schema's .proto file."""
    lines = ['syntax = "proto3";', ""]
    if _TIMESTAMP in (body := "\n".join(_message(schema.title, forms(schema.fields)))):
        lines += ['import "google/protobuf/timestamp.proto";', ""]
    return "\n".join([*lines, body, ""])


def _is_optional(field: Field) -> bool:
    return not field.repeated and (field.nullable or not field.required)


def _type(field: Field) -> str:
    return f"{field.name}_Record" if field.type == STRUCT else _TYPES.get(field.type, "string")


def _message(name: str, fields: Fields) -> Iterator[str]:
    yield f"message {name} {{"
    for number, field in enumerate(fields, 1):
        if field.type == STRUCT:
            yield from (f"  {line}" for line in _message(_type(field), field.fields))
        label = "repeated " if field.repeated else "optional " if _is_optional(field) else ""
        note = f"  // {field.type}" if field.is_decimal or field.type == "date" else ""
        yield f"  {label}{_type(field)} {field.name} = {number};{note}"
    yield "}"


def _describe(message: DescriptorProto, path: str, fields: Fields) -> None:
    for number, field in enumerate(fields, 1):
        member = message.field.add(name=field.name, number=number)
        member.label = member.LABEL_REPEATED if field.repeated else member.LABEL_OPTIONAL
        if field.type in (STRUCT, "timestamp"):
            member.type = FieldDescriptorProto.TYPE_MESSAGE
            member.type_name = (
                f"{path}.{_type(field)}" if field.type == STRUCT else f".{_TIMESTAMP}"
            )
        else:
            member.type = FieldDescriptorProto.Type.Value(f"TYPE_{_type(field).upper()}")
        if field.type == STRUCT:
            _describe(message.nested_type.add(name=_type(field)), member.type_name, field.fields)
        if _is_optional(field):
            member.proto3_optional, member.oneof_index = True, len(message.oneof_decl)
            message.oneof_decl.add(name=f"_{field.name}")


def _fill(message: Any, plain: Plain, fields: Fields) -> None:
    for field in fields:
        if (value := plain[field.name]) is None:
            continue
        target = getattr(message, field.name)
        if field.type in (STRUCT, "timestamp"):
            for item in value if field.repeated else (value,):
                inner = target.add() if field.repeated else target
                inner.SetInParent()
                if field.type == STRUCT:
                    _fill(inner, item, field.fields)
                else:
                    inner.FromDatetime(item)
        elif field.repeated:
            target.extend(_to_wire(field, item) for item in value)
        else:
            setattr(message, field.name, _to_wire(field, value))


def _to_wire(field: Field, value: Any) -> Any:
    if field.is_decimal:
        return format(value, "f") if value else ""
    return (value - _EPOCH).days if field.type == "date" else value


def _plain(message: Any, fields: Fields) -> Plain:
    plain: Plain = {}
    for field in fields:
        value = getattr(message, field.name)
        has_presence = message.DESCRIPTOR.fields_by_name[field.name].has_presence
        if field.repeated:
            plain[field.name] = [_from_wire(field, item) for item in value]
        elif not has_presence or message.HasField(field.name):
            plain[field.name] = _from_wire(field, value)
        elif field.nullable:
            plain[field.name] = None
    return plain


def _from_wire(field: Field, value: Any) -> Any:
    if field.type == STRUCT:
        return _plain(value, field.fields)
    if field.is_decimal:
        return Decimal(value or 0)
    if field.type == "timestamp":
        return value.ToDatetime(UTC)
    return _EPOCH + timedelta(days=value) if field.type == "date" else value
