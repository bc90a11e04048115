"""The notes that record dropped logs, so that no id is used twice and a purge can be resumed."""

from msgspec import Struct

from gapless.core import formats
from gapless.core.notes import Notes

FORMAT = 1
_KIND = "dropped"


class DroppedLog(Struct, frozen=True):
    id: int
    name: str
    partitions: int
    is_purged: bool
    """Whether its events are deleted too. Nothing can read them in either case."""
    format: int = FORMAT


def record(notes: Notes, log: DroppedLog) -> None:
    notes.put(_KIND, str(log.id), formats.encode(log))


def by_id(notes: Notes) -> dict[int, DroppedLog]:
    return {
        int(key): formats.decode("A dropped log", note.text, DroppedLog, FORMAT)
        for key, note in notes.all(_KIND).items()
    }
