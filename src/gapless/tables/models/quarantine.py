"""Events that a read model lacks on purpose, each with its bytes, its position and the reason."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import astuple, replace

from gapless import errors
from gapless.core.database import Database
from gapless.core.events import StoredEvent

_FIELDS = ("state", "reason", "log", *StoredEvent.__struct_fields__)
_MAX_REASON = 1000


class State(StrEnum):
    HELD = "held"
    """Its partition waits at it."""
    BAD = "bad"
    """It was set aside, and its partition goes on."""
    PARKED = "parked"
    """It waits behind a bad event of its stream."""
    RELEASED = "released"
    """The projector will try it again."""
    DISCARDED = "discarded"
    """It is left out for good, by rebuilds too."""


class Entry(Struct, frozen=True):
    state: State
    reason: str
    event: StoredEvent
    log: str

    @property
    def place(self) -> str:
        return f"{self.event.partition}:{self.event.position}"


def printable(reason: str) -> str:
    """An error's text, which may quote any bytes, as one line that every database can keep."""
    return errors.printable(reason[:_MAX_REASON])


@dataclass(frozen=True)
class Quarantine:
    """One generation's quarantine. Everything that writes runs inside `Models.changing`."""

    database: Database
    generation: str
    log: str | None = None
    """The log whose entries it reads, or None for all."""

    def entries(self, states: Iterable[State] = State, limit: int | None = None) -> list[Entry]:
        where = f"state IN {self.database.each('$3')}"
        return self._select(where, limit, [state.value for state in states])

    def due(self, limit: int) -> list[Entry]:
        """Released events, and parked ones that no bad event is ahead of any more."""
        return self._select(
            "state IN ('released', 'parked') AND (state = 'released' OR NOT EXISTS ("
            "SELECT 1 FROM _gapless_quarantine ahead WHERE ahead.generation = $1 AND "
            "ahead.log = q.log AND ahead.state = 'bad' AND ahead.stream = q.stream AND "
            "ahead.position < q.position))",
            limit,
        )

    def summary(self) -> list[tuple[str, State, str, int]]:
        """Every entry's id, state, stream and position, without the bytes."""
        rows = self.database.rows(
            f"SELECT id, state, stream, position FROM {self._own}", *self._scope
        )
        return [(id, State(state), stream, position) for id, state, stream, position in rows]

    def listed(self) -> dict[tuple[str, str], State]:
        """The state of each entry, by its log and its event's id."""
        rows = self.database.rows(f"SELECT log, id, state FROM {self._own}", *self._scope)
        return {(log, id): State(state) for log, id, state in rows}

    def states(self, partitions: Collection[int]) -> dict[str, str]:
        """The state of each entry of these partitions, by event id."""
        select = f"SELECT id, state FROM {self._own} AND partition IN"
        listed = ", ".join(map(str, partitions))
        return dict(self.database.rows(f"{select} ({listed})", *self._scope))

    def counts(self) -> dict[State, int]:
        select = f"SELECT state, count(*) FROM {self._own} GROUP BY state"
        rows = self.database.rows(select, *self._scope)
        return {State(state): count for state, count in rows}

    def settle(self, entries: Sequence[Entry], state: State, *, are_named: bool) -> int:
        """Release or discard. Parked events are good ones: none is discarded unless it is named."""
        open_ = {State.BAD, State.HELD}
        if state is State.DISCARDED:
            open_ |= {State.RELEASED, State.PARKED} if are_named else {State.RELEASED}
        chosen = [entry for entry in entries if entry.state in open_]
        if are_named and (closed := [entry for entry in entries if entry.state not in open_]):
            raise errors.InvalidInput(
                f"Event {closed[0].place} is {closed[0].state}, so it cannot be {state}. "
                "A parked event follows once the bad one ahead of it is released or discarded."
            )
        # A held event is still ahead of the cursor, where the next batch tries it again.
        moved = [e for e in chosen if e.state is not State.HELD or state is State.DISCARDED]
        self.put([replace(entry, state=state) for entry in moved])
        return len(chosen)

    def put(self, entries: Sequence[Entry]) -> None:
        for log in {entry.log for entry in entries}:
            self.remove(log, [entry.event.id for entry in entries if entry.log == log])
        rows = [
            (
                self.generation,
                each.state.value,
                printable(each.reason),
                each.log,
                *astuple(each.event),
            )
            for each in entries
        ]
        if rows:
            self.database.insert("_gapless_quarantine", ("generation", *_FIELDS), rows)

    def remove(self, log: str, ids: Sequence[str]) -> None:
        if ids:
            self.database.execute(
                "DELETE FROM _gapless_quarantine "
                f"WHERE generation = $1 AND log = $2 AND id IN {self.database.each('$3')}",
                *(self.generation, log, list(ids)),
            )

    @property
    def _own(self) -> str:
        return "_gapless_quarantine q WHERE generation = $1 AND $2 IN ('', log)"

    @property
    def _scope(self) -> tuple[str, str]:
        return self.generation, self.log or ""

    def _select(self, where: str, limit: int | None, *parameters: object) -> list[Entry]:
        rows = self.database.rows(
            f"SELECT {', '.join(_FIELDS)} FROM {self._own} AND {where} "
            f"ORDER BY log, partition, position {f'LIMIT {limit:d}' if limit else ''}",
            *(*self._scope, *parameters),
        )
        return [Entry(State(r[0]), r[1], StoredEvent.from_row(r[3:]), r[2]) for r in rows]
