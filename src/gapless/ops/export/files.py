"""Writes rows to a file in the format of its suffix. The file appears whole, or not at all."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from datetime import datetime
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from gapless.core.formats.files import replacing
from gapless.errors import InvalidInput
from gapless.ops.export import spreadsheet
from gapless.ops.export.rows import Rows, schema_of
from gapless.tables.query.text import csv_line, iso_text, json_text

_ROW_GROUP_BYTES = 32_000_000


def write(
    source: AbstractContextManager[Rows], path: Path, *, overwrite: bool
) -> tuple[int, list[str]]:
    """Returns the number of rows, and what their reader should know."""
    if not (writer := _WRITERS.get(path.suffix.lower())):
        raise InvalidInput(f"{path.name!r} names no format. End it with {', '.join(_WRITERS)}.")
    if not path.parent.is_dir():
        raise InvalidInput(f"There is no folder {path.parent}. Create it first.")
    if path.exists() and not (overwrite and path.is_file()):
        raise InvalidInput(f"{path} exists. Choose another name, or replace a file by --overwrite.")
    with replacing(path.resolve()) as draft, source as rows:  # a link stays a link
        remarks = [*rows.remarks, *(writer(rows, draft) or ())]
    return rows.count, remarks


def _parquet(rows: Rows, path: Path) -> None:
    with pq.ParquetWriter(path, schema_of(rows.shape)) as writer:
        group, size = [], 0
        for page in rows.pages:
            group.append(page)
            if (size := size + page.nbytes) >= _ROW_GROUP_BYTES:
                writer.write_table(pa.concat_tables(group))
                group, size = [], 0
        if group:
            writer.write_table(pa.concat_tables(group))


def _csv(rows: Rows, path: Path) -> None:
    values = ([iso_text(v) if isinstance(v, datetime) else v for v in row] for row in rows.values())
    _write_lines(path, map(csv_line, chain([rows.shape.names], values)))


def _json_lines(rows: Rows, path: Path) -> None:
    names = [f"{json_text(name)}: " for name in rows.shape.names]
    members = (map(str.__add__, names, map(json_text, row)) for row in rows.values())
    _write_lines(path, ("{" + ", ".join(each) + "}" for each in members))


def _write_lines(path: Path, lines: Iterable[str]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        file.writelines(f"{line}\n" for line in lines)


_WRITERS: dict[str, Callable[[Rows, Path], list[str] | None]] = {
    ".parquet": _parquet,
    ".csv": _csv,
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".xlsx": spreadsheet.write,
}
