"""Converts a foreign topic's records to the events of a log, and checkpoints their offsets."""

from collections.abc import Callable, Sequence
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
from gapless.kafka.foreign_topic import key_text, micros, record_hash
from gapless.schema.encodings.json import Json
from gapless.schema.records.transcoder import RECORD, TOMBSTONE, unframed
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
    as_json: Callable[[bytes], bytes] = unframed
    deletes: bool = False
    """Whether a tombstone has a meaning. If not, its empty payload makes it a bad event."""

    def append(self, record: Any) -> Append:
        """Converts a record. An unreadable value is kept, for projections to hold or quarantine."""
        value, partition, offset = record.value(), record.partition(), record.offset()
        payload, content_type, fields = b"{}" * self.deletes if value is None else value, _BYTES, {}
        with suppress(Rejected, ValueError, ArithmeticError, RecursionError):
            payload = payload if value is None else self.as_json(value)
            fields = Json().decode(payload)
            # The store refuses U+0000 in what is labelled JSON. A projection can set it aside.
            content_type = _BYTES if b"\\u0000" in payload else JSON
        key, time = key_text(record.key()), micros(record)
        named = self._named(fields | {"_stream": key or None})
        identity = (
            (self.topic_id, partition, offset, record_hash(record)) if named is None else (named,)
        )
        origin = {"topic": self.topic, "partition": str(partition), "offset": str(offset)}
        event = NewEvent(
            sha256(repr((self.topic, *identity)).encode()).hexdigest()[:32],
            TOMBSTONE if value is None else RECORD,
            payload,
            time if time < _YEAR_10000 else None,
            content_type=content_type,
            metadata=msgspec.json.encode(origin).decode(),
        )
        return Append(_fitted(key) or f"{self.topic}-{partition}", [event])

    def _named(self, value: Any) -> str | None:
        for name in self.field:
            value = value.get(name) if isinstance(value, dict) else None
        return None if value is None or not self.field else str(value)


def _fitted(key: str) -> str:
    """Shortens a key to the length of a stream's name, with a hash that keeps it distinct."""
    if len(key.encode()) <= admission.MAX_NAME_BYTES:
        return key
    return f"{key[:200]}...{sha256(key.encode()).hexdigest()}"
