"""Spark SQL for a text that sorts as a row does, so that the database can find the first rows.

A row that comes earlier never has a greater text. Rows may share a text, where it is truncated or
meets a type that it cannot spell. Those are fetched together, and Spark then orders them.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from pyspark.sql import types as t

from gapless.tables.operators.encoding import fields_of, is_collated

_LENGTH = 240
_REVERSED = "'-0123456789ABCDEF', 'GFEDCBA9876543210'"
_AS_INTEGER: dict[type[t.DataType], str] = {
    **dict.fromkeys((t.BooleanType, t.ByteType, t.ShortType, t.IntegerType, t.LongType), "{}"),
    **dict.fromkeys((t.TimestampType, t.TimestampNTZType), "unix_micros(timestamp({}))"),
    t.DateType: "unix_date({})",
}


@dataclass(frozen=True)
class SortColumn:
    index: int
    type: t.DataType
    is_descending: bool = False
    nulls_first: bool = True

    def __str__(self) -> str:
        direction = "DESC" if self.is_descending else "ASC"
        return f"c{self.index} {direction} NULLS {'FIRST' if self.nulls_first else 'LAST'}"


def sort_key(order: Sequence[SortColumn]) -> str:
    parts = []
    for column in order:
        body, is_whole = _spelled(value := f"c{column.index}", column.type)
        body = f"translate({body}, {_REVERSED})" if column.is_descending else body
        parts.append(_or_null(value, body, column.nulls_first))
        if not is_whole:
            break
    return f"left(concat({', '.join(parts)}), {_LENGTH})" if parts else "''"


def _or_null(value: str, body: str, nulls_first: bool = True) -> str:
    return f"IF({value} IS NULL, '{0 if nulls_first else 2}', concat('1', {body}))"


def _spelled(value: str, kind: t.DataType) -> tuple[str, bool]:
    """The text for a value that is not null, and whether other values' texts always differ."""
    if integer := _AS_INTEGER.get(type(kind)):
        return f"lpad(hex(bigint({integer.format(value)}) ^ shiftleft(1L, 63)), 16, '0')", True
    if isinstance(kind, t.DecimalType):
        digits = f"lpad(translate(string(abs({value})), '.', ''), {kind.precision + 1}, '0')"
        return _signed(value, digits), True
    if isinstance(kind, t.DoubleType | t.FloatType):
        printed = f"format_string('%.17e', abs(double({value})))"
        exponent = f"lpad(string(int(substring({printed}, 21)) + 500), 3, '0')"
        digits = f"concat({exponent}, translate(left({printed}, 19), '.', ''))"
        edges = f"WHEN isnan({value}) THEN '5' WHEN {value} = double('Infinity') THEN '4'"
        edges += f" WHEN {value} = double('-Infinity') THEN '0'"
        return f"CASE {edges} ELSE {_signed(value, digits)} END", True
    if isinstance(kind, t.StringType | t.BinaryType) and not is_collated(kind):
        return f"concat(hex(substring(binary({value}), 1, {_LENGTH // 2})), '-')", True
    parts, is_whole = ["''"], isinstance(kind, t.StructType)
    for name, member in fields_of(value, kind) if isinstance(kind, t.StructType) else ():
        body, is_whole = _spelled(name, member)
        parts.append(_or_null(name, body))
        if not is_whole:
            break
    return f"concat({', '.join(parts)})", is_whole


def _signed(value: str, digits: str) -> str:
    negative = f"concat('1', translate({digits}, '0123456789', '9876543210'))"
    return f"IF({value} < 0, {negative}, IF({value} = 0, '2', concat('3', {digits})))"
