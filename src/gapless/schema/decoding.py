"""A decoder turns payloads into columns. This module imports neither Spark nor Arrow."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Protocol

from gapless.schema.types import Columns

if TYPE_CHECKING:
    import pyarrow as pa
    from pyspark.sql import DataFrame

PROBLEM = "_gapless_problem"
PART = "_upcast_part"
"""The column of a log whose upcasters split events. It orders the rows of one position."""


class Decoder(Protocol):
    @property
    def columns(self) -> Columns:
        """The payload's columns."""

    @property
    def fingerprint(self) -> str:
        """A hash that changes when a stored event could decode to other values of equal types."""

    def decode(self, events: DataFrame) -> DataFrame:
        """Maps the columns of `StoredEvent` to the payload's, then `META_COLUMNS`, then `PROBLEM`.

        A bad payload raises no error. `PROBLEM` says why an event cannot be read, or is null.
        An event gives one row, unless it is erased, or an upcaster drops or splits it.
        """

    def decode_arrow(self, events: pa.Table) -> pa.Table:
        """The same as `decode`, in this process, for a batch too small to be worth a Spark task."""

    @property
    def for_tasks(self) -> Callable[[pa.Table], pa.Table] | None:
        """`decode_arrow` in a form for executors, or None if part of `decode` needs the JVM."""


def with_part(order: Sequence[str], columns: Collection[str]) -> list[str]:
    """Extends an order of events, so that it orders the parts of a split one too."""
    return [*order, PART] if PART in columns else list(order)


def stored_id(columns: Collection[str]) -> str:
    """Spark SQL for the id of the stored event that a decoded row came from."""
    whole = f"left(_id, length(_id) - length(string({PART})) - 1)"
    return f"IF({PART} > 0, {whole}, _id)" if PART in columns else "_id"


def text(value: str) -> str:
    """Quotes a string as a Spark SQL literal."""
    return "'" + value.replace("\\", "\\\\").replace("'", "\\'") + "'"
