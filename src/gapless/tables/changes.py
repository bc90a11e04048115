"""A batch's effect on a table and its state, and how both hold values. It imports no Spark."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from gapless.errors import InvalidInput
from gapless.schema.decoding import text
from gapless.schema.types import quote

if TYPE_CHECKING:
    import pyarrow as pa
    from pyspark.sql import DataFrame
    from pyspark.sql.types import DataType, StructType

EXACT_JSON = (
    "map('timestampFormat', \"yyyy-MM-dd'T'HH:mm:ss.SSSSSSXXX\", "
    "'timestampNTZFormat', \"yyyy-MM-dd'T'HH:mm:ss.SSSSSS\", 'ignoreNullFields', 'false')"
)
"""Options under which Spark's `to_json` loses nothing."""
DIGEST_JSON = EXACT_JSON.replace("map(", "map('mode', 'FAILFAST', ")
NESTED = ("array", "map", "struct")


class State(Protocol):
    """What earlier steps have saved. Keys are ASCII, with no character from `~` on."""

    def get(self, keys: Sequence[str]) -> dict[str, str]:
        """The entries with these keys. Keys that were never saved are left out."""

    def scan(self, prefixes: Collection[str], first: int | None = None) -> dict[str, str]:
        """The entries whose keys start with one of these.

        With `first`, only that many of each in key order, and those that tie with the last one in
        all but the final 32 characters.
        """


class _NoState:
    def get(self, keys: Sequence[str]) -> dict[str, str]:
        return {}

    def scan(self, prefixes: Collection[str], first: int | None = None) -> dict[str, str]:
        return {}


NO_STATE: State = _NoState()


@dataclass(frozen=True)
class Changes:
    """What a batch of events does to a read model. It commits whole, with the cursors."""

    rows: pa.Table
    """Rows to insert."""
    replaced: pa.Table | None = None
    """Rows to delete first, of which only the key is needed if the table has one."""
    state: Mapping[str, str | None] = field(default_factory=dict)
    """State for later steps. None deletes an entry."""
    again: Callable[[State], Changes] | None = None
    """Gives the same events' changes on top of other saved state, without reading them again."""


@dataclass(frozen=True)
class DistributedChanges:
    """`Changes` that stay on the executors."""

    rows: DataFrame
    replaced: DataFrame | None = None
    state: DataFrame | None = None
    """The new saved state, with the columns `key` and `state`."""


@dataclass(frozen=True)
class Relation:
    """A log's decoded events or a table's rows, as far as planning needs to know them."""

    schema: StructType
    key: tuple[str, ...] | None = None
    is_append_only: bool = True


def digest(expressions: Sequence[str]) -> str:
    """Spark SQL for 32 hexadecimal digits that identify these values, and tell null from empty."""
    fields = ", ".join(f"'v{index}', {each}" for index, each in enumerate(expressions))
    return f"left(sha2(to_json(named_struct({fields}), {DIGEST_JSON}), 256), 32)"


def storable(frame: DataFrame) -> DataFrame:
    """The frame as a database holds it: arrays, maps and structs become JSON text."""
    if not any(kind.startswith(NESTED) for _, kind in frame.dtypes):
        return frame
    return frame.selectExpr(*(_storable(quote(each.name), each.dataType) for each in frame.schema))


def _storable(name: str, kind: DataType) -> str:
    if not kind.simpleString().startswith(NESTED):
        return name
    readable = _with_text_keys(kind)  # `to_json` would write a date's number
    value = name if readable == kind else f"CAST({name} AS {type_name(readable)})"
    return f"to_json({value}, {EXACT_JSON}) AS {name}"


def restored(value: str, kind: DataType) -> str:
    """Spark SQL for a value of this type that `storable` has prepared, or a database has held."""
    from pyspark.sql.types import DoubleType, FloatType

    if isinstance(kind, DoubleType | FloatType):  # SQLite loses the sign of a zero
        return f"CAST({value} + 0D AS {kind.simpleString()})"
    if not kind.simpleString().startswith(NESTED):
        return value
    readable = _with_text_keys(kind)
    parsed = f"from_json({value}, {text(type_name(readable))}, {DIGEST_JSON})"
    return parsed if readable == kind else f"CAST({parsed} AS {type_name(kind)})"


def type_name(kind: DataType) -> str:
    """The type in Spark SQL. `simpleString` does not quote the names of fields."""
    from pyspark.sql import types as t

    if isinstance(kind, t.MapType):
        return f"map<{type_name(kind.keyType)}, {type_name(kind.valueType)}>"
    if isinstance(kind, t.StructType):
        return f"struct<{', '.join(f'{quote(f.name)}: {type_name(f.dataType)}' for f in kind)}>"
    if isinstance(kind, t.ArrayType):
        return f"array<{type_name(kind.elementType)}>"
    return kind.simpleString()


def _with_text_keys(kind: DataType) -> DataType:
    from pyspark.sql import types as t

    if isinstance(kind, t.MapType):
        if (key := kind.keyType.simpleString()).startswith((*NESTED, "binary")):
            raise InvalidInput(f"A table's JSON cannot have keys of {key}. Use map_entries(...).")
        return t.MapType(t.StringType(), _with_text_keys(kind.valueType), kind.valueContainsNull)
    if isinstance(kind, t.StructType):
        fields = (
            t.StructField(f.name, _with_text_keys(f.dataType), f.nullable, f.metadata) for f in kind
        )
        return t.StructType(list(fields))
    if isinstance(kind, t.ArrayType):
        return t.ArrayType(_with_text_keys(kind.elementType), kind.containsNull)
    return kind
