"""Scans the whole table with Spark, for the initial load and for every reconcile."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, reduce
from itertools import islice
from typing import Any

import pyarrow as pa
from msgspec.structs import replace
from pyspark.sql import DataFrame, SparkSession

from gapless.connectors.sources.destination import SourceOutput
from gapless.connectors.sources.progress import Load, SourceCheckpoint
from gapless.connectors.sources.rows import Encoder, Row, check_distinct
from gapless.connectors.sources.sql import SqlTable
from gapless.connectors.sources.table import SourceChunk, SourceTable
from gapless.connectors.sources.to_log import ToLog
from gapless.core.settings.sources import SourceSettings
from gapless.errors import GaplessError
from gapless.schema.types import quote
from gapless.tables.spark.frames import map_batches
from gapless.tables.spark.session import translating

_BATCH_ROWS = 10_000


@dataclass(frozen=True)
class Loader:
    spark: SparkSession
    settings: SourceSettings
    table: SourceTable
    encoder: Encoder
    encode: Callable[[Sequence[Sequence[Any]]], list[Row]]
    destination: SourceOutput

    def step(self, checkpoint: SourceCheckpoint, load: Load) -> None:
        """Delivers one chunk for each connection, and then saves a checkpoint."""
        before = checkpoint.progress
        if load.only_deletes_left:
            events, rest = self._delete(checkpoint), None
        else:
            chunks = list(islice(self.table.chunks(load.after), self.settings.connections))
            events = self._deliver(checkpoint, chunks)
            if chunks[-1].until is not None:
                rest = replace(load, after=chunks[-1].until)
            else:
                may_delete = load.deletes or (self.settings.deletes and before.loads)
                rest = replace(load, after=None, only_deletes_left=True) if may_delete else None
        done = {} if rest else {"loads": before.loads + 1, "loaded_at": time.time()}
        checkpoint.change(events=checkpoint.progress.events + events, load=rest, **done)

    def _deliver(self, checkpoint: SourceCheckpoint, chunks: list[SourceChunk]) -> int:
        read, progress = self.table.read, checkpoint.progress
        if self.settings.poll and isinstance(self.table, SqlTable) and not progress.loads:
            read = partial(self.table.read_up_to, top=progress.top)
        with self._translating():
            fetched = _union(read(self.spark, chunk) for chunk in chunks).toArrow()
        events, seen = 0, set[str]()
        for start in range(0, fetched.num_rows, _BATCH_ROWS):
            columns = fetched.slice(start, _BATCH_ROWS).columns
            rows = self.encode([column.to_pylist() for column in columns])
            check_distinct(rows, seen)
            events += self.destination.deliver(rows, checkpoint.confirm)
        return events

    def _delete(self, checkpoint: SourceCheckpoint) -> int:
        wanted = self.settings.deletes or self.settings.capture
        if not (wanted and isinstance(self.destination, ToLog)):
            return 0
        key, events = self.encoder.layout.key, 0
        with self._translating():
            rows = whole(self.spark, self.table, self.settings.connections)
            encode = partial(_keys, self.encoder)
            present = map_batches(rows.select(*map(quote, key)), encode, "key string")
            gone = self.destination.vanished(self.spark, present)
            while keys := list(islice(gone, _BATCH_ROWS)):
                events += self.destination.delete(keys, key, checkpoint.confirm)
        return events

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            with translating():
                yield
        except GaplessError:
            if isinstance(self.table, SqlTable):
                self.table.now()  # our own connection gives a clearer error for an outage
            raise


def whole(spark: SparkSession, table: SourceTable, connections: int) -> DataFrame:
    """Reads all of a table, over so many connections."""
    chunks = joined(list(table.chunks(None)), connections)
    return _union(table.read(spark, chunk) for chunk in chunks)


def joined(chunks: Sequence[SourceChunk], most: int) -> list[SourceChunk]:
    size = -(-len(chunks) // most)
    groups = (chunks[start : start + size] for start in range(0, len(chunks), size))
    return [SourceChunk(group[0].after, group[-1].until) for group in groups]


def _union(frames: Iterable[DataFrame]) -> DataFrame:
    """Unions the frames. The result's partitions, and so its collected rows, keep their order."""
    return reduce(lambda whole, frame: whole.union(frame), frames)


def _keys(encoder: Encoder, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        keys = encoder.keys([column.to_pylist() for column in batch.columns])
        yield pa.record_batch({"key": pa.array(keys, pa.string())})
