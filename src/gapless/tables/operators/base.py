"""What operators have in common: their inputs, their rows, and what runs their steps."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Protocol, TypeAlias

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import DataType, DoubleType, FloatType, LongType, StructField, StructType

from gapless.tables.changes import State
from gapless.tables.operators.encoding import contains
from gapless.tables.spark.catalyst.expressions import WEIGHT, Transform, numbered

KEY, ENTRY, STATE, IS_WRITTEN = "key", "entry", "state", "is_written"
"""Rows with one `KEY` meet in `with_state`. A row that `IS_WRITTEN` saves `STATE` under `ENTRY`."""
DAMAGED = "DAMAGED_SAVED_STATE"

WithState: TypeAlias = Callable[[State, pa.Table], pa.Table]


@dataclass(frozen=True)
class Column:
    name: str
    type: DataType
    origin: tuple[str, str] | None = None
    """The input and the column of it that this one repeats."""


def change_schema(columns: Sequence[Column]) -> StructType:
    names = zip(numbered(len(columns)), columns, strict=True)
    fields = [StructField(name, column.type) for name, column in names]
    return StructType([*fields, StructField(WEIGHT, LongType())]).toNullable()


@dataclass(frozen=True)
class Rows:
    """Rows that have been computed, on the driver or on the executors."""

    data: Any
    schema: StructType
    count: int

    @classmethod
    def of(cls, table: pa.Table) -> Rows:
        return cls(table, from_arrow_schema(table.schema, True), table.num_rows)


class Evaluator(Protocol):
    def run(
        self, name: Hashable, function: Callable[..., DataFrame], *inputs: Rows | DataFrame
    ) -> Rows:
        """Compute a function of DataFrames. Its plan is kept under `name`, unless that is None."""

    def with_state(self, function: WithState, rows: Rows) -> Rows:
        """Apply a function that reads saved state. It must be one that `pickle` can send."""

    def union(self, parts: Sequence[Rows]) -> Rows: ...

    def pick(self, rows: Rows, places: Sequence[int], names: Sequence[str]) -> Rows:
        """These columns under these names, and the weights. It takes no Spark job."""

    def save(self, rows: Rows) -> None:
        """Note the entries that these rows write. A null state deletes its entry."""

    def change(self, rows: Rows, columns: Sequence[Column]) -> Rows:
        """These rows' first columns and weights, without the rows that have no weight."""


@dataclass(frozen=True, eq=False)
class Source:
    """A log's new events, a table's changed rows, or constant rows."""

    name: str
    is_append_only: bool = True
    rows: Callable[[], DataFrame] | None = None
    """Constant rows, which come in the first step."""
    is_exact: ClassVar[bool] = True


@dataclass(frozen=True)
class Step:
    kind: str
    text: str
    apply: Transform
    columns: Sequence[Column] = ()
    """What a `read` step takes of its input."""
    places: Sequence[int] | None = None
    """The columns that it picks, if it does nothing else."""


@dataclass(frozen=True)
class Branch:
    """The changes of one source or operator, after steps that need no state."""

    start: Source | Operator
    steps: tuple[Step, ...] = ()

    def __call__(self, change: DataFrame) -> DataFrame:
        for step in self.steps:
            change = step.apply(change)
        return change

    @property
    def places(self) -> Sequence[int] | None:
        """The columns that it picks of an operator's, if it does nothing else."""
        if isinstance(self.start, Source):
            return None
        places: Sequence[int] = range(len(self.start.columns))
        for step in self.steps:
            if step.places is None:
                return None
            places = [places[at] for at in step.places]
        return places


@dataclass(frozen=True)
class Flow:
    """A relation's changes. It has several branches after a UNION ALL."""

    columns: Sequence[Column]
    branches: tuple[Branch, ...]
    key: tuple[int, ...] | None = None
    """Columns in which no two rows agree."""

    @classmethod
    def of(cls, start: Operator, key: Sequence[int] | None = None) -> Flow:
        return cls(start.columns, (Branch(start),), None if key is None else tuple(key))

    @property
    def is_append_only(self) -> bool:
        return all(branch.start.is_append_only for branch in self.branches)

    @property
    def is_exact(self) -> bool:
        return all(branch.start.is_exact for branch in self.branches)

    def then(
        self, step: Step, columns: Sequence[Column], key: tuple[int, ...] | None = None
    ) -> Flow:
        branches = tuple(replace(each, steps=(*each.steps, step)) for each in self.branches)
        return Flow(columns, branches, key)


@dataclass(frozen=True)
class Description:
    """What `gapless explain` says of an operator."""

    title: str
    state: str
    cost: str
    """What one changed row costs."""


class Operator(ABC):
    """An operator with saved state, all of which is under keys that start with `prefix`."""

    starts: bool = False
    """Whether it has a row before any input."""
    is_append_only: bool = False
    is_divisible: bool = False
    """Whether processes that read different partitions can merge what they save."""
    rounds: bool = False
    """Whether its result can depend on the order of its rows, as a sum of doubles does."""

    def __init__(self, prefix: str, inputs: Sequence[Flow], columns: Sequence[Column]) -> None:
        self.prefix, self.inputs, self.columns = prefix, inputs, columns

    @property
    def is_exact(self) -> bool:
        return not self.rounds and all(each.is_exact for each in self.inputs)

    @property
    def is_join(self) -> bool:
        return len(self.inputs) > 1

    @property
    def hashes_floats(self) -> bool:
        """Whether the text of a floating-point number goes into the keys of its entries."""
        columns = [*self.columns, *(column for each in self.inputs for column in each.columns)]
        return any(contains(each.type, DoubleType, FloatType) for each in columns)

    @abstractmethod
    def keyed(self, index: int, change: DataFrame) -> DataFrame:
        """One input's change as `step` takes it, with `KEY`. All inputs give the same columns."""

    @abstractmethod
    def step(self, rows: Rows, evaluator: Evaluator) -> Rows:
        """The change of its result. It gives the evaluator what to save."""

    @abstractmethod
    def describe(self) -> Description: ...

    @property
    def layout(self) -> list[str]:
        """What its saved state means, as far as that depends on how Spark plans the query."""
        steps = (step.text for each in self.inputs for b in each.branches for step in b.steps)
        kinds = (column.type.json() for each in self.inputs for column in each.columns)
        return [self.prefix, self.describe().title, *steps, *kinds]

    def decoded(self, entries: DataFrame) -> list[DataFrame]:
        """Its entries as typed columns after `ENTRY` and `WEIGHT`, if rounding can change them."""
        return []
