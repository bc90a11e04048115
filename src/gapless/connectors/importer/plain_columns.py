"""Encodes a whole column of delimited text at once, if none of its values needs converting.

Each function returns the values as JSON, one to a line, with an empty line for a null. It returns
None in any doubt, and the column's converter then decides on each value.
"""

import re
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import msgspec

from gapless.connectors.importer.options import ImportOptions
from gapless.schema.types import DecimalType, Scalar, Type

ColumnEncoder: TypeAlias = Callable[[list[str]], bytes | None]

_encode_lines = msgspec.json.Encoder().encode_lines


def encoder(of: Type, mark: Callable[[], str], options: ImportOptions) -> ColumnEncoder:
    """Builds the function for a column. `mark` gives its decimal mark, if it holds numbers."""
    if of == Scalar.STRING:
        return partial(_texts, options)
    if (of == Scalar.BIGINT or isinstance(of, DecimalType)) and mark() == ".":
        room = (of.precision - of.scale, of.scale) if isinstance(of, DecimalType) else (18, 0)
        return partial(_numbers, _lines_of_numbers(*room), options.nulls)
    return lambda _: None


def are_verbatim(texts: list[str], nulls: frozenset[str], *, trim: bool) -> bool:
    """Whether no text is one of the nulls, or would be trimmed."""
    stripped = list(map(str.strip, texts)) if nulls or trim else texts
    return nulls.isdisjoint(stripped) and not (trim and stripped != texts)


def _texts(options: ImportOptions, texts: list[str]) -> bytes | None:
    if not (
        are_verbatim(texts, options.nulls, trim=options.trim) and options.nulls.isdisjoint(texts)
    ):
        return None
    if "\0" in "".join(texts):
        return None
    try:
        lines = b"\n" + _encode_lines(texts)
    except UnicodeError:
        return None
    return lines.replace(b'\n""', b"\n")[1:-1]


def _numbers(pattern: re.Pattern[str], nulls: frozenset[str], texts: list[str]) -> bytes | None:
    lines = "\n".join(texts)
    if lines.count("\n") >= len(texts) or not pattern.fullmatch(lines + "\n"):
        return None
    if nulls and not nulls.isdisjoint(texts):
        return None
    if "." in lines:
        lines = "\n".join([text.rstrip("0").rstrip(".") if "." in text else text for text in texts])
    return lines.encode()


def _lines_of_numbers(before: int, after: int) -> re.Pattern[str]:
    """Matches what `numbers.plain` does, with at most so many digits around the point."""
    whole = f"[1-9][0-9]{{0,{before - 1}}}+|0" if before else "0"
    fraction = rf"\.(?=[0-9])[0-9]{{0,{after}}}+0*+"
    number = rf"(?:-(?!0(?:\.0+)?\n))?(?:{whole})(?:{fraction})?"
    return re.compile(rf"(?>(?:{number})?\n)*")
