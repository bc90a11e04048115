"""Stages large results on a cluster: executors copy them to PostgreSQL, and the commit moves them.

A task may run twice, or die halfway. So each staged row names the attempt that wrote it, and only
the attempts that Spark reports as successful are moved.
"""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import DataFrame

from gapless.core.database import Database, connect, identifier
from gapless.errors import GaplessError, Unavailable
from gapless.tables.changes import DistributedChanges
from gapless.tables.models import generations, staging_names
from gapless.tables.models.models import Generation, Models
from gapless.tables.models.shape import Column, Shape
from gapless.tables.models.state import STATE
from gapless.tables.models.table import ModelTable
from gapless.tables.spark.frames import map_batches

_ATTEMPT = Column("_gapless_attempt", "bigint")
_ABANDONED_SECONDS = 6 * 3600


@dataclass(frozen=True)
class StagingTable:
    database: Database
    name: str
    columns: Sequence[Column]
    attempts: Sequence[int]
    count: int

    @property
    def names(self) -> str:
        return ", ".join(identifier(column.name) for column in self.columns)

    @property
    def rows(self) -> str:
        attempts = ", ".join(map(str, self.attempts)) or "NULL"
        return f"SELECT {self.names} FROM {self.name} WHERE {_ATTEMPT.name} IN ({attempts})"

    def move(self, table: str, tail: str = "") -> None:
        self.database.execute(f"INSERT INTO {table} ({self.names}) {self.rows} {tail}")
        self.require_whole()

    def require_whole(self) -> None:
        if self.database.rows(f"SELECT count(*) FROM ({self.rows}) s") != [(self.count,)]:
            raise Unavailable("PostgreSQL restarted and lost a batch's staged rows.")


@dataclass(frozen=True)
class Staged:
    """`Changes` that are in the database already."""

    rows: StagingTable
    replaced: StagingTable | None
    state: StagingTable | None

    def apply(self, models: Models, generation: Generation) -> None:
        with generations.writing(models, generation) as table:
            if self.replaced:
                table.delete_selected(self.replaced.rows)
                self.replaced.require_whole()
            table.admit(f"({self.rows.rows})")
            self.rows.move(str(table))
        if self.state:
            gone = f"SELECT key FROM ({self.state.rows}) s WHERE state IS NULL"
            models.database.execute(f"DELETE FROM {generation.state_table} WHERE key IN ({gone})")
            update = "AND state IS NOT NULL ON CONFLICT (key) DO UPDATE SET state = excluded.state"
            self.state.move(generation.state_table, update)


@contextmanager
def staged(models: Models, url: str, shape: Shape, changes: DistributedChanges) -> Iterator[Staged]:
    _sweep(models.database)
    with ExitStack() as stack:

        def stage(frame: DataFrame, columns: Sequence[Column]) -> StagingTable:
            return stack.enter_context(_stage(models.database, url, frame, columns))

        yield Staged(
            stage(changes.rows, shape.columns),
            None if changes.replaced is None else stage(changes.replaced, shape.columns),
            None if changes.state is None else stage(changes.state, STATE.columns),
        )


@contextmanager
def _stage(
    database: Database, url: str, frame: DataFrame, columns: Sequence[Column]
) -> Iterator[StagingTable]:
    name = staging_names.new()
    shape = Shape((*columns, _ATTEMPT), None)
    table = ModelTable(database, name, shape)
    table.create()
    try:
        database.execute(f"ALTER TABLE {table} SET UNLOGGED")
        done = map_batches(frame, partial(_copy, url, name, shape), "attempt long, count long")
        counts = dict(map(tuple, done.collect()))
        yield StagingTable(database, name, columns, list(counts), sum(counts.values()))
    finally:
        with suppress(GaplessError):
            table.drop()


def _copy(
    url: str, name: str, shape: Shape, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    context = TaskContext.get()
    assert context is not None
    attempt, count = context.taskAttemptId(), 0
    with closing(connect(url)) as database:
        for batch in batches:
            columns = [*batch.columns, pa.repeat(attempt, batch.num_rows)]
            ModelTable(database, name, shape).insert(pa.table(columns, names=shape.names))
            count += batch.num_rows
    yield pa.record_batch({"attempt": [attempt], "count": [count]})


def _sweep(database: Database) -> None:
    """Drop the staging tables that killed projectors have left."""
    for name in staging_names.made_until(database, time.time() - _ABANDONED_SECONDS):
        database.execute(f"DROP TABLE IF EXISTS {identifier(name)}")
