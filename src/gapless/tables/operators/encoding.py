"""Spark SQL that turns values into the text of saved state, and back without any loss."""

from collections.abc import Iterable, Sequence

from pyspark.sql import types as t

from gapless.schema.decoding import text
from gapless.schema.types import quote
from gapless.tables.changes import digest, type_name

_WRITING = "map('ignoreNullFields', 'true')"


def encoded(values: Sequence[str], kinds: Iterable[t.DataType]) -> str:
    """The values as one JSON object, whose names are their positions."""
    plain = (_plain(value, kind, 0) for value, kind in zip(values, kinds, strict=True))
    return f"to_json({_struct(plain)}, {_WRITING})" if values else "'{}'"


def parsed(json: str, kinds: Sequence[t.DataType], mode: str = "FAILFAST") -> str:
    """A struct for `field`. It is selected by itself first, so that it is parsed only once."""
    schema = _plain_type(
        t.StructType([t.StructField("", kind) for kind in kinds or [t.NullType()]])
    )
    return f"from_json({json}, {text(schema.json())}, map('mode', '{mode}'))"


def field(struct: str, index: int, kind: t.DataType) -> str:
    return _typed(f"{struct}.`{index}`", kind, 0)


def null(kind: t.DataType) -> str:
    return field(parsed("string(NULL)", [kind]), 0, kind)


def row_digest(json: str) -> str:
    return f"left(sha2({json}, 256), 32)"


def bucket(values: Sequence[str]) -> str:
    """16 digits that equal values share. Others may too, so it only narrows a search."""
    return f"lpad(hex(xxhash64({', '.join(values)})), 16, '0')" if values else f"'{'0' * 16}'"


def identity(values: Sequence[str], kinds: Iterable[t.DataType], *salt: str) -> str:
    """32 digits that only values share which GROUP BY takes as equal."""
    return digest([*salt, *map(_without_negative_zero, values, kinds)] or ["0"])


def fields_of(value: str, kind: t.StructType) -> list[tuple[str, t.DataType]]:
    """Each field of a struct, with its type. Fields of one name are told apart by position."""
    if len({name.lower() for name in kind.names}) < len(kind):
        kind = t.StructType([t.StructField(str(n), f.dataType) for n, f in enumerate(kind)])
        value = f"CAST({value} AS {type_name(kind)})"
    return [(f"{value}.{quote(each.name)}", each.dataType) for each in kind]


def contains(kind: t.DataType, *wanted: type[t.DataType]) -> bool:
    return isinstance(kind, wanted) or any(contains(each, *wanted) for each in _members(kind))


def is_collated(kind: t.DataType) -> bool:
    if isinstance(kind, t.StringType):
        return not kind.isUTF8BinaryCollation()
    return any(map(is_collated, _members(kind)))


def _members(kind: t.DataType) -> list[t.DataType]:
    if isinstance(kind, t.StructType):
        return [each.dataType for each in kind]
    if isinstance(kind, t.MapType):
        return [kind.keyType, kind.valueType]
    return [kind.elementType] if isinstance(kind, t.ArrayType) else []


def _struct(values: Iterable[str], names: Sequence[str] = ()) -> str:
    fields = (f"{text(names[n] if names else str(n))}, {each}" for n, each in enumerate(values))
    return f"named_struct({', '.join(fields)})"


def _entries(kind: t.MapType) -> t.ArrayType:
    return t.ArrayType(t.StructType().add("key", kind.keyType).add("value", kind.valueType))


def _plain_type(kind: t.DataType) -> t.DataType:
    match kind:
        case t.TimestampType() | t.TimestampNTZType() | t.DateType() | t.NullType():
            return t.LongType()
        case t.StringType():
            return t.StringType()
        case t.MapType():
            return _plain_type(_entries(kind))
        case t.ArrayType():
            return t.ArrayType(_plain_type(kind.elementType))
        case t.StructType():
            members = enumerate(_members(kind))
            return t.StructType([t.StructField(str(n), _plain_type(each)) for n, each in members])
    return kind


def _plain(value: str, kind: t.DataType, depth: int) -> str:
    match kind:
        case t.TimestampType() | t.TimestampNTZType():
            return f"unix_micros(timestamp({value}))"
        case t.DateType():
            return f"unix_date({value})"
        case t.StringType():  # JSON would replace bytes that are not text
            return f"validate_utf8({value})"
        case t.MapType():
            return _plain(f"map_entries({value})", _entries(kind), depth)
        case t.ArrayType():
            element = _plain(f"e{depth}", kind.elementType, depth + 1)
            return f"transform({value}, e{depth} -> {element})"
        case t.StructType():
            fields = (_plain(*each, depth) for each in fields_of(value, kind))
            return f"IF({value} IS NULL, NULL, {_struct(fields)})"
    return value


def _typed(value: str, kind: t.DataType, depth: int) -> str:
    match kind:
        case t.TimestampType() | t.TimestampNTZType():
            return f"CAST(timestamp_micros({value}) AS {kind.simpleString()})"
        case t.DateType():
            return f"date_from_unix_date(int({value}))"
        case t.NullType():
            return "NULL"
        case t.StringType() if is_collated(kind):
            return f"CAST({value} AS {kind.simpleString()})"
        case t.MapType():
            return f"map_from_entries({_typed(value, _entries(kind), depth)})"
        case t.ArrayType():
            element = _typed(f"e{depth}", kind.elementType, depth + 1)
            return f"transform({value}, e{depth} -> {element})"
        case t.StructType():
            fields = (_typed(f"{value}.`{n}`", f.dataType, depth) for n, f in enumerate(kind))
            return f"IF({value} IS NULL, NULL, {_struct(fields, kind.names)})"
    return value


def _without_negative_zero(value: str, kind: t.DataType) -> str:
    """Normalizes -0.0 to 0.0, which are one value though their JSON differs."""
    if isinstance(kind, t.DoubleType | t.FloatType):
        return f"({value} + 0D)"
    if isinstance(kind, t.ArrayType):
        return f"transform({value}, e -> {_without_negative_zero('e', kind.elementType)})"
    if isinstance(kind, t.StructType):
        fields = [_without_negative_zero(*each) for each in fields_of(value, kind)]
        return f"if({value} IS NULL, NULL, {_struct(fields, [f'v{n}' for n in range(len(kind))])})"
    return value
