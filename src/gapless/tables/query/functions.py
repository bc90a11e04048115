"""Functions that give SQLite the decimals and timestamps of PostgreSQL, digit for digit.

A decimal travels through SQLite as text in plain notation, and keeps its scale.
"""

import sqlite3
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from decimal import (
    MAX_PREC,
    ROUND_CEILING,
    ROUND_DOWN,
    ROUND_FLOOR,
    ROUND_HALF_UP,
    Context,
    Decimal,
)
from typing import Any, TypeAlias

Number: TypeAlias = str | int | float

_EXACT = Context(prec=MAX_PREC, rounding=ROUND_HALF_UP)
_UNITS = ("year", "month", "day", "hour", "minute", "second", "microsecond")


def _number(value: Number) -> Decimal:
    try:
        return Decimal(str(value))
    except ArithmeticError:
        raise ValueError(f"{value!r} is not a number") from None


def _text(value: Decimal) -> str:
    return f"{value if value else value.copy_abs():f}"


def _scale(value: Decimal) -> int:
    return max(0, -int(value.as_tuple().exponent))


def _rounding(mode: str) -> Callable[..., str]:
    def rounded(value: Number, places: Number = 0) -> str:
        return _text(_number(value).quantize(Decimal(1).scaleb(-int(places)), mode, _EXACT))

    return rounded


def _nonzero(value: Number) -> Number:
    if not _number(value):
        raise ValueError("division by zero")
    return value


def _divide(dividend: Number, divisor: Number) -> str:
    """Divides to at least 16 significant digits, counted in base 10,000 as PostgreSQL does."""

    def leading(value: Decimal) -> tuple[int, int]:
        weight = value.adjusted() // 4 if value else 0
        return weight, int(value.copy_abs().scaleb(-4 * weight, _EXACT))

    left, right = _number(dividend), _number(_nonzero(divisor))
    (left_weight, left_digit), (right_weight, right_digit) = leading(left), leading(right)
    weight = left_weight - right_weight - (left_digit <= right_digit)
    scale = max(16 - 4 * weight, _scale(left), _scale(right))
    one_digit_more = _EXACT.divide_int(left.scaleb(scale + 1, _EXACT), right)
    return _rounding(ROUND_HALF_UP)(str(one_digit_more.scaleb(-scale - 1, _EXACT)), scale)


def _bigint(value: Number) -> Number:
    """Raises on integer overflow, which SQLite would turn into floating point."""
    if isinstance(value, float):
        raise ValueError("bigint out of range")
    return value


def _instant(text: str) -> datetime:
    parsed = datetime.fromisoformat(text)
    return parsed.astimezone(UTC).replace(tzinfo=None) if parsed.tzinfo else parsed


def _date_trunc(unit: str, text: str) -> str:
    at = _instant(text)
    if unit == "week":
        unit, at = "day", at - timedelta(at.weekday())
    if unit == "quarter":
        unit, at = "month", at.replace(month=at.month - (at.month - 1) % 3, day=1)
    if unit not in _UNITS:
        raise ValueError(f"date_trunc has no unit {unit!r}")
    finer = _UNITS[_UNITS.index(unit) + 1 :]
    start: dict[str, Any] = {name: int(name in ("month", "day")) for name in finer}
    return at.replace(**start).isoformat(" ", "microseconds")


def _extract(unit: str, text: str) -> str:
    at = _instant(text)
    parts = {name: getattr(at, name) for name in _UNITS[:5]} | {
        "second": f"{at.second}.{at.microsecond:06}",
        "quarter": (at.month + 2) // 3,
        "week": at.isocalendar().week,
        "dow": at.isoweekday() % 7,
        "isodow": at.isoweekday(),
    }
    if unit not in parts:
        raise ValueError(f"extract has no unit {unit!r}")
    return str(parts[unit])


class _Sum:
    def __init__(self) -> None:
        self.total, self.count = Decimal(0), 0

    def step(self, value: Number | None) -> None:
        if value is not None:
            self.total, self.count = _EXACT.add(self.total, _number(value)), self.count + 1

    def inverse(self, value: Number | None) -> None:
        if value is not None:
            self.total, self.count = _EXACT.subtract(self.total, _number(value)), self.count - 1

    def value(self) -> str | None:
        return _text(self.total) if self.count else None

    def finalize(self) -> str | None:
        return self.value()

    @classmethod
    def of_list(cls, values: str) -> str | None:
        aggregate = cls()
        for value in values.split(","):
            aggregate.step(value)
        return aggregate.value()


class _Average(_Sum):
    def value(self) -> str | None:
        return _divide(_text(self.total), self.count) if self.count else None


_SCALARS: dict[str, Callable[..., Number | None]] = {
    "decimal": lambda a: _text(_number(a)),
    "add": lambda a, b: _text(_EXACT.add(_number(a), _number(b))),
    "sub": lambda a, b: _text(_EXACT.subtract(_number(a), _number(b))),
    "mul": lambda a, b: _text(_EXACT.multiply(_number(a), _number(b))),
    "mod": lambda a, b: _text(_EXACT.remainder(_number(a), _number(_nonzero(b)))),
    "div": _divide,
    "neg": lambda a: _text(_number(a).copy_negate()),
    "abs": lambda a: _text(_number(a).copy_abs()),
    "sign": lambda a: str(_number(a).compare(0)),
    "round": _rounding(ROUND_HALF_UP),
    "trunc": _rounding(ROUND_DOWN),
    "floor": _rounding(ROUND_FLOOR),
    "ceil": _rounding(ROUND_CEILING),
    "sum_of_list": _Sum.of_list,
    "avg_of_list": _Average.of_list,
    "bigint": _bigint,
    "divisor": _nonzero,
    "timestamp": lambda a: _instant(a).isoformat(" ", "microseconds"),
    "date_trunc": _date_trunc,
    "extract": _extract,
}


def register(connection: sqlite3.Connection) -> list[str]:
    """Adds the `gapless_` functions. SQLite drops their errors' texts, so the list gets them."""
    failures: list[str] = []

    def strict(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: object) -> Any:
            try:
                return None if None in arguments else function(*arguments)
            except (ValueError, TypeError) as error:
                failures.append(str(error))
                raise

        return call

    for name, function in _SCALARS.items():
        connection.create_function(f"gapless_{name}", -1, strict(function), deterministic=True)
    aggregates: dict[str, Any] = {"sum": _Sum, "avg": _Average}
    for name, aggregate in aggregates.items():
        connection.create_window_function(f"gapless_{name}", 1, aggregate)
    return failures
