"""A table as it stood at a past time: its query, on Spark, over the events stored by then."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime

import pyarrow as pa
from pyspark.sql import DataFrame

from gapless.errors import InvalidInput, counted
from gapless.ops.export.rows import PAGE_ROWS, Rows, schema_of
from gapless.projector.answers import Recomputation
from gapless.projector.inputs.logs import LogInput
from gapless.store import Store
from gapless.store.store import damaged
from gapless.tables.changes import storable
from gapless.tables.context import ProjectContext
from gapless.tables.models.cursor import Cursor, Cursors
from gapless.tables.models.shape import Column, Shape
from gapless.tables.projections import definitions
from gapless.tables.projections.definitions import Definition
from gapless.tables.query.text import iso_text
from gapless.tables.spark import frames

_PARTITION_ROWS = 50_000
"""The driver holds one partition of the answer at a time."""


@contextmanager
def as_of(project: ProjectContext, name: str, time: datetime) -> Iterator[Rows]:
    definition = definitions.load(project.root, project.settings).get(name)
    for topic in (log for log in definition.logs if log in project.settings.topics):
        raise InvalidInput(
            f"{name} reads the foreign topic {topic}, whose past no store has. Leave out --as-of, "
            "or ingest the topic into a log."
        )
    cursors = {
        log: {p: _stored_by(project.store, log, p, end, time) for p, end in ends.items()}
        for log, ends in LogInput.pin(project, definition.logs).items()
    }
    recomputation = Recomputation(project.models, definition, with_own=True)
    with ExitStack() as stack:
        answer = stack.enter_context(recomputation.answer(project, project.spark(), cursors))
        shape = Shape(tuple(Column(*column) for column in answer.dtypes), None)
        shape.check(project.models.database.dialect, ())
        rows = stack.enter_context(frames.pinned(storable(answer), eager=True))
        count, remarks = rows.count(), list(_remarks(project, definition, cursors, time))
        yield Rows(shape, count, _pages(rows, count, schema_of(shape)), remarks)


def _stored_by(store: Store, log: str, partition: int, end: Cursor, time: datetime) -> Cursor:
    """The events of one append share their time of storing, so this never splits one."""

    def stored_at(position: int) -> float:
        if (seconds := store.stored_at(log, partition, position)) is None:
            raise damaged(log, partition, position)
        return seconds

    position = bisect_right(range(1, end.head.position + 1), time.timestamp(), key=stored_at)
    return Cursor(store.head_at(log, partition, position))


def _remarks(
    project: ProjectContext, definition: Definition, cursors: Cursors, time: datetime
) -> Iterator[str]:
    for log, partitions in cursors.items():
        events = sum(cursor.head.position for cursor in partitions.values())
        hint = " --as-of goes by when an event was stored, and not by its _time." * (not events)
        yield f"By {iso_text(time)}, {log} had stored {counted(events, 'event')}.{hint}"
    for live in project.models.find_all([each.name for each in definition.lineage]).values():
        left_out = sum(
            entry.event.position
            <= cursors.get(entry.log, {}).get(entry.event.partition, Cursor()).head.position
            for entry in project.models.quarantine(live).entries()
        )
        if left_out:
            yield f"It lacks {counted(left_out, 'event')} that {live.name} has set aside."


def _pages(rows: DataFrame, count: int, schema: pa.Schema) -> Iterator[pa.Table]:
    plain = rows.toDF(*(f"c{n}" for n in range(len(schema))))  # PySpark takes a dot for a path
    parts = plain.repartition(count // _PARTITION_ROWS + 1).mapInArrow(_serialized, "page binary")
    for (page,) in parts.toLocalIterator():
        yield pa.ipc.open_stream(page).read_all().rename_columns(schema.names).cast(schema)


def _serialized(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Spark streams only rows to the driver, so each page travels as one value."""
    for batch in batches:
        for start in range(0, batch.num_rows, PAGE_ROWS):
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, batch.schema) as writer:
                writer.write_batch(batch.slice(start, PAGE_ROWS))
            yield pa.record_batch({"page": [sink.getvalue().to_pybytes()]})
