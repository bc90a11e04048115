"""Generations of read models, and the compare-and-set under which every change to one commits."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from enum import StrEnum
from pathlib import Path
from uuid import uuid4

import msgspec
from msgspec.structs import replace

from gapless.core.database import Database
from gapless.core.database.migrating import migrate
from gapless.core.database.notes import SqlNotes
from gapless.core.events import Head
from gapless.errors import GaplessError, InvalidInput, Superseded, did_you_mean
from gapless.tables.models.cursor import Cursor, Cursors
from gapless.tables.models.quarantine import Quarantine, printable
from gapless.tables.models.shape import Shape
from gapless.tables.models.state import STATE, SavedState
from gapless.tables.models.table import ModelTable

_CURSOR_COLUMNS = ("generation", "log", "partition", "position", "checksum", "hold", "hints")
DROPPED_LOG = "dropped "
"""With a log's name, the fingerprint of a table whose log was dropped. No definition matches it."""


class Role(StrEnum):
    LIVE = "live"
    SHADOW = "shadow"
    SNAPSHOT = "snapshot"


class Generation(msgspec.Struct, frozen=True):
    """One build of a read model, as it was when it was read."""

    id: str
    name: str
    role: Role
    fingerprint: str
    shape: Shape
    revision: str
    age: float
    """Seconds since its last commit."""
    is_yielding: bool
    is_paused: bool
    failure: str | None
    cursors: Cursors
    layout: str = ""
    """What its saved state means. It is empty in release 0.1's."""
    stamp: str = ""
    """It is new whenever its rows change."""
    follows: dict[str, str] = {}
    """The stamps of the tables that it reads, as of its last commit."""
    logs: list[str] = []
    """The logs that it reads, itself or through other tables."""
    basis: str = ""
    """The `Definition.basis` under which it was last kept."""

    @property
    def state_table(self) -> str:
        return f"_gapless_state_{self.id}"

    @property
    def events(self) -> int:
        """How many events its cursors have passed."""
        return sum(c.head.position for log in self.cursors.values() for c in log.values())

    @property
    def dropped_log(self) -> str | None:
        is_detached = self.fingerprint.startswith(DROPPED_LOG)
        return self.fingerprint.removeprefix(DROPPED_LOG) if is_detached else None

    @property
    def detachment(self) -> str | None:
        """Why it has stopped, if a log that it had read was dropped."""
        return self.dropped_log and (
            f"Its rows are from the log {self.dropped_log}, which was dropped. Run `gapless "
            f"rebuild {self.name}` once there is a new one, or `gapless drop table {self.name}`."
        )

    @property
    def holds(self) -> list[str]:
        return list({c.hold: 0 for log in self.cursors.values() for c in log.values() if c.hold})

    def cursor(self, log: str, partition: int) -> Cursor:
        return self.cursors.get(log, {}).get(partition, Cursor())


class Models:
    def __init__(self, database: Database) -> None:
        self.database = database
        migrate(database, "models", Path(__file__).with_name("migrations"))
        self.notes = SqlNotes(database)

    def names(self) -> list[str]:
        rows = self.database.rows("SELECT DISTINCT name FROM _gapless_generations ORDER BY name")
        return [name for (name,) in rows]

    def live_generations(self) -> list[Generation]:
        return [live for name in self.names() if (live := self.find(name))]

    def revisions(self) -> dict[str, object]:
        """By name, a value that changes whenever anyone acts on a live table."""
        select = "SELECT name, revision FROM _gapless_generations WHERE role = 'live'"
        return dict(self.database.rows(select))

    def find(self, name: str, role: Role = Role.LIVE) -> Generation | None:
        now = self.database.now
        rows = self.database.rows(  # one statement, so that revision and cursors belong together
            f"SELECT id, fingerprint, shape, revision, {now} - committed_at, yields_until > {now}, "
            "failure, log, partition, position, checksum, hold, hints, "
            "EXISTS (SELECT 1 FROM _gapless_pauses WHERE name = $1), layout, stamp, follows, logs,"
            " basis FROM _gapless_generations LEFT JOIN _gapless_cursors ON generation = id "
            "WHERE name = $1 AND role = $2 ORDER BY log, partition",
            *(name, role.value),
        )
        if not rows:
            return None
        cursors: Cursors = {}
        for log, partition, position, checksum, hold, hints in (row[7:13] for row in rows):
            if log is not None:
                cursor = msgspec.json.decode(hints, type=Cursor)
                cursor = replace(cursor, head=Head(position, checksum), hold=hold)
                cursors.setdefault(log, {})[partition] = cursor
        id, fingerprint, shape, revision, age, is_yielding, failure = rows[0][:7]
        return Generation(
            *(id, name, role, fingerprint, msgspec.json.decode(shape, type=Shape), revision, age),
            is_yielding=bool(is_yielding),
            is_paused=bool(rows[0][13]) and role is Role.LIVE,
            failure=failure,
            cursors=cursors,
            layout=rows[0][14],
            stamp=rows[0][15],
            follows=json.loads(rows[0][16]),
            logs=json.loads(rows[0][17]) or list(cursors),
            basis=rows[0][18],
        )

    def find_all(self, names: Sequence[str], role: Role = Role.LIVE) -> dict[str, Generation]:
        """Those that exist, as of one moment."""
        is_one_read = len(names) < 2 or self.database.in_transaction
        with nullcontext() if is_one_read else self.database.snapshot():
            return {name: found for name in names if (found := self.find(name, role))}

    def get_all(self, names: Sequence[str], role: Role = Role.LIVE) -> dict[str, Generation]:
        found = self.find_all(names, role)
        for name in (name for name in names if name not in found):
            raise Superseded(f"Another process has replaced {name} meanwhile.")
        return found

    def group(self, name: str) -> list[str]:
        """The live tables that commit together with this one, itself included, by name."""
        select = "SELECT name, follows FROM _gapless_generations WHERE role = 'live'"
        links = [{each, *json.loads(follows)} for each, follows in self.database.rows(select)]
        names = {name}
        while more := {n for link in links if link & names for n in link} - names:
            names |= more
        return sorted(names)

    def get(self, name: str, role: Role = Role.LIVE) -> Generation:
        if generation := self.find(name, role):
            return generation
        raise InvalidInput(
            f"There is no read model {name!r}; `gapless run` makes a new projection's. "
            + did_you_mean(name, self.names())
        )

    def table(self, generation: Generation) -> ModelTable:
        is_live = generation.role is Role.LIVE
        name = generation.name if is_live else f"_gapless_rows_{generation.id}"
        return ModelTable(self.database, name, generation.shape)

    def state(self, generation: Generation) -> ModelTable:
        return ModelTable(self.database, generation.state_table, STATE)

    def saved(self, generation: Generation) -> SavedState:
        return SavedState(self.database, generation.state_table)

    def state_size(self, generation: Generation) -> int:
        """The number of entries of saved state. It is 0 if a rebuild has just dropped them."""
        try:
            return self.state(generation).dialect.size()
        except GaplessError:
            if self.is_current(generation):
                raise
            return 0

    def damage(self, generation: Generation) -> str | None:
        """A sentence on how the definitions of its table and its saved state were changed."""
        flaws = self.table(generation).flaws()
        flaws += [f"its saved state is damaged: {flaw}" for flaw in self.state(generation).flaws()]
        if not flaws or not self.is_current(generation):  # a rebuild changes both on purpose
            return None
        text = "; ".join(flaws)
        return f"{text[0].upper()}{text[1:]}."

    def require_undamaged(self, generation: Generation) -> None:
        if damage := self.damage(generation):
            raise GaplessError(f"{damage} Run `gapless rebuild {generation.name}`.")

    def hold_definition(self, generation: Generation) -> None:
        """Refuse a damaged table, and keep ALTER TABLE out until this transaction ends."""
        self.database.lock_definitions(str(self.table(generation)), generation.state_table)
        self.require_undamaged(generation)

    def is_current(self, generation: Generation, *, lock: bool = False) -> bool:
        """Whether no other generation has replaced it. With `lock`, none can meanwhile."""
        select = "SELECT 1 FROM _gapless_generations WHERE id = $1 AND role = $2 "
        select += self.database.for_update * lock
        return bool(self.database.rows(select, generation.id, generation.role.value))

    def quarantine(self, generation: Generation, log: str | None = None) -> Quarantine:
        return Quarantine(self.database, generation.id, log)

    @contextmanager
    def committing(
        self,
        *generations: Generation,
        commit: bool = True,
        unless: Callable[[Generation], bool] = lambda _: False,
    ) -> Iterator[dict[str, Generation]]:
        """A transaction that is refused if any of these is no longer as it was read.

        Every commit, pause, release and takeover gives a generation a new revision. So whatever was
        read since that revision, saved state included, is still true once this update has
        succeeded. `unless` may accept a changed generation, which it sees under the lock.
        """
        with self.database.transaction(commit=commit):
            in_order = sorted(generations, key=lambda each: each.name)  # so that none deadlocks
            claimed = {each.name: self._claim(each, unless) for each in in_order}
            self.database.check_constraints_now()  # so that a trial that rolls back sees them
            yield claimed

    @contextmanager
    def changing(self, name: str, *others: str) -> Iterator[Generation]:
        """A transaction on live generations that supersedes any projector's batch in flight."""
        with self.database.transaction():
            for each in sorted({name, *others}):
                self.interrupt(each)
            yield self.get(name)

    def mark(self, generation: Generation, stamp: str, follows: Mapping[str, str]) -> None:
        update = "UPDATE _gapless_generations SET stamp = $2, follows = $3 WHERE id = $1"
        self.database.execute(update, generation.id, stamp, json.dumps(follows))

    def save_layout(self, generation: Generation, layout: str) -> None:
        update = "UPDATE _gapless_generations SET layout = $2 WHERE id = $1"
        self.database.execute(update, generation.id, layout)

    def save_basis(self, generation: Generation, basis: str) -> None:
        update = "UPDATE _gapless_generations SET basis = $2 WHERE id = $1"
        self.database.execute(update, generation.id, basis)

    def save_cursors(self, generation: Generation, cursors: Cursors) -> None:
        self.database.execute("DELETE FROM _gapless_cursors WHERE generation = $1", generation.id)
        rows = [
            (generation.id, log, partition, each.head.position, each.head.checksum, *_hints(each))
            for log, partitions in cursors.items()
            for partition, each in partitions.items()
        ]
        self.database.insert("_gapless_cursors", _CURSOR_COLUMNS, rows)

    def note_failure(self, name: str, failure: str | None) -> None:
        self.database.execute(
            "UPDATE _gapless_generations SET failure = $2 WHERE name = $1 AND role = 'live'",
            *(name, failure and printable(failure)),
        )

    def set_paused(self, name: str, paused: bool) -> None:
        """Once this has returned, a paused read model does not change."""
        with self.database.transaction():
            self.interrupt(name)
            self.database.execute("DELETE FROM _gapless_pauses WHERE name = $1", name)
            if paused:
                self.database.execute("INSERT INTO _gapless_pauses VALUES ($1)", name)

    def paused(self) -> set[str]:
        return {name for (name,) in self.database.rows("SELECT name FROM _gapless_pauses")}

    def _claim(self, generation: Generation, unless: Callable[[Generation], bool]) -> Generation:
        update = (
            "UPDATE _gapless_generations SET revision = $2, failure = NULL, "
            f"committed_at = {self.database.now} WHERE id = $1"
        )
        execute, new = self.database.execute, uuid4().hex
        if execute(f"{update} AND revision = $3", generation.id, new, generation.revision):
            return generation
        execute(update, generation.id, new)
        now = self.find(generation.name, generation.role)
        if now is None or now.id != generation.id or not unless(now):
            raise Superseded(f"Another process has changed {generation.name} meanwhile.")
        return now

    def interrupt(self, name: str) -> None:
        """Supersede any batch in flight, and lock the live generation in this transaction."""
        update = "UPDATE _gapless_generations SET revision = $2 WHERE name = $1 AND role = 'live'"
        # An update that has waited for a takeover finds the old row gone, and not the new one.
        if not self.database.execute(update, name, uuid4().hex):
            self.database.execute(update, name, uuid4().hex)


def _hints(cursor: Cursor) -> tuple[str | None, str]:
    hints = msgspec.to_builtins(cursor)
    del hints["head"], hints["hold"]
    return cursor.hold and printable(cursor.hold), msgspec.json.encode(hints).decode()
