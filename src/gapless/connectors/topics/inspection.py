"""Describes a topic: its partitions and settings, and the formats of a sample of its records."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from gapless.connectors.topics import columns, recognising
from gapless.connectors.topics.sampling import (
    FORMATS,
    TOMBSTONES,
    UNREGISTERED,
    FormatReader,
    Sampled,
    sample,
)
from gapless.core.events import from_micros
from gapless.core.settings.foreign import TopicSettings
from gapless.errors import Rejected
from gapless.kafka import record_format
from gapless.kafka.foreign_topic import ForeignTopic, micros
from gapless.kafka.truncation import TopicLayout
from gapless.schema.records import connect_types
from gapless.schema.records.transcoder import TOMBSTONE, SchemaId, key_text, schema_id
from gapless.schema.records.unwrapping import Unwrapper, record_of
from gapless.schema.types import Columns, Scalar, StructType, Type

OWN = "Gapless's own"
_SHOWN_CHARACTERS = 2000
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
    schema_ids: list[SchemaId]
    columns: Columns
    left_out: list[str]
    """Fields whose names SQL could not tell from another column's."""
    samples: list[TopicSample]
    strays: list[TopicSample] = []
    """The oldest few records whose value is not in the topic's format."""
    reading: dict[str, Any] = {}
    """The settings that the records call for, beyond those that were given."""
    notes: list[str] = []

    @property
    def format(self) -> str | None:
        """The most common format that can be read."""
        return next((format for format in self.formats if format in FORMATS), None)


class Known(Struct, frozen=True):
    """What a project or the command's options say of the topic."""

    settings: TopicSettings = TopicSettings()
    is_declared: bool = False
    """If it is, no envelope or key format is added to its settings."""
    columns: Columns = {}
    bad_records: Sequence[tuple[int, int]] = ()
    """The partitions and offsets of records that projections could not apply."""


def inspect(
    topic: ForeignTopic,
    root: Path,
    known: Known,
    registry: Mapping[str, str],
    *,
    sample_size: int,
    shown: int,
) -> Inspection:
    layout, config, settings = topic.layout(), topic.config(), known.settings
    records = sample(topic, layout, sample_size, known.bad_records)
    readers = FormatReader(root, TopicSettings(), registry), FormatReader(root, settings, registry)
    framed = [record_of(each, settings if settings.writer_schema else None) for each in records]
    values = [readers[1].read(each.value) for each in framed]
    formats = Counter(
        OWN if record_format.event(r) else v.format for r, v in zip(records, values, strict=True)
    )
    named = (r for r, v in zip(framed, values, strict=True) if v.format in (*FORMATS, UNREGISTERED))
    ids = {schema_id(each.value or b"") for each in named if not settings.writer_schema}
    described = topic.describe().partitions
    found = Inspection(
        layout.name,
        layout.id,
        [_partition(each, layout) for each in described if each.id in layout.offsets],
        {name: config[name] for name in _SETTINGS if name in config},
        dict(formats.most_common()),
        sorted((id for id in ids if id is not None), key=lambda id: (isinstance(id, str), id)),
        {},
        [],
        [],
    )
    keys = [readers[0].read(each.key) for each in framed]
    usual = [value for value in values if value.format == found.format]
    reading, notes = recognising.settings_for(keys, usual), []
    if known.is_declared:
        if (envelope := reading.get("envelope")) and not settings.envelope:
            notes.append(f'The topic\'s section could say envelope = "{envelope}".')
        reading = {}
    elif settings.logical_types:
        types = reading.get("logical_types", {}) | settings.logical_types
        envelope = "debezium" if reading.get("envelope") == "debezium" else "connect"
        reading |= {"envelope": envelope, "logical_types": types}
    format = settings.format if settings.writer_schema else found.format or "json"
    settings = replace(settings, format=format, **reading)
    unwrapper = Unwrapper(
        settings, readers[1].transcoder(found.format), readers[0].transcoder(settings.key_format)
    )
    read = list(_read(unwrapper, zip(records, keys, values, strict=True)))
    derived = columns.derive(read, settings, known.columns)
    if derived.renames != settings.rename:
        reading["rename"] = derived.renames
    if (
        settings.envelope == "debezium"
        and not known.is_declared
        and any(r.content.stream for r in read)
    ):
        reading["tombstones"] = "delete"
    notes += recognising.notes(settings, [each.content for each in read])
    notes += (f"{name!r} is a double, which rounds some of its values." for name in derived.inexact)
    pairs = list(zip(records, values, strict=True))
    strays = [pair for pair in pairs if pair[1].format not in (found.format, TOMBSTONES)]
    return replace(
        found,
        columns=derived.columns,
        left_out=derived.left_out,
        samples=[_shown(unwrapper, *pair) for pair in pairs[max(0, len(pairs) - shown) :]],
        strays=[_shown(unwrapper, *pair) for pair in strays[:shown] if found.format],
        reading=reading,
        notes=notes,
    )


def _read(
    unwrapper: Unwrapper, records: Iterable[tuple[Any, Sampled, Sampled]]
) -> Iterable[columns.SampledRecord]:
    """Yields the records that have rows in the topic's format."""
    settings = unwrapper.settings
    for message, key, value in (each for each in records if each[2].format == settings.format):
        with suppress(Rejected, KeyError, TypeError, ValueError):
            content = unwrapper(record := record_of(message, settings))
            key_type: Type | None = StructType(key.columns) if key.columns else None
            if settings.key_column and (schema := unwrapper.key(record.key)[2]):
                key_type = connect_types.type_of(schema)
            if content.type != TOMBSTONE:
                yield columns.SampledRecord(
                    content, value, key_type if settings.key_format else Scalar.STRING
                )


def _partition(described: Any, layout: TopicLayout) -> Partition:
    span, leader = layout.offsets[described.id], described.leader and described.leader.id
    replicas = (len(described.replicas), len(described.isr))
    return Partition(described.id, span.start, span.stop, leader, *replicas)


def _shown(unwrapper: Unwrapper, record: Any, value: Sampled) -> TopicSample:
    data = value.json or record.value()
    time = str(record.timestamp()[1])
    with suppress(OverflowError):
        time = from_micros(micros(record)).isoformat(timespec="milliseconds")
    text = None if data is None else key_text(data)[:_SHOWN_CHARACTERS]
    key = unwrapper.stream(record_of(record, unwrapper.settings).key)[:_SHOWN_CHARACTERS]
    return TopicSample(record.partition(), record.offset(), time, key, value.format, text)
