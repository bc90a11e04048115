"""Commits a batch's rows with the offsets that they came from, in one transaction."""

from __future__ import annotations

import itertools
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec.structs import replace

from gapless.connectors.sinks import formats
from gapless.connectors.sinks.streaming import query
from gapless.connectors.sinks.streaming.merging import SOURCE, Merging
from gapless.connectors.sinks.streaming.saved_offsets import SavedOffsets
from gapless.connectors.sinks.streaming.survey import BatchSurvey, compare_offsets
from gapless.core.backoff import Backoff
from gapless.core.database import connect
from gapless.core.database.notes import SqlNotes
from gapless.core.notes import Note
from gapless.errors import InvalidInput, Superseded, Unavailable
from gapless.kafka.topic import Topic
from gapless.schema.decoding import text
from gapless.tables.changes import Changes
from gapless.tables.models.shape import MAX_NAME_BYTES, clipped
from gapless.tables.models.table import ModelTable

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_log = logging.getLogger(__name__)
_KIND = "streaming"
_OUTAGE = Backoff(first=0.2, longest=5.0)
_PATIENCE_SECONDS = 120.0


class SqlSink:
    """For `writeStream.foreachBatch`: each Kafka record takes effect in a SQL table once.

    The table's offsets decide, not Spark's checkpoint. After a crash, a deleted checkpoint or a
    second copy of the job, records that the table has are skipped before `rows` sees them.

    Rows are appended, less those whose `dedupe_by` the table has. With `key` they replace the row
    of that key, and the columns in `add` are added to it. `kafka` has librdkafka's properties for
    a cluster that requires a login.
    """

    def __init__(
        self,
        url: str,
        table: str,
        rows: Callable[[DataFrame], DataFrame] = lambda batch: batch,
        *,
        key: str | Sequence[str] = (),
        add: str | Sequence[str] = (),
        dedupe_by: str | None = None,
        kafka: Mapping[str, str] | None = None,
    ) -> None:
        if not url.startswith(("sqlite:///", "postgres")):
            raise InvalidInput("Give SqlSink sqlite:///file.db or postgresql://user@host/database.")
        if not table or table != clipped(table) or table.lower().startswith("_gapless"):
            raise InvalidInput(
                f"{table!r} cannot name the table. Use 1 to {MAX_NAME_BYTES} bytes that do not "
                "begin with _gapless."
            )
        self._database, self._shape_rows, self._kafka = connect(url), rows, kafka
        self._table = table
        self._note_key = self._database.canonical_name(table)
        self._merging = Merging(_names(key), _names(add), dedupe_by)
        self._topics: dict[str, Topic] = {}

    def __call__(self, batch: DataFrame, batch_id: int) -> None:
        """It waits out an outage for two minutes. Any other error stops the query."""
        sources = query.sources(batch.sparkSession)
        if missing := [name for name in SOURCE if name not in batch.columns]:
            raise InvalidInput(
                f"The batch lacks Kafka's column {missing[0]!r}. Keep topic, partition and offset "
                "up to the sink, and drop them in `rows`."
            )
        deadline = time.monotonic() + _PATIENCE_SECONDS
        for failures in itertools.count(1):
            try:
                return self._write(batch, sources)
            except Superseded:
                continue
            except Unavailable as error:  # also where the commit went through: the offsets tell
                if time.monotonic() > deadline:
                    raise
                if failures == 1:
                    _log.warning("%s Waiting.", error)
                time.sleep(_OUTAGE.delay(failures))
        return None

    def accept_loss(self) -> None:
        """Let the next batch continue after an error that names this method. Call it once.

        A partition that was truncated, recreated or overtaken by retention is then read from its
        start, and so is every partition if the table was dropped. The others keep their offsets.
        """
        while True:
            note, saved = self._load()
            saved = saved if self._database.columns(self._table) else {}
            after = {topic: replace(offsets, accepts_loss=True) for topic, offsets in saved.items()}
            if self._notes.swap(_KIND, self._note_key, note, formats.encode(after)):
                return

    def close(self) -> None:
        """Disconnect, once the query has stopped."""
        for topic in self._topics.values():
            topic.close()
        self._database.close()

    @cached_property
    def _notes(self) -> SqlNotes:
        return SqlNotes(self._database)

    def _load(self) -> tuple[Note | None, dict[str, SavedOffsets]]:
        if (note := self._notes.get(_KIND, self._note_key)) is None:
            return None, {}
        return note, formats.decode(note.text, dict[str, SavedOffsets], f"Table {self._table}")

    def _write(self, batch: DataFrame, sources: list[query.StreamingSource]) -> None:
        """All that is read after the note is still true once the note has been swapped."""
        note, saved = self._load()
        present = list(self._database.columns(self._table))
        if saved and not present:
            raise InvalidInput(
                f"Table {self._table} is gone. To fill it again, call the sink's accept_loss() "
                'once, delete the checkpoint, and start with startingOffsets = "earliest".'
            )
        surveys = {s.topic: compare_offsets(self._topic(s), s, saved.get(s.topic)) for s in sources}
        after = saved | {topic: each.after for topic, each in surveys.items()}
        if after == saved:
            return
        writes = self._changes(batch.where(_is_fresh(surveys)), present)
        with self._database.transaction():
            if not self._notes.swap(_KIND, self._note_key, note, formats.encode(after)):
                raise Superseded(f"Another job has written to {self._table} meanwhile.")
            for table, changes in writes:
                is_own = table.name == self._table
                if not (present if is_own else self._database.columns(table.name)):
                    table.create()
                    table.index()
                elif not present:  # the ranks of a table that was dropped
                    table.clear()
                if changes.replaced is not None:
                    table.delete(changes.replaced)
                table.insert(changes.rows)

    def _changes(self, fresh: DataFrame, present: list[str]) -> list[tuple[ModelTable, Changes]]:
        from pyspark.sql import DataFrame

        from gapless.tables.spark import session

        rows = self._shape_rows(fresh)
        if not isinstance(rows, DataFrame):
            raise InvalidInput(f"`rows` returned {type(rows).__name__}. Return a DataFrame.")
        shape = self._merging.shape(rows, present)
        shape.check(self._database.dialect, ())
        if present and (new := [name for name in shape.names if clipped(name) not in present]):
            raise InvalidInput(
                f"Table {self._table} has no column {new[0]!r}, only {', '.join(present)}. Add it "
                "with ALTER TABLE, or drop it in `rows`."
            )
        table = ModelTable(self._database, self._table, shape)
        with session.translating():
            return self._merging.changes(rows, table, bool(present))

    def _topic(self, source: query.StreamingSource) -> Topic:
        if source.is_secured and self._kafka is None:
            raise InvalidInput(
                "The query logs in to Kafka, and the sink must too, to notice a topic that was "
                "truncated or recreated. Give it `kafka`, with librdkafka's properties."
            )
        if source.topic not in self._topics:
            kafka = {"bootstrap.servers": source.servers, **(self._kafka or {})}
            self._topics[source.topic] = Topic(kafka, source.topic)
        return self._topics[source.topic]


def _is_fresh(surveys: Mapping[str, BatchSurvey]) -> str:
    """SQL that keeps the rows that the table lacks, and fails for an offset outside the batch."""
    bounds = [
        f"{text(f'{topic} {p}')}, array({span.start}L, {each.fresh[p].start}L, {span.stop}L)"
        for topic, each in surveys.items()
        for p, span in each.spans.items()
    ]
    own = f"try_element_at(map({', '.join(bounds)}), concat(`topic`, ' ', `partition`))"
    altered = text(
        "A row's topic, partition and offset are not those of a record in this batch. Leave "
        "Kafka's three columns as they are, and give your own other names."
    )
    is_kafkas = f"`offset` >= {own}[0] AND `offset` < {own}[2]"
    return f"IF({is_kafkas}, `offset` >= {own}[1], raise_error({altered}))"


def _names(given: str | Sequence[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)
