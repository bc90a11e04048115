"""How a foreign topic's records become columns. Importing it imports no Spark."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gapless.core.settings.foreign import TopicSettings
from gapless.schema.records.transcoder import FRAME_BYTES, schema_id
from gapless.schema.records.writer_schemas import Writers
from gapless.schema.types import Columns

if TYPE_CHECKING:
    import pyarrow as pa
    from pyspark.sql import DataFrame

    from gapless.schema.arrow.columns import Decode

_IS_FRAMED = f"length(payload) >= {FRAME_BYTES} AND substring(payload, 1, 1) = X'00'"
_SCHEMA_ID = f"cast(conv(hex(substring(payload, 2, {FRAME_BYTES - 1})), 16, 10) AS bigint)"


@dataclass(frozen=True)
class ForeignColumns:
    """A foreign topic's decoder. A deleting tombstone is a row of nulls of `_type` `tombstone`."""

    name: str
    columns: Columns
    settings: TopicSettings
    writers: Writers

    @property
    def fingerprint(self) -> str:
        by, window = self.settings.dedupe_by, self.settings.dedupe_window
        rules = (self.settings.tombstones, by, by and window, self.settings.max_age)
        return f"{self.writers.fingerprint} {rules}"

    def explain(self) -> str:
        settings, fates = self.settings, {"skip": "is skipped", "refuse": "is a bad event"}
        text = f"{self.name!r} is a foreign topic of {settings.format} values, read once committed."
        if settings.tombstones in fates:
            text += f" A tombstone {fates[settings.tombstones]}."
        if settings.max_age is not None:
            text += f" Records over {settings.max_age:,g} s old when a build begins are skipped."
        return text

    def decode(self, events: DataFrame) -> DataFrame:
        from gapless.schema.arrow.columns import in_spark
        from gapless.tables.spark import session

        ids = []
        if self._needs_registry:
            with session.translating():
                found = events.where(_IS_FRAMED).selectExpr(f"collect_set({_SCHEMA_ID})")
                ids = found.collect()[0][0]
        inputs = {name: name for name in ("stream", "type", "payload")}
        return in_spark(events, inputs, self._decoding(ids), self.columns)

    def decode_arrow(self, events: pa.Table) -> pa.Table:
        from gapless.schema.arrow.columns import in_arrow

        ids = map(schema_id, events["payload"].to_pylist()) if self._needs_registry else ()
        return in_arrow(events, self._decoding(ids), self.columns)

    @property
    def _needs_registry(self) -> bool:
        return self.settings.format != "json" and not self.settings.writer_schema

    def _decoding(self, ids: Iterable[int | None]) -> Decode:
        """Schemas are fetched here, on the driver."""
        from gapless.schema.arrow.foreign_batch import ForeignBatch

        transcoder = None if self.settings.format == "json" else self.writers.transcoder(ids)
        deletes = self.settings.tombstones == "delete"
        return ForeignBatch(self.name, self.columns, transcoder, deletes)
