"""The decoder of a log without event classes. Importing it imports neither Spark nor Arrow."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from gapless.schema.types import Columns

if TYPE_CHECKING:
    import pyarrow as pa
    from pyspark.sql import DataFrame

    from gapless.schema.arrow.columns import Decode


@dataclass(frozen=True)
class JsonColumns:
    """The decoder of a log whose events are all JSON objects with these columns."""

    columns: Columns
    fingerprint = ""

    def decode(self, events: DataFrame) -> DataFrame:
        from gapless.schema.arrow.columns import in_spark

        return in_spark(events, {"payload": "payload"}, self._decode, self.columns)

    def decode_arrow(self, events: pa.Table) -> pa.Table:
        from gapless.schema.arrow.columns import in_arrow

        return in_arrow(events, self._decode, self.columns)

    @property
    def for_tasks(self) -> Callable[[pa.Table], pa.Table] | None:
        return self.decode_arrow

    @cached_property
    def _decode(self) -> Decode:
        from gapless.schema.arrow.json_batch import JsonBatch

        read = JsonBatch(self.columns)
        return lambda events: read(events["payload"])
