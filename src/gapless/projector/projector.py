"""Keeps one generation of one read model, a round at a time. The database is its only memory."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace
from pyspark.sql import SparkSession

from gapless.core import journal
from gapless.errors import GaplessError, Rejected, counted
from gapless.projector.bad_event_batch import BadEventBatch
from gapless.projector.clean_batch import CleanBatch
from gapless.projector.commit import Commit
from gapless.projector.generation_start import check_fingerprint
from gapless.projector.inputs.foreign_status import explained
from gapless.projector.inputs.optimistic_batch import OptimisticBatch
from gapless.projector.inputs.reader import Batch, Reader
from gapless.projector.inputs.sequence_check import PartitionRead
from gapless.projector.inputs.sharing import Sharing
from gapless.tables.context import ProjectContext
from gapless.tables.models import rewinds
from gapless.tables.models.cursor import Cursor, rewound
from gapless.tables.models.models import Generation, Role
from gapless.tables.projections.definitions import Definition
from gapless.tables.projections.plan import Distributable
from gapless.tables.spark import frames, session

_log = logging.getLogger(__name__)
_RETRY_HELD_SECONDS = 30.0
_RELEASES_PER_ROUND = 10_000


@dataclass(frozen=True)
class Projected:
    generation: Generation
    """As the round left it."""
    has_more: bool
    events_read: int = 0


class Projector:
    """`share` says which of so many partitions fall to this process."""

    def __init__(
        self,
        project: ProjectContext,
        spark: SparkSession,
        definition: Definition,
        reader: Reader,
        sharing: Sharing | None = None,
        share: Callable[[int], Sequence[int]] = range,
    ) -> None:
        self._models, self._url, self._spark = project.models, project.models_url, spark
        self._store = project.store if project.has_store else None
        self._definition, self._reader = definition, reader
        self._sharing, self._share = sharing or Sharing(), share
        [(self._log, self._decoder)] = definition.decoders.items()
        self._left_as: object = None
        self._retry_at = 0.0

    def close(self) -> None:
        self._reader.close()

    def step(self, generation: Generation) -> Projected:
        check_fingerprint(self._definition, generation)
        mine = self._share(partitions := self._reader.partitions())
        commit = Commit(self._models, generation, self._log, partitions, mine)
        quick = CleanBatch(self._definition, commit, self._url)
        due = (
            self._models.quarantine(generation).due(_RELEASES_PER_ROUND) if quick.is_listed else []
        )
        due = [entry for entry in due if entry.event.partition in mine]
        cursors = self._to_read(commit, mine)
        with session.translating():
            if quick.is_possible and (optimistic_batch := self._optimistic_batch(quick, cursors)):
                return self._after(
                    commit, Batch(optimistic_batch.reads, records=optimistic_batch.count), True
                )
            with self._reader.read(cursors) as batch:
                after, events = self._cursors_after(batch.reads), batch.events
                if due:
                    released = frames.of(self._spark, [entry.event for entry in due])
                    events = released if events is None else events.unionByName(released)
                if events is None:
                    if is_changed := any(cursor != cursors[p] for p, cursor in after.items()):
                        commit(None, after)
                    return self._after(commit, batch, is_changed)
                count = batch.records + batch.filled
                if not (
                    quick.is_possible and quick.apply(self._decoder.decode(events), count, after)
                ):
                    BadEventBatch(self._definition, commit, after).apply(events)
                    if len(cursors) == len(mine):  # the rest counts from the end of a long search
                        self._retry_at = time.monotonic() + _RETRY_HELD_SECONDS
        return self._after(commit, batch, True, has_more=bool(due))

    def _optimistic_batch(
        self, quick: CleanBatch, cursors: Mapping[int, Cursor]
    ) -> OptimisticBatch | None:
        """The leap that was committed. Whatever stops one, the chain will find it and name it."""
        is_shared = len(self._sharing.decoders) > 1
        is_cached = is_shared or not isinstance(self._definition.plan, Distributable)
        plan = partial(
            self._reader.optimistic_batch, cursors, is_cached=is_cached, is_shared=is_shared
        )
        try:
            with session.translating():
                if is_shared:
                    with self._sharing.optimistic_batch(
                        self._spark, cursors, self._decoder, plan
                    ) as found:
                        if found and quick.apply(
                            found[1], found[0].count, self._cursors_after(found[0].reads)
                        ):
                            return found[0]
                elif optimistic_batch := plan():
                    (events, is_proven), after = (
                        optimistic_batch.events(self._spark),
                        self._cursors_after(optimistic_batch.reads),
                    )
                    if quick.apply(
                        self._decoder.decode(events), optimistic_batch.count, after, is_proven
                    ):
                        return optimistic_batch
        except GaplessError as error:
            if type(error) not in (GaplessError, Rejected) or session.has_died():
                raise
            _log.debug("%s: a leap failed: %s", self._definition.name, error)
        return None

    def _after(
        self, commit: Commit, batch: Batch, is_changed: bool, has_more: bool = False
    ) -> Projected:
        generation = commit.generation
        if is_changed:
            generation = self._models.get(generation.name, generation.role)
        self._left_as = commit.standing(generation)
        has_diverged = any(read.cursor.diverged for read in batch.reads.values())
        if has_diverged and self._store and generation.role is Role.LIVE:
            rewinds.fence_if_ahead(self._store, generation)
        if (filled := batch.filled) and generation.role is Role.LIVE:
            text = f"took {counted(filled, 'event')} from the store."
            _log.info("%s: %s", generation.name, text)
            journal.record_heal(
                self._models.notes, f"projection {generation.name}", filled, f"It {text}"
            )
        for partition, planned in self._cursors_after(batch.reads).items():
            stands = generation.cursor(self._log, partition)
            is_short = batch.reads[partition].has_more or stands.head != planned.head
            has_more |= is_short and bool(planned.hold or not stands.hold)
        return Projected(generation, has_more, batch.records + filled)

    def _to_read(self, commit: Commit, partitions: Sequence[int]) -> Mapping[int, Cursor]:
        """A partition that waits at a bad event rests, unless someone has acted meanwhile."""
        cursors = {p: commit.generation.cursor(self._log, p) for p in partitions}
        if commit.standing(commit.generation) != self._left_as or time.monotonic() > self._retry_at:
            self._retry_at = time.monotonic() + _RETRY_HELD_SECONDS
            return cursors
        return {p: c for p, c in cursors.items() if not c.hold or c.diverged or c.is_at_hole}

    def _cursors_after(self, reads: Mapping[int, PartitionRead]) -> dict[int, Cursor]:
        return {p: self._explained(p, read) for p, read in reads.items()}

    def _explained(self, partition: int, read: PartitionRead) -> Cursor:
        cursor, name, log = read.cursor, self._definition.name, self._log
        if cursor.place:
            return replace(cursor, hold=cursor.place.loss and explained(name, cursor.place.loss))
        missing, hold = cursor.head.position + 1, read.trouble
        if cursor.diverged:
            hold = rewound(name, log, partition, cursor.head.position)
        elif cursor.is_at_hole and not read.has_more:
            hold = (
                f"Kafka lacks event {partition}:{missing}. If it is lost, the relay publishes it "
                "again. If it has expired, run "
                f"`gapless republish {log} --from {partition}:{missing}` where the store is."
            )
            if missing == 1:
                hold += f' To begin without it, set start = "earliest" in [projections.{name}].'
        return replace(cursor, hold=hold)
