"""Decodes a batch of JSON payloads with `pyarrow.json`, where that gives what `json_record` would.

1. Payloads that Arrow might read in another way are set aside.
2. The others are joined, checked and parsed at once. If that fails, they are tried in pieces.
3. `json_record` reads what was set aside and the pieces that were refused, and names the problems.

Joined payloads lose their borders, and yet each gives exactly one row. Every one begins with `{`
and ends with `}`, and a newline follows it. No string can hold a newline, and within a document
`}` is never followed by `{`. So each payload holds at least one whole document, and if there are
as many rows as payloads, none holds two.
"""

from collections.abc import Iterator
from functools import cached_property

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from gapless.schema import types
from gapless.schema.arrow import json_record, json_values
from gapless.schema.arrow.columns import Rows, arrow_type, flags, in_order, lists, with_problem
from gapless.schema.types import ArrayType, Columns, DecimalType, Scalar, StructType, Type

_PIECE_ROWS = 200
_WIDEST_DECIMAL = 76
_STARTS, _ENDS = r"[:,\[]\s*", r"[\s,\]}]"
_DOUBTFUL_DOUBLE = rf"{_STARTS}-0{_ENDS}"  # an integer has no negative zero
# Arrow's decimals wrap around when many digits or an exponent make them overflow.
_DOUBTFUL_DECIMAL = (
    rf'{_STARTS}"?[-+]?([\d.]{{39}}[\d.]*|[\d.]+[eE][-+]*(\d+|0[xX]\w+)?)"?{_ENDS}'
    r"|\\u00(3\d|[46]5|[57]8|2[bdeBDE])"
)
_DAY = r"[1-9]\d{3}-\d\d-\d\d"
_TIME = rf"{_DAY}[T ]([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{{1,6}})?"
_USUAL_SPELLINGS = {
    Scalar.DATE: {_DAY: pa.date32()},
    Scalar.TIMESTAMP: {
        rf"{_TIME}(Z|[-+](0\d|1[0-7]):[0-5]\d)": pa.timestamp("us", "UTC"),
        _TIME: pa.timestamp("us"),
    },
    Scalar.BINARY: {},
}
"""The types that Arrow reads as text, with the spellings that it can then convert."""


class _AnyObject(msgspec.Struct, gc=False):
    pass


_SYNTAX = msgspec.json.Decoder(_AnyObject)
"""Arrow accepts some text that is not JSON, above all in the fields that it passes over."""


class JsonBatch:
    """Decodes payloads to structs of these columns and `PROBLEM`. A bad one has only the latter."""

    def __init__(self, columns: Columns) -> None:
        self._row, self._type = StructType(columns), arrow_type(with_problem(columns))
        leaves = list(types.walk(self._row))
        has_decimal = any(isinstance(each, DecimalType) for each in leaves)
        doubts = [_DOUBTFUL_DOUBLE] * (Scalar.DOUBLE in leaves)
        self._doubtful = "|".join([*doubts, *[_DOUBTFUL_DECIMAL] * has_decimal])

    def __reduce__(self) -> tuple[type, tuple[Columns]]:
        return JsonBatch, (self._row.fields,)

    def __call__(self, payloads: pa.BinaryArray) -> pa.StructArray:
        payloads = payloads.cast(pa.binary())  # Spark can be set to send large_binary
        unread, parts = np.ones(len(payloads), bool), []
        for rows, values in self._parsed(payloads, np.flatnonzero(self._is_plain(payloads))):
            unread[rows] = False
            parts.append((rows, values))
        if len(rest := np.flatnonzero(unread)) or not parts:
            read = [self._record(each) for each in payloads.take(rest).to_pylist()]
            parts.append((rest, pa.array(read, self._type)))
        return in_order(parts)

    @cached_property
    def _record(self) -> json_record.JsonRecord:
        return json_record.JsonRecord(self._row)

    @cached_property
    def _options(self) -> pyarrow.json.ParseOptions:
        schema = pa.schema(arrow_type(self._row, _parsed_as))
        return pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore")

    def _is_plain(self, payloads: pa.BinaryArray) -> Rows:
        offsets, data = _buffers(payloads)
        sizes = np.diff(offsets)
        if not len(data):
            return np.zeros(len(payloads), bool)
        first, last = data.take(offsets[:-1], mode="clip"), data.take(offsets[1:] - 1, mode="clip")
        is_plain: Rows = (sizes > 1) & (first == ord("{")) & (last == ord("}"))
        if not is_plain.all():
            is_plain |= flags(pc.match_substring_regex(payloads, r"(?s)^\s*\{.*\}\s*$"))
        if self._doubtful and pc.match_substring_regex(_as_one(data), self._doubtful)[0].as_py():
            is_plain &= ~flags(pc.match_substring_regex(payloads, self._doubtful))
        if len(long := np.flatnonzero(sizes > json_record.NUMBER_DIGITS)):
            is_plain[long] &= _is_within_limits(payloads.take(long))
        return is_plain

    def _parsed(self, payloads: pa.BinaryArray, rows: Rows) -> Iterator[tuple[Rows, pa.Array]]:
        try:
            if len(rows):
                yield (
                    rows,
                    self._parse(payloads if len(rows) == len(payloads) else payloads.take(rows)),
                )
        except (ValueError, RecursionError):
            for start in range(0, len(rows), _PIECE_ROWS) if len(rows) > _PIECE_ROWS else ():
                yield from self._parsed(payloads, rows[start : start + _PIECE_ROWS])

    def _parse(self, payloads: pa.BinaryArray) -> pa.StructArray:
        """Raises `ValueError` unless every payload is sound."""
        payloads.cast(pa.string())  # which checks that they are UTF-8
        _, lines = _buffers(pc.binary_join_element_wise(payloads, b"", b"\n"))
        _SYNTAX.decode_lines(lines.data)
        one_block = pyarrow.json.ReadOptions(use_threads=False, block_size=len(lines))
        table = pyarrow.json.read_json(
            pa.BufferReader(pa.py_buffer(lines)), one_block, self._options
        )
        if table.num_rows != len(payloads):
            raise ValueError("A payload holds several documents.")
        table.validate(full=True)  # an escape may have made half a surrogate pair
        values = [_converted(table[n].combine_chunks(), of) for n, of in self._row.fields.items()]
        problems = pa.nulls(len(payloads), pa.string())
        return pa.StructArray.from_arrays([*values, problems], fields=list(self._type))


def _parsed_as(of: Type) -> pa.DataType | None:
    if isinstance(of, DecimalType):
        return pa.decimal256(_WIDEST_DECIMAL, of.scale)
    return pa.string() if of in _USUAL_SPELLINGS else None


def _converted(array: pa.Array, of: Type) -> pa.Array:
    match of:
        case ArrayType(element):
            return lists(array, _converted(array.flatten(), element), array.is_null())
        case StructType(fields):
            children = list(map(_converted, array.flatten(), fields.values()))
            return pa.StructArray.from_arrays(children, list(fields), mask=array.is_null())
        case DecimalType():
            return array.cast(arrow_type(of))
    if of not in _USUAL_SPELLINGS:
        return array
    for pattern, parsed in _USUAL_SPELLINGS[of].items():
        if pc.all(pc.match_substring_regex(array, f"^{pattern}$"), min_count=0).as_py():
            return array.cast(parsed).cast(arrow_type(of))
    read = json_values.reader(of)
    return pa.array(
        [each if each is None else read(each) for each in array.to_pylist()], arrow_type(of)
    )


def _is_within_limits(payloads: pa.BinaryArray) -> Rows:
    """Whether each is sure to keep the limits on names, depth and numbers, which Arrow lacks."""
    brackets = sum(np.asarray(pc.count_substring(payloads, each)) for each in "[{")
    long_number = rf"\d{{{json_record.NUMBER_DIGITS // 3}}}"  # before, after and behind its point
    is_short = np.asarray(pc.binary_length(payloads)) <= json_record.NAME_CHARACTERS
    has_long_number = flags(pc.match_substring_regex(payloads, long_number))
    return np.asarray(is_short & (brackets <= json_record.DEPTH) & ~has_long_number)


def _buffers(array: pa.BinaryArray) -> tuple[Rows, Rows]:
    """The offsets, from zero, and the bytes of all values."""
    _, offsets, data = array.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(array) + 1, array.offset * 4)
    return bounds - bounds[0], np.frombuffer(data or b"", np.uint8)[bounds[0] : bounds[-1]]


def _as_one(data: Rows) -> pa.BinaryArray:
    offsets = pa.py_buffer(np.array([0, len(data)], np.int32))
    return pa.Array.from_buffers(pa.binary(), 1, [None, offsets, pa.py_buffer(data)])
