"""Gives the fields that are not basic a form of messages and repeated fields, for Protobuf.

On the wire, a map's form is that of `map`, a union's that of `oneof`, and a duration's that of
`google.protobuf.Duration`. A list that may be None, and an item that may be None or is a
collection, is wrapped in a message with the one field `value`.
"""

from datetime import datetime, time, timedelta
from typing import Any

from msgspec.structs import replace

from gapless.schema.fields import DURATION, LIST, MAP, SET, STRUCT, TAG, TIME, UNION, Field, Fields
from gapless.schema.values import MICROSECOND, Plain

_VALUE = "value"
_SECONDS = (Field("seconds", "bigint"), Field("nanos", "bigint"))
_DAY = timedelta(days=1) // MICROSECOND


def forms(fields: Fields) -> tuple[Field, ...]:
    return tuple(map(_form, fields))


def packed(plain: Plain, fields: Fields) -> Plain:
    """Converts a plain value of these fields to one of their forms."""
    return {field.name: _packed(field, plain[field.name]) for field in fields}


def unpacked(plain: Plain, fields: Fields) -> Plain:
    return {f.name: _unpacked(f, plain[f.name]) for f in fields if f.name in plain}


def _since_midnight(value: time) -> int:
    return ((value.hour * 60 + value.minute) * 60 + value.second) * 10**6 + value.microsecond


def _form(field: Field) -> Field:
    if field.type in (LIST, SET, MAP):
        if field.nullable:
            inner = replace(field, name=_VALUE, nullable=False)
            return replace(field, type=STRUCT, fields=(_form(inner),))
        item = _form(_wrapped(field.fields[-1]))
        if field.type == MAP:
            item = Field("", STRUCT, fields=(field.fields[0], item))
        return replace(item, name=field.name, repeated=True)
    if field.type == UNION:
        branches = (replace(_form(branch), nullable=True) for branch in field.fields)
        return replace(field, type=STRUCT, fields=tuple(branches))
    if field.type == DURATION:
        return replace(field, type=STRUCT, fields=_SECONDS)
    return replace(
        field, type="bigint" if field.type == TIME else field.type, fields=forms(field.fields)
    )


def _needs_wrapping(item: Field) -> bool:
    return item.nullable or item.is_collection


def _wrapped(item: Field) -> Field:
    inner = replace(item, name=_VALUE)
    return Field(item.name, STRUCT, fields=(inner,)) if _needs_wrapping(item) else item


def _packed(field: Field, value: Any) -> Any:
    if value is None:
        return None
    if field.repeated:
        single = replace(field, repeated=False)
        return [_packed(single, each) for each in value]
    if field.type in (LIST, SET, MAP):
        item = field.fields[-1]
        items = [_packed(item, each) for each in (value.values() if field.type == MAP else value)]
        if _needs_wrapping(item):
            items = [{_VALUE: each} for each in items]
        if field.type == MAP:
            items = [{"key": key, _VALUE: each} for key, each in zip(value, items, strict=True)]
        return {_VALUE: items} if field.nullable else items
    if field.type == UNION:
        return {b.name: _packed(b, value) if b.name == value[TAG] else None for b in field.fields}
    if field.type == DURATION:
        seconds, micros = divmod(abs(value) // MICROSECOND, 10**6)
        sign = -1 if value < timedelta() else 1
        return {"seconds": sign * seconds, "nanos": sign * micros * 1000}
    if field.type == TIME:
        return _since_midnight(value)
    return packed(value, field.fields) if field.type == STRUCT else value


def _unpacked(field: Field, value: Any) -> Any:
    if value is None:
        return None
    if field.repeated:
        single = replace(field, repeated=False)
        return [_unpacked(single, each) for each in value]
    if field.type in (LIST, SET, MAP):
        item, entries = field.fields[-1], value[_VALUE] if field.nullable else value
        items = [each[_VALUE] for each in entries] if field.type == MAP else entries
        items = [_unpacked(item, e[_VALUE] if _needs_wrapping(item) else e) for e in items]
        if field.type == MAP:
            return {entry["key"]: each for entry, each in zip(entries, items, strict=True)}
        return items
    if field.type == UNION:
        [branch] = (each for each in field.fields if value[each.name] is not None)
        return {TAG: branch.name, **unpacked(value[branch.name], branch.fields)}
    if field.type == DURATION:
        if value["nanos"] % 1000:
            raise ValueError(f"{field.name} is finer than a microsecond")
        return timedelta(seconds=value["seconds"], microseconds=value["nanos"] // 1000)
    if field.type == TIME:
        if not 0 <= value < _DAY:
            raise ValueError(f"{field.name} is not a time of day")
        return (datetime.min + value * MICROSECOND).time()  # noqa: DTZ901
    return unpacked(value, field.fields) if field.type == STRUCT else value
