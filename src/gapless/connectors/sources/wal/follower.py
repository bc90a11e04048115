"""Keeps one captured source's log and checkpoint in step with its database's stream."""

import logging
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from secrets import token_hex

from msgspec.structs import replace

from gapless.connectors.sources.progress import Load, SourceCheckpoint, WalPosition, notes_of
from gapless.connectors.sources.source import Source
from gapless.connectors.sources.wal.pgoutput import Change, Relation
from gapless.connectors.sources.wal.rows import ChangeEncoder
from gapless.connectors.sources.wal.slot import Slot
from gapless.connectors.sources.wal.table import CapturedTable
from gapless.connectors.sources.wal.to_log import CapturedLog
from gapless.core import jobs, journal
from gapless.errors import GaplessError, Superseded, counted
from gapless.tables.context import ProjectContext

_log = logging.getLogger(__name__)
WRITERS_SECONDS = 30.0
"""How long a load may wait for a transaction before that is reported as a failure."""


class Follower:
    def __init__(
        self, project: ProjectContext, name: str, table: CapturedTable, slot: Slot
    ) -> None:
        self._project, self.name, self.table, self._slot = project, name, table, slot
        self._source = Source(project, name, table)
        self.checkpoint = SourceCheckpoint(notes_of(project), name)
        self._source.adopt(self.checkpoint)
        self._relation: Relation | None = None
        self._writers: frozenset[str] | None = None
        self._waiting_since = 0.0

    @property
    def position(self) -> WalPosition:
        assert self.checkpoint.progress.wal
        return self.checkpoint.progress.wal

    def resume(self, server: str, confirmed: int) -> None:
        """Goes on from the saved position. If changes may be missing, it plans a reconcile."""
        progress, now = self.checkpoint.progress, self._slot.mark()
        storage, saved = self.table.storage(self._slot.name), progress.wal
        gap = saved and _gap(saved, server, confirmed, now)
        if gap or not saved:
            position = WalPosition(token_hex(4), now, server, storage)
            self.checkpoint.change(wal=position, load=Load())
        elif saved.storage != storage:
            self.checkpoint.change(wal=replace(saved, storage=storage), load=Load())
            _log.info(
                "source %s: its table was altered or truncated, so it is reconciled.", self.name
            )
        if gap:
            text = f"{gap} A reconcile finds each row's present state, but not the ones between."
            _log.warning("source %s: %s", self.name, text)
            journal.record_heal(notes_of(self._project), jobs.source(self.name), 0, text)
        encode = partial(self._source.encode, self.checkpoint)
        self._encoder = ChangeEncoder(self.table, encode, progress.renamed)
        self._log = CapturedLog(self._project, self.name, self.position.history, self._encoder)
        self._begin_load(has_backlog=bool(saved and not gap))

    def check(self) -> None:
        """Raises `Superseded` if the table or the checkpoint has changed, to be opened again."""
        is_same = self.table.storage(self._slot.name) == self.position.storage
        is_outdated = self.table.is_outdated()
        if not (is_same or is_outdated):
            self.require_reconcile()
        if not (is_same and self.checkpoint.is_current()) or is_outdated:
            raise Superseded(f"The source {self.name} has changed.")

    def require_reconcile(self) -> None:
        """Has it reconciled when it next resumes, even if the table then looks as it did."""
        if saved := self.checkpoint.progress.wal:
            self.checkpoint.change(wal=replace(saved, storage=""))

    def store(self, changes: Sequence[Change]) -> None:
        lsn = self.position.lsn
        new = (change for change in changes if change.transaction.lsn >= lsn)
        for (_, has_row), group in groupby(new, lambda c: (id(c.relation), bool(c.old or c.new))):
            some = list(group)
            if some[0].relation is not self._relation:  # it is sent again after any DDL
                self.check()
                self._check_partition(some[0])
                self._relation = some[0].relation
            if has_row:
                rows = self._encoder.rows(some, self._is_covered(some[-1]))
                added = self._log.apply(rows, self.checkpoint.confirm)
            else:
                key, confirm = self.table.layout.key, self.checkpoint.confirm
                added = sum(self._log.truncate(change, key, confirm) for change in some)
            self.checkpoint.change(events=self.checkpoint.progress.events + added)

    def save(self, lsn: int) -> None:
        """Records that every transaction before this LSN is stored."""
        self.checkpoint.change(wal=replace(self.position, lsn=max(lsn, self.position.lsn)))

    def reconcile_if_due(self) -> None:
        if self._source.is_time_to_reconcile(self.checkpoint.progress):
            self.checkpoint.change(load=Load())
            self._begin_load()

    def load(self, catch_up: Callable[[], None]) -> bool:
        """Takes one step of the load that is under way, and returns whether it could."""
        before = self.checkpoint.progress
        if not (before.load and self._has_no_earlier_writers()):
            return False
        catch_up()
        step = partial(self._source.load, self.checkpoint, before.load, self._log)
        self._log.read_chunks(step, catch_up)
        self._begin_load()
        if (events := self.checkpoint.progress.events) != before.events:
            _log.info("source %s: %s so far.", self.name, counted(events, "event"))
        return True

    def _check_partition(self, change: Change) -> None:
        """A partition that came and went between two checks leaves only its changes behind."""
        partition, is_covered = change.relation.partition, self._is_covered(change)
        if partition and not is_covered and not self.table.has_partition(partition):
            self.require_reconcile()
            raise Superseded(f"The source {self.name} has lost a partition.")

    def _is_covered(self, change: Change) -> bool:
        return change.transaction.lsn < (self._log.since or 0)

    def _begin_load(self, has_backlog: bool = True) -> None:
        if (load := self.checkpoint.progress.load) and load.since is None:
            deletes = has_backlog or not self._log.is_empty()
            load = replace(load, since=self._slot.mark(), deletes=deletes)
            self.checkpoint.change(load=load)
            self._writers = None
        self._log.since = load.since if load else None

    def _has_no_earlier_writers(self) -> bool:
        """A transaction that wrote before the load began may be neither streamed nor visible."""
        if self._writers is None:
            self._writers, self._waiting_since = self.table.writers(), time.monotonic()
        elif self._writers:
            self._writers &= self.table.writers()
        if self._writers and time.monotonic() > self._waiting_since + WRITERS_SECONDS:
            sessions = ", ".join(sorted(name.split()[0] for name in self._writers))
            raise GaplessError(
                f"The load waits for the open transactions of these sessions: {sessions}. End them."
            )
        return not self._writers


def _gap(saved: WalPosition, server: str, confirmed: int, now: int) -> str | None:
    if saved.server != server or saved.lsn > now:
        return "Its database was restored, replaced or failed over."
    if saved.lsn < confirmed:
        return "Its replication slot was lost or advanced, or the store was restored."
    return None
