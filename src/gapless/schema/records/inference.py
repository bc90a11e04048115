"""Infers the columns that hold a sample of a topic's values."""

import re
from collections.abc import Iterable, Iterator, Sized
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from gapless.core import limits
from gapless.schema.log_schema import MAX_PRECISION
from gapless.schema.types import (
    META_COLUMNS,
    ArrayType,
    Columns,
    DecimalType,
    Scalar,
    StructType,
    Type,
)

# A sample is not the topic, and a later value that does not fit is a bad record: leave room.
_FRACTION = DecimalType(25, 6)
_DATE = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII)
_INSTANT = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,9})?(Z|[-+]\d\d:\d\d)", re.ASCII)


def of_json(objects: Iterable[dict[str, Any]]) -> Columns:
    """Infers columns from JSON objects, whose fractions must have been parsed as `Decimal`."""
    return _fields(list(objects), 0)


def has_room(within: Sized, objects: Iterator[int]) -> bool:
    """Returns whether one more object of a schema becomes columns. `objects` counts the calls.

    Types that each hold the next twice would otherwise make more columns than memory holds.
    """
    return len(within) < limits.INFERRED_DEPTH and next(objects) < limits.INFERRED_OBJECTS


def usable(columns: Columns, path: str = "") -> tuple[Columns, list[str]]:
    """Returns the columns that SQL can tell apart, and the names of the others."""
    kept: Columns = {}
    taken, dropped = set() if path else set(META_COLUMNS), []
    for name, of in columns.items():
        if name.lower() in taken or not name or "\0" in name:
            dropped.append(path + name)
        else:
            taken.add(name.lower())
            kept[name] = _usable_type(of, f"{path}{name}.", dropped)
    return kept, dropped


def _usable_type(of: Type, path: str, dropped: list[str]) -> Type:
    if isinstance(of, ArrayType):
        return ArrayType(_usable_type(of.element, path, dropped))
    if not isinstance(of, StructType):
        return of
    fields, more = usable(of.fields, path)
    dropped += more
    return StructType(fields) if fields else Scalar.STRING


def _fields(objects: list[dict[str, Any]], depth: int) -> Columns:
    values: dict[str, list[Any]] = {}
    for each in objects:
        for name, value in each.items():
            values.setdefault(name, []).append(value)
    return {name: _type(each, depth + 1) for name, each in values.items()}


def _type(values: list[Any], depth: int) -> Type:
    """Infers a type. Mixed values get a string column, into which Spark reads any JSON value."""
    values = [value for value in values if value is not None]
    kinds = set(map(type, values))
    if not kinds or depth > limits.INFERRED_DEPTH:
        return Scalar.STRING
    if kinds == {dict}:
        fields = _fields(values, depth)
        return StructType(fields) if 0 < len(fields) <= limits.INFERRED_FIELDS else Scalar.STRING
    if kinds == {list}:
        return ArrayType(_type([item for each in values for item in each], depth + 1))
    if kinds <= {int, Decimal}:
        return _number(values)
    if kinds == {str} and all(_is_time(text, _INSTANT, datetime) for text in values):
        return Scalar.TIMESTAMP
    if kinds == {str} and all(_is_time(text, _DATE, date) for text in values):
        return Scalar.DATE
    return Scalar.BOOLEAN if kinds == {bool} else Scalar.STRING


def _number(values: list[int | Decimal]) -> Type:
    if all(isinstance(value, int) for value in values):
        if all(-(2**63) <= value < 2**63 for value in values):
            return Scalar.BIGINT
        fits = all(abs(value) < 10**MAX_PRECISION for value in values)
        return DecimalType(MAX_PRECISION, 0) if fits else Scalar.STRING
    limit = 10 ** (_FRACTION.precision - _FRACTION.scale)
    scale = max(-int(Decimal(value).as_tuple().exponent) for value in values)
    fits = scale <= _FRACTION.scale and all(-limit < value < limit for value in values)
    return _FRACTION if fits else Scalar.DOUBLE


def _is_time(text: str, pattern: re.Pattern[str], kind: type[date]) -> bool:
    try:
        return bool(pattern.fullmatch(text) and kind.fromisoformat(text))
    except ValueError:
        return False
