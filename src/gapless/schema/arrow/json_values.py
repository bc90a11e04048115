"""Converts one parsed JSON value to a column's type, by the rules of Spark's `from_json`.

Tables were built with those rules, so they must stay. A value that does not fit raises
`ValueError`, and one that would turn into another value raises `Misread`.
"""

import json
import math
import re
from base64 import b64decode
from collections.abc import Callable
from decimal import MAX_EMAX, MIN_EMIN, ROUND_HALF_UP, Context, Decimal
from functools import partial
from typing import Any

from gapless.schema.arrow import times
from gapless.schema.log_schema import MAX_PRECISION
from gapless.schema.types import DecimalType, Scalar

_SPARE_DIGITS = 10
_STRING_CHARACTERS = 20_000_000
_ROUNDING = Context(2 * MAX_PRECISION + 2, ROUND_HALF_UP, MIN_EMIN, MAX_EMAX)
_NUMBER = re.compile(r"[-+]?(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?0*\d{1,9})?")
_CODE = "[A-Za-z0-9+/]"
_BASE64 = re.compile(
    rf"[\0- ]*+((?>(?:{_CODE}{{4}})*){_CODE}{{2}}(?:{_CODE}=|==)|(?>(?:{_CODE}{{4}})+)|\Z)"
)
_ESCAPED = re.compile(r"\\\\|\\u00[01].|[\ud800-\udfff\U00010000-\U0010ffff]")
_NOT_FINITE = {"NaN": math.nan, "-INF": -math.inf, "-Infinity": -math.inf}
_NOT_FINITE |= dict.fromkeys(("+INF", "+Infinity", "Infinity"), math.inf)


class Fraction(str):
    """A number with a point or an exponent, as it is written."""


class Members(list[tuple[str, Any]]):
    """An object's names and values, in which a name may repeat."""


class Misread(Exception):
    """Its argument continues a sentence that begins with the column. `{}` stands for its type."""


def reader(of: Scalar | DecimalType) -> Callable[[Any], Any]:
    """A date is read as days since 1970, and a timestamp as microseconds."""
    return partial(_decimal, of) if isinstance(of, DecimalType) else _READERS[of]


def rounded(number: Decimal, scale: int) -> Decimal:
    return _ROUNDING.quantize(number, Decimal((0, (1,), -scale)))


def _string(value: Any) -> str:
    if type(value) is not str:
        return _as_json(value)
    if len(value) > _STRING_CHARACTERS:
        raise ValueError
    return value if value.isascii() else value.encode(errors="replace").decode()


def _boolean(value: Any) -> bool:
    if type(value) is not bool:
        raise ValueError
    return value


def _bigint(value: Any) -> int:
    if type(value) is not int or not -(2**63) <= value < 2**63:
        raise ValueError
    return value


def _double(value: Any) -> float:
    if type(value) is str and value in _NOT_FINITE:
        return _NOT_FINITE[value]
    if type(value) not in (int, float, Fraction):
        raise ValueError
    return float(str(value))  # as text, an integer that is too large is infinite


def _decimal(of: DecimalType, value: Any) -> Decimal:
    """Digits far beyond the scale are passed over, as a double's last digits would be."""
    text = str(value).replace(",", "") if type(value) in (int, str, Fraction) else ""
    if not _NUMBER.fullmatch(text):
        raise ValueError
    number, limit = Decimal(text), 10 ** (of.precision - of.scale)
    if number.copy_abs() >= limit or (kept := rounded(number, of.scale)).copy_abs() >= limit:
        raise ValueError
    if kept != number:
        scale = min(MAX_PRECISION, of.scale + max(MAX_PRECISION - of.precision, _SPARE_DIGITS))
        finer = rounded(number, scale)
        if finer != kept and finer.copy_abs() < 10 ** (MAX_PRECISION - scale):
            raise Misread("has more digits than its type, {}")
    if type(value) is str and "," in value:
        raise Misread("has a comma in a number. Write it with a decimal point alone")
    return kept


def _date(value: Any) -> int:
    if type(value) is not str:
        raise ValueError
    return times.days(value)


def _timestamp(value: Any) -> int:
    if type(value) is str:
        return times.micros(value)
    if abs(seconds := _bigint(value)) >= 10**12:
        raise Misread(
            "is too large for seconds since 1970. Declare it as bigint, and convert it in the query"
        )
    return seconds * 1_000_000


def _binary(value: Any) -> bytes:
    """Padded base64, with any spaces between its groups of four."""
    if type(value) is not str:
        raise ValueError
    parts, end = [], 0
    while end < len(value):
        if not (found := _BASE64.match(value, end)):
            raise ValueError
        parts.append(b64decode(found[1]))
        end = found.end()
    return b"".join(parts)


def _as_json(value: Any) -> str:
    """Writes a value that is no string for a string column, as Java writes it."""
    match value:
        case Fraction() | float():
            return _as_java(float(value))
        case str():
            return _ESCAPED.sub(_escape, json.dumps(value, ensure_ascii=False))
        case Members():
            return "{" + ",".join([f"{_as_json(k)}:{_as_json(v)}" for k, v in value]) + "}"
        case list():
            return "[" + ",".join([_as_json(item) for item in value]) + "]"
    return json.dumps(value)


def _escape(found: re.Match[str]) -> str:
    if found[0].startswith("\\"):
        return found[0][:2] + found[0][2:].upper()
    units = found[0].encode("utf-16-be", "surrogatepass").hex(" ", 2).upper()
    return "".join(f"\\u{unit}" for unit in units.split())


def _as_java(number: float) -> str:
    if not math.isfinite(number):
        return f'"{json.dumps(number)}"'
    if not number or 1e-3 <= abs(number) < 1e7:
        return repr(number)
    shortest = Decimal(repr(number)).normalize(_ROUNDING)
    text = f"{shortest:E}" if len(shortest.as_tuple().digits) > 1 else f"{number:.1E}"
    digits, exponent = text.split("E")
    return f"{digits}E{int(exponent)}"


_READERS: dict[Scalar, Callable[[Any], Any]] = {
    Scalar.STRING: _string,
    Scalar.BOOLEAN: _boolean,
    Scalar.BIGINT: _bigint,
    Scalar.DOUBLE: _double,
    Scalar.DATE: _date,
    Scalar.TIMESTAMP: _timestamp,
    Scalar.BINARY: _binary,
}
