"""Reads CSV, JSON and Parquet. A file's content chooses the reader, and then its name."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from gapless.connectors.importer.options import ImportOptions
from gapless.connectors.importer.readers import delimited, json_array, json_lines, text
from gapless.connectors.importer.rows import BadRow, Row, RowReader, find_name
from gapless.errors import InvalidInput

_SUFFIXES = {".csv": "csv", ".tsv": "tsv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl"}
_ARCHIVES = {
    b"PK\x03\x04": "a zip archive or an Excel workbook. Unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook. Save it as CSV",
    b"\x28\xb5\x2f\xfd": "compressed with zstd. Unpack it",
    b"\xfd7zXZ": "compressed with xz. Unpack it",
    b"BZh91AY": "compressed with bzip2. Unpack it",
}


def open_reader(path: Path, options: ImportOptions) -> RowReader:
    reader = _open(path, options)
    return _renamed(reader, options.renames) if options.renames else reader


@contextmanager
def opened(path: Path, name: str, options: ImportOptions) -> Iterator[RowReader]:
    """Opens a reader, and adds the file's `name` to any error about its content."""
    unit = "line"
    try:
        reader = open_reader(path, options)
        unit = reader.unit
        yield reader
    except BadRow as error:
        raise InvalidInput(f"{name}, {error.describe(unit)}") from error
    except InvalidInput as error:
        raise InvalidInput(f"{name}: {error}") from error


def _open(path: Path, options: ImportOptions) -> RowReader:
    if not path.exists():
        raise InvalidInput("There is no such file. Check its path.")
    if not path.is_file():
        raise InvalidInput("It is not a plain file, which an import reads twice. Name a file.")
    with text.open_bytes(path) as file:
        start = file.read(4096)
    if not start.strip():
        raise InvalidInput("The file is empty. Export it again.")
    for signature, what in _ARCHIVES.items():
        if start.startswith(signature):
            raise InvalidInput(f"It is {what}.")

    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if options.format == "parquet" or start.startswith(b"PAR1\x15") or suffix == ".parquet":
        from gapless.connectors.importer.readers import parquet  # PyArrow is slow to load

        return parquet.read(path)
    content = text.Text.detect(path, options.encoding)
    begins = start.translate(None, b"\xef\xbb\xbf\xff\xfe\0 \t\r\n")
    looks_like_json = begins.startswith((b"{", b"[{"))
    if (options.format or ("jsonl" if looks_like_json else _SUFFIXES.get(suffix))) == "jsonl":
        return json_array.read(content) if begins.startswith(b"[") else json_lines.read(content)
    return delimited.read(content, options)


def _renamed(reader: RowReader, renames: Mapping[str, str]) -> RowReader:
    @lru_cache(maxsize=4096)
    def new_name(name: str) -> str:
        return renames.get(find_name(name, renames) or "", name)

    def rename(line: int, values: Mapping[str, Any]) -> dict[str, Any]:
        names = list(map(new_name, values))
        if len(set(names)) < len(names):
            raise BadRow(line, None, "--rename gives two columns one name. Choose another.")
        return dict(zip(names, values.values(), strict=True))

    def rows() -> Iterator[Row]:
        return ((line, rename(line, values)) for line, values in reader.rows())

    grid = reader.grid and replace(reader.grid, names=list(map(new_name, reader.grid.names)))
    if grid and len(set(grid.names)) < len(grid.names):
        grid = None  # the rows tell whether both columns have values
    return replace(reader, rows=rows, declared=rename(1, reader.declared), grid=grid)
