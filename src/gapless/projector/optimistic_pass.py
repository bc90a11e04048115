"""Tries a large batch in one pass. If that fails, the caller's sequence check finds the cause."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from typing import TypeAlias

from pyspark.sql import DataFrame

from gapless.errors import GaplessError, Rejected
from gapless.projector.clean_batch import CleanBatch
from gapless.projector.group import Group
from gapless.projector.holds import Explainer
from gapless.projector.inputs.optimistic_batch import LargeBatch
from gapless.projector.inputs.reader import Reader
from gapless.projector.inputs.sharing import Sharing
from gapless.tables.models.cursor import PartitionCursors
from gapless.tables.spark import frames, session
from gapless.tables.spark.tasks import Decoding

Read: TypeAlias = tuple[LargeBatch, dict[str, DataFrame], Callable[[], bool]]
"""A batch, its decoded events for each table, and the check to call once they are read."""

_log = logging.getLogger(__name__)
_FAILURES_TO_TELL = 3


class OptimisticPass:
    def __init__(
        self, group: Group, reader: Reader, sharing: Sharing, explainer: Explainer
    ) -> None:
        self._graphs, self._reader, self._sharing = group.graphs, reader, sharing
        self._readers, self._explainer = group.readers(reader.log), explainer
        self._decoders = {each.name: each.decoders[reader.log] for each in self._readers}
        self._failures, self._has_planned = 0, False

    def apply(self, clean: CleanBatch, cursors: PartitionCursors) -> LargeBatch | None:
        """Return the batch if it has committed."""
        self._has_planned = False
        try:
            with session.translating(), ExitStack() as stack:
                if read := self._read(cursors, stack):
                    batch, events, is_proven = read
                    after = self._explainer.cursors(batch.reads)
                    if clean.apply(events, batch.count, after, is_proven):
                        self._failures = 0
                        return batch
        except GaplessError as error:
            if type(error) not in (GaplessError, Rejected) or session.has_died():
                raise
            _log.debug("%s: an optimistic batch failed: %s", self._readers[0].name, error)
        if self._has_planned:
            self._note_failure()
        return None

    def _read(self, cursors: PartitionCursors, stack: ExitStack) -> Read | None:
        spark, log, (first, *others) = self._graphs.spark, self._reader.log, self._readers
        if others:
            return self._read_for_several(cursors, stack)
        graph, decoder = self._graphs.of(first), self._decoders[first.name]
        if log not in graph.read:
            return None  # the optimizer has removed the log, so nothing would read and prove it

        def plan() -> LargeBatch | None:
            return self._plan(cursors, is_cached=not graph.streams_through)

        if self._is_shared:
            found = stack.enter_context(self._sharing.batch(spark, cursors, decoder, plan))
            return (found[0], {first.name: found[1]}, lambda: True) if found else None
        if not (batch := plan()):
            return None
        events, is_proven = batch.events(spark, Decoding(decoder, graph.read[log]))
        return batch, {first.name: events}, is_proven

    def _read_for_several(self, cursors: PartitionCursors, stack: ExitStack) -> Read | None:
        if not (batch := self._plan(cursors, is_cached=True)):
            return None
        events, is_proven = batch.events(self._graphs.spark)
        events = stack.enter_context(frames.pinned(events, eager=True))
        return batch, {name: d.decode(events) for name, d in self._decoders.items()}, is_proven

    @property
    def _is_shared(self) -> bool:
        return len(self._sharing.decoders) > 1

    def _plan(self, cursors: PartitionCursors, *, is_cached: bool) -> LargeBatch | None:
        batch = self._reader.optimistic_batch(
            cursors, is_cached=is_cached, is_shared=self._is_shared
        )
        self._has_planned = batch is not None
        return batch

    def _note_failure(self) -> None:
        """The table stays exact, so a lasting fault would otherwise show only as slowness."""
        self._failures += 1
        if self._failures == _FAILURES_TO_TELL:
            _log.warning(
                "%s: %d large batches in a row had to be read again, which is slow. Bad events or "
                "stray records can cause that, or Spark's Python workers failing to read %s.",
                *(self._readers[0].name, self._failures, self._reader.log),
            )
