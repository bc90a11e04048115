"""An optimized plan, as the few kinds of node that differ in how they are kept incrementally."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from pyspark.sql import DataFrame, SparkSession

from gapless.tables.spark.catalyst.expressions import Expression, Transform

JoinKind: TypeAlias = Literal["inner", "left", "right", "full", "semi", "anti", "exists", "single"]
"""`exists` adds a column that says whether a row has a match. `single` allows one match at most."""

Rerun: TypeAlias = Callable[[Sequence[DataFrame]], DataFrame]
"""Runs Spark's own operator. Each row has its key in place of a weight, also in the result."""


@dataclass(frozen=True, eq=False)
class Node:
    columns: list[Expression]

    def walk(self) -> Iterator["Node"]:
        yield self
        for value in vars(self).values():
            for child in value if isinstance(value, list) else [value]:
                if isinstance(child, Node):
                    yield from child.walk()


@dataclass(frozen=True, eq=False)
class Scan(Node):
    name: str
    places: list[int]
    """Which of the input's columns it has."""


@dataclass(frozen=True, eq=False)
class Constant(Node):
    rows: Callable[[SparkSession], DataFrame]


@dataclass(frozen=True, eq=False)
class Stateless(Node):
    """A node whose result for one row depends on no other."""

    kind: str
    child: Node
    apply: Transform
    copies: list[int | None]
    """For each column, the child's column that it repeats."""
    identifies: list[int | None]
    """For each column, the child's column that it determines, as `window.start` does `window`."""
    text: str


@dataclass(frozen=True, eq=False)
class Union(Node):
    children: list[Node]


@dataclass(frozen=True, eq=False)
class Join(Node):
    kind: JoinKind
    left: Node
    right: Node
    left_keys: list[Expression]
    right_keys: list[Expression]
    condition: Expression | None
    """The whole condition, with the equality of the keys."""
    rerun: Rerun


@dataclass(frozen=True)
class Call:
    function: str
    """The name of Spark's class, such as `Average`, or `Other` where an overflow gives null."""
    arguments: list[Expression]
    """They are null in the rows that the call's FILTER leaves out."""
    is_distinct: bool
    result: Expression
    text: str
    place: tuple[str, int] | None
    """The SQL that it was written in, and its offset there."""


@dataclass(frozen=True, eq=False)
class Aggregate(Node):
    """Its columns are the groups, which are columns of the child, and then the calls' results."""

    child: Node
    groups: list[Expression]
    calls: list[Call]
    session: Expression | None
    """The group that is a session window, whose rows merge with those of other groups."""
    rerun: Rerun


@dataclass(frozen=True, eq=False)
class Window(Node):
    child: Node
    partition: list[Expression]
    text: str
    rerun: Rerun


@dataclass(frozen=True)
class Ordering:
    value: Expression
    is_descending: bool
    nulls_first: bool


@dataclass(frozen=True, eq=False)
class Limit(Node):
    """The rows of each partition from `skip` up to `stop`, in an order that has no ties."""

    child: Node
    partition: list[Expression]
    order: list[Ordering]
    skip: int
    stop: int | None
    rerun: Rerun | None
    """None where it only spares a window above it some rows."""
