"""Updates one generation of a read model, a batch at a time. All its state is in the database."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from pyspark.sql import SparkSession

from gapless.core import journal
from gapless.errors import GaplessError, Rejected, counted
from gapless.projector.bad_event_batch import BadEventBatch
from gapless.projector.clean_batch import CleanBatch
from gapless.projector.commit import Commit
from gapless.projector.generation_start import check_fingerprint
from gapless.projector.holds import Explainer, RetryTimer
from gapless.projector.inputs.optimistic_batch import OptimisticBatch
from gapless.projector.inputs.reader import Batch, Reader
from gapless.projector.inputs.sharing import Sharing
from gapless.tables.context import ProjectContext
from gapless.tables.models import rewinds
from gapless.tables.models.cursor import PartitionCursors
from gapless.tables.models.models import Generation, Role
from gapless.tables.projections.definitions import Definition
from gapless.tables.projections.plan import Distributable
from gapless.tables.spark import frames, session

_log = logging.getLogger(__name__)
_RELEASES_PER_BATCH = 10_000


@dataclass(frozen=True)
class Projected:
    generation: Generation
    """The generation after the batch."""
    has_more: bool
    events_read: int = 0


class Projector:
    """`share` takes the number of partitions, and returns those assigned to this process."""

    def __init__(
        self,
        project: ProjectContext,
        spark: SparkSession,
        definition: Definition,
        reader: Reader,
        sharing: Sharing | None = None,
        share: Callable[[int], Sequence[int]] = range,
    ) -> None:
        self._project, self._models, self._spark = project, project.models, spark
        self._definition, self._reader = definition, reader
        self._sharing, self._share = sharing or Sharing(), share
        [(self._log, self._decoder)] = definition.decoders.items()
        self._explainer = Explainer("projections", definition.name, self._log)
        self._retry = RetryTimer()
        self._last_version: object = None

    def close(self) -> None:
        self._reader.close()

    def step(self, generation: Generation) -> Projected:
        check_fingerprint(self._definition, generation)
        mine = self._share(partitions := self._reader.partitions())
        commit = Commit(self._models, generation, self._log, partitions, mine)
        clean = CleanBatch(self._definition, commit, self._project.models_url)
        quarantine = self._models.quarantine(generation)
        due = quarantine.due(_RELEASES_PER_BATCH) if clean.has_quarantine else []
        released = [entry.event for entry in due if entry.event.partition in mine]
        # A held partition is retried at once if anyone has acted on it since the last batch.
        retries = commit.version(generation) != self._last_version or self._retry.is_due
        cursors = self._retry.to_read({p: generation.cursor(self._log, p) for p in mine}, retries)
        with session.translating():
            if clean.is_possible and (done := self._try_optimistic(clean, cursors)):
                return self._after(commit, Batch(done.reads, records=done.count), True)
            with self._reader.read(cursors) as batch:
                after, events = self._explainer.cursors(batch.reads), batch.events
                if released:
                    again = frames.of(self._spark, released)
                    events = again if events is None else events.unionByName(again)
                if events is None:
                    if is_changed := any(cursor != cursors[p] for p, cursor in after.items()):
                        commit(None, after)
                    return self._after(commit, batch, is_changed)
                decode, count = self._decoder.decode, batch.records + batch.backfilled
                if not (clean.is_possible and clean.apply(decode(events), count, after)):
                    BadEventBatch(self._definition, commit, after).apply(events)
                    if len(cursors) == len(mine):  # the wait counts from the end of a long search
                        self._retry.restart()
        return self._after(commit, batch, True, has_more=bool(released))

    def _try_optimistic(
        self, clean: CleanBatch, cursors: PartitionCursors
    ) -> OptimisticBatch | None:
        """Return the batch if it has committed. If not, the sequence check will find the cause."""
        is_shared, decoder = len(self._sharing.decoders) > 1, self._decoder
        is_cached = is_shared or not isinstance(self._definition.plan, Distributable)
        reader, explained = self._reader, self._explainer.cursors
        plan = partial(reader.optimistic_batch, cursors, is_cached=is_cached, is_shared=is_shared)
        try:
            with session.translating():
                if is_shared:
                    with self._sharing.batch(self._spark, cursors, decoder, plan) as found:
                        if found:
                            shared, decoded = found
                            if clean.apply(decoded, shared.count, explained(shared.reads)):
                                return shared
                elif batch := plan():
                    events, is_proven = batch.events(self._spark)
                    after = explained(batch.reads)
                    if clean.apply(decoder.decode(events), batch.count, after, is_proven):
                        return batch
        except GaplessError as error:
            if type(error) not in (GaplessError, Rejected) or session.has_died():
                raise
            _log.debug("%s: an optimistic batch failed: %s", self._definition.name, error)
        return None

    def _after(
        self, commit: Commit, batch: Batch, is_changed: bool, has_more: bool = False
    ) -> Projected:
        generation, name = commit.generation, commit.generation.name
        if is_changed:
            generation = self._models.get(name, generation.role)
        self._last_version = commit.version(generation)
        is_live = generation.role is Role.LIVE
        if is_live and any(read.cursor.diverged for read in batch.reads.values()):
            rewinds.fence_if_ahead(self._project, generation)
        if (backfilled := batch.backfilled) and is_live:
            text = f"took {counted(backfilled, 'event')} from the store."
            _log.info("%s: %s", name, text)
            journal.record_heal(self._models.notes, f"projection {name}", backfilled, f"It {text}")
        for partition, planned in self._explainer.cursors(batch.reads).items():
            saved = generation.cursor(self._log, partition)
            is_short = batch.reads[partition].has_more or saved.head != planned.head
            has_more |= is_short and bool(planned.hold or not saved.hold)
        return Projected(generation, has_more, batch.records + backfilled)
