"""Reads Debezium's change events: the envelope around a row, and its placeholders for values."""

from base64 import b64encode
from dataclasses import dataclass
from hashlib import md5
from typing import Any
from uuid import UUID

from gapless.errors import Rejected

INSERTED, UPDATED, DELETED, TRUNCATED = "inserted", "updated", "deleted", "truncated"
"""The values of `_type`."""
UNAVAILABLE = "_unavailable"
"""The column that names the columns whose values a change does not carry."""
NO_KEY = (
    "The change has no key, so its row cannot be told from others. Give the table a primary key, "
    "or set the connector's message.key.columns."
)
FULL_ROWS = "Set REPLICA IDENTITY FULL on the source table, then take a new snapshot of it."

_TYPES = {"r": INSERTED, "c": INSERTED, "u": UPDATED, "d": DELETED, "t": TRUNCATED}
_LAST_MICROS = 253_402_300_799_999_999
_MARK = "__debezium_unavailable_value"
_BYTES = _MARK.encode()
_TEXTS = {
    *(_MARK, b64encode(_BYTES).decode(), _BYTES.hex(), f'{{"{_MARK}":"{_MARK}"}}'),
    str(UUID(bytes=md5(_BYTES, usedforsecurity=False).digest(), version=3)),
}
_COLLECTIONS = (*([text] for text in _TEXTS), list(_BYTES), {_MARK: _MARK})


@dataclass(frozen=True, slots=True)
class Change:
    type: str
    time: int | None
    """When the connector processed it, in microseconds."""
    row: dict[str, Any]
    """The new row, or the old one of a delete."""
    unavailable: list[str]


def is_envelope(value: Any) -> bool:
    is_shaped = isinstance(value, dict) and isinstance(value.get("source"), dict)
    return is_shaped and str(value.get("op")) in _TYPES


def change(envelope: Any) -> Change:
    """Raises `Rejected` for anything but a change of a table."""
    if not is_envelope(envelope):
        raise Rejected("The value is not a Debezium change event.")
    kind, before = _TYPES[envelope["op"]], envelope.get("before") or {}
    row = {TRUNCATED: {}, DELETED: before}.get(kind, envelope.get("after"))
    if not (isinstance(row, dict) and isinstance(before, dict)):
        raise Rejected("The change has no row with columns. Only SQL databases' changes are read.")
    if absent := placeholders(row):
        old = {n: before[n] for n in absent if before.get(n) is not None and kind == UPDATED}
        known = {n: old[n] for n in old.keys() - placeholders(old)}
        absent = [name for name in absent if name not in known]
        row = row | dict.fromkeys(absent) | known
    return Change(kind, _time(envelope), row, absent)


def placeholders(row: dict[str, Any]) -> list[str]:
    """Returns the columns in which Debezium has put its placeholder for an unchanged value."""
    return [
        name
        for name, value in row.items()
        if (
            value in _TEXTS
            if type(value) is str
            else type(value) in (list, dict) and value in _COLLECTIONS
        )
    ]


def _time(envelope: dict[str, Any]) -> int | None:
    for name, micros in (("ts_us", 1), ("ts_ms", 1000)):
        if type(count := envelope.get(name)) is int and 0 <= count * micros <= _LAST_MICROS:
            return count * micros
    return None
