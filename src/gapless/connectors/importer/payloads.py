"""Encodes rows as payloads. A value's bytes never depend on its column's scale."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache, partial
from typing import Any, TypeAlias

import msgspec

from gapless.connectors.importer import scalars, times
from gapless.connectors.importer.options import ImportOptions
from gapless.connectors.importer.rows import ColumnPath, excerpt, find_name
from gapless.connectors.importer.scalars import FIX
from gapless.connectors.importer.shapes import ShapeKind
from gapless.connectors.importer.styles import Styles
from gapless.connectors.importer.survey import Profile, as_object
from gapless.schema.types import ArrayType, Scalar, StructType, Type

Converter: TypeAlias = Callable[[Any], Any]

# The hook spells out, for text columns, what JSON has no form for: Parquet's intervals and such.
encode = msgspec.json.Encoder(decimal_format="number", enc_hook=str).encode


class Misfit(Exception):
    """A value is not of its column's type."""

    def __init__(self, path: ColumnPath, value: object, error: Exception) -> None:
        reason = "is out of range. Correct it" if isinstance(error, ArithmeticError) else error
        super().__init__(f"{excerpt(value)} {reason}.")
        self.column = ".".join(path)


@dataclass(frozen=True)
class Converters:
    """Builds, once per column, the function from a file's value to a payload's."""

    options: ImportOptions
    styles: Styles

    def of(self, of: Type, column: Profile, path: ColumnPath = ()) -> Converter:
        if isinstance(of, StructType):
            return self.guarded(self._struct(of, column, path), path)
        if isinstance(of, ArrayType):
            element = self.of(of.element, column.elements or Profile(), path)
            return self.guarded(partial(_array, element), path)
        if of == Scalar.STRING:
            return self._string(path)
        return self.guarded(self._scalar(of, column, path), path)

    def guarded(self, convert: Converter, path: ColumnPath) -> Converter:
        """Adds what all types but text share: nulls, trimming, a cache and the column's name."""
        nulls = self.options.nulls | {""}

        @lru_cache(maxsize=512)
        def of_text(text: str) -> Any:
            return None if text in nulls or text.strip() in nulls else convert(text.strip())

        def of_value(value: Any) -> Any:
            try:
                return of_text(value) if type(value) is str else convert(value)
            except (ValueError, ArithmeticError) as error:
                raise Misfit(path, value, error) from None

        return of_value

    def instants(self, column: Profile, path: ColumnPath) -> Callable[[Any], datetime]:
        options, zone, name = self.options, times.zone_named(self.options.timezone), ".".join(path)
        order = self.styles.of(column, ShapeKind.TIME, name)
        mark = self.styles.of(column, ShapeKind.NUMBER, name)

        def convert(value: Any) -> datetime:
            if (moment := scalars.to_moment(value, order, options.date_format)) is None:
                if (number := scalars.to_number(value, mark)) is None:
                    raise ValueError(f"is not a date or time. {FIX}, or give a --date-format")
                moment = times.from_number(number, options.time_unit)
            return times.instant(moment, zone, options.repeated_hour)

        return convert

    def fields(
        self, of: StructType, column: Profile, path: ColumnPath = ()
    ) -> list[tuple[str, str, Converter]]:
        """Returns each field's name in the file, its name in the payload, and its converter."""
        return [
            (key, name, self.of(field, column.fields[key], (*path, key)))
            for name, field in of.fields.items()
            if (key := find_name(name, column.fields)) is not None
        ]

    def _struct(self, of: StructType, column: Profile, path: ColumnPath) -> Converter:
        if lost := [key for key in column.fields if not find_name(key, of.fields)]:
            return partial(_refuse, f"has a field {lost[0]!r} that its type lacks. Add it")
        fields = self.fields(of, column, path)

        def convert(value: Any) -> dict[str, Any]:
            if not isinstance(value, dict | tuple):
                raise ValueError(f"is not an object. {FIX}")
            get = as_object(value).get
            return {
                name: converted
                for key, name, field in fields
                if (raw := get(key)) is not None and (converted := field(raw)) is not None
            }

        return convert

    def _string(self, path: ColumnPath) -> Converter:
        nulls, trim = self.options.nulls, self.options.trim

        def convert(value: Any) -> str | None:
            try:
                text = value if type(value) is str else as_text(value)
                if "\0" in text:
                    raise ValueError("contains a NUL character, which SQL cannot hold. Remove it")
                if not text.isascii():
                    text.encode()
            except UnicodeError:
                raise Misfit(path, value, ValueError("is not valid Unicode. Correct it")) from None
            except ValueError as error:
                raise Misfit(path, value, error) from None
            if nulls and (text in nulls or text.strip() in nulls):
                return None
            return text.strip() if trim else text

        return convert

    def _scalar(self, of: Type, column: Profile, path: ColumnPath) -> Converter:
        name = ".".join(path)
        if of == Scalar.TIMESTAMP:
            return self.instants(column, path)
        if of == Scalar.DATE:
            order = self.styles.of(column, ShapeKind.TIME, name)
            return partial(scalars.to_date, order, self.options.date_format)
        if of == Scalar.BOOLEAN:
            return scalars.to_boolean
        if of == Scalar.BINARY:
            return scalars.to_binary
        mark = self.styles.of(column, ShapeKind.NUMBER, name)
        if of == Scalar.DOUBLE:
            return partial(scalars.to_double, mark)
        return partial(scalars.to_exact, of, mark)


def as_text(value: Any) -> str:
    """Converts any value to text. Objects and arrays become JSON."""
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return value.decode()
    text = encode(value).decode()
    return text if isinstance(value, dict | list | tuple) else text.strip('"')


def _refuse(reason: str, _: Any) -> None:
    raise ValueError(reason)


def _array(element: Converter, value: Any) -> list[Any]:
    if not isinstance(value, list):
        raise ValueError(f"is not an array. {FIX}")
    return [None if item is None else element(item) for item in value]
