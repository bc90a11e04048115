"""Reads the erased fields of an event class as None.

Avro and Protobuf cannot write a null for a required field, and its class would refuse one. So such
a field is stored with a stand-in, and becomes None once the event is decoded and upcast.
"""

from collections.abc import Iterator
from copy import copy
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, TypeVar

import msgspec

from gapless.core.erased import FieldPath, FieldPaths
from gapless.errors import Rejected
from gapless.schema import fields, values
from gapless.schema.event import Event
from gapless.schema.event_type import EventType
from gapless.schema.fields import Field, Fields

T = TypeVar("T")
_STAND_INS: dict[str, tuple[Any, Any]] = {
    "string": ("", "erased"),
    "uuid": ("00000000-0000-0000-0000-000000000000",) * 2,
    "boolean": (False, True),
    "bigint": (0, 1),
    "double": (0.0, 1.0),
    "binary": (b"", b"\0"),
    "date": (date(1970, 1, 1),) * 2,
    "timestamp": (datetime(1970, 1, 1, tzinfo=UTC),) * 2,
    "time": (time(),) * 2,
    "duration": (timedelta(), timedelta(seconds=1)),
}
"""The second is for a class whose constraints refuse the first."""


def field_at(members: Fields, path: FieldPath) -> Field | None:
    found = next((field for field in members if field.name == path[0]), None)
    return field_at(_members(found), path[1:]) if found and path[1:] else found


def stand_ins(kind: EventType, paths: FieldPaths) -> Iterator[dict[FieldPath, Any]]:
    """Yields values for those of these fields that the class has, for it to accept or refuse."""
    own = {path: field for path in paths if (field := field_at(kind.fields, path))}
    for choice in (0, 1):
        yield (plain := {path: _stand_in(field, choice) for path, field in own.items()})
    for sample in getattr(kind.cls, "samples", tuple)():
        row = values.to_plain(sample, kind.fields)
        given = {p: next(values_at(row, p), None) for p in own if plain[p] is not None}
        yield plain | {path: value for path, value in given.items() if value is not None}


def replaced(value: Any, new: dict[FieldPath, Any]) -> Any:
    """A plain value or a row with these values, in every item of a list on the way."""
    if isinstance(value, list | tuple):
        return [replaced(item, new) for item in value]
    for (name, *rest), given in new.items():
        if isinstance(value, dict) and name in value:
            value = value | {name: replaced(value[name], {(*rest,): given}) if rest else given}
    return value


def values_at(value: Any, path: FieldPath) -> Iterator[Any]:
    """Yields the values of a field that are not null."""
    if not path:
        yield from [value] * (value is not None)
    elif isinstance(value, list | tuple):
        yield from (each for item in value for each in values_at(item, path))
    elif isinstance(value, dict):
        yield from values_at(value.get(path[0]), path[1:])


def nulled(value: T, paths: FieldPaths) -> T:
    """An event, or an object inside one, with None in these fields."""
    if isinstance(value, list | tuple):
        return type(value)(nulled(item, paths) for item in value)
    if isinstance(value, msgspec.Struct):
        names = {each.encode_name: each.name for each in msgspec.structs.fields(value)}
        assign: Any = msgspec.structs.force_setattr
    else:
        names = {name: name for name in getattr(value, "__dataclass_fields__", ())}
        assign = object.__setattr__
    value = copy(value)
    for name, *rest in (path for path in paths if path[0] in names):
        inner = nulled(getattr(value, names[name]), ((*rest,),)) if rest else None
        assign(value, names[name], inner)
    return value


def build(kind: EventType, row: values.Plain) -> Event:
    """Builds an event from a decoded row, in which only an erasure leaves an unexpected null."""
    if paths := tuple(set(_unexpected_nulls(kind.fields, row))):
        for each in stand_ins(kind, paths):
            try:
                return nulled(kind.build(replaced(row, each)), paths)
            except Rejected:
                continue
    return kind.build(row)


def _unexpected_nulls(members: Fields, row: Any) -> Iterator[FieldPath]:
    for field in members:
        if (value := row[field.name]) is None:
            yield from [(field.name,)] * (not field.nullable)
        elif field.fields:
            yield from ((field.name, *path) for path in _nulls_inside(field, value))


def _nulls_inside(field: Field, value: Any) -> Iterator[FieldPath]:
    for item in value if field.repeated else [value]:
        if field.type == fields.STRUCT:
            yield from _unexpected_nulls(field.fields, item)
        elif field.type == fields.UNION:
            yield from _unexpected_nulls(field.branch(item).fields, item)
        elif field.type == fields.LIST:
            inner = field.fields[-1]
            yield from (p for each in item if each is not None for p in _nulls_inside(inner, each))


def _members(field: Field) -> Fields:
    if field.type == fields.UNION:
        return [member for branch in field.fields for member in branch.fields]
    if field.type == fields.LIST:
        return _members(field.fields[-1])
    return field.fields if field.type == fields.STRUCT else ()


def _stand_in(field: Field, choice: int) -> Any:
    if field.nullable:
        return None
    if field.is_collection:
        return {} if field.type == fields.MAP else []
    if field.type == fields.STRUCT:
        return {each.name: _stand_in(each, choice) for each in field.fields}
    if field.type == fields.UNION:
        return {fields.TAG: field.fields[0].name, **_stand_in(field.fields[0], choice)}
    if field.choices:
        return int(field.choices[0]) if field.type == "bigint" else field.choices[0]
    if field.is_decimal:
        return Decimal(choice).scaleb(-field.digits[1])
    return _STAND_INS[field.type][choice]
