"""Decodes one JSON payload. This defines how every payload reads, and why one is refused."""

import json
import re
import sys
import threading
from collections.abc import Callable
from itertools import accumulate
from typing import Any

from gapless.schema.arrow import json_values
from gapless.schema.arrow.json_values import Fraction, Members, Misread
from gapless.schema.decoding import PROBLEM
from gapless.schema.types import ArrayType, StructType, Type

DEPTH, NUMBER_DIGITS, NAME_CHARACTERS = 999, 1000, 50_000
_SHALLOW = 200
_NO_OBJECT = "The payload is not one JSON object whose fields have the schema's types."
_STRING = r'"(?>(?:[^"\\]++|\\.)*)"?'
_NO_BRACKET = re.compile(rf'{_STRING}|[^"\[\]{{}}]++', re.DOTALL)
_INFINITY = re.compile(rf"({_STRING})|(?<=[:,\[\s])(?:\+Infinity|\+INF|(-)INF)", re.DOTALL)
_deep = threading.Lock()


class _Refused(Exception):
    """Its argument is the problem."""


class JsonRecord:
    def __init__(self, row: StructType) -> None:
        self._read = _reader(row, "", "")

    def __call__(self, payload: bytes) -> dict[str, Any]:
        """Returns the columns that the payload has, or else `PROBLEM`."""
        try:
            text = payload.decode()
            if len(text) > _SHALLOW and _depth(text) > _SHALLOW:
                return self._deep_columns(text)
            return self._columns(text)
        except UnicodeDecodeError:
            return {PROBLEM: "The payload is not UTF-8 text."}
        except _Refused as refused:
            return {PROBLEM: str(refused)}
        except ValueError:
            return {PROBLEM: _NO_OBJECT}

    def _columns(self, text: str) -> dict[str, Any]:
        if "INF" in text or "+Inf" in text:
            text = _INFINITY.sub(lambda found: found[1] or f"{found[2] or ''}Infinity", text)
        document = (_CAREFUL if len(text) > NUMBER_DIGITS else _PARSER).decode(text)
        columns: dict[str, Any] = self._read(document)
        return columns

    def _deep_columns(self, text: str) -> dict[str, Any]:
        """Makes room on the stack, so that the result does not depend on who calls."""
        if _depth(text) > DEPTH:
            raise ValueError
        with _deep:
            limit = sys.getrecursionlimit()
            sys.setrecursionlimit(limit + 3 * DEPTH)
            try:
                return self._columns(text)
            finally:
                sys.setrecursionlimit(limit)


def _reader(of: Type, column: str, path: str) -> Callable[[Any], Any]:
    """Returns a function that converts a parsed value, which is not null, to this type."""
    if isinstance(of, StructType):
        return _struct_reader(of, column, path)
    if not isinstance(of, ArrayType):
        return json_values.reader(of)
    read = _reader(of.element, column, path)

    def read_list(value: Any) -> list[Any]:
        if type(value) is not list:
            raise ValueError
        return [item if item is None else read(item) for item in value]

    return read_list


def _struct_reader(of: StructType, column: str, path: str) -> Callable[[Any], Any]:
    readers = {n: _reader(each, column or n, f"{path}{n}.") for n, each in of.fields.items()}

    def read_struct(value: Any) -> dict[str, Any]:
        if type(value) is not Members:
            raise ValueError
        values = {}
        misread: dict[str, Misread] = {}
        for name, item in value:
            if read := readers.get(name):
                misread.pop(name, None)  # of a repeated name, the last value counts
                try:
                    values[name] = item if item is None else read(item)
                except Misread as error:
                    misread[name] = error
                except ValueError:
                    raise _Refused(
                        f"{path}{name} does not fit its type, {of.fields[name]}."
                    ) from None
        for name, found in misread.items():
            raise found if column else _Refused(f"{name} {str(found).format(of.fields[name])}.")
        return values

    return read_struct


def _depth(text: str) -> int:
    if text.count("[") + text.count("{") <= _SHALLOW:
        return 0
    return max(
        accumulate(1 if each in "[{" else -1 for each in _NO_BRACKET.sub("", text)), default=0
    )


def _short(number: str) -> str:
    if len(number) > NUMBER_DIGITS and sum(map(str.isdigit, number.lstrip("-0"))) > NUMBER_DIGITS:
        raise ValueError
    return number


def _members(pairs: list[tuple[str, Any]]) -> Members:
    if any(len(name) > NAME_CHARACTERS for name, _ in pairs):
        raise ValueError
    return Members(pairs)


_PARSER = json.JSONDecoder(parse_float=Fraction, object_pairs_hook=Members)
_CAREFUL = json.JSONDecoder(
    parse_float=lambda text: Fraction(_short(text)),
    parse_int=lambda text: int(_short(text)),
    object_pairs_hook=_members,
)
