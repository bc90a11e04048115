"""Runs each pass over one file on an executor. Errors are returned, so Spark cannot wrap them."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec

from gapless.connectors.importer.options import ImportOptions
from gapless.connectors.importer.passes import ImportPlan, first_pass, second_pass
from gapless.connectors.importer.readers import opened
from gapless.connectors.importer.spool import batches
from gapless.connectors.importer.survey import Profile
from gapless.errors import InvalidInput

LINES = 2**40
"""Among many files, a line's number is its file's number times this, plus its own."""


@dataclass(frozen=True)
class File:
    number: int
    path: Path
    name: str
    """The path as the user would write it."""


@dataclass(frozen=True)
class Surveyed:
    root: Profile
    rows: int
    digest: str
    delimiter: str | None
    unit: str
    notes: tuple[str, ...]


def survey(options: ImportOptions, file: File) -> Surveyed | InvalidInput:
    try:
        with opened(file.path, file.name, options) as reader:
            root, rows = first_pass(reader, options)
        with file.path.open("rb") as raw:
            digest = hashlib.file_digest(raw, "sha256").hexdigest()
    except (InvalidInput, OSError) as error:
        return _located(error, file)
    for column in root.walk():
        column.recent.clear()
    return Surveyed(root, rows, digest, reader.delimiter, reader.unit, reader.notes)


def draft(
    plan: ImportPlan, counted: tuple[File, int]
) -> Iterator[tuple[tuple[int, int], bytes | InvalidInput]]:
    """Yields encoded batches of drafts, keyed by the file's number and the batch's."""
    (file, rows), number = counted, 0
    try:
        with opened(file.path, file.name, plan.options) as reader:
            drafts = second_pass(reader, rows, plan, spelled=True)
            for number, batch in enumerate(batches(drafts)):
                for each in batch:
                    each.line += file.number * LINES
                yield (file.number, number), msgspec.msgpack.encode(batch)
    except (InvalidInput, OSError) as error:
        yield (file.number, number + 1), _located(error, file)


def _located(error: InvalidInput | OSError, file: File) -> InvalidInput:
    if isinstance(error, InvalidInput):
        return error
    return InvalidInput(f"{file.name}: It cannot be read: {error.strerror}. Check its permissions.")
