"""Describes a class's fields in the terms that JSON, Protobuf, Avro and Spark have in common.

*Basic* fields are scalars, records, and lists of either without None. Arrow and the JVM read them
with no help from the class. All other fields are read in Python.
"""

from collections.abc import Iterator, Sequence
from decimal import Context, Decimal
from typing import Any, TypeAlias

import msgspec
from msgspec import Struct, inspect
from msgspec.structs import replace

from gapless.errors import InvalidInput
from gapless.schema import annotations
from gapless.schema.annotations import RecordType
from gapless.schema.log_schema import parse_type
from gapless.schema.types import ArrayType, Columns, DecimalType, MapType, Scalar, StructType, Type

STRUCT, UUID, TIME, DURATION = "struct", "uuid", "time", "duration"
LIST, SET, MAP, UNION = "list", "set", "map", "union"
TAG = "_type"
"""The member that names the branch of a union."""
DEFAULT_DECIMAL = "decimal(18,4)"
WIDE = Context(prec=100)
_COLUMNS: dict[str, Type] = {UUID: Scalar.STRING, TIME: Scalar.STRING, DURATION: DecimalType(18, 6)}
_SCALARS: dict[type, str] = {
    inspect.StrType: "string",
    inspect.BoolType: "boolean",
    inspect.IntType: "bigint",
    inspect.FloatType: "double",
    inspect.DateType: "date",
    inspect.DateTimeType: "timestamp",
    inspect.BytesType: "binary",
    inspect.UUIDType: UUID,
    inspect.TimeType: TIME,
    inspect.TimeDeltaType: DURATION,
}


class Field(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    name: str
    type: str
    """A scalar as Spark spells it, or one of the names above."""
    repeated: bool = False
    """Whether it is a list of `type`. A list that needs more than that has the type `list`."""
    nullable: bool = False
    required: bool = True
    default: Any = None
    """The default as a JSON value."""
    choices: tuple[str, ...] = ()
    fields: tuple["Field", ...] = ()
    """A record's members, a union's branches, a map's key and value, or a list's or set's item."""

    @property
    def element(self) -> Type:
        if self.type == STRUCT:
            return StructType(columns_of(self.fields))
        if self.type == UNION:
            owned = ((branch.name, branch.fields) for branch in self.fields)
            return StructType({TAG: Scalar.STRING} | merged(list(owned), "a union"))
        if self.type in (LIST, SET, MAP):
            return (MapType if self.type == MAP else ArrayType)(self.fields[-1].column)
        return _COLUMNS.get(self.type) or parse_type(self.type)

    @property
    def column(self) -> Type:
        return ArrayType(self.element) if self.repeated else self.element

    @property
    def is_collection(self) -> bool:
        return self.repeated or self.type in (LIST, SET, MAP)

    @property
    def is_decimal(self) -> bool:
        return self.type.startswith("decimal")

    @property
    def digits(self) -> tuple[int, int]:
        precision, scale = self.type[len("decimal(") : -1].split(",")
        return int(precision), int(scale)

    def rounded(self, value: Decimal) -> Decimal:
        """Rounds a value to this decimal field's scale."""
        return value.quantize(Decimal(1).scaleb(-self.digits[1]), context=WIDE)

    def branch(self, value: dict[str, Any]) -> "Field":
        """The branch of this union that a plain value has."""
        return next(each for each in self.fields if each.name == value[TAG])


Fields: TypeAlias = Sequence[Field]


def digits(total: int, after_point: int) -> msgspec.Meta:
    """The size of a decimal field: `Annotated[Decimal, gapless.digits(12, 2)]`."""
    return msgspec.Meta(extra={"decimal": str(parse_type(str(DecimalType(total, after_point))))})


def fields_of(cls: type) -> tuple[Field, ...]:
    try:
        described = _field(cls.__name__, annotations.of_class(cls), ())
    except (NameError, TypeError) as error:
        raise InvalidInput(f"{cls.__name__}: {error}. Correct its annotations.") from None
    if described.type != STRUCT or described.repeated:
        raise InvalidInput(f"{cls.__name__} has no fields. Use a dataclass or a msgspec.Struct.")
    return described.fields


def columns_of(fields: Fields) -> Columns:
    return {field.name: field.column for field in fields}


def merged(records: Sequence[tuple[str, Fields]], whole: str) -> Columns:
    """The columns that several records share, each given with its name."""
    columns: Columns = {}
    owners: dict[str, str] = {}
    for owner, fields in records:
        for name, of in columns_of(fields).items():
            if columns.setdefault(name, of) != of:
                raise InvalidInput(
                    f"The field {name!r} is {columns[name]} in {owners[name]} and {of} in "
                    f"{owner}, and {whole} has one column of that name. Rename one."
                )
            owners.setdefault(name, owner)
    return columns


def walk(fields: Fields) -> Iterator[Field]:
    for field in fields:
        yield field
        yield from walk(field.fields)


def are_basic(fields: Fields) -> bool:
    return not any(
        each.type in (TIME, DURATION, LIST, SET, MAP, UNION)
        or (each.choices and each.type == "bigint")
        for each in walk(fields)
    )


def _field(
    path: str, of: inspect.Type, within: tuple[type, ...], decimal: str = DEFAULT_DECIMAL
) -> Field:
    def part(name: str, inner: inspect.Type) -> Field:
        return replace(_field(path, inner, within, decimal), name=name)

    match of:
        case inspect.Metadata():
            return _field(path, of.type, within, (of.extra or {}).get("decimal", decimal))
        case inspect.UnionType():
            others = [each for each in of.types if not isinstance(each, inspect.NoneType)]
            inner = part(path, others[0]) if len(others) == 1 else _union(path, others, within)
            if inner.repeated:
                inner = Field(path, LIST, fields=(replace(inner, name="item", repeated=False),))
            return replace(inner, nullable=of.includes_none)
        case inspect.ListType() | inspect.VarTupleType():
            item = part("item", of.item_type)
            if item.is_collection or item.nullable:
                return Field(path, LIST, fields=(item,))
            return replace(item, name=path, repeated=True)
        case inspect.SetType() | inspect.FrozenSetType():
            return Field(path, SET, fields=(part("item", of.item_type),))
        case inspect.DictType():
            key = part("key", of.key_type)
            if key.type not in ("string", UUID) or key.repeated or key.nullable:
                raise InvalidInput(f"{path} needs keys that are str, UUID or an enum of strings.")
            return Field(path, MAP, fields=(key, part("value", of.value_type)))
        case inspect.DecimalType():
            return Field(path, decimal)
        case inspect.LiteralType() | inspect.EnumType():
            values = [e.value for e in of.cls] if isinstance(of, inspect.EnumType) else of.values
            choices = tuple(sorted(map(str, values)))
            if all(isinstance(value, str) for value in values):
                return Field(path, "string", choices=choices)
            if all(type(value) is int for value in values):
                return Field(path, "bigint", choices=choices)
        case inspect.StructType() | inspect.DataclassType():
            is_tagged = isinstance(of, inspect.StructType) and of.tag is not None
            if _is_record(of, within) and not is_tagged and (of.fields or not within):
                return _record(path, of, within)
        case _ if type(of) in _SCALARS:
            return Field(path, _SCALARS[type(of)])
    raise InvalidInput(
        f"{path} has a type that a column cannot keep. Use str, bool, int, float, Decimal, date, "
        "time, datetime, timedelta, bytes, UUID, an enum, or a dataclass or Struct of these; each "
        "alone, with `| None`, or in a list, a set or a dict."
    )


def _union(path: str, types: Sequence[inspect.Type], within: tuple[type, ...]) -> Field:
    """Its branches are sorted, since Python does not keep the order in which they were written."""
    branches = {
        annotations.tag(of): _record(path, of, within)
        for of in types
        if isinstance(of, RecordType) and _is_record(of, within)
    }
    if len(branches) < len(types):
        raise InvalidInput(
            f"{path} is a union that a column cannot keep. Give each of its types a dataclass or "
            "Struct with a name of its own."
        )
    if any(field.name.lower() == TAG for each in branches.values() for field in each.fields):
        raise InvalidInput(f"{path} has a member {TAG!r}, which names its branch. Rename yours.")
    return Field(path, UNION, fields=tuple(replace(branches[n], name=n) for n in sorted(branches)))


def _is_record(of: RecordType, within: tuple[type, ...]) -> bool:
    config = getattr(of.cls, "__struct_config__", None)
    return of.cls not in within and not (config and (config.array_like or config.omit_defaults))


def _record(path: str, of: RecordType, within: tuple[type, ...]) -> Field:
    members = (_member(path, each, (*within, of.cls)) for each in of.fields)
    return Field(path, STRUCT, fields=tuple(members))


def _member(path: str, member: inspect.Field, within: tuple[type, ...]) -> Field:
    field = _field(f"{path}.{member.name}", member.type, within)
    default = None if member.default is msgspec.NODEFAULT else member.default
    if field.is_collection and member.default_factory is not msgspec.NODEFAULT:
        default = member.default_factory()
    if field.is_decimal and isinstance(default, Decimal):
        default = format(default, "f")
    default = msgspec.json.decode(msgspec.json.encode(default))
    return replace(field, name=member.encode_name, required=member.required, default=default)
