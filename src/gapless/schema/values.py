"""Converts events and states to plain values and back, and checks that their columns keep them.

A *plain* value is a dict by field name that holds Decimals, times and bytes as they are, UUIDs as
strings, enums as their values, sets as lists, and a union as its record with `TAG`. Every encoding
goes through it.
"""

import math
from collections.abc import Callable
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Any, TypeAlias, TypeVar, cast

import msgspec

from gapless.schema import converters
from gapless.schema.converters import KEPT
from gapless.schema.fields import (
    DURATION,
    MAP,
    STRUCT,
    TIME,
    UNION,
    WIDE,
    Field,
    Fields,
    are_basic,
    fields_of,
)

T = TypeVar("T")
Plain: TypeAlias = dict[str, Any]

MICROSECOND = timedelta(microseconds=1)
_LONGEST = timedelta(days=3_652_500)  # of Protobuf's Duration
_FIRST, _LAST = datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)


def to_plain(value: object, fields: Fields, *, sorts_keys: bool = True) -> Plain:
    """Raises `ValueError` or `TypeError` unless columns of these fields keep it exactly."""
    cls: type = type(value)
    if _is_basic(cls):
        # Constructors check nothing, so the value is built once more by one that does.
        checked: object = msgspec.convert(msgspec.to_builtins(value, builtin_types=KEPT), cls)
        plain: Plain = msgspec.to_builtins(checked, builtin_types=KEPT)
    else:
        plain = converters.of_class(cls, sorts_keys=sorts_keys).dump(value)
    check(plain, fields)
    return plain


def from_plain(plain: Plain, cls: type[T]) -> T:
    key: type = cls
    if _is_basic(key):
        return msgspec.convert(plain, cls)
    return cast(T, converters.of_class(key).load(plain))


def to_row(value: object, fields: Fields) -> Plain:
    """The same as `to_plain`, with times of day as text and durations as seconds."""
    cls: type = type(value)
    plain = to_plain(value, fields)
    return plain if _is_basic(cls) else cast(Plain, with_scalars(plain, in_column))


def from_row(row: Plain, fields: Fields, cls: type[T]) -> T:
    """A Spark row may have more columns than these fields, and nulls that stand for defaults."""
    key: type = cls
    return from_plain(_present(row, fields) if _is_basic(key) else row, cls)


def in_column(value: Any) -> Any:
    """Converts a plain scalar to what its column holds."""
    if isinstance(value, timedelta):
        return Decimal(value // MICROSECOND).scaleb(-6, WIDE)
    return value.isoformat() if isinstance(value, time) else value


def with_scalars(plain: Any, convert: Callable[[Any], Any]) -> Any:
    if isinstance(plain, dict):
        return {name: with_scalars(item, convert) for name, item in plain.items()}
    if isinstance(plain, list | tuple):
        return [with_scalars(item, convert) for item in plain]
    return convert(plain)


def check(plain: Plain, fields: Fields) -> None:
    for field in fields:
        _check(field, plain[field.name], field.name)


@lru_cache(maxsize=1024)
def _is_basic(cls: type) -> bool:
    return are_basic(fields_of(cls))


def _present(row: Plain, fields: Fields) -> Plain:
    plain = {}
    for field in fields:
        if (value := row[field.name]) is None and not field.nullable:
            continue
        if value and field.fields and field.repeated:
            value = [_present(item, field.fields) for item in value]
        elif value and field.fields:
            value = _present(value, field.fields)
        plain[field.name] = value
    return plain


def _check(field: Field, value: Any, name: str) -> None:
    if value is None:
        return
    for item in value if field.repeated else (value,):
        if not field.fields:
            if complaint := _complaint(field, item):
                raise ValueError(f"{name} is {item}, which {complaint}")
        elif field.type in (STRUCT, UNION):
            check(item, (field if field.type == STRUCT else field.branch(item)).fields)
        else:
            for each in item.values() if field.type == MAP else item:
                _check(field.fields[-1], each, f"an item of {name}")


def _complaint(field: Field, value: Any) -> str | None:
    if field.is_decimal:
        precision, scale = field.digits
        fits = value.is_finite() and value.copy_abs() < 10 ** (precision - scale)
        fits = fits and value.adjusted() > -WIDE.prec  # 0E-999999999 is a gigabyte of zeros
        if not fits or field.rounded(value) != value:
            return f"does not fit {field.type}; round it, or declare more with gapless.digits"
    elif field.type == "bigint" and not -(2**63) <= value < 2**63:
        return "does not fit 64 bits; declare it as a Decimal"
    elif field.type == "double" and not math.isfinite(value):
        return "is not a finite number; use None"
    elif field.type == "timestamp" and value.tzinfo is None:
        return "has no time zone; give it one, such as datetime.UTC"
    elif field.type == "timestamp" and value.year in (1, 9999) and not _FIRST <= value <= _LAST:
        return "is outside the years 1 to 9999 in UTC; use None"
    elif field.type == TIME and value.tzinfo is not None:
        return "has a time zone; keep the zone's name in a field of its own"
    elif field.type == DURATION and not -_LONGEST <= value <= _LONGEST:
        return "is longer than 10,000 years; use None"
    return None
