"""Infers the columns that hold a sample of a topic's values."""

import re
from collections.abc import Iterable, Iterator, Sized
from datetime import date, datetime
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal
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
FRACTION = DecimalType(25, 6)
_EXACT = Context(MAX_PREC, Emin=MIN_EMIN, Emax=MAX_EMAX)
_QUOTED = re.compile(r"-?\d{1,99}(\.\d{1,99})?", re.ASCII)
_DATE = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII)
_INSTANT = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,9})?(Z|[-+]\d\d:\d\d)", re.ASCII)


def of_json(objects: Iterable[dict[str, Any]]) -> Columns:
    """Infers columns from JSON objects, whose fractions must have been parsed as `Decimal`."""
    return _fields(list(objects), 0)


def extended(of: Type, found: Type | None, values: list[Any]) -> Type:
    """Returns a saved type with the fields that it lacks of `found`, and room for these numbers.

    Every value that fits it reads the same under the result.
    """
    if isinstance(of, StructType):
        fields = found.fields if isinstance(found, StructType) else {}
        objects, known = [v for v in values if isinstance(v, dict)], set(map(str.lower, of.fields))
        kept = {
            name: extended(each, fields.get(name), [value.get(name) for value in objects])
            for name, each in of.fields.items()
        }
        return StructType(kept | {n: each for n, each in fields.items() if n.lower() not in known})
    if isinstance(of, ArrayType):
        items = [item for value in values if isinstance(value, list) for item in value]
        element = found.element if isinstance(found, ArrayType) else None
        return ArrayType(extended(of.element, element, items))
    numbers = [value for value in values if type(value) in (int, Decimal)]
    if of == Scalar.BIGINT:
        is_whole = _with_room_for(of, numbers) == DecimalType(19, 0)
        if is_whole and all(-(2**63) <= number < 2**63 for number in numbers):
            return of
        return _with_room_for(FRACTION, numbers) or _with_room_for(of, numbers) or of
    if not isinstance(of, DecimalType):
        return of
    numbers += [Decimal(v) for v in values if type(v) is str and _QUOTED.fullmatch(v)]
    return _with_room_for(of, numbers) or of


def inexact(columns: Columns, objects: list[Any], path: str = "") -> Iterator[str]:
    """Yields the double columns that would round some of these values."""
    for name, of in columns.items():
        values = [each.get(name) for each in objects if isinstance(each, dict)]
        while isinstance(of, ArrayType):
            of, values = of.element, [i for v in values if isinstance(v, list) for i in v]
        if isinstance(of, StructType):
            yield from inexact(of.fields, values, f"{path}{name}.")
        elif of == Scalar.DOUBLE and not all(
            _is_double(v) for v in values if type(v) in (int, Decimal)
        ):
            yield path + name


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
    exact = _with_room_for(FRACTION, values) or _with_room_for(DecimalType(1, 0), values)
    if exact == FRACTION or (exact and not all(map(_is_double, values))):
        return exact
    return Scalar.DOUBLE


def _with_room_for(of: Type, values: Iterable[int | Decimal]) -> DecimalType | None:
    """Returns the decimal that holds this exact type and these numbers, if there is one."""
    before, after = (of.precision - of.scale, of.scale) if isinstance(of, DecimalType) else (19, 0)
    numbers = [Decimal(value) for value in values if value]
    most = max((number.adjusted() + 1 for number in numbers), default=0)
    after = max([after, *(-int(_EXACT.normalize(n).as_tuple().exponent) for n in numbers)])
    return _decimal(max(before, most), after)


def _decimal(before: int, after: int) -> DecimalType | None:
    return DecimalType(before + after, after) if before + after <= MAX_PRECISION else None


def _is_double(value: Any) -> bool:
    """Whether a double would show every digit of it."""
    return Decimal(repr(float(Decimal(value)))) == Decimal(value)


def _is_time(text: str, pattern: re.Pattern[str], kind: type[date]) -> bool:
    try:
        return bool(pattern.fullmatch(text) and kind.fromisoformat(text))
    except ValueError:
        return False
