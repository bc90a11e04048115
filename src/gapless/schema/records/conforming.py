"""Matches a foreign record's fields to a topic's columns, and finds the fields that have none."""

import json
import re
from collections.abc import Mapping
from decimal import Decimal
from functools import cached_property
from typing import Any

import msgspec

from gapless.errors import Rejected
from gapless.schema.records.debezium import UNAVAILABLE
from gapless.schema.records.transcoder import encode, parse
from gapless.schema.types import ArrayType, Columns, Scalar, StructType, Type

_ESCAPED = re.compile(r'["\\\0-\x1f]')  # msgspec cannot name such a field


class Conformer:
    """`renames` maps top-level fields to columns."""

    def __init__(self, columns: Columns, renames: Mapping[str, str]) -> None:
        self._row, self._renames = StructType(columns), renames

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return Conformer, (self._row.fields, self._renames)

    def json(self, payload: bytes, unknown: set[str]) -> bytes:
        """The same as `conform`, for JSON text. What is no JSON object is returned as it is."""
        try:
            self._exact.decode(payload)
            return payload
        except (ValueError, RecursionError):
            pass
        try:
            row = _parsed(payload)
            new = self.conform(row, unknown) if isinstance(row, dict) else row
            return payload if new is row else encode(new)
        except Rejected:
            raise
        except (ValueError, ArithmeticError, RecursionError):
            return payload

    def conform(self, row: dict[str, Any], unknown: set[str]) -> dict[str, Any]:
        """Returns the row, which is the same object if nothing had to change.

        A field is read as the column of its name, or else as one that differs only in letter case
        and has no field of its own. A whole number such as 6.0 becomes an integer in a bigint.
        The paths of the other fields that have a value are added to `unknown`.
        """
        if not self._renames.keys().isdisjoint(row):
            renamed = {self._renames.get(name, name): value for name, value in row.items()}
            if len(renamed) < len(row):
                raise Rejected("The setting rename gives two of its fields one name.")
            row = renamed
        if type(absent := row.get(UNAVAILABLE)) is list:
            columns = [self._column(name, row) for name in absent]
            row = row if columns == absent else row | {UNAVAILABLE: columns}
        conformed: dict[str, Any] = _conformed(row, self._row, "", unknown)
        return conformed

    def _column(self, name: Any, row: Mapping[str, Any]) -> Any:
        """The column of a field whose value Debezium has left out."""
        is_unmatched = type(name) is str and name in row and name not in self._row.fields
        return (is_unmatched and _alike(name, self._row.fields, row)) or name

    @cached_property
    def _exact(self) -> msgspec.json.Decoder[Any]:
        kept = {name: of for name, of in self._row.fields.items() if name not in self._renames}
        return msgspec.json.Decoder(_struct(kept))


def has_path(columns: Columns, path: str) -> bool:
    """Whether a path that `conform` has reported is among these columns."""
    for name, of in columns.items():
        while isinstance(of, ArrayType):
            of = of.element
        below = of.fields if isinstance(of, StructType) and path.startswith(f"{name}.") else {}
        if path == name or has_path(below, path[len(name) + 1 :]):
            return True
    return False


def _parsed(payload: bytes) -> Any:
    try:
        return parse(payload)
    except msgspec.DecodeError:  # columns also take NaN and Infinity, which JSON lacks
        constant = lambda name: msgspec.Raw(name.encode())  # noqa: E731
        return json.loads(payload.decode(), parse_float=Decimal, parse_constant=constant)


def _conformed(value: Any, of: Type, path: str, unknown: set[str]) -> Any:
    if type(value) is Decimal:
        is_whole = of is Scalar.BIGINT and value.adjusted() < 19 and value == value.to_integral()
        return int(value) if is_whole else value
    if type(value) is list and isinstance(of, ArrayType):
        items = [_conformed(item, of.element, path, unknown) for item in value]
        return (
            items if any(new is not old for new, old in zip(items, value, strict=True)) else value
        )
    if type(value) is not dict or not isinstance(of, StructType):
        return value
    result = value
    for name, item in value.items():
        if item is None:
            continue
        column = name if name in of.fields else _alike(name, of.fields, result)
        if column is None:
            unknown.add(path + name.encode(errors="replace").decode())
        elif column != name or type(item) in (Decimal, list, dict):
            new = _conformed(item, of.fields[column], f"{path}{column}.", unknown)
            if new is not item or column != name:
                result = {k: v for k, v in result.items() if k != name} | {column: new}
    return result


def _alike(name: str, columns: Columns, row: Mapping[str, Any]) -> str | None:
    lowered = name.lower()
    return next((each for each in columns if each.lower() == lowered and each not in row), None)


def _struct(columns: Columns) -> Any:
    names = {f"f{n}": name for n, name in enumerate(columns) if not _ESCAPED.search(name)}
    fields = [(each, _annotation(columns[name]), None) for each, name in names.items()]
    return msgspec.defstruct("Row", fields, rename=names, forbid_unknown_fields=True, gc=False)


def _annotation(of: Type) -> Any:
    if isinstance(of, StructType):
        return _struct(of.fields) | None
    if isinstance(of, ArrayType):
        return list[_annotation(of.element)] | None  # type: ignore[misc]
    return int | None if of is Scalar.BIGINT else msgspec.Raw
