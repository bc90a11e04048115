"""Converts between objects and plain values, for a class whose fields are not all basic.

It follows the annotations, since msgspec alone would lose the class of a union's record. Sets and
dicts are sorted, so that equal events have equal payloads in every process. A saved state keeps the
order of its dicts, since its function may depend on that.
"""

import dataclasses
from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache, partial
from typing import Annotated, Any, Literal, NamedTuple
from uuid import UUID

import msgspec
from msgspec import inspect
from msgspec.structs import asdict

from gapless.schema import annotations
from gapless.schema.annotations import RecordType
from gapless.schema.fields import TAG, WIDE

KEPT = (Decimal, datetime, date, time, timedelta, bytes)
"""The types that a plain value holds as they are."""
_CLASSES: dict[type, type] = {
    inspect.StrType: str,
    inspect.BoolType: bool,
    inspect.IntType: int,
    inspect.FloatType: float,
    inspect.DecimalType: Decimal,
    inspect.DateType: date,
    inspect.DateTimeType: datetime,
    inspect.TimeType: time,
    inspect.TimeDeltaType: timedelta,
    inspect.BytesType: bytes,
    inspect.UUIDType: UUID,
    inspect.ListType: list,
    inspect.VarTupleType: tuple,
    inspect.SetType: set,
    inspect.FrozenSetType: frozenset,
}


class Converter(NamedTuple):
    """Both functions raise `ValueError` or `TypeError` for a value of another type."""

    dump: Callable[[Any], Any]
    load: Callable[[Any], Any]
    """It takes what `dump` gives, the same as parsed JSON, and the same as a Spark row."""


@lru_cache(maxsize=1024)
def of_class(cls: type, *, sorts_keys: bool = True) -> Converter:
    return _converter(annotations.of_class(cls), sorts_keys)


def _converter(of: inspect.Type, sorts_keys: bool) -> Converter:
    match of:
        case inspect.Metadata():
            return _converter(of.type, sorts_keys)
        case inspect.UnionType():
            others: list[Any] = [t for t in of.types if not isinstance(t, inspect.NoneType)]
            inner = (
                _converter(others[0], sorts_keys)
                if len(others) == 1
                else _union(others, sorts_keys)
            )
            return Converter(*map(_or_none, inner)) if of.includes_none else inner
        case inspect.CollectionType():
            return _collection(of, sorts_keys)
        case inspect.DictType():
            return _map(of, sorts_keys)
        case inspect.StructType() | inspect.DataclassType():
            return _record(of, sorts_keys)
    return _scalar(of)


def _scalar(of: inspect.Type) -> Converter:
    if isinstance(of, inspect.EnumType):
        annotation: Any = of.cls
    elif isinstance(of, inspect.LiteralType):
        annotation = Literal[of.values]
    else:
        annotation = _constrained(_CLASSES[type(of)], of)

    def load(plain: Any) -> Any:
        if annotation is timedelta and isinstance(plain, Decimal):  # a row has seconds
            return timedelta(microseconds=int(plain.scaleb(6, WIDE)))
        return msgspec.convert(plain, annotation)

    plain = partial(msgspec.to_builtins, builtin_types=KEPT)
    return Converter(lambda value: plain(msgspec.convert(plain(value), annotation)), load)


def _collection(of: inspect.CollectionType, sorts_keys: bool) -> Converter:
    item = _converter(of.item_type, sorts_keys)
    cls, sized = _CLASSES[type(of)], _constrained(list, of)

    def dump(value: Any) -> list[Any]:
        items = [item.dump(each) for each in msgspec.convert(value, sized)]
        return sorted(items, key=_rank) if cls in (set, frozenset) else items

    return Converter(dump, lambda plain: cls(map(item.load, msgspec.convert(plain, sized))))


def _map(of: inspect.DictType, sorts_keys: bool) -> Converter:
    keys, values = _converter(of.key_type, sorts_keys), _converter(of.value_type, sorts_keys)
    sized = _constrained(dict, of)

    def dump(value: Any) -> dict[str, Any]:
        entries = {keys.dump(k): values.dump(v) for k, v in msgspec.convert(value, sized).items()}
        return dict(sorted(entries.items())) if sorts_keys else entries

    def load(plain: Any) -> dict[Any, Any]:
        is_of_row = isinstance(plain, list) and all(type(each) is tuple for each in plain)
        entries = msgspec.convert(dict(plain) if is_of_row else plain, sized)
        return {keys.load(key): values.load(value) for key, value in entries.items()}

    return Converter(dump, load)


def _record(of: RecordType, sorts_keys: bool) -> Converter:
    members = [(field, _converter(field.type, sorts_keys)) for field in of.fields]
    declared = dataclasses.fields(of.cls) if dataclasses.is_dataclass(of.cls) else ()
    set_later = [field.name for field in declared if not field.init]

    def dump(value: Any) -> dict[str, Any]:
        if type(value).__name__ != of.cls.__name__:  # by name, as its module may be imported anew
            raise TypeError(f"Expected `{of.cls.__name__}`, got `{type(value).__name__}`")
        return {f.encode_name: _at(f, each.dump, getattr(value, f.name)) for f, each in members}

    def load(plain: Any) -> Any:
        given, values = msgspec.convert(plain, dict), {}
        for field, each in members:
            if field.required and field.encode_name not in given:
                raise ValueError(f"{field.encode_name} is missing")
            value = given.get(field.encode_name)
            is_none = field.encode_name in given and _takes_none(field.type)
            if value is not None or is_none or field.required:
                values[field.name] = _at(field, each.load, value)
        later = {name: values.pop(name) for name in set_later if name in values}
        record = of.cls(**values)
        for name, value in later.items():
            object.__setattr__(record, name, value)
        return record

    return Converter(dump, load)


def _union(types: list[RecordType], sorts_keys: bool) -> Converter:
    tags = {of.cls.__name__: annotations.tag(of) for of in types}
    exact = {of.cls: annotations.tag(of) for of in types}  # two classes may share a name
    branches = {annotations.tag(of): _record(of, sorts_keys) for of in types}

    def chosen(choices: Mapping[str, Any], name: object) -> Any:
        if not isinstance(name, str) or name not in choices:
            raise TypeError(f"Expected `{' | '.join(choices)}`, got `{name}`")
        return choices[name]

    def dump(value: Any) -> dict[str, Any]:
        tag = exact.get(type(value)) or chosen(tags, type(value).__name__)
        return {TAG: tag, **branches[tag].dump(value)}

    return Converter(
        dump, lambda plain: chosen(branches, msgspec.convert(plain, dict).get(TAG)).load(plain)
    )


def _constrained(cls: type, of: inspect.Type) -> Any:
    """The class with the constraints of its `msgspec.Meta`, if it has any."""
    given = {k: v for k, v in asdict(of).items() if v is not None and not k.endswith("_type")}
    return Annotated[cls, msgspec.Meta(**given)] if given else cls


def _takes_none(of: inspect.Type) -> bool:
    if isinstance(of, inspect.Metadata):
        return _takes_none(of.type)
    return isinstance(of, inspect.UnionType) and of.includes_none


def _or_none(convert: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda value: None if value is None else convert(value)


def _at(field: inspect.Field, convert: Callable[[Any], Any], value: object) -> Any:
    try:
        return convert(value)
    except (ValueError, TypeError, ArithmeticError) as error:
        raise ValueError(f"{field.name}: {error}") from None


def _rank(plain: Any) -> tuple[Any, ...]:
    """Orders plain values of one type, with None first."""
    if isinstance(plain, dict | list):
        return (1, *map(_rank, plain.values() if isinstance(plain, dict) else plain))
    return (0,) if plain is None else (1, plain)
