"""Parses numbers as people write them, without rounding."""

import re
from decimal import Decimal

import msgspec

from gapless.schema.types import DecimalType, Type

MARKS = (".", ",")
BIGINT = range(-(2**63), 2**63)
NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}  # as Spark reads them


def _pattern(mark: str, other: str) -> re.Pattern[str]:
    # A plain space groups digits only before a fraction: without one it may be a phone number.
    grouped = (
        rf"[1-9]\d{{0,2}}(?:(?:[{other}'\u2019\u00a0\u202f]\d{{3}})+|(?: \d{{3}})+(?=[{mark}]))"
        rf"|[1-9]\d?(?:[{other}]\d\d)+[{other}]\d{{3}}(?=[{mark}])"  # lakh and crore
    )
    return re.compile(
        rf"(?P<sign>[-+\u2212]?)(?=[{mark}]?\d)(?P<whole>{grouped}|\d*)"
        rf"(?:[{mark}](?P<fraction>\d+))?(?P<exponent>[eE][-+]?\d{{1,3}})?",
        re.ASCII,
    )


_PLAIN = re.compile(r"(?!-0(?:\.0+)?\Z)(-?)(0|[1-9]\d*)(?:\.(\d+))?", re.ASCII)
_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}


def parse(text: str, mark: str) -> Decimal | None:
    """Returns the number that the text spells with this decimal mark, if any."""
    if not (match := _PATTERNS[mark].fullmatch(text)):
        return None
    sign = "" if match["sign"] in "+" else "-"
    whole = "".join(filter(str.isdigit, match["whole"]))
    return Decimal(f"{sign}{whole}.{match['fraction'] or ''}{match['exponent'] or ''}")


def not_finite(value: object) -> str | None:
    """Returns Spark's spelling, if the value is NaN or an infinity."""
    return NOT_FINITE.get(str(value).lower().removeprefix("+").removesuffix("inity"))


def plain(text: str) -> tuple[str, int, int] | None:
    """Returns the `trimmed` text and its `size`, as a fast path for numbers such as -12.50."""
    if not (match := _PLAIN.fullmatch(text)):
        return None
    sign, whole, fraction = match.groups("")
    fraction = fraction.rstrip("0")
    before = 0 if whole == "0" else len(whole)
    return f"{sign}{whole}.{fraction}" if fraction else sign + whole, before, len(fraction)


def exact(number: Decimal, of: Type) -> msgspec.Raw:
    """Encodes a number as JSON. Raises `ValueError` unless the decimal or bigint type holds it."""
    before, after = size(number := trimmed(number))
    if isinstance(of, DecimalType):
        fits = before <= of.precision - of.scale and after <= of.scale
    else:
        fits = not after and before <= 19 and int(number) in BIGINT
    if not fits:
        raise ValueError(f"does not fit {of}. Give the column a wider type with --column")
    return msgspec.Raw(f"{number:f}")


def size(number: Decimal) -> tuple[int, int]:
    """Counts a number's digits before and after the point, as it was written."""
    before = max(number.adjusted() + 1, 0) if number else 0
    return before, max(-int(number.as_tuple().exponent), 0)


def trimmed(number: Decimal) -> Decimal:
    """Removes trailing zeros. `Decimal.normalize` would round to the context's 28 digits."""
    sign, digits, exponent = number.as_tuple()
    kept = len(bytes(digits).rstrip(b"\0"))
    return Decimal((sign, digits[:kept], int(exponent) + len(digits) - kept) if kept else 0)
