"""Events that a read model lacks on purpose, each with its bytes, its position and the reason."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import astuple

from gapless import errors
from gapless.core.database import Database
from gapless.core.events import StoredEvent

_FIELDS = ("state", "reason", *StoredEvent.__struct_fields__)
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

    def entries(self, states: Iterable[State] = State, limit: int | None = None) -> list[Entry]:
        where = f"state IN {self.database.each('$2')}"
        return self._select(where, limit, [state.value for state in states])

    def due(self, limit: int) -> list[Entry]:
        """Released events, and parked ones that no bad event is ahead of any more."""
        return self._select(
            "state IN ('released', 'parked') AND (state = 'released' OR NOT EXISTS ("
            "SELECT 1 FROM _gapless_quarantine ahead WHERE ahead.generation = $1 AND "
            "ahead.state = 'bad' AND ahead.stream = q.stream AND ahead.position < q.position))",
            limit,
        )

    def summary(self) -> list[tuple[str, State, str, int]]:
        """Every entry's id, state, stream and position, without the bytes."""
        rows = self.database.rows(
            "SELECT id, state, stream, position FROM _gapless_quarantine WHERE generation = $1",
            self.generation,
        )
        return [(id, State(state), stream, position) for id, state, stream, position in rows]

    def states(self, partitions: Collection[int]) -> dict[str, str]:
        """The state of each entry of these partitions, by event id."""
        select = "SELECT id, state FROM _gapless_quarantine WHERE generation = $1 AND partition IN"
        listed = ", ".join(map(str, partitions))
        return dict(self.database.rows(f"{select} ({listed})", self.generation))

    def counts(self) -> dict[State, int]:
        rows = self.database.rows(
            "SELECT state, count(*) FROM _gapless_quarantine WHERE generation = $1 GROUP BY state",
            self.generation,
        )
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
        self.put([Entry(state, entry.reason, entry.event) for entry in moved])
        return len(chosen)

    def put(self, entries: Sequence[Entry]) -> None:
        self.remove([entry.event.id for entry in entries])
        rows = [
            (self.generation, entry.state.value, printable(entry.reason), *astuple(entry.event))
            for entry in entries
        ]
        if rows:
            self.database.insert("_gapless_quarantine", ("generation", *_FIELDS), rows)

    def remove(self, ids: Sequence[str]) -> None:
        if ids:
            self.database.execute(
                "DELETE FROM _gapless_quarantine "
                f"WHERE generation = $1 AND id IN {self.database.each('$2')}",
                *(self.generation, list(ids)),
            )

    def _select(self, where: str, limit: int | None, *parameters: object) -> list[Entry]:
        rows = self.database.rows(
            f"SELECT {', '.join(_FIELDS)} FROM _gapless_quarantine q WHERE generation = $1 "
            f"AND {where} ORDER BY partition, position {f'LIMIT {limit:d}' if limit else ''}",
            *(self.generation, *parameters),
        )
        return [Entry(State(row[0]), row[1], StoredEvent.from_row(row[2:])) for row in rows]
