"""Notes in a SQL table."""

from pathlib import Path

from gapless.core.database.base import Database
from gapless.core.database.migrating import migrate
from gapless.core.notes import Note, Notes

_STARTING = "FROM _gapless_notes WHERE substr(kind, 1, length($1)) = $1"


class SqlNotes(Notes):
    def __init__(self, database: Database) -> None:
        migrate(database, "notes", Path(__file__).with_name("migrations"))
        self._database = database
        self._select = (
            f"SELECT key, text, revision, {database.now} - written_at FROM _gapless_notes"
        )
        self._insert = (
            f"INSERT INTO _gapless_notes VALUES ($1, $2, $3, 1, {database.now}) "
            "ON CONFLICT (kind, key) DO"
        )
        self._set = (
            f"SET text = $3, revision = _gapless_notes.revision + 1, written_at = {database.now}"
        )

    def get(self, kind: str, key: str) -> Note | None:
        rows = self._database.rows(f"{self._select} WHERE kind = $1 AND key = $2", kind, key)
        return Note(*rows[0][1:]) if rows else None

    def all(self, kind: str) -> dict[str, Note]:
        rows = self._database.rows(f"{self._select} WHERE kind = $1", kind)
        return {key: Note(*rest) for key, *rest in sorted(rows)}

    def put(self, kind: str, key: str, text: str) -> None:
        self._database.execute(f"{self._insert} UPDATE {self._set}", kind, key, text)

    def swap(self, kind: str, key: str, before: Note | None, text: str) -> bool:
        if before is None:
            return bool(self._database.execute(f"{self._insert} NOTHING", kind, key, text))
        update = f"UPDATE _gapless_notes {self._set} WHERE kind = $1 AND key = $2 AND revision = $4"
        return bool(self._database.execute(update, kind, key, text, before.revision))

    def drop(self, kind: str, key: str) -> None:
        self._database.execute("DELETE FROM _gapless_notes WHERE kind = $1 AND key = $2", kind, key)

    def kinds(self, prefix: str) -> list[str]:
        rows = self._database.rows(f"SELECT DISTINCT kind {_STARTING}", prefix)
        return sorted(kind for (kind,) in rows)

    def drop_kinds(self, prefix: str) -> None:
        self._database.execute(f"DELETE {_STARTING}", prefix)
