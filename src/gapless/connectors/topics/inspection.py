"""Describes a topic: its partitions and settings, and the formats of a sample of its records."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from gapless.core.events import from_micros
from gapless.core.settings.foreign import TopicSettings
from gapless.errors import Rejected
from gapless.kafka import record_format
from gapless.kafka.foreign_topic import ForeignTopic, key_text, micros
from gapless.kafka.truncation import TopicLayout
from gapless.schema import widening
from gapless.schema.encodings.json import Json
from gapless.schema.records import inference
from gapless.schema.records.registry import Registry
from gapless.schema.records.transcoder import Transcoder, schema_id, unframed
from gapless.schema.records.writer_schemas import Writers
from gapless.schema.types import Columns

FORMATS = ("json", "avro", "protobuf")
OWN, TOMBSTONES, UNREGISTERED = "Gapless's own", "tombstone", "Confluent's wire format"
_SAMPLE_BYTES, _SHOWN_CHARACTERS = 64_000_000, 2000
_SETTINGS = (
    *("cleanup.policy", "retention.ms", "retention.bytes", "delete.retention.ms"),
    *("min.insync.replicas", "max.message.bytes", "compression.type", "message.timestamp.type"),
)


class Partition(Struct, frozen=True):
    partition: int
    start: int
    end: int
    leader: int | None
    replicas: int
    in_sync: int


class TopicSample(Struct, frozen=True):
    partition: int
    offset: int
    time: str
    key: str
    format: str
    value: str | None


class Inspection(Struct, frozen=True):
    topic: str
    id: str
    partitions: list[Partition]
    settings: dict[str, str]
    formats: dict[str, int]
    """How many of the sampled records have each format."""
    schema_ids: list[int]
    columns: Columns
    left_out: list[str]
    """Fields whose names SQL could not tell from another column's."""
    samples: list[TopicSample]
    strays: list[TopicSample] = []
    """The oldest few records whose value is not in the topic's format."""

    @property
    def format(self) -> str | None:
        """The most common format that can be read."""
        return next((format for format in self.formats if format in FORMATS), None)


@dataclass(frozen=True)
class _Value:
    format: str
    json: bytes | None = None
    columns: Columns | None = None
    """The value's columns, if a writer schema gives them."""


def inspect(
    topic: ForeignTopic,
    root: Path,
    settings: TopicSettings,
    registry: Mapping[str, str],
    *,
    sample: int,
    shown: int,
) -> Inspection:
    layout, config = topic.layout(), topic.config()
    records = _sample(topic, layout, sample)
    reader = _Reader(root, settings, registry)
    values = [reader.read(record.value()) for record in records]
    pairs = list(zip(records, values, strict=True))
    formats = Counter(
        OWN if record_format.event(record) else value.format for record, value in pairs
    )
    ids = {schema_id(r.value()) for r, value in pairs if value.format in (*FORMATS, UNREGISTERED)}
    columns, left_out = inference.usable(_columns(values))
    described = topic.describe().partitions
    found = Inspection(
        layout.name,
        layout.id,
        [_partition(each, layout) for each in described if each.id in layout.offsets],
        {name: config[name] for name in _SETTINGS if name in config},
        dict(formats.most_common()),
        [] if settings.writer_schema else sorted(id for id in ids if id is not None),
        columns,
        left_out,
        [_shown(record, value) for record, value in pairs[max(0, len(pairs) - shown) :]],
    )
    strays = [pair for pair in pairs if pair[1].format not in (found.format, TOMBSTONES)]
    return replace(found, strays=[_shown(*pair) for pair in strays[:shown] if found.format])


def _sample(topic: ForeignTopic, layout: TopicLayout, count: int) -> list[Any]:
    """Samples both ends of each partition, since old and new records may differ. Oldest first."""
    share = max(1, count // (2 * len(layout.offsets)))
    newest = {p: span[-share:] for p, span in layout.offsets.items()}
    oldest = {p: span[:-share][:share] for p, span in layout.offsets.items()}
    records, size = [], 0
    for spans in (newest, oldest):
        for record in topic.read(spans):
            records.append(record)
            if (size := size + len(record)) > _SAMPLE_BYTES:
                break
    return sorted(records, key=lambda each: (micros(each), each.partition(), each.offset()))


class _Reader:
    def __init__(self, root: Path, settings: TopicSettings, registry: Mapping[str, str]) -> None:
        self._root, self._settings, self._properties = root, settings, registry
        self._registry = Registry(registry)
        self._known: dict[int | None, tuple[str, Transcoder | None]] = {}

    def read(self, value: bytes | None) -> _Value:
        if value is None:
            return _Value(TOMBSTONES)
        id = None if self._settings.writer_schema else schema_id(value)
        format, transcoder = self._known[id] = self._known.get(id) or self._find(id)
        with suppress(Rejected, ValueError, ArithmeticError, RecursionError):
            if transcoder:
                return _Value(format, transcoder.json(value), transcoder.columns(value))
            Json().decode(unframed(value))
            return _Value("json", unframed(value))
        if format == UNREGISTERED:
            return _Value(format)
        return _Value("bytes" if key_text(value[:1000]).startswith("\\x") else "text")

    def _find(self, id: int | None) -> tuple[str, Transcoder | None]:
        if self._settings.writer_schema:
            return self._settings.format, Writers(self._root, self._settings, {}).transcoder(())
        if id is None:
            return "json", None
        format = self._registry.format_of(id) if self._properties else None
        if format in ("avro", "protobuf"):
            return format, Transcoder({id: self._registry.writer(id, format)})
        return format or UNREGISTERED, None


def _columns(values: list[_Value]) -> Columns:
    formats = Counter(value.format for value in values if value.format in FORMATS)
    chosen = [value for value in values if [value.format] == [f for f, _ in formats.most_common(1)]]
    if chosen and chosen[0].format == "json":
        return inference.of_json(Json().decode(value.json or b"") for value in chosen)
    return reduce(widening.joined_columns, (value.columns or {} for value in chosen), {})


def _partition(described: Any, layout: TopicLayout) -> Partition:
    span, leader = layout.offsets[described.id], described.leader and described.leader.id
    replicas = (len(described.replicas), len(described.isr))
    return Partition(described.id, span.start, span.stop, leader, *replicas)


def _shown(record: Any, value: _Value) -> TopicSample:
    data = value.json or record.value()
    time = str(record.timestamp()[1])
    with suppress(OverflowError):
        time = from_micros(micros(record)).isoformat(timespec="milliseconds")
    text = None if data is None else key_text(data)[:_SHOWN_CHARACTERS]
    key = key_text(record.key())[:_SHOWN_CHARACTERS]
    return TopicSample(record.partition(), record.offset(), time, key, value.format, text)
