"""A decoder turns payloads into columns inside Spark's JVM. This module imports no Spark."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Protocol

from gapless.schema.types import Columns

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

PROBLEM = "_gapless_problem"
META = (
    "stream AS _stream",
    "version AS _version",
    "type AS _type",
    "timestamp_micros(time) AS _time",
    "id AS _id",
    "partition AS _partition",
    "position AS _position",
)
"""The SQL that selects `META_COLUMNS` from the columns of `StoredEvent`."""


class Decoder(Protocol):
    @property
    def columns(self) -> Columns:
        """The payload's columns."""

    @property
    def fingerprint(self) -> str:
        """A hash that changes when a stored event could decode to other values of equal types."""

    def decode(self, events: DataFrame) -> DataFrame:
        """Maps the columns of `StoredEvent` to the payload's, then `META`, then `PROBLEM`.

        A bad payload raises no error. `PROBLEM` says why an event cannot be read, or is null.
        """


def text(value: str) -> str:
    """Quotes a string as a Spark SQL literal."""
    return "'" + value.replace("\\", "\\\\").replace("'", "\\'") + "'"


def case_when(cases: Iterable[tuple[str, object]]) -> str:
    """Returns SQL for the value of the first condition that is true, or else null."""
    return f"CASE {' '.join(f'WHEN {test} THEN {value}' for test, value in cases)} END"
