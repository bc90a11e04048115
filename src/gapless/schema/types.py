"""Defines the types of a log's columns. `str` spells each as Spark SQL does."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import TypeAlias


class Scalar(StrEnum):
    STRING = "string"
    BOOLEAN = "boolean"
    BIGINT = "bigint"
    DOUBLE = "double"
    DATE = "date"
    """In JSON: `2024-03-31`."""
    TIMESTAMP = "timestamp"
    """An instant. In JSON: `2024-03-31T01:30:00.000001Z`."""
    BINARY = "binary"
    """In JSON: base64."""


@dataclass(frozen=True)
class DecimalType:
    """In JSON: a number, or a string that holds one."""

    precision: int
    scale: int

    def __str__(self) -> str:
        return f"decimal({self.precision},{self.scale})"


@dataclass(frozen=True)
class ArrayType:
    element: "Type"

    def __str__(self) -> str:
        return f"array<{self.element}>"


@dataclass(frozen=True)
class MapType(ArrayType):
    """Elements under string keys, as only event classes have them. It is an array in Arrow too."""

    def __str__(self) -> str:
        return f"map<string,{self.element}>"


@dataclass(frozen=True)
class StructType:
    fields: "dict[str, Type]"

    def __str__(self) -> str:
        return f"struct<{','.join(f'{quote(name)}:{of}' for name, of in self.fields.items())}>"


Type: TypeAlias = Scalar | DecimalType | ArrayType | StructType
Columns: TypeAlias = dict[str, Type]

META_COLUMNS: Columns = {
    "_stream": Scalar.STRING,
    "_version": Scalar.BIGINT,
    "_type": Scalar.STRING,
    "_time": Scalar.TIMESTAMP,
    "_id": Scalar.STRING,
    "_partition": Scalar.BIGINT,
    "_position": Scalar.BIGINT,
}
"""The metadata columns that every log has after its payload's fields."""


def members(of: Type) -> Iterable[Type]:
    if isinstance(of, StructType):
        return of.fields.values()
    return [of.element] if isinstance(of, ArrayType) else []


def walk(of: Type) -> Iterator[Type]:
    """Yields the type and every type that is nested in it."""
    yield of
    for member in members(of):
        yield from walk(member)


def quote(name: str) -> str:
    """Quotes a name as a Spark SQL identifier."""
    return "`" + name.replace("`", "``") + "`"
