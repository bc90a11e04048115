"""Takes a foreign record apart: its key, its headers, and the rows inside its envelope.

`inspect`, projections and ingestion all read records through this, so they see the same values.
Everything here can be sent to Spark's executors.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import msgspec

from gapless.core.settings.foreign import TopicSettings
from gapless.errors import Rejected
from gapless.schema.records import connect_types, debezium
from gapless.schema.records.connect_types import Convert, Schema
from gapless.schema.records.transcoder import (
    KEY_HEADER,
    RECORD,
    TOMBSTONE,
    VALUE_HEADER,
    Transcoder,
    encode,
    key_text,
    parse,
    unframed,
    with_schema_id,
)


class Record(NamedTuple):
    """A key or a value whose schema id is in a header has been through `with_schema_id`."""

    key: bytes | None
    value: bytes | None
    headers: Mapping[str, str | None] = {}


def record_of(message: Any, settings: TopicSettings | None = None) -> Record:
    """Converts a consumer's message. Without settings, any schema id in a header counts."""
    headers = message.headers() or ()
    first, key, value = dict(reversed(headers)), message.key(), message.value()
    if not settings or settings.keys_need_registry:
        key = with_schema_id(key, first.get(KEY_HEADER))
    if not settings or settings.needs_registry:
        value = with_schema_id(value, first.get(VALUE_HEADER))
    return Record(key, value, {name: v if v is None else key_text(v) for name, v in headers})


@dataclass(slots=True)
class Content:
    stream: str
    """Empty if the record has no key."""
    type: str
    rows: list[dict[str, Any]]
    """There is one, unless the value is an array."""
    time: int | None = None
    """In microseconds, if the envelope has one."""
    schema: Schema | None = None
    """The rows' Connect schema, if the record has one."""


class Typed:
    """A Connect schema, whose converters are built once."""

    def __init__(self, schema: Schema | None) -> None:
        self.schema = schema

    @cached_property
    def convert(self) -> Convert:
        return (self.schema and connect_types.converter(self.schema)) or (lambda value: value)

    @cached_property
    def row(self) -> "Typed":
        """The schema of the rows in this envelope."""
        return Typed(connect_types.field(self.schema, "after"))


class _Wrapper(msgspec.Struct, forbid_unknown_fields=True):
    schema: msgspec.Raw
    payload: msgspec.Raw


_WRAPPER = msgspec.json.Decoder(_Wrapper)


@dataclass(frozen=True)
class Unwrapper:
    """Without a transcoder, values or keys are JSON."""

    settings: TopicSettings = field(default_factory=TopicSettings)
    values: Transcoder | None = None
    keys: Transcoder | None = None

    @property
    def is_plain(self) -> bool:
        """Whether a record's row is just `json` of its value, and its stream the key's text."""
        own = self.settings
        return not (own.envelope or own.key_format or own.key_column or own.headers_column)

    def json(self, value: bytes) -> bytes:
        return self.values.json(value) if self.values else unframed(value)

    def stream(self, key: bytes | None) -> str:
        """The stream of a record whose key or value may be unreadable."""
        try:
            return self.key(key)[0]
        except Rejected:
            return key_text(key)

    def key(self, key: bytes | None) -> tuple[str, Any, Schema | None]:
        """Returns the stream, the key's value and its Connect schema. Raises `Rejected`."""
        if key is None or not self.settings.key_format:
            return key_text(key), None if key is None else key_text(key), None
        with _refusing("key"):
            value, typed = self._opened(key, self.keys)
            if isinstance(value, dict) or (typed and value is not None):
                value = (typed or self._declared).convert(value)
            return _stream(value), value, typed.schema if typed else None

    def __call__(self, record: Record) -> Content:
        """Raises `Rejected`, with the cause, for a record that cannot be read."""
        stream, key, _ = self.key(record.key)
        with _refusing("value"):
            content = self._content(stream, record.value)
        own = self.settings
        for name, value in ((own.key_column, key), (own.headers_column, record.headers)):
            for row in content.rows if name else ():
                if name in row:
                    raise Rejected(
                        f"The value has a field {name!r}, which the settings have taken."
                    )
                row[str(name)] = value
        return content

    def _content(self, stream: str, data: bytes | None) -> Content:
        envelope = self.settings.envelope
        value, typed = (None, None) if data is None else self._opened(data, self.values)
        if data is None or (typed and value is None):
            return Content(stream, TOMBSTONE, [{}])
        if envelope == "debezium":
            change, typed = debezium.change(value), typed and typed.row
            row = (typed or self._declared).convert(change.row)
            if change.unavailable:
                row[debezium.UNAVAILABLE] = [self._column(name) for name in change.unavailable]
            return Content(stream, change.type, [row], change.time, typed.schema if typed else None)
        rows: list[Any] = value if envelope == "array" and isinstance(value, list) else [value]
        if not all(isinstance(row, dict) for row in rows):
            raise Rejected(
                "The value is not a JSON object"
                + ", or an array of them" * (envelope == "array")
                + "."
            )
        if envelope != "connect":
            return Content(stream, RECORD, rows)
        if absent := debezium.placeholders(rows[0]):
            raise Rejected(f"Debezium has left out the value of {absent[0]}. {debezium.FULL_ROWS}")
        row = (typed or self._declared).convert(value)
        return Content(stream, RECORD, [row], None, typed.schema if typed else None)

    def _opened(self, data: bytes, transcoder: Transcoder | None) -> tuple[Any, Typed | None]:
        """Returns the value inside any Connect wrapper, and its Connect schema."""
        if self.settings.envelope not in ("debezium", "connect"):
            return parse(transcoder.json(data) if transcoder else unframed(data)), None
        if transcoder:
            value, schema = parse(transcoder.json(data)), transcoder.connect_schema(data)
            return value, _typed(schema) if schema else None
        try:
            wrapper = _WRAPPER.decode(data := unframed(data))
        except msgspec.ValidationError:
            return parse(data), None
        typed = _typed(bytes(wrapper.schema))
        return (value := parse(wrapper.payload)), typed if typed.schema or value is None else None

    def _column(self, name: str) -> str:
        return self.settings.rename.get(name, name)

    @property
    def _declared(self) -> Typed:
        return _declared(tuple(self.settings.logical_types.items()))


@lru_cache(maxsize=64)
def _typed(schema: bytes) -> Typed:
    return Typed(parse(schema))


@lru_cache(maxsize=64)
def _declared(logical_types: tuple[tuple[str, str], ...]) -> Typed:
    return Typed(connect_types.declared(dict(logical_types)))


def _stream(key: Any) -> str:
    """A key of one field is that field's value, and one of several is a JSON array of theirs."""
    if isinstance(key, dict):
        key = next(iter(key.values())) if len(key) == 1 else list(key.values())
    if key is None:
        return ""
    return key_text(key.encode() if isinstance(key, str) else encode(key)) or "\\x"


@contextmanager
def _refusing(part: str) -> Iterator[None]:
    try:
        yield
    except Rejected as error:
        raise Rejected(str(error).replace("The value", f"The {part}", 1)) from None
    except (msgspec.DecodeError, UnicodeError, RecursionError, ArithmeticError):
        raise Rejected(f"The {part} is not valid JSON.") from None
    except ValueError as error:
        raise Rejected(f"The {part} cannot be read: {str(error)[:200]}.") from None
    except (TypeError, KeyError, AttributeError):
        raise Rejected(f"The {part} does not fit its Connect schema.") from None
