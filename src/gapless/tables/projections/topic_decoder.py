"""How a foreign topic's records become columns. Importing it imports no Spark."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from gapless.core.settings.foreign import TopicSettings
from gapless.errors import Rejected
from gapless.schema.decoding import META, PROBLEM, text
from gapless.schema.from_json import json_field, json_problem, parse_json
from gapless.schema.records.transcoder import FRAME_BYTES, TOMBSTONE, Transcoder
from gapless.schema.records.writer_schemas import Writers
from gapless.schema.types import Columns, quote

if TYPE_CHECKING:
    import pyarrow as pa
    from pyspark.sql import DataFrame

_FOR_META = ("stream", "version", "type", "time", "id", "partition", "position")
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
        parsed = self._as_json(events).selectExpr("*", *parse_json(self.columns, "json", "parsed"))
        values = (f"{json_field(self.columns, 'parsed', n)} AS {quote(n)}" for n in self.columns)
        return parsed.selectExpr(*values, *META, f"{self._problem()} AS {PROBLEM}")

    def _as_json(self, events: DataFrame) -> DataFrame:
        """Adds `json`, and `fault` where there is none. Schemas are fetched here, on the driver."""
        from gapless.tables.spark import session

        if self.settings.format == "json":
            body = f"IF({_IS_FRAMED}, substring(payload, {FRAME_BYTES + 1}), payload)"
            return events.selectExpr("*", f"{body} AS json", "cast(NULL AS string) AS fault")
        ids = []
        if not self.settings.writer_schema:
            with session.translating():
                found = events.where(_IS_FRAMED).selectExpr(f"collect_set({_SCHEMA_ID})")
                ids = found.collect()[0][0]
        kept = events.select(*_FOR_META, "payload")
        schema = ", ".join(f"{name} {kind}" for name, kind in kept.dtypes[:-1])
        work = partial(_transcode, self.writers.transcoder(ids))
        return kept.mapInArrow(work, f"{schema}, json binary, fault string")

    def _problem(self) -> str:
        section = f"[topics.{self.name}]"
        if self.settings.tombstones == "delete":
            keyless = text(f'The record has no key, and {section} says tombstones = "delete".')
            cases = f"WHEN stream = '' THEN {keyless} WHEN type = '{TOMBSTONE}' THEN NULL"
        else:
            fix = f'Set tombstones = "delete" or "skip" in {section}.'
            cases = f"WHEN type = '{TOMBSTONE}' THEN {text(f'The record is a tombstone. {fix}')}"
        unreadable = json_problem(self.columns, "json", "parsed")
        return f"CASE {cases} ELSE coalesce(fault, {unreadable}) END"


def _transcode(
    transcoder: Transcoder, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    import pyarrow as pa

    def read(type: str, payload: bytes) -> tuple[bytes | None, str | None]:
        try:
            return None if type == TOMBSTONE else transcoder.json(payload), None
        except Rejected as error:
            return None, str(error)

    for batch in batches:
        found = list(map(read, batch["type"].to_pylist(), batch["payload"].to_pylist()))
        values = pa.array([value for value, _ in found], pa.binary())
        faults = pa.array([fault for _, fault in found], pa.string())
        kept = batch.drop_columns("payload")
        yield kept.append_column("json", values).append_column("fault", faults)
