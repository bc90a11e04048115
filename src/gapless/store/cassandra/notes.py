"""Notes in a Cassandra table, a partition for each kind. Every change is a compare-and-set."""

from uuid import uuid4

from gapless.core.notes import Note, Notes
from gapless.store.cassandra.session import CassandraSession, Row

_NOTES = "{keyspace}.gapless_notes"
_ONE = "WHERE kind = ? AND key = ?"
_SELECT = (
    f"SELECT key, text, revision, toUnixTimestamp(written_at), toUnixTimestamp(now()) FROM {_NOTES}"
)
_WRITERS = 16
"""A note records its last writers, so that one whose response was lost can see if it won."""


class CassandraNotes(Notes):
    def __init__(self, session: CassandraSession) -> None:
        self._session = session

    def get(self, kind: str, key: str) -> Note | None:
        rows = self._session.rows(f"{_SELECT} {_ONE}", kind, key)
        return _note(rows[0]) if rows else None

    def all(self, kind: str) -> dict[str, Note]:
        pages = self._session.pages(f"{_SELECT} WHERE kind = ?", kind, size=1000)
        return {row[0]: _note(row) for page in pages for row in page}

    def put(self, kind: str, key: str, text: str) -> None:
        self.update(kind, key, lambda _: text)

    def swap(self, kind: str, key: str, before: Note | None, text: str) -> bool:
        expected = before.revision if before else None
        revision, me = (expected or 0) + 1, uuid4()
        [(applied, *_)] = self._session.rows(
            f"UPDATE {_NOTES} SET text = ?, revision = ?, writers[?] = ?, "
            f"written_at = toTimestamp(now()) {_ONE} IF revision = ?",
            *(text, revision, revision % _WRITERS, me, kind, key, expected),
        )
        if applied:
            return True
        rows = self._session.rows(f"SELECT writers FROM {_NOTES} {_ONE}", kind, key, serial=True)
        return any(me in writers.values() for (writers,) in rows)

    def drop(self, kind: str, key: str) -> None:
        self._session.rows(f"DELETE FROM {_NOTES} {_ONE} IF EXISTS", kind, key)

    def kinds(self, prefix: str) -> list[str]:
        pages = self._session.pages(f"SELECT DISTINCT kind FROM {_NOTES}", size=1000)
        return sorted(kind for page in pages for (kind,) in page if kind.startswith(prefix))


def _note(row: Row) -> Note:
    _, text, revision, written_at, now = row
    return Note(text, revision, max(0, now - written_at) / 1000)
