"""Reads CSV and TSV as people save them: any common delimiter, a title above, totals below."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from statistics import median_low

from gapless.connectors.importer.options import ImportOptions
from gapless.connectors.importer.readers.text import Text, split
from gapless.connectors.importer.rows import (
    BadRow,
    Grid,
    Record,
    RowReader,
    excerpt,
    normalized,
    too_many_columns,
)
from gapless.core import limits
from gapless.errors import InvalidInput

_DELIMITERS = ",;\t|"
_SAMPLE_LINES, _SAMPLE_CHARACTERS = 100, 2_000_000
_TOTALS = re.compile(r"((grand|sub) ?)?(totals?|sum|summe|gesamt|totale|totaal)\s*:?", re.I)


@dataclass(frozen=True)
class _Header:
    line: int
    cells: list[str]
    delimiter: str


def read(text: Text, options: ImportOptions) -> RowReader:
    csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_CHARACTERS))
    skipped = (options.header_line or 1) - 1
    sample = _sample(text, skipped)
    header = _find_header(sample, skipped, options)
    names = _names(header)
    notes = text.notes
    if options.header_line is None and "".join(sample[: header.line - 1]).strip():
        notes += (f"The header is taken from line {header.line}. --header-line names another.",)

    def chunks() -> Iterator[list[Record]]:
        for chunk in _without_footer(_chunks(text, header, options), options.footer_rows):
            rows = [cells for _, cells in chunk]
            if set(map(len, rows)) == {len(names)} and header.cells not in rows:
                yield chunk
                continue
            for line, cells in chunk:  # one at a time, since padding can make each large
                _check_fields(line, cells, names, header)
                yield [(line, (cells + [""] * len(names))[: len(names)])]

    declared = {name: None for name, cell in zip(names, header.cells, strict=True) if cell.strip()}
    grid = Grid(names, chunks)
    return RowReader(
        lambda: grid.rows(chain.from_iterable(chunks())),
        declared,
        header.delimiter,
        notes=notes,
        grid=grid,
    )


def _sample(text: Text, skipped: int) -> list[str]:
    """Returns the first lines. Skipped ones are left empty, to keep the line numbers."""
    sample, size = [], 0
    for number, line in enumerate(islice(text.lines(), skipped + _SAMPLE_LINES)):
        sample.append("" if 0 < number < skipped else line)
        if number > skipped and (size := size + len(line)) > _SAMPLE_CHARACTERS:
            break
    return sample


def _find_header(sample: list[str], skipped: int, options: ImportOptions) -> _Header:
    """Finds the delimiter and the line that put the stream's column among the most others."""
    wanted = {normalized(options.stream)} if options.stream else set()
    wanted |= {normalized(old) for old, new in options.renames.items() if normalized(new) in wanted}
    delimiters = options.delimiter or ("\t" if options.format == "tsv" else _DELIMITERS)
    if not options.delimiter and (hint := re.match(r"sep=(.)\s*$", "".join(sample[:1]), re.I)):
        delimiters, skipped = hint[1], max(skipped, 1)

    headers = []
    for delimiter in delimiters:
        # Lines are split one by one, so that a stray quote in a title cannot swallow the header.
        records = [
            (number, cells)
            for number, line in enumerate(sample[skipped:], skipped + 1)
            if _width(cells := next(csv.reader([line], delimiter=delimiter), []))
        ]
        if records:
            line, _ = records[0] if options.header_line else _likeliest_header(records, wanted)
            spaced = csv.reader(sample[line - 1 :], delimiter=delimiter, skipinitialspace=True)
            headers.append(_Header(line, next(spaced), delimiter))
    if not headers:
        raise InvalidInput("It has no header. Start it with column names, or check --header-line.")
    return max(headers, key=lambda header: (_mentions(header.cells, wanted), _width(header.cells)))


def _likeliest_header(records: list[Record], wanted: set[str]) -> Record:
    usual = median_low(_width(cells) for _, cells in records)
    mentioning = [record for record in records if _mentions(record[1], wanted)]
    candidates = mentioning or records
    best = next((record for record in candidates if _width(record[1]) >= usual), candidates[0])
    # A line as full as the candidate is no title: skipping it could drop rows.
    return next(record for record in records if _width(record[1]) >= _width(best[1]))


def _width(cells: list[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def _mentions(cells: list[str], wanted: set[str]) -> bool:
    return any(normalized(cell).strip('"') in wanted for cell in cells)


def _names(header: _Header) -> list[str]:
    if _width(header.cells) > limits.COLUMNS or len(header.cells) > limits.HEADER_CELLS:
        raise too_many_columns()
    names: dict[str, str] = {}
    for number, cell in enumerate(header.cells, 1):
        name = " ".join(cell.strip().splitlines()) or f"column_{number}"
        if other := names.get(normalized(name)):
            raise BadRow(header.line, name, f"SQL would take it for {other!r}. Rename one of them.")
        names[normalized(name)] = name
    return list(names.values())


def _chunks(text: Text, header: _Header, options: ImportOptions) -> Iterator[list[Record]]:
    """Yields the records below the header that are not empty, each with its first line.

    The records before an error are yielded first, since one of them may have an earlier error.
    """
    first = next(islice(text.lines(), header.line - 1, None), "")
    line, is_new_piece = header.line, False

    def pieces() -> Iterator[str]:
        nonlocal is_new_piece
        for piece in _bounded(text, header.delimiter, lambda: line):
            is_new_piece = True
            yield piece

    reader = csv.reader(
        islice(split(pieces()), header.line - 1, None),
        delimiter=header.delimiter,
        quoting=csv.QUOTE_MINIMAL if options.quotes else csv.QUOTE_NONE,
        skipinitialspace=first.count(f"{header.delimiter} ") == first.count(header.delimiter),
        strict=True,
    )
    chunk: list[Record] = []
    start = 1  # the first record is the header
    try:
        for cells in reader:
            if cells and (cells[0].strip() or any(map(str.strip, cells))):
                chunk.append((line, cells))
                if is_new_piece:
                    yield chunk[start:]
                    chunk, start, is_new_piece = [], 0, False
            line = header.line + reader.line_num
    except csv.Error as error:
        yield chunk[start:]
        raise BadRow(
            line,
            None,
            f"A quoted field does not end properly ({error}). Double the quotes inside it, or "
            "pass --no-quotes if quotes are plain text in this file.",
        ) from None
    except InvalidInput:
        yield chunk[start:]
        raise
    yield chunk[start:]


def _bounded(text: Text, delimiter: str, line: Callable[[], int]) -> Iterator[str]:
    """Limits a row's size, as quotes let it span lines. `line` tells where the row began."""
    size = values = 0
    for piece in text.pieces():
        began = line()
        yield piece
        if line() != began:
            size = values = 0
            continue
        size, values = size + len(piece), values + piece.count(delimiter)
        if size > limits.LINE_CHARACTERS or values > limits.ROW_VALUES:
            raise BadRow(
                began,
                None,
                f"This row has more than {limits.LINE_CHARACTERS:,} characters or "
                f"{limits.ROW_VALUES:,} separators. Look for a quote that is never closed, or "
                "pass --no-quotes if quotes are plain text in this file.",
            )


def _without_footer(
    chunks: Iterable[list[Record]], footer_rows: int | None
) -> Iterator[list[Record]]:
    held: list[Record] = []
    for chunk in chunks:
        held += chunk
        if (ready := len(held) - (1 if footer_rows is None else footer_rows)) > 0:
            yield held[:ready]
            del held[:ready]
    if footer_rows is None and held:
        line, cells = held[0]
        label = next(filter(None, map(str.strip, cells)))
        if _TOTALS.fullmatch(label):
            raise BadRow(
                line,
                None,
                f"{excerpt(label)} looks like a row of totals. Pass --footer-rows 1 to leave it "
                "out, or --footer-rows 0 to import it.",
            )
        yield held


def _check_fields(line: int, cells: list[str], names: list[str], header: _Header) -> None:
    if cells == header.cells:
        raise BadRow(line, None, "The header appears again. Remove this line.")
    counts = f"The header has {len(names)} fields and this row has {len(cells)}."
    if _width(cells[len(names) :]):
        fix = f"Put quotes around values that contain {header.delimiter!r}."
        raise BadRow(line, None, f"{counts} {fix}")
    if _width(header.cells[len(cells) :]):
        fix = "Complete it, or leave out lines below the table with --footer-rows."
        raise BadRow(line, names[len(cells)], f"{counts} {fix}")
