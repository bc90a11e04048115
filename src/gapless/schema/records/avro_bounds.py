"""Refuses the Avro records that fastavro, which has no limits, must not be given.

It follows a record within itself until the process dies, and six bytes can ask it for a billion
nulls. Few schemas allow either, and only their records are walked here first.
"""

import math
from collections.abc import Mapping
from typing import Any

from gapless.core import limits
from gapless.errors import Rejected

_RECORDS = ("record", "error")
_WIDTHS = {"null": 0, "boolean": 1, "float": 4, "double": 8}


def is_bounded(schema: Any, named: Mapping[str, Any]) -> bool:
    """Returns whether each of the schema's values takes a byte, and none can nest too deep."""
    heights: dict[str, float] = {}

    def height(of: Any, depth: int) -> float:
        if isinstance(of, list):
            return max((height(each, depth) for each in of if each != "null"), default=0)
        kind, of = _resolved(of, named)
        if kind == "null" or (kind == "fixed" and not of["size"]) or depth > limits.RECORD_DEPTH:
            return math.inf
        if kind in _RECORDS:
            if (name := of["name"]) not in heights:
                heights[name] = math.inf  # for whatever finds it within itself
                below = (height(field["type"], depth + 1) for field in of["fields"])
                heights[name] = 1 + max(below, default=math.inf)
            return heights[name]
        if kind in ("array", "map"):
            return 1 + height(of["items" if kind == "array" else "values"], depth + 1)
        return 0

    return height(schema, 0) <= limits.RECORD_DEPTH


def check(body: bytes, schema: Any, named: Mapping[str, Any]) -> None:
    """Raises `Rejected` past a limit, and anything at all for a body of another schema."""
    _Walk(body, named).value(schema, 0)


def _resolved(of: Any, named: Mapping[str, Any]) -> tuple[str, Any]:
    of = named.get(of, of) if isinstance(of, str) else of
    return of if isinstance(of, str) else of["type"], of


class _Walk:
    def __init__(self, body: bytes, named: Mapping[str, Any]) -> None:
        self._body, self._named, self._at, self._empty = body, named, 0, 0

    def value(self, of: Any, depth: int) -> None:
        if depth > limits.RECORD_DEPTH:
            raise Rejected(f"The value nests more than {limits.RECORD_DEPTH} deep.")
        start = self._at
        self._pass(*_resolved(of[self._long()] if isinstance(of, list) else of, self._named), depth)
        self._empty += self._at == start
        if self._empty > limits.EMPTY_VALUES:
            raise Rejected(f"The value has more than {limits.EMPTY_VALUES:,} parts without bytes.")

    def _pass(self, kind: str, of: Any, depth: int) -> None:
        if kind in _RECORDS:
            for field in of["fields"]:
                self.value(field["type"], depth + 1)
        elif kind in ("array", "map"):
            while count := self._long():
                if count < 0:
                    self._long()  # the block's size
                for _ in range(abs(count)):
                    if kind == "map":
                        self._skip(self._long())
                    self.value(of["items" if kind == "array" else "values"], depth + 1)
        elif kind in ("int", "long", "enum"):
            self._long()
        elif kind in ("string", "bytes"):
            self._skip(self._long())
        else:
            self._skip(of["size"] if kind == "fixed" else _WIDTHS[kind])

    def _skip(self, size: int) -> None:
        if not 0 <= size <= len(self._body) - self._at:
            raise EOFError
        self._at += size

    def _long(self) -> int:
        number = 0
        for shift in range(0, 70, 7):
            self._skip(1)
            number |= ((byte := self._body[self._at - 1]) & 0x7F) << shift
            if byte < 0x80:
                if number >> 64:
                    break
                return number >> 1 ^ -(number & 1)
        raise ValueError("a number has more than 64 bits")
