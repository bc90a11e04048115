"""Converts a table's values for a payload. Each arrives in its own type or as the database's text.

Spark and the poller must give one row the same bytes, or every row would seem to have changed.
"""

import json
import math
import re
from collections.abc import Callable
from datetime import UTC, date, datetime, tzinfo
from decimal import ROUND_HALF_UP, Context, Decimal
from functools import partial
from typing import Any, TypeAlias

import msgspec

from gapless.connectors.importer import numbers
from gapless.schema.types import ArrayType, DecimalType, Scalar, StructType, Type

Converter: TypeAlias = Callable[[Any], Any]
"""Raises `ValueError` or `ArithmeticError` for a value that is not of its type."""

MAX_SCALE = 18
"""The most decimal places that a column gets unless the table or the user asks for more."""

_HALF_UP = Context(prec=100, rounding=ROUND_HALF_UP)  # as PostgreSQL's round()
_NO_DATE = re.compile(r"-?infinity|(0000-\d\d-\d\d|\d{4}-00-\d\d|\d{4}-\d\d-00)( .*)?")
_TRUTHS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}


def converter(of: Type, zone: tzinfo, *, rounds: bool = False) -> Converter:
    """Builds the converter for a type. `zone` applies to times that have none.

    With `rounds`, a decimal may lose the places beyond both its scale and `MAX_SCALE`.
    """
    match of:
        case StructType():
            fields = {name: converter(field, zone) for name, field in of.fields.items()}
            return partial(_struct, fields)
        case ArrayType():
            return partial(_array, converter(of.element, zone, rounds=rounds))
        case DecimalType():
            return partial(_rounded if rounds else _decimal, of)
        case Scalar.TIMESTAMP:
            return partial(_instant, zone)
    return _SCALARS[of]


def text(value: Any) -> str:
    """Converts a payload's value to text."""
    return value if isinstance(value, str) else msgspec.json.encode(value).decode().strip('"')


def _struct(fields: dict[str, Converter], value: Any) -> dict[str, Any]:
    return {name: f(value[name]) for name, f in fields.items() if value.get(name) is not None}


def _array(element: Converter, value: Any) -> list[Any]:
    items = json.loads(value) if isinstance(value, str) else value
    if not isinstance(items, list):
        raise ValueError(value)
    return [None if item is None else element(item) for item in items]


def _decimal(of: DecimalType, value: Any) -> msgspec.Raw:
    if not (number := Decimal(value)).is_finite():
        raise ValueError(value)
    return numbers.exact(number, of)


def _rounded(of: DecimalType, value: Any) -> msgspec.Raw:
    step = Decimal(1).scaleb(-max(of.scale, MAX_SCALE))
    return _decimal(of, Decimal(value).quantize(step, context=_HALF_UP))


def _bigint(value: Any) -> int:
    if type(value) is str and len(value) < 19 and value.removeprefix("-").isdecimal():
        return int(value)
    number = Decimal(value)
    if number != (whole := int(number)) or whole not in numbers.BIGINT:
        raise ValueError(value)
    return whole


def _double(value: Any) -> float | str:
    number = float(value)
    return number if math.isfinite(number) else numbers.NOT_FINITE[str(number)]


def _boolean(value: Any) -> bool:
    if (truth := _TRUTHS.get(str(value).lower())) is None:
        raise ValueError(value)
    return truth


def _binary(value: Any) -> bytes:
    return bytes.fromhex(value.removeprefix("\\x")) if isinstance(value, str) else bytes(value)


def _date(value: Any) -> date | None:
    if isinstance(value, str):
        return None if _NO_DATE.fullmatch(value) else date.fromisoformat(value)
    return date(value.year, value.month, value.day)


def _instant(zone: tzinfo, value: Any) -> datetime | None:
    """Converts a time to UTC. In an hour that the zone repeats, it takes the first occurrence."""
    if isinstance(value, datetime):  # a plain one: pandas has a subclass with nanoseconds
        moment = datetime.combine(value.date(), value.timetz())
    elif _NO_DATE.fullmatch(str(value)):
        return None
    else:
        moment = datetime.fromisoformat(str(value))
    return moment.replace(tzinfo=moment.tzinfo or zone).astimezone(UTC)


_SCALARS: dict[Type, Converter] = {
    Scalar.STRING: text,
    Scalar.BOOLEAN: _boolean,
    Scalar.BIGINT: _bigint,
    Scalar.DOUBLE: _double,
    Scalar.DATE: _date,
    Scalar.BINARY: _binary,
}
