"""Writes one sink, a batch at a time. All its state is in its destination."""

import time
from collections.abc import Mapping
from dataclasses import dataclass

from msgspec import Struct
from msgspec.structs import replace
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.functions import expr

from gapless.connectors.sinks import consent, formats, keys, screening
from gapless.connectors.sinks.base import Destination, DestinationState
from gapless.connectors.sinks.repeats import first_of_each
from gapless.errors import InvalidInput
from gapless.projector.holds import Explainer, RetryTimer, stop_at
from gapless.projector.inputs.base import Input
from gapless.projector.inputs.reader import Batch, Reader
from gapless.tables.context import ProjectContext
from gapless.tables.models.cursor import Cursor, without_vanished
from gapless.tables.projections import logs
from gapless.tables.spark import frames, session

_RENEW_SECONDS = 86_400.0  # Delta forgets old commits, and BigQuery can expire idle tables


class SinkProgress(Struct, frozen=True):
    log: str
    cursors: dict[int, Cursor] = {}
    saved_at: float = 0.0

    @property
    def events(self) -> int:
        return sum(cursor.head.position - cursor.origin for cursor in self.cursors.values())

    @property
    def holds(self) -> list[str]:
        return list({c.hold: None for _, c in sorted(self.cursors.items()) if c.hold})


def progress_of(saved: DestinationState, destination: object, name: str, log: str) -> SinkProgress:
    if saved.progress is None:
        return SinkProgress(log)
    progress = formats.decode(saved.progress, SinkProgress, destination)
    if progress.log != log:
        raise InvalidInput(
            f"{destination} is filled from {progress.log}, not from {log}. Give "
            f"[sinks.{name}] a table of its own."
        )
    return progress


@dataclass(frozen=True)
class SinkBatch:
    progress: SinkProgress
    """The progress after the batch."""
    has_committed: bool
    has_advanced: bool
    has_more: bool
    events_read: int


class Sink:
    def __init__(
        self,
        project: ProjectContext,
        spark: SparkSession,
        name: str,
        reader: Reader,
        destination: Destination,
    ) -> None:
        self._project, self._spark, self._name = project, spark, name
        self._reader, self._destination = reader, destination
        self._settings = project.settings.sinks[name]
        self._skip = self._settings.skip
        self._key = keys.check(project, name)
        self._known: tuple[DestinationState, SinkProgress] | None = None
        self._explainer, self._retry = Explainer("sinks", name, self._settings.log), RetryTimer()

    def close(self) -> None:
        self._reader.close()
        self._destination.close()

    def step(self) -> SinkBatch:
        saved, before = self._known = self._known or self._load()
        notes = self._project.models.notes
        accepts_loss = consent.is_given(notes, self._name)
        with session.translating(), self._reader.read(self._to_read(before, accepts_loss)) as batch:
            after = self._apply(batch, saved, before)
        if accepts_loss:
            consent.use_up(notes, self._name)
        has_more = any(
            each.has_more and after.cursors[p].hold == each.cursor.hold
            for p, each in batch.reads.items()
        )
        has_advanced, count = after.events != before.events, batch.records + batch.backfilled
        return SinkBatch(after, after is not before, has_advanced, has_more, count)

    def erase(self, source: Input) -> None:
        """Replace the rows of the events that were erased after the sink had passed them."""
        saved, before = self._known = self._known or self._load()
        # In another history, the same positions are other events.
        last = source.unapplied_erasures(
            {p: c for p, c in before.cursors.items() if not c.diverged}
        )
        if not (last and source.can_apply(last)):
            return
        read = {partition: before.cursors[partition] for partition in last}
        cursors = before.cursors | {p: replace(read[p], erasure=last[p]) for p in last}
        decoder = logs.decoder(self._project.root, self._settings.log)
        with session.translating(), source.erased_events(self._spark, read) as events:
            found = events.select("partition", "position").toArrow().columns
            positions = list(zip(*(each.to_pylist() for each in found), strict=True))
            with frames.pinned(screening.with_limits(decoder.decode(events)), eager=True) as rows:
                self._known = None
                saved = self._destination.erase(saved, positions)
                after = SinkProgress(before.log, cursors, time.time())
                self._commit(saved, screening.rows_before(rows, {}), after)

    def _load(self) -> tuple[DestinationState, SinkProgress]:
        saved, log = self._destination.load(), self._settings.log
        if saved.has_untracked_rows and not self._key:
            raise InvalidInput(
                f"{self._destination} has rows, and no cursors that say which events they are. "
                "Name an empty table, or set dedupe_by so that only missing rows are added."
            )
        return saved, progress_of(saved, self._destination, self._name, log)

    def _to_read(self, progress: SinkProgress, accepts_loss: bool) -> Mapping[int, Cursor]:
        """Choose the partitions to read. A retry of held ones uses the current `skip` setting."""
        cursors = {p: progress.cursors.get(p, Cursor()) for p in range(self._reader.partitions())}
        if accepts_loss:
            cursors = {p: cursor.accepting_loss() for p, cursor in cursors.items()}
        if (retries := self._retry.is_due) and progress.holds:
            self._skip = self._project.read_settings().sinks.get(self._name, self._settings).skip
        return self._retry.to_read(cursors, retries)

    def _apply(self, batch: Batch, saved: DestinationState, before: SinkProgress) -> SinkProgress:
        name, log = self._name, self._settings.log
        read = self._explainer.cursors(batch.reads)
        cursors = without_vanished(before.cursors | read, self._reader.partitions)
        is_due = time.time() > before.saved_at + _RENEW_SECONDS
        if batch.events is None and cursors == before.cursors and not is_due:
            return before
        events = frames.of(self._spark, [] if batch.events is None else batch.events)
        decoder = logs.decoder(self._project.root, log)  # these events may have come with a column
        with frames.pinned(screening.with_limits(decoder.decode(events))) as decoded:
            bad = screening.first_bad(name, events, decoded, self._skip)
            for event, reason in bad:
                p, hold = event.partition, screening.explain(name, event, reason)
                cursors[p] = stop_at(event, before.cursors.get(p, Cursor()), cursors[p], hold)
            if cursors == before.cursors and not is_due:
                return before
            rows = screening.rows_before(decoded, {e.partition: e.position for e, _ in bad})
            return self._commit(saved, rows, SinkProgress(log, cursors, time.time()))

    def _commit(
        self, saved: DestinationState, rows: DataFrame, after: SinkProgress
    ) -> SinkProgress:
        if key := self._key:
            keyed = rows.withColumn(key.column, expr(key.value))
            rows = first_of_each(keyed, key.column, ("_partition", "_position"))
        self._known = None  # a commit that fails may have gone through
        column, text = key.column if key else None, formats.encode(after)
        self._known = self._destination.commit(saved, rows, column, text), after
        return after
