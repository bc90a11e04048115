"""Encodes a table's rows, each with its key, payload, stream, event type and time."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct
from xxhash import xxh3_128_hexdigest

from gapless.connectors.importer import times
from gapless.connectors.importer.rows import excerpt
from gapless.connectors.sources import values
from gapless.connectors.sources.table import TableLayout
from gapless.core.events import to_micros
from gapless.core.settings.sources import SourceSettings
from gapless.errors import InvalidInput
from gapless.schema.types import Scalar

_LONGEST_KEY = 200
"""The longest key in characters, so that an id stays within the store's limit in bytes."""


class Row(Struct, frozen=True, gc=False):
    key: str
    stream: str
    type: str | None
    time: int | None
    payload: bytes


class Encoder:
    """Encodes by column, so that a value which recurs is converted once. Executors get a copy."""

    def __init__(self, layout: TableLayout, settings: SourceSettings) -> None:
        self.layout, self._zone = layout, times.zone_named(settings.timezone)
        roles = {"stream": settings.stream, "type": settings.type, "time": settings.time}
        self._roles = {role: layout.find(name, role) for role, name in roles.items() if name}
        time = self._roles.get("time")
        if time and layout.columns[time] not in (Scalar.TIMESTAMP, Scalar.DATE):
            raise InvalidInput(f"time names {time!r}, which holds no times. Name another column.")

    def rows(self, columns: Sequence[Sequence[Any]]) -> list[Row]:
        """Encodes rows from the values of the layout's columns."""
        raw = dict(zip(self.layout.columns, columns, strict=True))
        keys = self.keys([raw[name] for name in self.layout.key])
        typed = {name: self._converted(name, column, keys) for name, column in raw.items()}
        payloads = [
            msgspec.json.encode({n: v for n, v in zip(typed, row, strict=True) if v is not None})
            for row in zip(*typed.values(), strict=True)
        ]
        absent = [None] * len(keys)
        streams, types, moments = (
            typed[self._roles[role]] if role in self._roles else absent
            for role in ("stream", "type", "time")
        )
        return [
            Row(key, _name(stream) or key or '""', _name(type), self._micros(time), payload)
            for key, stream, type, time, payload in zip(
                keys, streams, types, moments, payloads, strict=True
            )
        ]

    def keys(self, columns: Sequence[Sequence[Any]]) -> list[str]:
        """Encodes keys from the values of the key's columns."""
        parts = []
        for name, column in zip(self.layout.key, columns, strict=True):
            if None in column:
                raise InvalidInput(
                    f"A row has no value in {name!r}, which is part of its key. Fill it in, or "
                    "name another key."
                )
            typed = zip(self._converted(name, column, column), column, strict=True)
            parts.append(
                [str(raw) if value is None else values.text(value) for value, raw in typed]
            )
        keys = parts[0] if len(parts) == 1 else map(values.text, zip(*parts, strict=True))
        return [k if len(k) <= _LONGEST_KEY else xxh3_128_hexdigest(k.encode()) for k in keys]

    def _converted(self, name: str, column: Sequence[Any], keys: Sequence[Any]) -> list[Any]:
        of = self.layout.columns[name]
        rounds = name in self.layout.unbounded and name not in self.layout.key
        convert, known = values.converter(of, self._zone, rounds=rounds), dict[str, Any]()
        converted: list[Any] = []
        try:
            for value in column:
                if type(value) is not str:
                    converted.append(None if value is None else convert(value))
                elif value in known:
                    converted.append(known[value])
                else:
                    converted.append(known.setdefault(value, convert(value)))
        except (ValueError, ArithmeticError, TypeError, AttributeError):
            raise InvalidInput(
                f"Row {keys[len(converted)]}, column {name!r}: {excerpt(column[len(converted)])} "
                f"does not fit {of}. Correct the row, give the column another type in the log's "
                "schema, or leave it out of `columns`."
            ) from None
        return converted

    def _micros(self, time: Any) -> int | None:
        return None if time is None else to_micros(times.instant(time, self._zone, None))


def check_distinct(rows: Sequence[Row], seen: set[str]) -> None:
    for row in rows:
        if row.key in seen:
            raise InvalidInput(
                f"Two rows have the key {row.key!r}. Name columns that are unique together as "
                "`key`."
            )
        seen.add(row.key)


def _name(value: Any) -> str | None:
    return None if value is None else values.text(value) or None
