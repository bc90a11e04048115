"""Defines the rows that every file reader yields, and how their columns are named."""

import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain
from operator import itemgetter
from typing import Any, TypeAlias

from gapless.core import limits
from gapless.errors import InvalidInput

Row: TypeAlias = tuple[int, dict[str, Any]]
"""A line number, and values by column. A null value is None or absent."""

Record: TypeAlias = tuple[int, list[str]]
"""A line number, and a text for each column. A null value is empty."""

ColumnPath: TypeAlias = tuple[str, ...]

_BLOCK_CELLS, _BLOCK_CHARACTERS = 80_000, 4_000_000
_BLOCK_ROWS = 1000
"""A block of this size stays in the processor's cache."""
_cells = itemgetter(1)


@dataclass(frozen=True)
class Grid:
    """Rows of text under one header. They can be worked on by column, which is much quicker."""

    names: list[str]
    chunks: Callable[[], Iterator[list[Record]]]
    """Reads the records from the start, as many at a time as one read of the file gives."""

    def rows(self, records: Iterable[Record]) -> Iterator[Row]:
        for line, cells in records:
            yield line, {name: cell for name, cell in zip(self.names, cells, strict=True) if cell}

    def blocks(self, chunks: Iterable[list[Record]]) -> Iterator[list[Record]]:
        """Joins chunks into blocks with a bounded number of cells and characters."""
        block: list[Record] = []
        size, most = 0, min(_BLOCK_ROWS, _BLOCK_CELLS // len(self.names))
        for chunk in chunks:
            block += chunk
            size += len("".join(map("".join, map(_cells, chunk))))
            if len(block) >= most or size >= _BLOCK_CHARACTERS:
                yield block
                block, size = [], 0
        if block:
            yield block

    def columns(self, block: list[Record]) -> dict[str, list[str]]:
        cells = list(chain.from_iterable(map(_cells, block)))
        return {name: cells[n :: len(self.names)] for n, name in enumerate(self.names)}


@dataclass(frozen=True)
class RowReader:
    """One file's rows, and what is known before they are read."""

    rows: Callable[[], Iterator[Row]]
    """Reads the file from its start."""
    declared: Mapping[str, Any] = field(default_factory=dict)
    """The columns that the file announces, each with a value of its type, or None."""
    delimiter: str | None = None
    """The delimiter of delimited text, in which numbers and booleans are not marked as such."""
    unit: str = "line"
    """What the rows' numbers count."""
    notes: tuple[str, ...] = ()
    """What was assumed in order to read it."""
    grid: Grid | None = None
    """The same rows, where the file is delimited text."""


class BadRow(InvalidInput):
    def __init__(self, line: int, column: str | None, problem: str) -> None:
        super().__init__(line, column, problem)
        self.line, self.column, self.problem = line, column, problem

    def describe(self, unit: str) -> str:
        column = "" if self.column is None else f", column {self.column!r}"
        return f"{unit} {self.line}{column}: {self.problem}"

    def __str__(self) -> str:
        return self.describe("line")


def too_many_columns() -> InvalidInput:
    return InvalidInput(f"It has more than {limits.COLUMNS:,} columns. Import fewer.")


def too_deep(line: int) -> BadRow:
    return BadRow(line, None, f"Values nest more than {limits.DEPTH} deep. Flatten them.")


def normalized(name: str) -> str:
    """Normalises a column's name, so that spellings which mean the same are equal."""
    return unicodedata.normalize("NFC", name).strip().lower()


def find_name(wanted: str, names: Iterable[str]) -> str | None:
    return next((name for name in names if normalized(name) == normalized(wanted)), None)


def excerpt(value: object) -> str:
    """Quotes the start of a value for an error message."""
    text = str(value)
    return repr(text if len(text) <= 40 else f"{text[:37]}...")
