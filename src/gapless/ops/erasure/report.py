"""What an erasure will touch, or what a check has found after it."""

from msgspec import Struct


class Place(Struct, frozen=True):
    kind: str
    """Such as "store", "topic", "table" or "sink"."""
    name: str
    note: str = ""
    """What will be done there, or why something is left."""
    left: int | None = None
    """How many copies from before an erasure it holds. It is None unless the place was read."""

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


class OutOfReach(Struct, frozen=True):
    what: str
    advice: str


class ErasureReport(Struct, frozen=True):
    log: str
    events: int
    """How many events this erasure changes. Those that were erased before are left out."""
    fields: list[str]
    """None at all stands for whole events."""
    places: list[Place]
    out_of_reach: list[OutOfReach]
    warnings: list[str] = []

    @property
    def is_complete(self) -> bool:
        """Whether every place was read, and holds no copy from before an erasure."""
        return all(place.left == 0 for place in self.places)
