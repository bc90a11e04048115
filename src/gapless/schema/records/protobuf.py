"""Reads Protobuf messages of any schema, and derives the columns that hold them."""

from collections.abc import Iterator
from datetime import UTC
from itertools import count
from typing import Any

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorSet

from gapless.schema.records.inference import has_room
from gapless.schema.records.transcoder import BadSchema
from gapless.schema.types import ArrayType, Columns, DecimalType, Scalar, StructType, Type

_TIMESTAMP, _WRAPPERS = "google.protobuf.Timestamp", "google/protobuf/wrappers.proto"
_SCALARS: dict[int, Type] = {
    FieldDescriptor.CPPTYPE_BOOL: Scalar.BOOLEAN,
    FieldDescriptor.CPPTYPE_INT32: Scalar.BIGINT,
    FieldDescriptor.CPPTYPE_INT64: Scalar.BIGINT,
    FieldDescriptor.CPPTYPE_UINT32: Scalar.BIGINT,
    FieldDescriptor.CPPTYPE_UINT64: DecimalType(20, 0),
    FieldDescriptor.CPPTYPE_FLOAT: Scalar.DOUBLE,
    FieldDescriptor.CPPTYPE_DOUBLE: Scalar.DOUBLE,
}


class ProtobufWriter:
    """A Protobuf writer schema. `files` is a descriptor set, with each file after its imports.

    Without a `message`, each body begins with the path to one in the last file, as Confluent's do.
    """

    connect_schema: bytes | None = None

    def __init__(self, files: bytes, message: str | None = None) -> None:
        self._pool = descriptor_pool.DescriptorPool()
        described = FileDescriptorSet.FromString(files).file
        for number, file in enumerate(described):
            if absent := set(file.dependency) - {each.name for each in described[:number]}:
                raise BadSchema(f"{file.name} imports {min(absent)}, which is not before it")
            self._pool.Add(file)
        self._file = described[-1]
        self._pool.FindFileByName(self._file.name)
        self._message = self._pool.FindMessageTypeByName(message) if message else None

    def read(self, body: bytes) -> Any:
        descriptor, encoded = self._split(body)
        return _fields(message_factory.GetMessageClass(descriptor).FromString(encoded))

    def columns(self, body: bytes) -> Columns:
        descriptor, objects = self._split(body)[0], count()
        return {field.name: _type(field, (descriptor,), objects) for field in descriptor.fields}

    def _split(self, body: bytes) -> tuple[Any, bytes]:
        if self._message:
            return self._message, body
        path, size = message_path(body)
        names, messages = [self._file.package], self._file.message_type
        for index in path:
            names.append(messages[index].name)
            messages = messages[index].nested_type
        return self._pool.FindMessageTypeByName(".".join(filter(None, names))), body[size:]


def message_path(body: bytes) -> tuple[list[int], int]:
    """Returns Confluent's message indexes (zigzag varints after a count), and their byte length."""
    numbers: list[int] = []
    number = shift = 0
    for size, byte in enumerate(body[:1000], 1):
        number, shift = number | (byte & 0x7F) << shift, shift + 7
        if byte & 0x80:
            continue
        if number & 1:
            break
        numbers.append(number >> 1)
        number = shift = 0
        if len(numbers) == numbers[0] + 1:
            return numbers[1:] or [0], size
    raise ValueError("no path to a message")


def _fields(message: Any) -> dict[str, Any]:
    """Converts a message to a dict. A field without presence is zero where it is absent."""
    plain: dict[str, Any] = {}
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if _is_map(field):
            item = field.message_type.fields_by_name["value"]
            plain[field.name] = {str(key): _value(item, value[key]) for key in sorted(value)}
        elif _is_repeated(field):
            plain[field.name] = [_value(field, item) for item in value]
        elif not field.has_presence or field.has_default_value or message.HasField(field.name):
            plain[field.name] = _value(field, value)
    return plain


def _value(field: Any, value: Any) -> Any:
    if field.enum_type:
        known = field.enum_type.values_by_number.get(value)
        return known.name if known else str(value)
    if not field.message_type:
        return value
    if field.message_type.full_name == _TIMESTAMP:
        return value.ToDatetime(UTC)
    return value.value if field.message_type.file.name == _WRAPPERS else _fields(value)


def _type(field: Any, within: tuple[Any, ...], objects: Iterator[int]) -> Type:
    """Maps a field's type. What no column can hold, such as a map or recursion, is JSON text."""
    message, of = field.message_type, _SCALARS.get(field.cpp_type, Scalar.STRING)
    if _is_map(field):
        return Scalar.STRING
    if field.type == FieldDescriptor.TYPE_BYTES:
        of = Scalar.BINARY
    elif message and message.full_name == _TIMESTAMP:
        of = Scalar.TIMESTAMP
    elif message and message.file.name == _WRAPPERS:
        of = _type(message.fields[0], within, objects)
    elif message and message.fields and message not in within and has_room(within, objects):
        inner = (*within, message)
        of = StructType({each.name: _type(each, inner, objects) for each in message.fields})
    return ArrayType(of) if _is_repeated(field) else of


def _is_map(field: Any) -> bool:
    return bool(field.message_type and field.message_type.GetOptions().map_entry)


def _is_repeated(field: Any) -> bool:
    if hasattr(field, "is_repeated"):  # protobuf 7 has no `label`, and 5 has nothing else
        return bool(field.is_repeated)
    return bool(field.label == FieldDescriptor.LABEL_REPEATED)
