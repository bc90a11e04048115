"""Decides which records are duplicates of an earlier one. It does no I/O."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from gapless.kafka.foreign_offsets import ForeignOffset

SEEN, COUNT = "seen ", "repeats"
"""Keys of saved state: the prefix of a value's hash, and how many repeats were removed."""


class Copy(NamedTuple):
    partition: int
    position: int
    value: str
    time: int


def find(
    copies: Iterable[Copy], latest: Mapping[str, int], window: int
) -> tuple[list[Copy], dict[str, int]]:
    """The repeats, and each value's latest timestamp from now on.

    A record is a repeat unless it is more than the window later than every copy read before it.
    """
    repeats, seen = [], dict(latest)
    for copy in sorted(copies):
        before = seen.get(copy.value)
        if before is not None and copy.time - window <= before:
            repeats.append(copy)
        seen[copy.value] = max(copy.time, before or 0)
    return repeats, seen


def horizon(offsets: Iterable[ForeignOffset], window: int, now: int) -> int:
    """The watermark for expiry: every partition is a window beyond values seen before it."""
    every = list(offsets)
    # A held partition's clock is that of a record which it has read and not applied.
    behind = [0 if p.offset < p.read_to else p.clock for p in every if p.offset < p.end]
    return min([now, max((p.clock for p in every), default=0), *behind]) - window


def spelled(time: int) -> str:
    """A time as text that sorts as the numbers do."""
    return f"{max(0, time):019d}"
