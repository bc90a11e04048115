"""Runs the steps that copy one source's table to its destination."""

import json
import time
from contextlib import ExitStack, closing
from dataclasses import replace

from gapless.connectors.sources import spans
from gapless.connectors.sources.destination import SourceOutput
from gapless.connectors.sources.progress import Load, SourceCheckpoint, SourceProgress, TableScan
from gapless.connectors.sources.rows import Encoder, check_distinct
from gapless.connectors.sources.spans import Span
from gapless.connectors.sources.sql import SqlTable
from gapless.connectors.sources.table import open_table
from gapless.core.settings import check_name
from gapless.errors import InvalidInput
from gapless.tables.context import ProjectContext


class Source:
    """An open source, for one thread. After any failure, close it and open another."""

    def __init__(self, project: ProjectContext, name: str) -> None:
        self._project, self._name = project, check_name("source", name)
        self._settings = settings = project.settings.sources[name]
        with ExitStack() as resources:
            self._table = table = resources.enter_context(closing(open_table(settings)))
            self.polled = table if settings.poll and isinstance(table, SqlTable) else None
            if settings.poll and not self.polled:
                raise InvalidInput("Only a SQL table can be polled. Use reconcile_every instead.")
            Encoder(table.layout, settings)  # wrong settings must not leave a schema behind
            self._destination = resources.enter_context(closing(_destination(project, name)))
            columns = self._destination.prepare(table.layout.columns)
            self._encoder = Encoder(replace(table.layout, columns=columns), settings)
            self.close = resources.pop_all().close

    def adopt(self, checkpoint: SourceCheckpoint) -> None:
        """Resets the checkpoint if it was saved under other settings."""
        settings, progress, key = self._settings, checkpoint.progress, self._table.layout.key
        log = None if settings.topic else settings.log or self._name
        setup = json.dumps([settings.table, settings.poll, log, settings.topic])
        if progress.key not in ((), key) and log and log == json.loads(progress.setup)[2]:
            raise InvalidInput(
                f"The log knows its rows by {', '.join(progress.key)}, so with another key each "
                "would be stored again. Restore the key, or name a new log."
            )
        if (progress.key, progress.setup) != (key, setup):
            load = None if self.polled else Load()
            checkpoint.save(SourceProgress(key=key, setup=setup, load=load))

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
        ignores = self._settings.unsafe_ignore_transactions or not is_watching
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
        rows = self._encoder.rows(columns)
        check_distinct(rows, set())
        events = self._destination.deliver(rows, checkpoint.confirm)
        unfinished = [TableScan(scan.after, scan.until, last)] if last else []
        checkpoint.change(events=progress.events + events, readings=(*unfinished, *later))

    def load(self, checkpoint: SourceCheckpoint, load: Load) -> None:
        from gapless.connectors.sources.loading import Loader  # polling alone needs no Spark

        spark = self._project.spark()
        loader = Loader(spark, self._settings, self._table, self._encoder, self._destination)
        loader.step(checkpoint, load)

    def is_time_to_reconcile(self, progress: SourceProgress) -> bool:
        every = self._settings.reconcile_every
        is_resting = progress.loads > 0 and not progress.load
        return every is not None and is_resting and time.time() >= progress.loaded_at + every


def _destination(project: ProjectContext, name: str) -> SourceOutput:
    settings = project.settings.sources[name]
    if settings.topic:
        from gapless.connectors.sources.to_topic import ToTopic

        return ToTopic(project.kafka, name, settings.topic)
    from gapless.connectors.sources.to_log import ToLog

    return ToLog(project, name, settings.log or name)
