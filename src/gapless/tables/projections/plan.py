"""The contract between a projection and the projector. Importing it imports no Spark."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol, TypeAlias, runtime_checkable

from gapless.schema.types import quote

if TYPE_CHECKING:
    import pyarrow as pa
    from pyspark.sql import DataFrame

StateLookup: TypeAlias = Callable[[Sequence[str]], dict[str, str]]
"""Fetches what earlier steps saved under these keys. Keys that were never saved are left out."""

EXACT_JSON = (
    "map('timestampFormat', \"yyyy-MM-dd'T'HH:mm:ss.SSSSSSXXX\", 'ignoreNullFields', 'false')"
)
"""Options under which Spark's `to_json` loses nothing."""


@dataclass(frozen=True)
class Changes:
    """What a batch of events does to a read model. It commits whole, with the cursors."""

    rows: pa.Table
    """Rows to insert."""
    replaced: pa.Table | None = None
    """Keys whose rows are deleted first. Under an empty key, any table here deletes the one row."""
    state: Mapping[str, str] = field(default_factory=dict)
    """State for later steps to look up. Keys are ASCII and at most 64 characters long."""
    again: Callable[[StateLookup], Changes] | None = None
    """Gives the same events' changes on top of other saved state, without reading them again."""


@dataclass(frozen=True)
class DistributedChanges:
    """`Changes` that stay on the executors."""

    rows: DataFrame
    replaced: DataFrame | None = None
    state: DataFrame | None = None
    """The new saved state, with the columns `key` and `state`."""


@runtime_checkable
class Distributable(Protocol):
    """A plan that reads its events in exactly one action, and can bypass the driver."""

    def distribute(
        self, events: DataFrame, look_up_state: StateLookup
    ) -> AbstractContextManager[DistributedChanges]:
        """The same as `step`, but `look_up_state` is called on executors."""


class Plan(Protocol):
    """How one read model is computed.

    A log's DataFrame has its payload's columns, then `META_COLUMNS`, in no particular order of
    rows. Each caller has a SparkSession of its own, so a plan may name temporary views freely.
    """

    @property
    def logs(self) -> tuple[str, ...]:
        """The logs that it reads: exactly one, unless it is recomputed."""

    @property
    def key(self) -> tuple[str, ...] | None:
        """The columns that identify a row, or None if rows are only ever added."""

    @property
    def ordered(self) -> bool:
        """Whether a stream's later events should wait behind one that cannot be applied."""

    @property
    def fingerprint(self) -> str:
        """Changes when the same events could give other rows, or saved state another meaning."""

    def explain(self) -> str:
        """A description of the plan, as `gapless explain` prints it."""

    def answer(self, logs: Mapping[str, DataFrame]) -> DataFrame:
        """The whole table as one plain batch computation, sharing no logic with `step`."""

    def step(self, events: DataFrame, look_up_state: StateLookup) -> Changes:
        """The effect of these events on top of all earlier ones. It writes nothing itself.

        The first step of a new table has no events, so that `count(*)` can start at 0.
        """


def storable(frame: DataFrame) -> DataFrame:
    """The frame as a database holds it: arrays, maps and structs become JSON text."""
    nested = ("array", "map", "struct")
    if not any(kind.startswith(nested) for _, kind in frame.dtypes):
        return frame
    return frame.selectExpr(
        *(
            f"to_json({quote(name)}, {EXACT_JSON}) AS {quote(name)}"
            if kind.startswith(nested)
            else quote(name)
            for name, kind in frame.dtypes
        )
    )
