"""Prints tables and JSON to standard output."""

from collections.abc import Iterable, Iterator, Sequence

import msgspec
from rich.cells import cell_len

from gapless.cli.app import out
from gapless.errors import printable

_LONGEST_RULE = 40


def print_json(value: object) -> None:
    out.print(msgspec.json.format(msgspec.json.encode(value, enc_hook=str)).decode())


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table with counts aligned right. No text in it can move the terminal's cursor."""
    cells = [list(header), *rows]
    texts = [[f"{c:,}" if isinstance(c, int) else printable(str(c)) for c in row] for row in cells]
    right = [any(isinstance(cell, int) for cell in column) for column in zip(*cells, strict=True)]
    for line in aligned(texts, right, _LONGEST_RULE):
        out.print(line)


def aligned(
    rows: Sequence[Sequence[str]], right: Sequence[bool], longest_rule: int | None = None
) -> Iterator[str]:
    """A table's lines, with a rule under the first. Widths are those on a terminal."""
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    rules = [("-" * width)[:longest_rule] for width in widths]
    for row in (rows[0], rules, *rows[1:]):
        yield "  ".join(map(_padded, row, widths, right)).rstrip(" ")


def _padded(text: str, width: int, is_right: bool) -> str:
    gap = " " * (width - cell_len(text))
    return gap + text if is_right else text + gap
