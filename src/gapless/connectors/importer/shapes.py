"""Classifies a value by the types it could have. A column has few such shapes, however long."""

import re
from collections.abc import Callable, Mapping
from datetime import date, datetime
from decimal import Decimal
from enum import StrEnum
from functools import lru_cache, partial
from typing import NamedTuple, TypeVar

from gapless.connectors.importer import numbers, times
from gapless.connectors.importer.options import ImportOptions
from gapless.schema.types import DecimalType, Scalar, Type

_Value = TypeVar("_Value")


class ShapeKind(StrEnum):
    """A kind of value. Its text is what a message calls a column of them."""

    BOOLEAN = "true or false"
    NUMBER = "numbers"
    TIME = "dates"
    BINARY = "bytes"
    OBJECT = "objects"
    ARRAY = "arrays"
    TEXT = "text"
    CODE = "codes"
    """Digits that name something, and so show that a column of integers is not for arithmetic."""
    QUANTITY = "numbers in quotes, or with units"
    GAP = "words for a missing value"
    BLANK = "spaces"
    NULL = "nulls"


class ValueShape(NamedTuple):
    kind: ShapeKind
    readings: tuple[tuple[str, Type], ...] = ()
    """The narrowest type under each style, a decimal mark or a date order, that can read it."""
    disputed: bool = False
    """Whether its value depends on the style."""
    padded: bool = False
    zeros: int = 0
    """How many digits of a number's scale are trailing zeros."""
    is_code_like: bool = False
    """Whether it is a number such as 12E3, which is as likely to be a code."""
    is_not_finite: bool = False
    """Whether it is a spelling of NaN or of an infinity."""


BOOLEANS = {"true": True, "false": False}
_GAP = re.compile(
    r"[-?.\u2013\u2014]+|n/?a|nan|nat|null|none|nil|\\n|#[a-z/0]+[!?]?|[-+]?inf(inity)?"
)
_ZERO_PADDED_OR_PHONE = re.compile(r"-?0\d+([.,]\d+)?|\+\d{7,}|\d{39,}")
_BARE_EXPONENT = re.compile(r"\d+[eE]\d+")
_CODE = re.compile(r"(?=.*\d)(?=.*([^\W\d]|\d[-/]\d))[\w/.:-]+")
_QUANTITY = re.compile(r"[-(]?[$€£¥] ?-?[\d.,]+\)?|\([\d.,]+\)|-?[\d.,]+( ?[-%$€£]| [^\W\d]{1,3})?")
_LONGEST_SPELLING = 200
_SHORT_NUMBER = re.compile(r"[-+]?[0-9.,]{1,18}")
_WORD = re.compile(r"[A-Za-z]++(?![.,]? )")  # starts no number, and no date as a month's name does
_ONES = str.maketrans("23456789", "1" * 8)
_BYTE_ONES = bytes.maketrans(b"23456789", b"1" * 8)


def classifier(options: ImportOptions, *, all_text: bool) -> Callable[[object], ValueShape]:
    """Builds the classifier. `all_text` is for files that cannot mark numbers and booleans."""
    marks = (options.decimal,) if options.decimal else numbers.MARKS
    orders = (options.date_order,) if options.date_order else times.ORDERS

    # Which digits are zeros decides the shape of a short number; what the others are does not.
    of_outline = lru_cache(maxsize=4096)(partial(_number_shape, marks=marks))
    timestamp = ValueShape(ShapeKind.TIME, _everywhere(orders, Scalar.TIMESTAMP))

    @lru_cache(maxsize=4096)
    def of_number(text: str) -> ValueShape:
        readings = _everywhere(marks, _number_type(Decimal(text)))
        return ValueShape(ShapeKind.NUMBER, readings, zeros=_zeros(Decimal(text)))

    def plain(text: str, raw: str) -> ValueShape:
        is_padded, is_not_finite = text != raw and not options.trim, bool(numbers.not_finite(text))
        return ValueShape(_text_kind(text), padded=is_padded, is_not_finite=is_not_finite)

    @lru_cache(maxsize=65_536)
    def of_text(raw: str) -> ValueShape:
        text = raw.strip()
        if raw in options.nulls or text in options.nulls:
            return ValueShape(ShapeKind.NULL)
        if all_text and text.lower() in BOOLEANS:
            return ValueShape(ShapeKind.BOOLEAN)
        if all_text and _SHORT_NUMBER.fullmatch(text) and (shape := of_outline(_outline(text))):
            return shape
        if not options.date_format and _WORD.match(text):
            return plain(text, raw)
        if not options.date_format and times.iso(text):
            return timestamp
        if all_text and (shape := _number_shape(text, marks)):
            return shape
        moments = {order: times.parse(text, order, options.date_format) for order in orders}
        if shape := _shape(ShapeKind.TIME, moments, _time_type):
            if len(orders) > 1 and times.has_short_year(text):
                return ValueShape(ShapeKind.TIME, _everywhere(orders, shape.readings[0][1]), True)
            return shape
        return plain(text, raw)

    def of_value(value: object) -> ValueShape:
        match value:
            case str() if len(value) <= _LONGEST_SPELLING:
                return of_text(value)
            case bool():
                return ValueShape(ShapeKind.BOOLEAN)
            case int() | Decimal():
                return of_number(_outline(str(Decimal(value))))
            case float():
                return ValueShape(ShapeKind.NUMBER, _everywhere(marks, Scalar.DOUBLE))
            case date():
                return ValueShape(ShapeKind.TIME, _everywhere(orders, _time_type(value)))
            case bytes():
                return ValueShape(ShapeKind.BINARY)
            case dict() | tuple():
                return ValueShape(ShapeKind.OBJECT)
            case list():
                return ValueShape(ShapeKind.ARRAY)
        return ValueShape(ShapeKind.TEXT)

    return of_value


def outliner(options: ImportOptions) -> Callable[[list[str]], list[str]]:
    """Builds a function that replaces a column's texts by fewer distinct ones of the same shapes.

    For short numbers and for words such as `order-17`, it is enough to know where the zeros are.
    """
    marks = (options.decimal,) if options.decimal else numbers.MARKS
    nulls = {null.translate(_ONES) for null in options.nulls}

    @lru_cache(maxsize=4096)
    def is_enough(outline: str) -> bool:
        text = outline.strip()
        if outline in nulls or text in nulls:
            return False
        if _SHORT_NUMBER.fullmatch(text):
            return _number_shape(text, marks) is not None
        return not text or (not options.date_format and bool(_WORD.match(text)))

    def outlines(texts: list[str]) -> list[str]:
        joined = "\0".join(texts).encode(errors="surrogatepass")
        found = joined.translate(_BYTE_ONES).decode(errors="surrogatepass").split("\0")
        distinct = set(found)
        if len(found) != len(texts) or len(distinct) > len(texts) // 2:
            return texts
        enough = {each for each in distinct if len(each) <= _LONGEST_SPELLING and is_enough(each)}
        if enough == distinct:
            return found
        return [each if each in enough else text for each, text in zip(found, texts, strict=True)]

    return outlines


def _outline(number: str) -> str:
    return number.translate(_ONES) if _SHORT_NUMBER.fullmatch(number) else number


def _number_shape(text: str, marks: tuple[str, ...]) -> ValueShape | None:
    values = {mark: numbers.parse(text, mark) for mark in marks}
    if not (shape := _shape(ShapeKind.NUMBER, values, _number_type)):
        return None
    if _ZERO_PADDED_OR_PHONE.fullmatch(text):
        return shape._replace(kind=ShapeKind.CODE)
    if len(marks) > 1 and text.count(".") > 1 and "," not in text:
        return None  # 192.168.100.200 is no evidence of a decimal comma
    zeros = max(_zeros(n) for n in values.values() if n is not None)
    return shape._replace(zeros=zeros, is_code_like=bool(_BARE_EXPONENT.fullmatch(text)))


def _zeros(number: Decimal) -> int:
    return numbers.size(number)[1] - numbers.size(numbers.trimmed(number))[1]


def _shape(
    kind: ShapeKind, values: Mapping[str, _Value | None], type_of: Callable[[_Value], Type]
) -> ValueShape | None:
    read = {style: value for style, value in values.items() if value is not None}
    readings = tuple((style, type_of(value)) for style, value in read.items())
    return ValueShape(kind, readings, len(set(read.values())) > 1) if read else None


def _everywhere(styles: tuple[str, ...], of: Type) -> tuple[tuple[str, Type], ...]:
    return tuple((style, of) for style in styles)


def _number_type(number: Decimal) -> Type:
    before, after = (min(digits, 99) for digits in numbers.size(number))
    if (before, after) == (19, 0) and int(number) in numbers.BIGINT:
        return Scalar.BIGINT  # shorter integers keep their length, in case fractions join them
    return DecimalType(before + after, after)


def _time_type(moment: date) -> Type:
    return Scalar.TIMESTAMP if isinstance(moment, datetime) else Scalar.DATE


def _text_kind(text: str) -> ShapeKind:
    if not text:
        return ShapeKind.BLANK
    if _GAP.fullmatch(text.lower()):
        return ShapeKind.GAP
    if _QUANTITY.fullmatch(text):
        return ShapeKind.QUANTITY
    return ShapeKind.CODE if _CODE.fullmatch(text) else ShapeKind.TEXT
