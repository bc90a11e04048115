"""Writes an inspected topic into a project: its section of gapless.toml, and its schema."""

import re
import tomllib
from pathlib import Path
from typing import Any

import tomli_w

from gapless.connectors.topics.inspection import OWN, TOMBSTONES, UNREGISTERED, Inspection
from gapless.core.formats import files
from gapless.core.settings import FILE_NAME
from gapless.errors import InvalidInput
from gapless.schema import log_schema
from gapless.schema.records import inference


def name_for(topic: str) -> str:
    """Converts a topic's name to a SQL identifier."""
    word = re.sub(r"[^a-z0-9]", "_", topic.lower())
    return (word if word[:1].isalpha() else f"t_{word}")[:63]


def section_for(found: Inspection, name: str) -> dict[str, Any]:
    """Returns the topic's settings as far as its records show them."""
    if found.format is None or not found.columns:
        raise InvalidInput(f"No schema can be inferred for {found.topic}. {_fix(found)}")
    section: dict[str, Any] = {"topic": found.topic} if found.topic != name else {}
    section["format"] = found.format
    if TOMBSTONES in found.formats or "compact" in found.settings["cleanup.policy"]:
        section["tombstones"] = "delete"
    return section


def add_sections(root: Path, sections: dict[tuple[str, ...], dict[str, Any]]) -> None:
    """Appends these tables to gapless.toml, so that all else in it stays as it was typed."""
    text = (root / FILE_NAME).read_bytes().decode()
    newline = "\r\n" if "\r\n" in text else "\n"
    for path, table in sections.items():
        block = f"[{'.'.join(path)}]\n{tomli_w.dumps(table)}"
        gap = "\n" * bool(text) + "\n" * (text[-1:] not in ("", "\n"))
        text += (gap + block).replace("\n", newline)
    try:
        tomllib.loads(text.removeprefix("\ufeff"))
    except tomllib.TOMLDecodeError as error:
        raise InvalidInput(
            f"{FILE_NAME} cannot take another section ({error}). Write its tables as [sections]."
        ) from None
    files.save((root / FILE_NAME).resolve(), text.encode())


def save_columns(root: Path, name: str, found: Inspection) -> list[str]:
    """Adds the columns that the saved schema lacks, and returns their names."""
    saved = log_schema.load(root, name) or {}
    added = {column: of for column, of in found.columns.items() if column not in saved}
    columns, _ = inference.usable(saved | added)
    if columns != saved:
        log_schema.save(root, name, columns)
    return [column for column in columns if column not in saved]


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
