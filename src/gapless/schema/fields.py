"""Describes a class's fields in the terms that JSON, Protobuf, Avro and Spark have in common.

A *plain* value is a dict by field name that holds Decimals, dates, datetimes and bytes as they
are, and UUIDs and enums as strings. Every encoding goes through it.
"""

import math
from collections.abc import Iterator, Sequence
from datetime import date, datetime
from decimal import Context, Decimal
from types import UnionType
from typing import Any, TypeAlias, TypeVar, Union, get_args, get_origin

import msgspec
from msgspec import Struct, inspect
from msgspec.structs import replace

from gapless.errors import InvalidInput
from gapless.schema.log_schema import parse_type
from gapless.schema.types import ArrayType, Columns, DecimalType, Scalar, StructType, Type

T = TypeVar("T")
Plain: TypeAlias = dict[str, Any]

STRUCT, UUID = "struct", "uuid"
DEFAULT_DECIMAL = "decimal(18,4)"
_KEPT = (Decimal, datetime, date, bytes)
_WIDE = Context(prec=100)
_SCALARS: dict[type, str] = {
    inspect.StrType: "string",
    inspect.BoolType: "boolean",
    inspect.IntType: "bigint",
    inspect.FloatType: "double",
    inspect.DateType: "date",
    inspect.DateTimeType: "timestamp",
    inspect.BytesType: "binary",
    inspect.UUIDType: UUID,
}


class Field(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    name: str
    type: str
    """A scalar as Spark spells it, `uuid` or `struct`."""
    repeated: bool = False
    nullable: bool = False
    required: bool = True
    default: Any = None
    """The default as a JSON value."""
    choices: tuple[str, ...] = ()
    fields: tuple["Field", ...] = ()

    @property
    def element(self) -> Type:
        if self.type == STRUCT:
            return StructType(columns_of(self.fields))
        return Scalar.STRING if self.type == UUID else parse_type(self.type)

    @property
    def is_decimal(self) -> bool:
        return self.type.startswith("decimal")

    @property
    def digits(self) -> tuple[int, int]:
        precision, scale = self.type[len("decimal(") : -1].split(",")
        return int(precision), int(scale)

    def rounded(self, value: Decimal) -> Decimal:
        """Rounds a value to this decimal field's scale."""
        return value.quantize(Decimal(1).scaleb(-self.digits[1]), context=_WIDE)


Fields: TypeAlias = Sequence[Field]


def digits(total: int, after_point: int) -> msgspec.Meta:
    """The size of a decimal field: `Annotated[Decimal, gapless.digits(12, 2)]`."""
    return msgspec.Meta(extra={"decimal": str(parse_type(str(DecimalType(total, after_point))))})


def fields_of(cls: type) -> tuple[Field, ...]:
    try:
        described = _field(cls.__name__, inspect.type_info(cls), ())
    except (NameError, TypeError) as error:
        raise InvalidInput(f"{cls.__name__}: {error}. Correct its annotations.") from None
    if described.type != STRUCT or described.repeated:
        raise InvalidInput(f"{cls.__name__} has no fields. Use a dataclass or a msgspec.Struct.")
    return described.fields


def union_members(annotation: Any) -> tuple[Any, ...]:
    return get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)


def columns_of(fields: Fields) -> Columns:
    return {f.name: ArrayType(f.element) if f.repeated else f.element for f in fields}


def walk(fields: Fields) -> Iterator[Field]:
    for field in fields:
        yield field
        yield from walk(field.fields)


def to_plain(value: object, fields: Fields) -> Plain:
    """Raises `ValueError` or `TypeError` unless columns of these fields keep it exactly."""
    # Constructors check nothing, so the value is built once more by one that does.
    checked = from_plain(msgspec.to_builtins(value, builtin_types=_KEPT), type(value))
    plain: Plain = msgspec.to_builtins(checked, builtin_types=_KEPT)
    check(plain, fields)
    return plain


def from_plain(plain: Plain, cls: type[T]) -> T:
    return msgspec.convert(plain, cls)


def present(row: Plain, fields: Fields) -> Plain:
    """Returns these fields of a row, without the nulls that stand for a default."""
    plain = {}
    for field in fields:
        if (value := row[field.name]) is None and not field.nullable:
            continue
        if value and field.fields and field.repeated:
            value = [present(item, field.fields) for item in value]
        elif value and field.fields:
            value = present(value, field.fields)
        plain[field.name] = value
    return plain


def check(plain: Plain, fields: Fields) -> None:
    for field in fields:
        if (value := plain[field.name]) is not None:
            for item in value if field.repeated else (value,):
                if field.fields:
                    check(item, field.fields)
                elif complaint := _complaint(field, item):
                    raise ValueError(f"{field.name} is {item}, which {complaint}")


def _complaint(field: Field, value: Any) -> str | None:
    if field.is_decimal:
        precision, scale = field.digits
        fits = value.is_finite() and value.copy_abs() < 10 ** (precision - scale)
        fits = fits and value.adjusted() > -_WIDE.prec  # 0E-999999999 is a gigabyte of zeros
        if not fits or field.rounded(value) != value:
            return f"does not fit {field.type}; round it, or declare more with gapless.digits"
    elif field.type == "bigint" and not -(2**63) <= value < 2**63:
        return "does not fit 64 bits; declare it as a Decimal"
    elif field.type == "double" and not math.isfinite(value):
        return "is not a finite number; use None"
    elif field.type == "timestamp" and value.tzinfo is None:
        return "has no time zone; give it one, such as datetime.UTC"
    return None


def _field(
    path: str, of: inspect.Type, within: tuple[type, ...], decimal: str = DEFAULT_DECIMAL
) -> Field:
    match of:
        case inspect.Metadata():
            return _field(path, of.type, within, (of.extra or {}).get("decimal", decimal))
        case inspect.UnionType() if of.includes_none and len(of.types) == 2:
            [other] = (each for each in of.types if not isinstance(each, inspect.NoneType))
            inner = _field(path, other, within, decimal)
            if not inner.repeated:
                return replace(inner, nullable=True)
        case inspect.ListType() | inspect.VarTupleType():
            inner = _field(path, of.item_type, within, decimal)
            if not inner.repeated and not inner.nullable:
                return replace(inner, repeated=True)
        case inspect.DecimalType():
            return Field(path, decimal)
        case inspect.LiteralType() | inspect.EnumType():
            values = [e.value for e in of.cls] if isinstance(of, inspect.EnumType) else of.values
            if all(isinstance(value, str) for value in values):
                return Field(path, "string", choices=tuple(sorted(map(str, values))))
        case inspect.StructType() | inspect.DataclassType() if _is_record(of, within):
            members = (_member(path, each, (*within, of.cls)) for each in of.fields)
            return Field(path, STRUCT, fields=tuple(members))
        case _ if type(of) in _SCALARS:
            return Field(path, _SCALARS[type(of)])
    raise InvalidInput(
        f"{path} has a type that a column cannot keep. Use str, bool, int, float, Decimal, date, "
        "datetime, bytes, UUID, an enum of strings, or a dataclass or Struct of these; each alone, "
        "with `| None`, or in a list."
    )


def _is_record(of: inspect.StructType | inspect.DataclassType, within: tuple[type, ...]) -> bool:
    config = getattr(of.cls, "__struct_config__", None)
    is_special = config and (config.array_like or config.omit_defaults or config.tag)
    return of.cls not in within and not is_special and bool(of.fields or not within)


def _member(path: str, member: inspect.Field, within: tuple[type, ...]) -> Field:
    field = _field(f"{path}.{member.name}", member.type, within)
    default = None if member.default is msgspec.NODEFAULT else member.default
    if field.repeated and member.default_factory is not msgspec.NODEFAULT:
        default = member.default_factory()
    if field.is_decimal and isinstance(default, Decimal):
        default = format(default, "f")
    default = msgspec.json.decode(msgspec.json.encode(default))
    return replace(field, name=member.encode_name, required=member.required, default=default)
