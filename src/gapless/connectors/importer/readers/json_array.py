"""Reads a file that is one JSON array of objects, an element at a time."""

import json
import re
from collections.abc import Iterator
from typing import Any

from gapless.connectors.importer.readers.json_lines import exact_decoder
from gapless.connectors.importer.readers.text import Text
from gapless.connectors.importer.rows import BadRow, Row, RowReader, too_deep
from gapless.core import limits

_SPACE = re.compile(r"[ \t\r\n]*")
_LONGEST_WORD = len("-Infinity")


def read(text: Text) -> RowReader:
    return RowReader(lambda: _Array(text.chunks()).rows(), notes=text.notes, unit="row")


class _Array:
    def __init__(self, chunks: Iterator[str]) -> None:
        self._chunks, self._text, self._at, self._decoder = chunks, "", 0, exact_decoder()

    def rows(self) -> Iterator[Row]:
        number, mark = 0, self._take()
        if self._peek() == "]":
            mark = self._take()
        while mark != "]":
            number += 1
            if self._peek() == "]":
                raise BadRow(number - 1, None, "A comma follows the last element. Remove it.")
            if self._peek() != "{":
                raise BadRow(number, None, "This is not a JSON object. Make each element one.")
            yield number, self._object(number)
            if (mark := self._take()) not in (",", "]"):
                problem = (
                    "A comma is missing after it" if mark else "The file ends before the array does"
                )
                raise BadRow(number, None, f"{problem}. Correct it, or copy it again.")
        if self._peek():
            raise BadRow(number + 1, None, "More follows the array. Put each array in a file.")

    def _object(self, number: int) -> dict[str, Any]:
        while True:
            try:
                row, self._at = self._decoder.raw_decode(self._text, self._at)
                return dict(row)
            except json.JSONDecodeError as error:
                is_cut = error.pos > len(error.doc) - _LONGEST_WORD or "Unterminated" in error.msg
                if not (is_cut and self._read_more()):
                    cause = error.msg.removesuffix(" at").removesuffix(" starting")
                    raise BadRow(number, None, f"Not valid JSON: {cause}. Correct it.") from None
            except RecursionError:
                raise too_deep(number) from None
            except (ValueError, ArithmeticError) as error:
                raise BadRow(
                    number, None, f"The JSON cannot be read: {error}. Correct it."
                ) from None
            separators = sum(map(self._text.count, ",[{"))
            if len(self._text) > limits.LINE_CHARACTERS or separators > limits.ROW_VALUES:
                raise BadRow(
                    number,
                    None,
                    f"This row has more than {limits.LINE_CHARACTERS:,} characters or "
                    f"{limits.ROW_VALUES:,} separators and brackets. Write smaller rows.",
                )

    def _take(self) -> str:
        mark = self._peek()
        self._at += len(mark)
        return mark

    def _peek(self) -> str:
        """Returns the next character that is no space, or nothing at the end."""
        while True:
            self._at += len(_SPACE.match(self._text, self._at)[0])  # type: ignore[index]
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def _read_more(self) -> bool:
        """Adds half as much again to the unread text, so that a long row is parsed few times."""
        rest, more, size = self._text[self._at :], [], 0
        while size <= len(rest) // 2 and (chunk := next(self._chunks, "")):
            more.append(chunk)
            size += len(chunk)
        self._text, self._at = "".join([rest, *more]), 0
        return bool(more)
