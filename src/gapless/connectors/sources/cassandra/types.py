"""Maps each CQL type to a column type, and to the Arrow type that carries it through Spark."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any

import numpy as np
import pyarrow as pa
from cassandra import cqltypes

from gapless.schema.types import ArrayType, DecimalType, Scalar, StructType, Type


@dataclass(frozen=True)
class Carrier:
    declared: Type
    arrow: pa.DataType
    convert: Callable[[Any], Any] | None = None
    """Converts a value of the driver's that is not null. It is None if Arrow needs no help."""

    def column(self, values: Iterable[Any]) -> list[Any]:
        if not (convert := self.convert):
            return list(values)
        return [None if value is None else convert(value) for value in values]


def to_milliseconds(moment: datetime) -> datetime:
    """Rounds a time, since the driver goes through a float that is slightly off in far years."""
    return moment + timedelta(microseconds=round(moment.microsecond, -3) - moment.microsecond)


_WHOLE = ("tinyint", "smallint", "int", "bigint", "counter")
_SCALARS = {
    **dict.fromkeys(_WHOLE, Carrier(Scalar.BIGINT, pa.int64())),
    **dict.fromkeys(("ascii", "text", "varchar"), Carrier(Scalar.STRING, pa.string())),
    "boolean": Carrier(Scalar.BOOLEAN, pa.bool_()),
    "blob": Carrier(Scalar.BINARY, pa.binary()),
    "double": Carrier(Scalar.DOUBLE, pa.float64()),
    "float": Carrier(Scalar.DOUBLE, pa.float64(), lambda value: float(str(np.float32(value)))),
    "decimal": Carrier(DecimalType(38, 18), pa.string(), str),
    "varint": Carrier(DecimalType(38, 0), pa.string(), str),
    "date": Carrier(Scalar.DATE, pa.string(), str),
    "timestamp": Carrier(Scalar.TIMESTAMP, pa.timestamp("us", "UTC"), to_milliseconds),
}
_TEXT = Carrier(Scalar.STRING, pa.string(), str)


def carrier(of: Any) -> Carrier:
    """Returns the carrier for one of the driver's type classes."""
    if issubclass(of, cqltypes.UserType):
        return _struct(of.fieldnames, of.subtypes)
    if issubclass(of, cqltypes.TupleType):
        return _struct([f"_{number}" for number, _ in enumerate(of.subtypes, 1)], of.subtypes)
    if issubclass(of, cqltypes.MapType):
        entries = _array(_struct(("key", "value"), of.subtypes))
        # `items` would encode each key again to look it up, which fails for a time in a far year.
        return replace(entries, convert=lambda map: entries.column([map._items])[0])
    if issubclass(of, cqltypes.ListType | cqltypes.SetType):
        return _array(carrier(of.subtypes[0]))
    if issubclass(of, cqltypes.VectorType):
        return _array(carrier(of.subtype))
    return _SCALARS.get(of.typename, _TEXT)


def _array(element: Carrier) -> Carrier:
    return Carrier(ArrayType(element.declared), pa.list_(element.arrow), element.column)


def _struct(names: Sequence[str], types: Sequence[Any]) -> Carrier:
    fields = {name: carrier(of) for name, of in zip(names, types, strict=True)}

    def convert(values: Sequence[Any]) -> dict[str, Any]:
        pairs = zip(fields.items(), values, strict=True)
        return {name: field.column([value])[0] for (name, field), value in pairs}

    declared = StructType({name: field.declared for name, field in fields.items()})
    return Carrier(declared, pa.struct({n: field.arrow for n, field in fields.items()}), convert)
