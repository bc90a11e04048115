"""Writes an inspected topic into a project: its section of gapless.toml, and its schema."""

import json
import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
import tomli_w
from msgspec.structs import replace

from gapless.connectors.topics.columns import logical_columns
from gapless.connectors.topics.inspection import OWN, Inspection, Known
from gapless.connectors.topics.sampling import TOMBSTONES, UNREGISTERED
from gapless.core.formats import files
from gapless.core.settings import FILE_NAME
from gapless.core.settings.foreign import LogicalType, TopicSettings
from gapless.errors import InvalidInput
from gapless.schema import log_schema
from gapless.schema.types import ArrayType, Columns, Scalar, StructType, Type
from gapless.tables.context import ProjectContext
from gapless.tables.models.quarantine import State
from gapless.tables.projections import definitions

_BAD_RECORDS = 100


def name_for(topic: str) -> str:
    """Converts a topic's name to a SQL identifier."""
    word = re.sub(r"[^a-z0-9]", "_", topic.lower())
    return (word if word[:1].isalpha() else f"t_{word}")[:63]


def known(project: ProjectContext | None, name: str, topic: str, options: dict[str, Any]) -> Known:
    """Returns what the project knows of a topic, with the settings that options give on top."""
    is_declared = (
        project and name in project.settings.topics and project.settings.topic(name) == topic
    )
    own = project.settings.topics[name] if project and is_declared else TopicSettings()
    try:
        types = msgspec.convert(options.get("logical_types", {}), dict[str, LogicalType])
    except msgspec.ValidationError:
        raise InvalidInput(
            "--logical-type takes FIELD=TYPE, with a type such as Decimal(10,2), Date, Timestamp, "
            "MicroTimestamp, MicroTime or array<Date>."
        ) from None
    if types and not is_declared:
        own = replace(own, envelope="connect")  # unless the records show Debezium's
    try:
        own = replace(own, **options | {"logical_types": own.logical_types | types})
    except ValueError as error:
        raise InvalidInput(f"The options do not go with [topics.{name}]: {error}.") from None
    if not (project and is_declared):
        return Known(own)
    saved = log_schema.load(project.root, name) or {}
    for field, of in logical_columns(own.logical_types).items():
        column = own.rename.get(field, field)
        if column in saved and (field in types or saved[column] == Scalar.BIGINT):
            saved[column] = of
    return Known(own, True, saved, list(islice(_bad_records(project, name), _BAD_RECORDS)))


def additions(name: str, own: TopicSettings, wanted: dict[str, Any]) -> dict[tuple[str, ...], Any]:
    """Returns the tables that a declared topic lacks. Any other change is left to its owner."""
    tables: dict[tuple[str, ...], Any] = {}
    for key, value in wanted.items():
        saved = getattr(own, key)
        if saved == {}:
            tables["topics", name, key] = value
        elif isinstance(saved, dict) and (more := dict(value.items() - saved.items())):
            lines = " and ".join(tomli_w.dumps(more).splitlines())
            raise InvalidInput(f"Set {lines} in [topics.{name}.{key}], then save again.")
        elif not isinstance(saved, dict) and saved != value:
            raise InvalidInput(f'Set {key} = "{value}" in [topics.{name}], then save again.')
    return tables


def section_for(found: Inspection, name: str) -> dict[str, Any]:
    """Returns the topic's settings as far as its records show them."""
    if found.format is None or not found.columns:
        raise InvalidInput(f"No schema can be inferred for {found.topic}. {_fix(found)}")
    section: dict[str, Any] = {"topic": found.topic} if found.topic != name else {}
    section["format"] = found.format
    if TOMBSTONES in found.formats or "compact" in found.settings["cleanup.policy"]:
        section["tombstones"] = "skip" if found.reading.get("envelope") == "array" else "delete"
    return section | found.reading


def add_sections(root: Path, sections: dict[tuple[str, ...], dict[str, Any]]) -> None:
    """Appends these tables to gapless.toml, so that all else in it stays as it was typed."""
    text = (root / FILE_NAME).read_bytes().decode()
    newline = "\r\n" if "\r\n" in text else "\n"
    for path, table in sections.items():
        block = tomli_w.dumps(reduce(lambda inner, key: {key: inner}, reversed(path), table))
        gap = "\n" * bool(text) + "\n" * (text[-1:] not in ("", "\n"))
        text += (gap + block).replace("\n", newline)
    try:
        tomllib.loads(text.removeprefix("\ufeff"))
    except tomllib.TOMLDecodeError as error:
        raise InvalidInput(
            f"{FILE_NAME} cannot take another section ({error}). Write its tables as [sections]."
        ) from None
    files.save((root / FILE_NAME).resolve(), text.encode())


def save_columns(root: Path, name: str, columns: Columns) -> tuple[list[str], list[str]]:
    """Saves the schema, and returns the paths that are new and the changes of type."""
    saved = log_schema.load(root, name) or {}
    if columns != saved:
        log_schema.save(root, name, columns)
    changes = list(_changes(StructType(saved), StructType(columns), ""))
    retyped = [f"{path} is now {new}, and was {old}." for path, old, new in changes if old]
    return [path for path, old, _ in changes if not old], retyped


def _bad_records(project: ProjectContext, name: str) -> Iterator[tuple[int, int]]:
    """Yields the partitions and offsets of the topic's records that projections have set aside."""
    log = project.settings.topics[name].ingest_into
    for each in definitions.load(project.root, project.settings).good.values():
        if {name, log} & {*each.plan.logs} and (live := project.models.find(each.name)):
            for entry in project.models.quarantine(live).entries([State.HELD, State.BAD]):
                with suppress(KeyError, TypeError, ValueError):
                    origin = json.loads(entry.event.metadata)
                    yield int(origin["partition"]), int(origin["offset"])
                    continue
                yield entry.event.partition, entry.event.position - 1


def _changes(old: Type | None, new: Type, path: str) -> Iterator[tuple[str, Type | None, Type]]:
    if isinstance(old, StructType) and isinstance(new, StructType):
        for name, of in new.fields.items():
            yield from _changes(old.fields.get(name), of, f"{path}.{name}" if path else name)
    elif isinstance(old, ArrayType) and isinstance(new, ArrayType):
        yield from _changes(old.element, new.element, path)
    elif old != new:
        yield path, old, new


def _fix(found: Inspection) -> str:
    if OWN in found.formats:
        return (
            "It carries a Gapless log, which can be read with every guarantee: copy its schema "
            'from its project, and set [store] url = "none".'
        )
    if UNREGISTERED in found.formats:
        return "Give the Schema Registry that knows its schema ids, with --registry URL."
    if found.formats.keys() - {TOMBSTONES, "json"}:
        return "Its values are no JSON objects. For Avro or Protobuf, give --writer-schema FILE."
    return "It has no values yet. Try again when it has, or write schemas/NAME.toml by hand."
