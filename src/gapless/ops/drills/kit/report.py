"""A drill's report: what it found, and whether that is a pass."""

from msgspec import Struct


class Fact(Struct, frozen=True):
    """A claim about the fault, and whether the servers confirmed it."""

    claim: str
    holds: bool


class Side(Struct, frozen=True):
    """How one set-up fared, in events, against the drill's own record."""

    name: str
    lost: int = 0
    repeated: int = 0
    misordered: int = 0
    other: dict[str, int] = {}
    """Further kinds of damage, by their heading in the table."""
    reread: int | None = None
    """The reads beyond one per event. They count as damage only above `reread_limit`."""
    reread_limit: int | None = None
    recovery_seconds: float | None = None
    """This is None for a side that never recovered."""

    @property
    def is_damaged(self) -> bool:
        is_wasteful = self.reread_limit is not None and (self.reread or 0) > self.reread_limit
        return is_wasteful or any([self.lost, self.repeated, self.misordered, *self.other.values()])


class DrillReport(Struct, frozen=True):
    fault: str
    """What was done, in a sentence."""
    acknowledged: int
    """How many events each side was given."""
    proof: list[Fact]
    hand_made: list[Side]
    gapless: list[Side]

    @property
    def objections(self) -> list[str]:
        """Why the drill failed, if it did. A fault that damaged nothing proves nothing."""
        parts = {"proof": self.proof, "hand-made side": self.hand_made, "Gapless": self.gapless}
        return [
            *(f"The drill has no {name}." for name, part in parts.items() if not part),
            *(f"Not confirmed: {fact.claim}" for fact in self.proof if not fact.holds),
            *(f"The fault spared {side.name}." for side in self.hand_made if not side.is_damaged),
            *(f"The fault damaged {side.name}." for side in self.gapless if side.is_damaged),
        ]
