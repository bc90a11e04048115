"""Saves a source's checkpoint, in a note that all its processes share."""

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from gapless.connectors.sources.spans import Span
from gapless.core import formats
from gapless.core.notes import Note, Notes
from gapless.errors import Superseded
from gapless.tables.context import ProjectContext

FORMAT = 2
"""Only a captured source is saved in format 2."""
_KIND, RETAINED = "sources", "retained wal"


def notes_of(project: ProjectContext) -> Notes:
    return project.store.notes if project.has_store else project.models.notes


def retained_bytes(notes: Notes) -> dict[str, int]:
    """By captured source, the WAL that its database kept for it when it last looked."""
    return {source: int(note.text) for source, note in notes.all(RETAINED).items()}


class Load(Struct, frozen=True, omit_defaults=True):
    """A pass over the whole table: the first load, or a reconcile."""

    after: str | None = None
    """The last finished chunk's bound."""
    only_deletes_left: bool = False
    since: int | None = None
    """For a captured source, the LSN at which the pass began."""
    deletes: bool = False
    """For a captured source, whether the log may have rows from before then."""


class KnownColumn(Struct, frozen=True, array_like=True):
    type: str
    number: int | None
    """What identifies it across a rename, if the database has that."""


class WalPosition(Struct, frozen=True):
    history: str
    """A random name for one unbroken run of changes. LSNs of two histories are not comparable."""
    lsn: int
    """Every transaction that committed before this is stored, or left to the load."""
    server: str
    """The cluster, its timeline and the database."""
    storage: str
    """A hash of all that can change the table's rows without a trace in the stream."""


class TableScan(Struct, frozen=True):
    """A span that is being read in pages."""

    after: str | None
    until: str | None
    last: tuple[str, ...] | None = None
    """The polling value and key of the last row that was delivered."""


class SourceProgress(Struct, frozen=True):
    format: int = 1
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
    columns: dict[str, KnownColumn] = msgspec.field(default_factory=dict)
    """The table's columns as they were last seen."""
    renamed: dict[str, str] = msgspec.field(default_factory=dict)
    """Columns' present names by their former ones, which older changes in the WAL still use."""
    notices: dict[str, str] = msgspec.field(default_factory=dict)
    """By column, how values have been changed to fit."""
    wal: WalPosition | None = None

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

    def is_current(self) -> bool:
        """Whether no other process has saved since this one read or saved."""
        note = self._notes.get(_KIND, self._source)
        return (note and note.revision) == (self._note and self._note.revision)

    def confirm(self) -> None:
        """Proves that no other process has worked during this step, and fences any that tries."""
        self.save(self.progress)

    def save(self, progress: SourceProgress) -> None:
        progress = replace(progress, format=FORMAT if progress.wal else 1)
        text = msgspec.json.encode(progress).decode()
        if not self._notes.swap(_KIND, self._source, self._note, text):
            raise Superseded(f"Another process has moved the source {self._source}.")
        self._note = Note(text, self._note.revision + 1 if self._note else 1, 0.0)
        self.progress = progress
