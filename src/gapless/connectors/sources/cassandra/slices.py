"""Builds the queries that read the rows between two bounds.

A table's rows are in the order of their tokens, and then of their clustering columns. A bound is
a token with the clustering values of a row, so a huge partition is split like any other range.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Level:
    """The token, or a clustering column."""

    cql: str
    descending: bool = False


def between(
    levels: Sequence[Level], after: Sequence[T], until: Sequence[T]
) -> Iterator[list[tuple[int, str, T]]]:
    """Yields each query's conditions (a level, an operator and a value), in the table's order.

    A bound that is empty is an end of the table. One that is short lies after all that it begins.
    CQL compares tuples without regard to descending columns, so each level gets its own query.
    """

    def equal(bound: Sequence[T], depth: int) -> list[tuple[int, str, T]]:
        return [(level, "=", bound[level]) for level in range(depth)]

    def past(level: int) -> list[tuple[int, str, T]]:
        operator = "<" if levels[level].descending else ">"
        return [(level, operator, after[level])] if level < len(after) else []

    def before(level: int) -> list[tuple[int, str, T]]:
        operator = (">" if levels[level].descending else "<") + "=" * (level == len(until) - 1)
        return [(level, operator, until[level])] if level < len(until) else []

    shared = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(after, until, strict=False))))
    for level in reversed(range(shared + 1, len(after))):
        yield equal(after, level) + past(level)
    yield equal(after, shared) + past(shared) + before(shared)
    for level in range(shared + 1, len(until)):
        yield equal(until, level) + before(level)
