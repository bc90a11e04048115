"""Saves a source's checkpoint, in a note that all its processes share."""

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from gapless.connectors.sources.spans import Span
from gapless.core import formats
from gapless.core.notes import Note, Notes
from gapless.errors import Superseded

FORMAT = 1
_KIND = "sources"


class Load(Struct, frozen=True):
    """A pass over the whole table: the first load, or a reconcile."""

    after: str | None = None
    """The last finished chunk's bound."""
    only_deletes_left: bool = False


class TableScan(Struct, frozen=True):
    """A span that is being read in pages."""

    after: str | None
    until: str | None
    last: tuple[str, ...] | None = None
    """The polling value and key of the last row that was delivered."""


class SourceProgress(Struct, frozen=True):
    format: int = FORMAT
    key: tuple[str, ...] = ()
    setup: str = ""
    """The settings for which this checkpoint is valid."""
    events: int = 0
    load: Load | None = None
    loads: int = 0
    """How many passes are complete."""
    loaded_at: float = 0.0
    top: str | None = None
    """The highest polling value that has been in a span."""
    spans: tuple[Span, ...] = ()
    readings: tuple[TableScan, ...] = ()

    @property
    def is_level(self) -> bool:
        """Whether every row that it knows of has been read."""
        unread = any(span.read == "never" for span in self.spans)
        return self.loads > 0 and not (self.load or self.readings or unread)


class SourceCheckpoint:
    """A source's checkpoint during one step. Saving raises `Superseded` if another has saved."""

    def __init__(self, notes: Notes, source: str) -> None:
        self._notes, self._source = notes, source
        self._note = note = notes.get(_KIND, source)
        what = f"The progress of the source {source}"
        self.progress = (
            formats.decode(what, note.text, SourceProgress, FORMAT) if note else SourceProgress()
        )

    def change(self, **fields: object) -> None:
        if (progress := replace(self.progress, **fields)) != self.progress:
            self.save(progress)

    def confirm(self) -> None:
        """Proves that no other process has worked during this step, and fences any that tries."""
        self.save(self.progress)

    def save(self, progress: SourceProgress) -> None:
        text = msgspec.json.encode(progress).decode()
        if not self._notes.swap(_KIND, self._source, self._note, text):
            raise Superseded(f"Another process has moved the source {self._source}.")
        self._note = Note(text, self._note.revision + 1 if self._note else 1, 0.0)
        self.progress = progress
