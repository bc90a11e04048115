"""A group's offsets, kept in the database that its handler writes to."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gapless.client.consumer.committed_offset import CommittedOffset, Held
from gapless.client.consumer.partition_state import PartitionState
from gapless.core.database import connect
from gapless.core.database.migrating import migrate
from gapless.errors import Superseded


class CursorMoved(Superseded):
    """The cursor is not where this member left it."""


class Cursors:
    def __init__(self, url: str, group: str) -> None:
        self._database, self._group = connect(url), group

    def close(self) -> None:
        self._database.close()

    def prepare(self) -> None:
        migrate(self._database, "consumers", Path(__file__).with_name("migrations"))

    def claim(self, state: PartitionState) -> CommittedOffset | None:
        """Fence the partition's earlier owner, and read where it stopped."""
        with self._database.transaction():
            [(revision, commit)] = self._database.rows(
                "INSERT INTO _gapless_consumers VALUES ($1, $2, $3, 1, NULL) "
                "ON CONFLICT (group_id, topic, partition) DO UPDATE "
                "SET revision = _gapless_consumers.revision + 1 RETURNING revision, place",
                self._group,
                state.topic,
                state.partition,
            )
        state.revision = revision
        return CommittedOffset.decode(commit)

    @contextmanager
    def moving(self, state: PartitionState, commit: CommittedOffset) -> Iterator[Any]:
        """A transaction that also moves the cursor.

        A commit that took effect although it raised leaves `state.revision` behind, so the next
        attempt is fenced and reads the cursor again.
        """
        with self._database.transaction():
            if not self._database.execute(
                "UPDATE _gapless_consumers SET revision = revision + 1, place = $1 "
                "WHERE group_id = $2 AND topic = $3 AND partition = $4 AND revision = $5",
                commit.encode(),
                self._group,
                state.topic,
                state.partition,
                state.revision,
            ):
                raise CursorMoved("The cursor has moved meanwhile; reading it again.")
            with self._database.translating():
                yield self._database.connection
            if not self._database.in_transaction:
                raise Held(
                    "The handler ended its transaction, so its writes and the cursor may now "
                    "disagree. Remove its commit, rollback or `with transaction:`."
                )
            # After an error that the handler swallowed, PostgreSQL's COMMIT is a silent rollback.
            self._database.rows("SELECT 1")
        state.revision += 1
