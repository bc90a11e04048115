"""How a foreign topic's records become columns. Importing it imports no Spark."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

from gapless.core.settings.foreign import TopicSettings
from gapless.schema.decoding import PROBLEM
from gapless.schema.from_json import JsonColumns
from gapless.schema.records import debezium
from gapless.schema.records.transcoder import FRAME_BYTES, GUID_FRAME_BYTES, IN_HEADER, schema_id
from gapless.schema.records.writer_schemas import Sightings, Writers
from gapless.schema.types import META_COLUMNS, ArrayType, Columns, Scalar, quote

if TYPE_CHECKING:
    import pyarrow as pa
    from pyspark.sql import DataFrame

    from gapless.schema.arrow.foreign_batch import ForeignBatch

_KEY = "unhex(get_json_object(metadata, '$.key'))"
_FRAME_BYTES = (
    f"CASE WHEN startswith(data, X'00') THEN {FRAME_BYTES} "
    f"WHEN startswith(data, X'{IN_HEADER.hex()}00') THEN {len(IN_HEADER) + FRAME_BYTES} "
    f"WHEN startswith(data, X'{IN_HEADER.hex()}01') THEN {len(IN_HEADER) + GUID_FRAME_BYTES} END"
)
_DRIVER_BYTES = 4_000_000
_ENVELOPES = {
    "debezium": " Each is a change of a table, in Debezium's envelope.",
    "connect": " Each is a row of Kafka Connect.",
    "array": " Each element of an array is a row.",
    None: "",
}


@dataclass(frozen=True)
class IngestedChanges(JsonColumns):
    """The decoder of a log into which the Debezium topic of this name is ingested."""

    name: str
    settings: TopicSettings


def with_own_columns(columns: Columns, settings: TopicSettings) -> Columns:
    """Adds the column that a topic's envelope brings."""
    own: Columns = {debezium.UNAVAILABLE: ArrayType(Scalar.STRING)}
    return columns | own if settings.envelope == "debezium" else columns


@dataclass(frozen=True)
class ForeignColumns:
    """A foreign topic's decoder. A deleting tombstone is a row of nulls of `_type` `tombstone`."""

    name: str
    columns: Columns
    settings: TopicSettings
    writers: Writers
    uses: Callable[[str], bool] = field(default=lambda _: True, compare=False)
    """Whether its reader may use a column."""

    @property
    def fingerprint(self) -> str:
        by, window = self.settings.dedupe_by, self.settings.dedupe_window
        rules = (self.settings.tombstones, by, by and window, self.settings.max_age)
        own = self.settings
        reading = (own.envelope, own.key_format, own.key_column, own.headers_column)
        renames = sorted(pair for pair in own.rename.items() if any(map(self.uses, pair)))
        names = (sorted(own.logical_types.items()), renames)
        more = f" {reading} {names}" if any((*reading, *names)) else ""
        return f"{self.writers.fingerprint} {rules}{more}"

    def explain(self) -> str:
        settings, fates = self.settings, {"skip": "is skipped", "refuse": "is a bad event"}
        text = f"{self.name!r} is a foreign topic of {settings.format} values, read once committed."
        text += _ENVELOPES[settings.envelope]
        if settings.tombstones in fates:
            text += f" A tombstone {fates[settings.tombstones]}."
        if settings.max_age is not None:
            text += f" Records over {settings.max_age:,g} s old when a build begins are skipped."
        return text

    for_tasks = None

    def decode(self, events: DataFrame) -> DataFrame:
        """A record that is an array gives a row for each element, all with the same metadata."""
        from gapless.schema.arrow.columns import in_spark
        from gapless.schema.arrow.foreign_batch import INPUTS, OWN, ROWS

        batch = self._batch_in_spark(events)
        decoded = in_spark(events, {name: name for name in INPUTS}, batch, batch.fields)
        meta = (
            f"coalesce(_gapless{name}, {name}) AS {name}" if f"_gapless{name}" in OWN else name
            for name in META_COLUMNS
        )
        if ROWS not in batch.fields:
            return decoded.selectExpr(*map(quote, self.columns), *meta, PROBLEM)
        rows = f"explode(IF({PROBLEM} IS NULL, {ROWS}, array(NULL))) AS _gapless_row"
        values = (f"_gapless_row.{quote(name)} AS {quote(name)}" for name in self.columns)
        return decoded.selectExpr("*", rows).selectExpr(*values, *meta, PROBLEM)

    def decode_arrow(self, events: pa.Table) -> pa.Table:
        import pyarrow as pa
        import pyarrow.compute as pc

        from gapless.schema.arrow.columns import in_arrow
        from gapless.schema.arrow.foreign_batch import OWN, ROWS

        batch = self._batch_in_arrow(events)
        decoded = in_arrow(events, batch, batch.fields)
        if ROWS in batch.fields:
            rows, is_good = decoded[ROWS].combine_chunks(), decoded[PROBLEM].is_null()
            rows = pc.if_else(is_good.combine_chunks(), rows, pa.scalar([None], rows.type))
            decoded = decoded.take(pc.list_parent_indices(rows))
            for name, values in zip(self.columns, rows.flatten().flatten(), strict=True):
                decoded = decoded.append_column(name, values)
        names = [*self.columns, *META_COLUMNS, PROBLEM]
        own = {n[8:]: pc.coalesce(decoded[n], decoded[n[8:]]) for n in OWN}
        return pa.table([own.get(name, decoded[name]) for name in names], names)

    def unknown_fields(self, events: DataFrame, size: int) -> dict[int, Counter[str]]:
        """By partition, how many records have each field that no column takes."""
        from gapless.schema.arrow.foreign_batch import INPUTS

        read = events.select("partition", "time", *INPUTS)
        if size <= _DRIVER_BYTES:
            table = read.toArrow()
            parts = list(_unknown_fields(self._batch_in_arrow(table), table.to_batches()))
        else:
            count = partial(_unknown_fields, self._batch_in_spark(events))
            counted = read.mapInArrow(count, "partition bigint, path string, records bigint")
            parts = counted.toArrow().to_batches()
        found: dict[int, Counter[str]] = {}
        for row in (row for part in parts for row in part.to_pylist()):
            found.setdefault(row["partition"], Counter())[row["path"]] += row["records"]
        return found

    def _batch_in_spark(self, events: DataFrame) -> ForeignBatch:
        from gapless.tables.spark import session

        def sightings(data: str) -> Iterator[tuple[int | str | None, int]]:
            framed = events.selectExpr(f"{data} AS data", "time")
            framed = framed.selectExpr(f"substring(data, 1, {_FRAME_BYTES}) AS frame", "time")
            with session.translating():
                found = framed.where("frame IS NOT NULL").groupBy("frame").min("time").collect()
            yield from ((schema_id(bytes(frame)), time) for frame, time in found)

        return self._batch(sightings("payload"), sightings(_KEY))

    def _batch_in_arrow(self, events: pa.Table) -> ForeignBatch:
        from gapless.schema.arrow.foreign_batch import record

        def sightings(is_key: bool) -> Iterator[tuple[int | str | None, int]]:
            data = events["metadata" if is_key else "payload"].to_pylist()
            for each, time in zip(data, events["time"].to_pylist(), strict=True):
                yield schema_id((record(each, None).key or b"") if is_key else each), time

        return self._batch(sightings(False), sightings(True))

    def _batch(self, values: Sightings, keys: Sightings) -> ForeignBatch:
        """Schemas are fetched here, on the driver. The sightings are read only if they matter."""
        from gapless.schema.arrow.foreign_batch import ForeignBatch

        return ForeignBatch(self.name, self.columns, self.writers.unwrapper(values, keys))


def _unknown_fields(
    batch: ForeignBatch, parts: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    import pyarrow as pa

    for events in parts:
        reads = zip(events["partition"].to_pylist(), batch.read(events), strict=True)
        counts = Counter((partition, path) for partition, read in reads for path in read.unknown)
        if rows := [
            {"partition": p, "path": path, "records": n} for (p, path), n in counts.items()
        ]:
            yield pa.RecordBatch.from_pylist(rows)
