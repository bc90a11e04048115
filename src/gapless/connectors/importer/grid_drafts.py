"""Drafts delimited text a column at a time, converting each distinct text once."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import repeat
from typing import Any

from gapless.connectors.importer.drafts import DEFAULT_TYPE, Draft, Drafter, spelling
from gapless.connectors.importer.payloads import Converter, Misfit, encode
from gapless.connectors.importer.rows import BadRow, ColumnPath, Grid, Record

_MEMO_BYTES, _ENTRY_BYTES = 32_000_000, 200


class _Memo(dict[str, Any]):
    """A cache of one column's converted texts, which is cleared when it outgrows its room."""

    def __init__(self, column: str, compute: Callable[[str], Any], room: int) -> None:
        self._column, self._compute, self._room, self._size = column, compute, room, 0

    def __missing__(self, text: str) -> Any:
        if self._size > self._room:
            self.clear()
            self._size = 0
        self._size += _ENTRY_BYTES + 2 * len(text)
        self[text] = result = self._compute(text)
        return result

    def over(self, columns: dict[str, tuple[str, ...]]) -> Iterable[Any]:
        return map(self.__getitem__, columns.get(self._column) or repeat(""))


class GridDrafter:
    """A faster way to the same drafts that its `Drafter` would give."""

    def __init__(self, drafter: Drafter, grid: Grid) -> None:
        self._drafter, self._grid, roles = drafter, grid, drafter.roles
        memo = partial(_Memo, room=_MEMO_BYTES // (len(drafter.fields) + 4))

        def role(path: ColumnPath | None, read: Callable[..., Any], default: Any) -> _Memo:
            if path is None:
                return memo("", lambda _: default)
            return memo(path[0], lambda text: read(0, {path[0]: text}, path))

        name = partial(drafter.name, role="")
        self._stream = role(roles.stream, name, "")
        self._type = role(roles.type, name, DEFAULT_TYPE)
        self._time, self._id = role(roles.time, drafter.time, None), role(roles.id, name, "")
        self._members = [
            memo(key, partial(_member, b"," + encode(name) + b":", convert))
            for key, name, convert in drafter.fields
        ]

    def drafts(self, block: list[Record], *, spelled: bool) -> Iterable[Draft]:
        try:
            return self._by_column(block, spelled)
        except (Misfit, BadRow):  # row by row, the first error is found, with its line
            return self._drafter.drafts(self._grid.rows(block), spelled=spelled)

    def _by_column(self, block: list[Record], spelled: bool) -> list[Draft]:
        columns = self._grid.columns(block)
        members = zip(*(memo.over(columns) for memo in self._members), strict=False)
        spellings: Iterator[str] = repeat("")
        if spelled:
            spellings = (spelling(values) for _, values in self._grid.rows(block))
        return list(
            map(
                Draft,
                [line for line, _ in block],
                self._stream.over(columns),
                self._type.over(columns),
                self._time.over(columns),
                (b"{%b}" % joined[1:] for joined in map(b"".join, members)),
                self._id.over(columns),
                spellings,
            )
        )


def _member(prefix: bytes, convert: Converter, text: str) -> bytes:
    """Encodes one member of the payload's object, after a comma. A null is left out."""
    value = convert(text) if text else None
    return b"" if value is None else prefix + encode(value)
