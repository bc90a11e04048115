"""Applies one log's events to a group of tables, a batch at a time."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from gapless.core import jobs, journal
from gapless.core.events import Head
from gapless.errors import GaplessError, Superseded, Unavailable, counted
from gapless.projector import alignment
from gapless.projector.bad_event_batch import BadEventBatch
from gapless.projector.clean_batch import CleanBatch
from gapless.projector.commit import Commit
from gapless.projector.group import Generations, Group
from gapless.projector.holds import Explainer, RetryTimer
from gapless.projector.inputs.reader import Batch, Reader
from gapless.projector.inputs.sharing import Sharing
from gapless.projector.optimistic_pass import OptimisticPass
from gapless.tables.context import ProjectContext
from gapless.tables.models import rewinds
from gapless.tables.models.cursor import PartitionCursors
from gapless.tables.models.models import Role
from gapless.tables.spark import frames, session
from gapless.tables.spark.frames import Events

_log = logging.getLogger(__name__)
_RELEASES_PER_BATCH = 10_000


@dataclass(frozen=True)
class Projected:
    generations: Generations
    """The generations after the batch."""
    has_more: bool
    events_read: int = 0


class LogProjector:
    """`share` takes the number of partitions, and returns those assigned to this process."""

    def __init__(
        self,
        project: ProjectContext,
        group: Group,
        reader: Reader,
        sharing: Sharing | None = None,
        share: Callable[[int], Sequence[int]] = range,
    ) -> None:
        self._project, self._models, self._spark = project, project.models, group.graphs.spark
        self._group, self._reader, self._log = group, reader, reader.log
        self._share, readers = share, group.readers(reader.log)
        self._decoders = {each.name: each.decoders[reader.log] for each in readers}
        self._name = readers[0].name
        self._explainer = Explainer("projections", self._name, self._log)
        self._optimistic = OptimisticPass(group, reader, sharing or Sharing(), self._explainer)
        self.retry = RetryTimer()
        self.last_version: object = None

    def close(self) -> None:
        self._reader.close()

    def step(self, before: Generations) -> Projected:
        mine = self._share(partitions := self._reader.partitions())
        commit = Commit(self._models, self._group, before, self._log, partitions, mine)
        try:
            return self._batch(commit, mine)
        except (Superseded, Unavailable):
            raise
        except GaplessError as error:  # state that another process has changed looks damaged
            now = self._models.get_all(self._group.names, before[self._name].role)
            if commit.version(now) != commit.version(before):
                raise Superseded(f"Another process has changed {self._name} meanwhile.") from error
            raise

    def _batch(self, commit: Commit, mine: Sequence[int]) -> Projected:
        before, clean = commit.generations, CleanBatch(commit, self._project.models_url)
        released = self._released(before, mine) if clean.has_quarantine else {}
        # A held partition is retried at once if anyone has acted on it since the last batch.
        retries = commit.version(before) != self.last_version or self.retry.is_due
        cursors = self.retry.to_read(commit.start, retries)
        with session.translating():
            may_hurry = clean.is_possible and commit.is_aligned
            if may_hurry and (done := self._optimistic.apply(clean, cursors)):
                records = done.count - Batch(done.reads).backfilled
                return self._after(commit, Batch(done.reads, records=records), True)
            with self._reader.read(cursors) as batch:
                after = self._explainer.cursors(batch.reads)
                events = self._own_events(commit, batch.events, after)
                for name, again in released.items():
                    events[name] = frames.union(self._spark, [events.get(name), again])
                if not events:
                    is_changed = any(cursor != cursors[p] for p, cursor in after.items())
                    if is_changed := is_changed or commit.is_unsettled:
                        commit({}, after)
                    return self._after(commit, batch, is_changed)
                count = batch.records + batch.backfilled
                if not (clean.is_possible and clean.apply(self._decoded(events), count, after)):
                    own = {name: frames.of(self._spark, each) for name, each in events.items()}
                    BadEventBatch(self._project, commit, after).apply(own)
                    if len(cursors) == len(mine):  # the wait counts from the end of a long search
                        self.retry.restart()
        return self._after(commit, batch, True, has_more=bool(released))

    def _released(self, before: Generations, mine: Sequence[int]) -> dict[str, Events]:
        released = {}
        for name in self._decoders:
            due = self._models.quarantine(before[name], self._log).due(_RELEASES_PER_BATCH)
            if events := [entry.event for entry in due if entry.event.partition in mine]:
                released[name] = frames.table(events)
        return released

    def _own_events(
        self, commit: Commit, read: Events | None, after: PartitionCursors
    ) -> dict[str, Events]:
        """The events that each table takes. It notes the tables that join the others with them."""

        def has(partition: int, head: Head) -> bool:
            place = f"partition = {partition} AND position = {head.position}"
            return (
                events is not None
                and not events.where(f"{place} AND checksum = {head.checksum}L").isEmpty()
            )

        if commit.is_aligned:
            return {} if read is None else dict.fromkeys(self._decoders, read)
        events, taken = None if read is None else frames.of(self._spark, read), {}
        for name, joined in commit.joined.items():
            own = {p: commit.generations[name].cursor(self._log, p) for p in after}
            joined |= {
                p
                for p in own
                if alignment.joins(own[p], commit.start[p], after[p], partial(has, p))
            }
            # At the batch's start a table takes all: a foreign topic may have begun again.
            positions = {
                p: 0 if alignment.is_at(own[p], commit.start[p]) else own[p].head.position
                for p in joined & own.keys()
            }
            if events is not None and positions:
                taken[name] = events.where(alignment.beyond(positions))
        return taken

    def _decoded(self, events: Mapping[str, Events]) -> dict[str, Events]:
        pairs = ((name, self._decoders[name], each) for name, each in events.items())
        return {
            n: d.decode_arrow(e) if isinstance(e, pa.Table) else d.decode(e) for n, d, e in pairs
        }

    def _after(
        self, commit: Commit, batch: Batch, is_changed: bool, has_more: bool = False
    ) -> Projected:
        now, name = commit.generations, self._name
        if is_changed:
            now = self._models.get_all(self._group.names, now[name].role)
        self.last_version = commit.version(now)
        is_live = now[name].role is Role.LIVE
        if is_live and any(read.cursor.diverged for read in batch.reads.values()):
            for each in self._decoders:
                rewinds.fence_if_ahead(self._project, now[each])
        if (backfilled := batch.backfilled) and is_live:
            text = f"took {counted(backfilled, 'event')} from the store."
            _log.info("%s: %s", name, text)
            journal.record_heal(self._models.notes, jobs.projection(name), backfilled, f"It {text}")
        for partition, planned in self._explainer.cursors(batch.reads).items():
            saved = alignment.lowest(
                now[each].cursor(self._log, partition) for each in self._decoders
            )
            is_short = batch.reads[partition].has_more or saved.head != planned.head
            has_more |= is_short and bool(planned.hold or not saved.hold)
        return Projected(now, has_more, batch.records + backfilled)
