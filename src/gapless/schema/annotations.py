"""Reads annotations with msgspec, and also the unions of records that msgspec refuses.

msgspec takes a union of several records only if all are tagged Structs. Around any other such
union, the annotation is taken apart here, and msgspec reads the parts.
"""

import dataclasses
from collections.abc import Iterator
from functools import lru_cache
from types import UnionType
from typing import Annotated, Any, TypeAlias, Union, get_args, get_origin, get_type_hints

import msgspec
from msgspec import NODEFAULT, inspect
from msgspec.structs import replace

RecordType: TypeAlias = inspect.StructType | inspect.DataclassType


@lru_cache(maxsize=1024)
def of_class(cls: type) -> inspect.Type:
    """Raises `NameError` or `TypeError` if an annotation cannot be read."""
    try:
        return _read(cls)
    except RecursionError:
        raise TypeError("it contains itself") from None


def union_members(annotation: Any) -> tuple[Any, ...]:
    return get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)


def tag(of: RecordType) -> str:
    """The name of a record within a union: a Struct's own tag, or else its class's name."""
    own = of.tag if isinstance(of, inspect.StructType) else None
    return of.cls.__name__ if own is None else str(own)


def _read(annotation: Any) -> inspect.Type:
    try:
        return inspect.type_info(annotation)
    except TypeError:
        if (found := _taken_apart(annotation)) is None:
            raise
        return found


def _taken_apart(annotation: Any) -> inspect.Type | None:
    constraints: tuple[object, ...] = ()
    if get_origin(annotation) is Annotated:
        annotation, *rest = get_args(annotation)
        constraints = tuple(rest)
    if alias := getattr(annotation, "__value__", getattr(annotation, "__supertype__", None)):
        return _read(Annotated[alias, *constraints] if constraints else alias)
    if len(members := union_members(annotation)) > 1:
        found = [_read(each) for each in members]
        nested = (each.types if isinstance(each, inspect.UnionType) else [each] for each in found)
        return inspect.UnionType(tuple(each for types in nested for each in types))
    if origin := get_origin(annotation):
        arguments = get_args(annotation)
        hollow = origin[tuple(each if each is ... else Any for each in arguments)]
        of = inspect.type_info(Annotated[hollow, *constraints] if constraints else hollow)
        if isinstance(of, inspect.DictType):
            return replace(of, key_type=_read(arguments[0]), value_type=_read(arguments[1]))
        if isinstance(of, inspect.CollectionType):
            return replace(of, item_type=_read(arguments[0]))
    elif isinstance(annotation, type) and issubclass(annotation, msgspec.Struct):
        config = annotation.__struct_config__
        fields = tuple(_of_struct(annotation))
        return inspect.StructType(annotation, fields, config.tag_field, config.tag)
    elif isinstance(annotation, type) and dataclasses.is_dataclass(annotation):
        return inspect.DataclassType(annotation, tuple(_of_dataclass(annotation)))
    return None


def _of_struct(cls: type[msgspec.Struct]) -> Iterator[inspect.Field]:
    for each in msgspec.structs.fields(cls):
        given = (each.required, each.default, each.default_factory)
        yield inspect.Field(each.name, each.encode_name, _read(each.type), *given)


def _of_dataclass(cls: type) -> Iterator[inspect.Field]:
    hints = get_type_hints(cls, include_extras=True)
    for each in dataclasses.fields(cls):
        default, factory = (
            NODEFAULT if given is dataclasses.MISSING else given
            for given in (each.default, each.default_factory)
        )
        is_required = default is NODEFAULT and factory is NODEFAULT
        of = _read(hints[each.name])
        yield inspect.Field(each.name, each.name, of, is_required, default, factory)
