"""Runs the steps that copy one source's table to its destination."""

import json
import logging
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from typing import Any

from gapless.connectors.sources import fitting, shape, spans
from gapless.connectors.sources.destination import SourceOutput
from gapless.connectors.sources.progress import (
    Load,
    SourceCheckpoint,
    SourceProgress,
    TableScan,
    notes_of,
)
from gapless.connectors.sources.rows import Encoder, Row, check_distinct
from gapless.connectors.sources.spans import Span
from gapless.connectors.sources.sql import SqlTable
from gapless.connectors.sources.table import SourceTable, open_table
from gapless.core.settings import check_name
from gapless.errors import InvalidInput, Superseded
from gapless.schema.types import Columns
from gapless.tables.context import ProjectContext

_log = logging.getLogger(__name__)


class Source:
    """An open source, for one thread. After any failure, close it and open another."""

    def __init__(
        self,
        project: ProjectContext,
        name: str,
        table: SourceTable | None = None,
        *,
        accepts_schema: bool = False,
    ) -> None:
        """Opens the source's table, unless the caller has one open and closes it too."""
        self._project, self.name = project, check_name("source", name)
        self.settings = settings = project.settings.sources[name]
        self._log = None if settings.topic else settings.log or name
        with ExitStack() as resources:
            self._table = table = table or resources.enter_context(closing(open_table(settings)))
            self.polled = table if settings.poll and isinstance(table, SqlTable) else None
            if settings.poll and not self.polled:
                raise InvalidInput("Only a SQL table can be polled. Use reconcile_every instead.")
            Encoder(table.layout, settings)  # wrong settings must not leave a schema behind
            self.change = self._change_since(SourceCheckpoint(notes_of(project), name).progress)
            if not accepts_schema:
                self.change.require_consent(name, settings.table)
            self._destination = resources.enter_context(closing(_destination(project, name)))
            self._destination.alter(self.change.applied_to)
            self._use(self._destination.prepare(table.layout.columns))
            self.close = resources.pop_all().close

    def adopt(self, checkpoint: SourceCheckpoint) -> None:
        """Resets a checkpoint of other settings, and plans a reconcile if the columns changed."""
        settings, progress, layout = self.settings, checkpoint.progress, self._table.layout
        how = {"capture": settings.capture} if settings.capture else settings.poll
        setup, key = json.dumps([settings.table, how, self._log, settings.topic]), layout.key
        change = self._change_since(progress)
        known_key = tuple(change.renamed.get(name, name) for name in progress.key)
        if len(known_key) == len(key):  # MariaDB shows a rename as a drop and an add
            pairs = zip(known_key, key, strict=True)
            known_key = tuple(new if old in change.dropped else old for old, new in pairs)
        if known_key not in ((), key) and self._log and self._log == json.loads(progress.setup)[2]:
            raise InvalidInput(
                f"The log knows its rows by {', '.join(progress.key)}, so with another key each "
                "would be stored again. Restore the key, or name a new log."
            )
        columns = shape.known_columns(layout)
        if (known_key, progress.setup) != (key, setup):
            load = None if self.polled else Load()
            checkpoint.save(SourceProgress(key=key, setup=setup, load=load, columns=columns))
        elif columns != progress.columns:
            has_read = progress.loads or progress.load
            is_replaced = any(
                column.number != progress.columns.get(name, column).number
                for name, column in columns.items()
            )
            is_changed = change.added or change.widened or change.breaks or is_replaced
            former = {old: change.renamed.get(new, new) for old, new in progress.renamed.items()}
            checkpoint.change(
                key=key,
                columns=columns,
                load=Load() if has_read and is_changed else progress.load,
                renamed=former | change.renamed,
                notices={n: text for n, text in progress.notices.items() if n in columns},
            )

    def is_outdated(self) -> bool:
        """Whether the table's columns have changed since it was opened."""
        return self._table.is_outdated()

    def encode(self, checkpoint: SourceCheckpoint, columns: Sequence[Sequence[Any]]) -> list[Row]:
        """Encodes rows. First it widens the schema for them, and records what it must change."""
        layout = self.encoder.layout
        wider, notices = fitting.fit(layout, dict(zip(layout.columns, columns, strict=True)))
        if wider:
            self._destination.alter(shape.ShapeChange(widened=wider).applied_to)
            self._use(layout.columns | wider)
        rows = self.encoder.rows(columns)
        for notice in set(notices.values()) - set(checkpoint.progress.notices.values()):
            _log.warning("source %s: %s", self.name, notice)
        checkpoint.change(notices=checkpoint.progress.notices | notices)
        return rows

    def plan_reads(self, checkpoint: SourceCheckpoint, *, for_new_rows: bool) -> bool:
        """Plans what to read next, and returns whether a span is still within its grace period."""
        assert self.polled
        table, progress = self.polled, checkpoint.progress
        known, top, is_first = list(progress.spans), progress.top, not progress.loads
        if is_first:
            for_new_rows = not known
        newest = table.newest(top, table.now()) if for_new_rows else None
        has_new = newest is not None or (is_first and not known)
        if not (known or has_new):
            return False
        # In this order: whoever is not listed, and commits later, takes a value above `newest`.
        now = table.now()
        is_watching = has_new or any(span.waits for span in known)
        ignores = self.settings.unsafe_ignore_transactions or not is_watching
        open = frozenset[str]() if ignores else table.open_transactions()
        if has_new:
            known.append(Span(top, newest, now + table.grace, open, bulk=is_first))
            top = newest
        to_read, kept = spans.plan(known, open, now, repeats=self._destination.drops_repeats)
        checkpoint.change(
            top=top,
            spans=tuple(kept),
            readings=tuple(TableScan(span.after, span.until) for span in to_read if not span.bulk),
            load=Load() if any(span.bulk for span in to_read) else progress.load,
        )
        return any(span.due > now for span in kept)

    def read_page(self, checkpoint: SourceCheckpoint) -> None:
        assert self.polled
        progress = checkpoint.progress
        scan, *later = progress.readings
        columns, last = self.polled.page(scan)
        if self.is_outdated():
            raise Superseded("The table's columns changed while its rows were read.")
        rows = self.encode(checkpoint, columns)
        check_distinct(rows, set())
        events = self._destination.deliver(rows, checkpoint.confirm)
        unfinished = [TableScan(scan.after, scan.until, last)] if last else []
        checkpoint.change(events=progress.events + events, readings=(*unfinished, *later))

    def load(
        self, checkpoint: SourceCheckpoint, load: Load, output: SourceOutput | None = None
    ) -> None:
        """Takes one step of a load or a reconcile. `output` stands in for the destination."""
        from gapless.connectors.sources.loading import Loader  # polling alone needs no Spark

        spark, encode = self._project.spark(), partial(self.encode, checkpoint)
        output = output or self._destination
        Loader(spark, self.settings, self._table, self.encoder, encode, output).step(
            checkpoint, load
        )

    def is_time_to_reconcile(self, progress: SourceProgress) -> bool:
        every = self.settings.reconcile_every
        is_resting = progress.loads > 0 and not progress.load
        return every is not None and is_resting and time.time() >= progress.loaded_at + every

    def _use(self, columns: Columns) -> None:
        self.encoder = Encoder(replace(self._table.layout, columns=columns), self.settings)

    def _change_since(self, progress: SourceProgress) -> shape.ShapeChange:
        table, _, log, _ = json.loads(progress.setup or "[0, 0, 0, 0]")
        is_same = (table, log) == (self.settings.table, self._log)
        return shape.compare(progress.columns if is_same else {}, self._table.layout)


def _destination(project: ProjectContext, name: str) -> SourceOutput:
    settings = project.settings.sources[name]
    if settings.topic:
        from gapless.connectors.sources.to_topic import ToTopic

        return ToTopic(project.kafka, name, settings.topic)
    from gapless.connectors.sources.to_log import ToLog

    return ToLog(project, name, settings.log or name)
