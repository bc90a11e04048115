"""Drafts delimited text a column at a time, and converts each distinct text at most once."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import repeat
from typing import Any

from gapless.connectors.importer import plain_columns
from gapless.connectors.importer.drafts import DEFAULT_TYPE, Draft, Drafter, spelling
from gapless.connectors.importer.payloads import Converter, Converters, Misfit, encode
from gapless.connectors.importer.rows import BadRow, ColumnPath, Grid, Record
from gapless.connectors.importer.shapes import ShapeKind
from gapless.connectors.importer.survey import Profile
from gapless.schema.types import StructType

_MEMO_BYTES, _ENTRY_BYTES = 32_000_000, 200


class _Memo(dict[str, Any]):
    """A cache of one column's converted texts, which is cleared when it outgrows its room."""

    def __init__(self, compute: Callable[[str], Any], room: int) -> None:
        self._compute, self._room, self._size = compute, room, 0

    def __missing__(self, text: str) -> Any:
        if self._size > self._room:
            self.clear()
            self._size = 0
        self._size += _ENTRY_BYTES + 2 * len(text)
        self[text] = result = self._compute(text)
        return result

    def over(self, texts: list[str]) -> Iterable[Any]:
        return map(self.__getitem__, texts)


class GridDrafter:
    """A faster way to the same drafts that its `Drafter` would give."""

    def __init__(
        self, drafter: Drafter, grid: Grid, converters: Converters, of: StructType, root: Profile
    ) -> None:
        self._drafter, self._grid, self._options = drafter, grid, converters.options
        memo = partial(_Memo, room=_MEMO_BYTES // (len(drafter.fields) + 4))
        time = drafter.roles.time or ("",)
        self._name = memo(lambda text: drafter.name(0, {"": text}, ("",), ""))
        self._time = memo(lambda text: drafter.time(0, {time[0]: text}, time))
        self._fields = []
        for key, name, convert in drafter.fields:
            prefix = b"," + encode(name) + b":"
            mark = partial(converters.styles.of, root.fields[key], ShapeKind.NUMBER, key)
            at_once = plain_columns.encoder(of.fields[name], mark, self._options)
            self._fields.append((key, prefix, at_once, memo(partial(_member, prefix, convert))))

    def drafts(self, block: list[Record], *, spelled: bool) -> Iterable[Draft]:
        try:
            return self._by_column(block, spelled)
        except (Misfit, BadRow):  # row by row, the first error is found, with its line
            return self._drafter.drafts(self._grid.rows(block), spelled=spelled)

    def _by_column(self, block: list[Record], spelled: bool) -> list[Draft]:
        columns, roles = self._grid.columns(block), self._drafter.roles
        spellings: Iterator[str] = repeat("")
        if spelled:
            spellings = (spelling(values) for _, values in self._grid.rows(block))
        return list(
            map(
                Draft,
                [line for line, _ in block],
                self._names(columns, roles.stream, self._options.log),
                self._names(columns, roles.type, DEFAULT_TYPE),
                self._time.over(columns[roles.time[0]]) if roles.time else repeat(None),
                self._payloads(columns, len(block)),
                self._names(columns, roles.id, ""),
                spellings,
            )
        )

    def _names(
        self, columns: dict[str, list[str]], path: ColumnPath | None, default: str
    ) -> Iterable[str]:
        if path is None:
            return repeat(default)
        texts, nulls = columns[path[0]], self._options.nulls | {""}
        is_verbatim = plain_columns.are_verbatim(texts, nulls, trim=self._options.trim)
        return texts if is_verbatim else self._name.over(texts)

    def _payloads(self, columns: dict[str, list[str]], count: int) -> list[bytes]:
        members = []
        for key, prefix, at_once, memo in self._fields:
            if (texts := columns.get(key)) is None:
                continue
            if (lines := at_once(texts)) is None:
                members.append(memo.over(texts))
            else:
                lines = prefix + lines.replace(b"\n", b"\n" + prefix) + b"\n"
                members.append(lines.replace(prefix + b"\n", b"\n").split(b"\n"))
        rows = map(b"".join, zip(repeat(b"{", count), *members, repeat(b"}"), strict=False))
        return b"\n".join([b"", *rows]).replace(b"\n{,", b"\n{").split(b"\n")[1:]


def _member(prefix: bytes, convert: Converter, text: str) -> bytes:
    """Encodes one member of the payload's object, after a comma. A null is left out."""
    value = convert(text) if text else None
    return b"" if value is None else prefix + encode(value)
