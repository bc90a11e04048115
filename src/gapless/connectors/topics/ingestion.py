"""Converts a foreign topic's records to the events of a log, and checkpoints their offsets."""

import dataclasses
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from gapless.core import formats
from gapless.core.events import JSON, Append, NewEvent
from gapless.core.notes import Note, Notes
from gapless.errors import Rejected, Superseded
from gapless.kafka.foreign_offsets import ForeignOffset
from gapless.kafka.foreign_topic import micros, record_hash
from gapless.schema.encodings.json import Json
from gapless.schema.records.conforming import Conformer
from gapless.schema.records.debezium import NO_KEY, TRUNCATED
from gapless.schema.records.transcoder import RECORD, TOMBSTONE, encode, key_text, unframed
from gapless.schema.records.unwrapping import Content, Unwrapper, record_of
from gapless.store import admission

FORMAT = 1
_KIND = "ingest"
_BYTES = "application/octet-stream"
_YEAR_10000 = 253_402_300_800_000_000


class IngestProgress(Struct, frozen=True):
    format: int = FORMAT
    places: dict[int, ForeignOffset] = {}


@dataclass(frozen=True)
class IngestCheckpoint:
    """An ingestion's checkpoint. It is saved after the append, which ids make safe to repeat."""

    notes: Notes
    topic: str
    log: str

    def load(self) -> tuple[Note | None, IngestProgress]:
        if (note := self.notes.get(_KIND, f"{self.topic} {self.log}")) is None:
            return None, IngestProgress()
        what = f"The progress of {self.topic}"
        return note, formats.decode(what, note.text, IngestProgress, FORMAT)

    def save(self, before: Note | None, offsets: dict[int, ForeignOffset]) -> None:
        text = msgspec.json.encode(IngestProgress(places=offsets)).decode()
        if not self.notes.swap(_KIND, f"{self.topic} {self.log}", before, text):
            raise Superseded(f"Another process has ingested {self.topic} meanwhile.")

    def accept_losses(self) -> int:
        """Accepts data loss in every partition that has reported some, and returns their number."""
        note, progress = self.load()
        lost = {p: replace(at, accepts_loss=True) for p, at in progress.places.items() if at.loss}
        if lost:
            self.save(note, progress.places | lost)
        return len(lost)


@dataclass(frozen=True)
class RecordDrafter:
    topic: str
    topic_id: str
    field: Sequence[str] = ()
    """The path of the field by which records are deduplicated."""
    unwrapper: Unwrapper = dataclasses.field(default_factory=Unwrapper)
    conformer: Conformer = dataclasses.field(default_factory=lambda: Conformer({}, {}))

    def append(self, record: Any, unknown: set[str] | None = None) -> Append:
        """Converts a record, and adds the paths of its fields that have no column to `unknown`."""
        partition, offset = record.partition(), record.offset()
        content, payloads = self._read(record, set() if unknown is None else unknown)
        time = micros(record) if content.time is None else content.time
        origin = {"topic": self.topic, "partition": str(partition), "offset": str(offset)}
        metadata, events = msgspec.json.encode(origin).decode(), []
        for index, payload in enumerate(payloads):
            content_type, fields = _BYTES, {}
            with suppress(ValueError):
                fields = Json().decode(payload)
                # The store refuses U+0000 in what is labelled JSON. A projection can set it aside.
                content_type = _BYTES if b"\\u0000" in payload else JSON
            named = self._named(fields | {"_stream": content.stream or None})
            place = (self.topic_id, partition, offset, record_hash(record), *[index] * bool(index))
            identity = (self.topic, *(place if named is None else (named,)))
            id, at = (
                sha256(repr(identity).encode()).hexdigest()[:32],
                time if time < _YEAR_10000 else None,
            )
            events.append(
                NewEvent(
                    id, content.type, payload, at, content_type=content_type, metadata=metadata
                )
            )
        return Append(_fitted(content.stream) or f"{self.topic}-{partition}", events)

    def _read(self, message: Any, unknown: set[str]) -> tuple[Content, list[bytes]]:
        """An unreadable record is kept, in a form that projections will hold or quarantine."""
        unwrapper, settings = self.unwrapper, self.unwrapper.settings
        record = record_of(message, settings)
        key, value, deletes = record.key, record.value, settings.tombstones == "delete"
        if value is None and (unwrapper.is_plain or not deletes):
            return Content(unwrapper.stream(key), TOMBSTONE, []), [b"{}" * deletes]
        try:
            if value is not None and unwrapper.is_plain:
                return Content(key_text(key), RECORD, []), [
                    self.conformer.json(unwrapper.json(value), unknown)
                ]
            content = unwrapper(record)
            if (
                deletes
                and not content.stream
                and settings.envelope == "debezium"
                and content.type != TRUNCATED
            ):
                raise Rejected(NO_KEY)
            return content, [encode(self.conformer.conform(row, unknown)) for row in content.rows]
        except Rejected as error:
            # As it is, a JSON object would pass for a row of nulls.
            is_json = unframed(value or b"").lstrip().startswith(b"{")
            kept = f"{error}\n".encode() * is_json + (value or b"")
            return Content(unwrapper.stream(key), RECORD, []), [kept]

    def _named(self, value: Any) -> str | None:
        for name in self.field:
            value = value.get(name) if isinstance(value, dict) else None
        return None if value is None or not self.field else str(value)


def _fitted(key: str) -> str:
    """Shortens a key to the length of a stream's name, with a hash that keeps it distinct."""
    if len(key.encode()) <= admission.MAX_NAME_BYTES:
        return key
    return f"{key[:200]}...{sha256(key.encode()).hexdigest()}"
