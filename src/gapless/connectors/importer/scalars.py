"""Converts a value to its column's scalar type. A `ValueError`'s text follows the quoted value."""

import math
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

import msgspec

from gapless.connectors.importer import numbers, times
from gapless.connectors.importer.shapes import BOOLEANS
from gapless.schema.types import DecimalType, Type

FIX = "Correct it, or see --null and --column"


def to_boolean(value: Any) -> bool:
    spellings = BOOLEANS | {"1": True, "0": False, "yes": True, "no": False, "t": True, "f": False}
    if (truth := spellings.get(str(value).lower())) is None:
        raise ValueError(f"is not true or false. {FIX}")
    return truth


def to_binary(value: Any) -> bytes:
    try:
        return msgspec.convert(value, bytes)
    except msgspec.ValidationError:
        raise ValueError(f"is not base64. {FIX}") from None


def to_number(value: Any, mark: str) -> Decimal | None:
    if isinstance(value, str):
        return numbers.parse(value, mark)
    if type(value) in (int, Decimal) or (type(value) is float and math.isfinite(value)):
        return Decimal(str(value))
    return None


def to_exact(of: Type, mark: str, value: Any) -> msgspec.Raw:
    is_usual = type(value) in (int, Decimal) or (mark == "." and type(value) is str)
    if is_usual and (plain := numbers.plain(str(value))):
        room = (of.precision - of.scale, of.scale) if isinstance(of, DecimalType) else (18, 0)
        if plain[1] <= room[0] and plain[2] <= room[1]:
            return msgspec.Raw(plain[0])
    if (number := to_number(value, mark)) is None:
        if numbers.not_finite(value):
            raise ValueError(f"does not fit {of}: only a double can hold it. {FIX}")
        raise ValueError(f"is not a number with the decimal mark {mark!r}. {FIX}")
    return numbers.exact(number, of)


def to_double(mark: str, value: Any) -> float | str:
    if spelled := numbers.not_finite(value):
        return spelled
    if (number := to_number(value, mark)) is None or math.isinf(float(number)):
        raise ValueError(f"is not a number that a double can hold. {FIX}")
    return float(number)


def to_moment(value: Any, order: str, format: str | None) -> date | None:
    if isinstance(value, datetime):  # a plain one: pandas has a subclass with nanoseconds
        return datetime.combine(value.date(), value.timetz())
    return value if isinstance(value, date) else times.parse(str(value), order, format)


def to_date(order: str, format: str | None, value: Any) -> date:
    moment = to_moment(value, order, format)
    if isinstance(moment, datetime) and moment.time() == time():
        return moment.date()
    if moment is None or isinstance(moment, datetime):
        raise ValueError(f"is not a plain date. {FIX}, or give a --date-format")
    return moment
