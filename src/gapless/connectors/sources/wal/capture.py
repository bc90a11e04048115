"""Passes one database's stream of changes to its captured sources.

Each source saves its own position, and the slot is acknowledged up to the lowest. So a source that
is held loses nothing, and the others go on.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial

from gapless.connectors.sources.postgres import postgres_url
from gapless.connectors.sources.progress import SourceCheckpoint, notes_of
from gapless.connectors.sources.wal.follower import Follower
from gapless.connectors.sources.wal.slot import Slot, by_database
from gapless.connectors.sources.wal.stream import Stream
from gapless.connectors.sources.wal.table import CapturedTable
from gapless.core.database import Database, connect
from gapless.errors import GaplessError, InvalidInput, Superseded, Unavailable
from gapless.store import identity
from gapless.tables.context import ProjectContext

WAIT_SECONDS = 0.2
RETRY_SECONDS = 5.0
_INSTANCE = "SELECT system_identifier, pg_postmaster_start_time() FROM pg_control_system()"


def open_slot(project: ProjectContext, source: str) -> Slot:
    return Slot(project.settings.sources[source], identity.of_store(project.store.notes))


class Capture:
    """An open capture, for one thread. After any error, close it and open another."""

    def __init__(
        self, project: ProjectContext, names: Sequence[str], stopping: threading.Event
    ) -> None:
        self._project, self._stopping = project, stopping
        self.troubles: dict[str, GaplessError] = {}
        self.halted: dict[str, Follower] = {}
        """The sources that met a change which they cannot store."""
        self._stream: Stream | None = None
        self._kept: list[int] = []
        """The positions of the sources that could not be opened."""
        self._retry_at: dict[str, float] = {}
        self._check_every = min(project.settings.sources[name].poll_every for name in names)
        self._check_at, self._reopen_at = 0.0, time.monotonic() + RETRY_SECONDS
        with ExitStack() as self._resources:
            self.slot = self._resources.enter_context(closing(open_slot(project, names[0])))
            self._databases = {self.slot.url: self.slot.database}
            self._resources.callback(self._close_databases)
            self._refuse_aliases(names)
            self.slot.unpublish()
            self.followers = self._open(names)
            self._unopened = [name for name in names if name not in self.followers]
            if self.followers:
                self._start()
            self.close = self._resources.pop_all().close

    @property
    def lsn(self) -> int:
        """Every transaction before this is stored for each of `followers`."""
        return self._stream.lsn if self._stream else 0

    def follow(self, until: int | None = None) -> bool:
        """Stores one batch of changes, and returns whether there were any."""
        by_table = defaultdict(list)
        if not self._stream:
            self._stopping.wait(WAIT_SECONDS)
        elif until is None or self.lsn < until:
            if until is not None:
                self._stream.ask_position()
            for change in self._stream.read(WAIT_SECONDS, until):
                by_table[change.relation.oid].append(change)
        for name, follower in list(self.followers.items()):
            try:
                follower.store(by_table.get(follower.table.oid, ()))
            except (Unavailable, Superseded):
                raise
            except GaplessError as error:
                self._halt(name, error)
        if time.monotonic() >= self._check_at:
            self.commit()
            self._check()
            self._check_at = time.monotonic() + self._check_every
        return bool(by_table)

    def load(self) -> bool:
        """Takes a step of each load that is under way, and returns whether there was one."""
        has_worked = False
        for name, follower in list(self.followers.items()):
            if name in self.followers and time.monotonic() >= self._retry_at.get(name, 0.0):
                try:
                    has_worked |= follower.load(partial(self._catch_up, name))
                    self.troubles.pop(name, None)
                except (Unavailable, Superseded):
                    raise
                except GaplessError as error:  # its changes are still captured
                    self.troubles[name] = error
                    self._retry_at[name] = time.monotonic() + RETRY_SECONDS
        return has_worked

    def commit(self) -> None:
        """Saves the sources' positions, and only then acknowledges them."""
        if self._stream:
            for follower in self.followers.values():
                follower.save(self.lsn)
            held = (each.position.lsn for each in self.halted.values())
            self._stream.acknowledge(min([self.lsn, *held, *self._kept]))

    def _open(self, names: Sequence[str]) -> dict[str, Follower]:
        """Opens and publishes these sources' tables. A source that cannot be gets a trouble."""
        followers = {}
        for name in names:
            settings = self._project.settings.sources[name]
            with self._holding(name):
                table = CapturedTable(settings, self._database(postgres_url(settings)))
                followers[name] = Follower(self._project, name, table, self.slot)
        tables = [each.table for each in followers.values()]
        refused = self.slot.publish({table.oid: table.quoted_name for table in tables})
        for name, follower in list(followers.items()):
            if follower.table.oid in refused:
                self.troubles[name] = refused[followers.pop(name).table.oid]
            elif parent := follower.table.published_parent(self.slot.name):
                followers.pop(name).require_reconcile()
                self.troubles[name] = InvalidInput(
                    f"{self._project.settings.sources[name].table} is a partition of {parent}, "
                    "which is published too and takes its changes. Capture only one of them. If "
                    f"{parent} has no source, run: ALTER PUBLICATION {self.slot.name} DROP TABLE "
                    f"ONLY {parent};"
                )
        return followers

    def _start(self) -> None:
        confirmed, server = self.slot.ensure(), self.slot.server()
        for follower in self.followers.values():
            follower.resume(server, confirmed)
        notes = notes_of(self._project)
        held = (SourceCheckpoint(notes, name).progress.wal for name in self._unopened)
        self._kept = [at.lsn for at in held if at and at.server == server and at.lsn >= confirmed]
        start = min(follower.position.lsn for follower in self.followers.values())
        self._stream = self._resources.enter_context(closing(Stream(self.slot, start)))
        # Asked for less than the slot has, the server skips ahead without a word.
        if not (state := self.slot.state()) or (state.confirmed or 0) > start:
            raise Superseded("The slot has moved.")
        if not self._unopened:
            self.slot.unpublish(kept={each.table.oid for each in self.followers.values()})

    def _check(self) -> None:
        self.slot.unpublish()
        for follower in (*self.followers.values(), *self.halted.values()):
            follower.check()
        if self._unopened and time.monotonic() >= self._reopen_at:
            if self._open(self._unopened):
                raise Superseded("A source that was held can go on.")
            self._reopen_at = time.monotonic() + RETRY_SECONDS

    def _catch_up(self, name: str) -> None:
        until = self.slot.mark()
        while name in self.followers and self.lsn < until:
            if self._stopping.is_set():
                raise Superseded("The run is stopping.")
            self.follow(until)
        self.commit()  # once a load has ended, no change from before it may come again
        if name in self.halted:
            raise self.troubles[name]

    def _halt(self, name: str, error: GaplessError) -> None:
        self.halted[name] = self.followers.pop(name)
        if isinstance(error, InvalidInput):
            error = InvalidInput(
                f"{error} If the change itself cannot be stored, `gapless reconcile {name} "
                "--skip-wal` goes on from the table's present rows."
            )
        self.troubles[name] = error

    @contextmanager
    def _holding(self, name: str) -> Iterator[None]:
        try:
            yield
        except (Unavailable, Superseded):
            raise
        except GaplessError as error:
            self.troubles[name] = error

    def _database(self, url: str) -> Database:
        if url not in self._databases:
            self._databases[url] = connect(url)
        return self._databases[url]

    def _close_databases(self) -> None:
        for database in self._databases.values():
            database.close()

    def _refuse_aliases(self, names: Sequence[str]) -> None:
        """Two captures of one database would acknowledge each other's changes."""
        sources = self._project.settings.sources
        groups = {group[0]: at.partition("/")[2] for at, group in by_database(sources).items()}
        for other, database in groups.items():
            if other != names[0] and database == groups[names[0]]:
                theirs = None
                with closing(connect(postgres_url(sources[other]))) as it, suppress(GaplessError):
                    theirs = it.rows(_INSTANCE)
                if theirs == self.slot.database.rows(_INSTANCE):
                    raise InvalidInput(
                        f"The sources {names[0]} and {other} are in one database, so they share a "
                        "slot. Give their URLs the same host and port."
                    )
