"""Derives a topic's columns from a sample of its records."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from typing import Any

from gapless.connectors.topics.sampling import Sampled
from gapless.core.settings.foreign import TopicSettings
from gapless.errors import Rejected
from gapless.schema import widening
from gapless.schema.records import connect_types, debezium, inference
from gapless.schema.records.conforming import Conformer
from gapless.schema.records.unwrapping import Content
from gapless.schema.types import Columns, Scalar, StructType, Type


@dataclass(frozen=True)
class SampledRecord:
    content: Content
    value: Sampled
    key_type: Type | None
    """None if the key has no schema."""


@dataclass(frozen=True)
class Derived:
    columns: Columns
    """The saved columns, with what the sample adds to them."""
    renames: dict[str, str]
    """The settings' own, and those for fields whose names are taken."""
    left_out: list[str]
    inexact: list[str]


def derive(records: Sequence[SampledRecord], settings: TopicSettings, saved: Columns) -> Derived:
    own = {debezium.UNAVAILABLE} if settings.envelope == "debezium" else set()
    rows = [
        {n: v for n, v in row.items() if n not in own} for r in records for row in r.content.rows
    ]
    declared = _declared(records, settings)
    renames = settings.rename | _free_names(rows, settings.rename, saved)
    declared = {renames.get(name, name): of for name, of in declared.items()}

    def columns_for(rows: list[dict[str, Any]]) -> Columns:
        found = inference.usable(inference.of_json(rows) | declared)[0]
        fresh = inference.extended(StructType(found), None, rows)
        extended = inference.extended(StructType(saved), fresh, rows)
        assert isinstance(extended, StructType)
        return extended.fields

    # The first pass settles the names, so that `Amount` counts towards the type of `amount`.
    rows = _conformed(rows, {}, renames, set())
    columns = columns_for(rows := _conformed(rows, columns_for(rows), {}, set()))
    _conformed(rows, columns, {}, left_out := set[str]())
    return Derived(columns, renames, sorted(left_out), list(inference.inexact(columns, rows)))


def _conformed(
    rows: list[dict[str, Any]], columns: Columns, renames: Mapping[str, str], unknown: set[str]
) -> list[dict[str, Any]]:
    conformer, kept = Conformer(columns, renames), []
    for row in rows:
        with suppress(Rejected):
            kept.append(conformer.conform(row, unknown))
    return kept


def _declared(records: Sequence[SampledRecord], settings: TopicSettings) -> Columns:
    """Returns the columns that the records' own schemas, and the settings, give."""
    schemas = {id(each.content.schema): each.content.schema for each in records}.values()
    found = [_fields(each) for each in schemas if each]
    for each in (each for each in records if not each.content.schema and each.value.columns):
        of = StructType(each.value.columns or {})
        row = of.fields.get("after") if settings.envelope == "debezium" else of
        found.append(row.fields if isinstance(row, StructType) else {})
    columns: Columns = reduce(widening.joined_columns, found, {})
    if any(not each.content.schema for each in records) and settings.logical_types:
        columns |= logical_columns(settings.logical_types)
    if settings.headers_column:  # a header has no type, whatever its text looks like
        rows = (row for each in records for row in each.content.rows)
        names = {name: Scalar.STRING for row in rows for name in row[settings.headers_column]}
        columns[settings.headers_column] = StructType(dict(names)) if names else Scalar.STRING
    if settings.key_column and (keys := [each.key_type for each in records if each.key_type]):
        typed = ({settings.key_column: of} for of in keys)
        columns |= reduce(widening.joined_columns, typed)
    return columns


def logical_columns(logical_types: Mapping[str, str]) -> Columns:
    return _fields(connect_types.declared(logical_types))


def _fields(schema: connect_types.Schema) -> Columns:
    with suppress(KeyError, TypeError, ValueError):
        if isinstance(of := connect_types.type_of(schema), StructType):
            return of.fields
    return {}


def _free_names(
    rows: Sequence[dict[str, Any]], renames: Mapping[str, str], saved: Columns
) -> dict[str, str]:
    """Names the fields that SQL could not tell from a metadata column, or from one beside them."""
    shapes = {tuple(renames.get(name, name) for name in row): None for row in rows}
    names = {name: None for shape in (saved, *shapes) for name in shape}
    taken, fresh = {name.lower() for name in names}, {}
    for name in inference.usable(dict.fromkeys(names, Scalar.STRING))[1]:
        beside = (sum(each.lower() == name.lower() for each in s) > 1 for s in shapes if name in s)
        is_reserved = not inference.usable({name: Scalar.STRING})[0]
        if (
            name
            and "\0" not in name
            and name not in renames.values()
            and (is_reserved or any(beside))
        ):
            new = f"source{name}" if is_reserved else f"{name}_2"
            while new.lower() in taken:
                new += "_"
            taken.add(new.lower())
            fresh[name] = new
    return fresh
