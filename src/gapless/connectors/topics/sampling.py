"""Samples a topic's records, and tells the format of each key and value."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gapless.core.settings.foreign import TopicSettings
from gapless.errors import Rejected
from gapless.kafka.foreign_topic import ForeignTopic, micros
from gapless.kafka.truncation import TopicLayout
from gapless.schema.records.registry import Registry
from gapless.schema.records.transcoder import (
    SchemaId,
    Transcoder,
    key_text,
    parse,
    schema_id,
    unframed,
)
from gapless.schema.records.writer_schemas import Writers
from gapless.schema.types import Columns

FORMATS = ("json", "avro", "protobuf")
TOMBSTONES, UNREGISTERED = "tombstone", "Confluent's wire format"
_SAMPLE_BYTES = 64_000_000


@dataclass(frozen=True)
class Sampled:
    """A key or a value."""

    format: str
    json: bytes | None = None
    columns: Columns | None = None
    """Its columns, if a writer schema gives them."""
    connect_schema: bytes | None = None


def sample(
    topic: ForeignTopic, layout: TopicLayout, count: int, also: Iterable[tuple[int, int]]
) -> list[Any]:
    """Samples both ends of each partition, since old and new records may differ. Oldest first.

    `also` has the partitions and offsets of more records.
    """
    share = max(1, count // (2 * len(layout.offsets)))
    newest = {p: span[-share:] for p, span in layout.offsets.items()}
    oldest = {p: span[:-share][:share] for p, span in layout.offsets.items()}
    single = ({p: range(offset, offset + 1)} for p, offset in also if offset in layout.kept(p))
    records, size = {}, 0
    for spans in (*single, newest, oldest):
        for record in topic.read(spans):
            records[micros(record), record.partition(), record.offset()] = record
            if (size := size + len(record)) > _SAMPLE_BYTES:
                break
    return [records[place] for place in sorted(records)]


class FormatReader:
    """Reads keys or values whose format is unknown, unless the settings have a `writer_schema`."""

    def __init__(self, root: Path, settings: TopicSettings, registry: Mapping[str, str]) -> None:
        self._root, self._settings, self._properties = root, settings, registry
        self._registry = Registry(registry)
        self._known: dict[SchemaId | None, tuple[str, Transcoder | None]] = {}

    def read(self, data: bytes | None) -> Sampled:
        if data is None:
            return Sampled(TOMBSTONES)
        id = None if self._settings.writer_schema else schema_id(data)
        format, found = self._known[id] = self._known.get(id) or self._find(id)
        with suppress(Rejected, ValueError, ArithmeticError, RecursionError):
            if found:
                return Sampled(
                    format, found.json(data), found.columns(data), found.connect_schema(data)
                )
            value = parse(unframed(data))
            if all(
                isinstance(row, dict) for row in (value if isinstance(value, list) else [value])
            ):
                return Sampled("json", unframed(data))
        if format == UNREGISTERED:
            return Sampled(format)
        return Sampled("bytes" if key_text(data[:1000]).startswith("\\x") else "text")

    def transcoder(self, format: str | None) -> Transcoder | None:
        """Returns the reader of all that it has read in this format."""
        found = [each for own, each in self._known.values() if each and own == format]
        return (
            Transcoder({k: v for each in found for k, v in each.writers.items()}) if found else None
        )

    def _find(self, id: SchemaId | None) -> tuple[str, Transcoder | None]:
        if self._settings.writer_schema:
            writers = Writers(self._root, self._settings, {})
            return self._settings.format, writers.unwrapper((), ()).values
        if id is None:
            return "json", None
        format = self._registry.format_of(id) if self._properties else None
        if format in ("avro", "protobuf"):
            return format, Transcoder({id: self._registry.writer(id, format)})
        return format or UNREGISTERED, None
