"""Removes the saved sample payloads that share a text with erased content."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec.structs import replace

from gapless.core.erased import FieldPaths
from gapless.core.events import NewEvent, StoredEvent
from gapless.schema import blanking, catalog, review, versions
from gapless.schema.event import CONTENT_TYPES
from gapless.schema.fields import Fields
from gapless.schema.versions import Schema

_SHORTEST = 4
"""A shorter text, such as a currency, identifies nobody."""


class Samples:
    def __init__(self, root: Path, log: str) -> None:
        self._root, self._log, self._events = root, log, catalog.reader(root, log)
        self.changed: list[str] = []

    def drop_those_like(self, events: Iterable[StoredEvent], fields: FieldPaths) -> None:
        saved = [
            (schema, {sample: self._texts(schema, sample) for sample in schema.samples})
            for schema in versions.load(self._root, self._log)
        ]
        if not any(texts for _, samples in saved for texts in samples.values()):
            return
        erased = {text for event in events for text in blanking.texts(self._events, event, fields)}
        for schema, samples in saved:
            kept = tuple(sample for sample, texts in samples.items() if not texts & erased)
            if len(kept) < len(samples):
                file = versions.save(self._root, self._log, replace(schema, samples=kept))
                self.changed.append(file.relative_to(self._root).as_posix())

    def _texts(self, schema: Schema, sample: str) -> set[str]:
        """Its texts, less those that are made up or are among a field's choices."""
        payload = schema.payload_of(sample)
        label = {"schema_version": schema.version, "content_type": CONTENT_TYPES[schema.encoding]}
        texts = blanking.texts(self._events, NewEvent("", schema.type, payload, **label), ())  # type: ignore[arg-type]
        return {t for t in texts if len(t) >= _SHORTEST} - {
            *review.MADE_UP,
            *_choices(schema.fields),
        }


def _choices(fields: Fields) -> Iterator[str]:
    for field in fields:
        yield from (field.name, *field.choices, *_choices(field.fields))
