"""Writes an .xlsx workbook. A value that a cell's number or date would change goes in as text."""

import math
import re
import sys
from collections import Counter
from datetime import date, datetime
from decimal import Decimal
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from xlsxwriter import Workbook
from xlsxwriter.exceptions import FileCreateError

from gapless.errors import InvalidInput, counted
from gapless.ops.export.rows import Rows
from gapless.tables.query.text import iso_text, plain_text

MAX_ROWS, MAX_COLUMNS, MAX_CHARACTERS = 1_048_575, 16_384, 32_767
_DIGITS, _DECIMALS = 15, 30
_FIRST_DAY = (1900, 3, 1)
"""Spreadsheets disagree on the days before, since Excel takes 1900 for a leap year."""
_FIX = "Export to .parquet, .csv or .jsonl."
# The format spells a control character as _xHHHH_. XlsxWriter misses an escape that overlaps one.
_AMBIGUOUS = re.compile(r"_x[0-9a-fA-F]{4}(?:_x[0-9a-fA-F]{4}_|[\x00-\x08\x0b-\x1f\ufffe\uffff])")


class _WholeFloat(float):
    """XlsxWriter formats a number with 16 digits, and a float may need 17."""

    def __format__(self, _: str) -> str:
        return repr(float(self)).upper()


def write(rows: Rows, path: Path) -> list[str]:
    """Returns a sentence for each column in which values had to become text."""
    names = rows.shape.names
    if rows.count > MAX_ROWS or len(names) > MAX_COLUMNS:
        raise InvalidInput(
            f"A sheet holds {MAX_ROWS:,} rows and {MAX_COLUMNS:,} columns, and the table has "
            f"{rows.count:,} and {len(names):,}. {_FIX}"
        )
    as_text = Counter[str]()
    with TemporaryDirectory(prefix=".gapless-", dir=path.parent) as scratch:
        options = {"constant_memory": True, "tmpdir": scratch, "use_zip64": True}
        try:
            with Workbook(path, options) as book:
                sheet = _Sheet(book, names)
                for number, row in enumerate(rows.values(), 1):
                    for column, value in enumerate(row):
                        if value is not None and not sheet.put(number, column, value):
                            as_text[names[column]] += 1
        except FileCreateError as error:
            raise error.args[0] from None
    return [
        f"The column {name!r} has {counted(count, 'value')} that a spreadsheet would change. They "
        "are text, which its formulas leave out of sums."
        for name, count in as_text.items()
    ]


class _Sheet:
    def __init__(self, book: Workbook, names: list[str]) -> None:
        self._sheet, self._names = book.add_worksheet(), names
        self._style = cache(lambda pattern: book.add_format({"num_format": pattern}))
        # With the prefix, text stays text even after someone has edited its cell.
        self._plain = book.add_format({"quote_prefix": True})
        heading = book.add_format({"quote_prefix": True, "bold": True})
        self._sheet.freeze_panes(1, 0)
        self._sheet.set_column(0, len(names) - 1, 27)  # a narrow column shows a time as ####
        for column, name in enumerate(names):
            self._text(0, column, name, heading)

    def put(self, row: int, column: int, value: Any) -> bool:
        """Writes a cell. Returns False if a number or a time had to become text."""
        if isinstance(value, str | bytes):
            self._text(row, column, plain_text(value), self._plain)
        elif isinstance(value, bool):
            self._sheet.write_boolean(row, column, value)
        elif not (pattern := _pattern(value)):
            text = iso_text(value) if isinstance(value, datetime) else plain_text(value)
            self._text(row, column, text, self._plain)
            return False
        elif isinstance(value, date):
            naive = value.replace(tzinfo=None) if isinstance(value, datetime) else value
            self._sheet.write_datetime(row, column, naive, self._style(pattern))
        else:
            number = _WholeFloat(value) if isinstance(value, float) else value
            self._sheet.write_number(row, column, number, self._style(pattern))
        return True

    def _text(self, row: int, column: int, text: str, style: object) -> None:
        if _AMBIGUOUS.search(text):
            problem = "has a sequence such as _x0041, which a spreadsheet would read as an escape"
        elif self._sheet.write_string(row, column, text, style):
            problem = f"is longer than the {MAX_CHARACTERS:,} characters of a cell"
        else:
            return
        raise InvalidInput(f"In row {row:,}, {self._names[column]!r} {problem}. {_FIX}")


def _pattern(value: int | float | Decimal | date) -> str | None:
    """The number format that shows a value, or None if a cell cannot hold it exactly."""
    if isinstance(value, date):
        if (value.year, value.month, value.day) < _FIRST_DAY:
            return None
        if not isinstance(value, datetime):
            return "yyyy-mm-dd"
        zone = ' "UTC"' * bool(value.tzinfo)
        return None if value.microsecond % 1000 else f"yyyy-mm-dd hh:mm:ss.000{zone}"
    if isinstance(value, float):
        is_normal = math.isfinite(value) and sys.float_info.min <= abs(value) < 1e308
        return "General" if is_normal or value == 0 else None
    whole, _, fraction = plain_text(value).lstrip("-").partition(".")
    digits = (whole + fraction.rstrip("0")).lstrip("0")
    if len(digits) > _DIGITS or len(fraction.rstrip("0")) > _DECIMALS:
        return None
    return f"0.{'0' * len(fraction[:_DECIMALS])}".removesuffix(".")
