"""Appends a foreign topic's records to a log, which gives them every guarantee from there on."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from gapless.connectors.topics.ingestion import IngestCheckpoint, RecordDrafter
from gapless.core import jobs, journal
from gapless.core.events import Append
from gapless.core.lease import Lease
from gapless.errors import GaplessError, IdReused, InvalidInput
from gapless.kafka.foreign_follower import Follower, ReadPlan
from gapless.kafka.foreign_offsets import ForeignOffset, ReadCounts, unknown_fields
from gapless.kafka.foreign_topic import ForeignTopic, micros
from gapless.ops.runner.worker import Pace, Worker
from gapless.schema.records.conforming import Conformer
from gapless.schema.records.transcoder import schema_id
from gapless.schema.records.unwrapping import record_of
from gapless.store import admission
from gapless.tables.context import ProjectContext
from gapless.tables.projections.logs import decoder
from gapless.tables.projections.topic_decoder import ForeignColumns
from gapless.tables.projections.views import field_of

_STEP_RECORDS, _STEP_BYTES = 20_000, 32_000_000
_HARMLESS_LOSSES = ("cut", "recreated")
"""These losses are accepted: the log has all that was read, and a reread record has the same id."""


@dataclass
class _Read:
    records: list[Any] = field(default_factory=list)
    counts: dict[int, ReadCounts] = field(default_factory=dict)
    last_offsets: dict[int, int] = field(default_factory=dict)


class Ingesting(Worker):
    def __init__(self, project: ProjectContext, name: str, once: bool) -> None:
        super().__init__(f"topic {name}", once)
        self._project, self._name, self._settings = project, name, project.settings.topics[name]
        self._log = self._settings.ingest_into or ""
        self._topic = ForeignTopic(project.kafka, project.settings.topic(name))
        self._deletes = self._settings.tombstones == "delete"
        self._follower = Follower(self._topic, self._settings.max_age, needs_deletes=self._deletes)
        self._checkpoint = IngestCheckpoint(project.store.notes, name, self._log)
        self._lease = Lease(project.store.notes, jobs.ingest(name))
        self._decoder: ForeignColumns | None = None
        self._limit, self._unknown = _STEP_RECORDS, dict[str, int]()

    def step(self) -> Pace:
        found = self._decoder = self._decoder or self._prepare()
        if not self.once and not self._lease.share(1):
            self.trouble = None
            return Pace.IDLE
        note, progress = self._checkpoint.load()
        known = {p: progress.places.get(p) for p in range(len(self._topic.describe().partitions))}
        plan = self._follower.plan(known, self._limit)
        if (read := self._read(plan)) is None:
            return Pace.BUSY
        drafts = self._draft(found, plan, read)
        offsets = self._follower.after(plan, read.counts, read.last_offsets)
        self._append([each for each in drafts if not offsets[each[0].partition()].loss])
        healed = {
            p: at for p, at in offsets.items() if at.loss and at.loss.kind in _HARMLESS_LOSSES
        }
        offsets |= {p: replace(at, accepts_loss=True) for p, at in healed.items()}
        if offsets != progress.places:
            self._checkpoint.save(note, offsets)
        for cause in {at.loss.cause for at in healed.values() if at.loss}:
            text = f"{cause} It reads on from the last unchanged record."
            journal.record_heal(self._project.store.notes, jobs.source(self._name), 0, text)
        return self._conclude(plan, offsets)

    def on_failure(self, error: GaplessError) -> None:
        self._tell_status(None, str(error))

    def close(self) -> None:
        self._topic.close()
        self._lease.resign()

    def _prepare(self) -> ForeignColumns:
        project, found = self._project, decoder(self._project.root, self._name)
        assert isinstance(found, ForeignColumns)
        found.writers.is_patient = True  # a record that is ingested as bad stays so
        project.store.create_log(self._log, project.settings.log(self._log))
        return found

    def _read(self, plan: ReadPlan) -> _Read | None:
        """Return None if the records are too large for one step, and make the next step shorter."""
        read, size, count = _Read(), 0, 0
        for count, record in enumerate(self._topic.read(plan.spans), 1):
            if (size := size + len(record)) > _STEP_BYTES and count > 2 * len(plan.spans):
                self._topic.close()
                self._limit = count // 2
                return None
            p, since = record.partition(), plan.places[record.partition()].since
            is_old = since is not None and micros(record) < since
            is_skipped = record.value() is None and self._settings.tombstones == "skip"
            was = read.counts.get(p, ReadCounts())
            skipped = (was.too_old + is_old, was.tombstones + (is_skipped and not is_old))
            read.counts[p] = ReadCounts(was.records + 1, micros(record), *skipped)
            read.last_offsets[p] = record.offset()
            if not (is_old or is_skipped):
                read.records.append(record)
        self.events_read += count
        self._limit = min(_STEP_RECORDS, self._limit * (2 if size < _STEP_BYTES // 2 else 1))
        return read

    def _draft(
        self, found: ForeignColumns, plan: ReadPlan, read: _Read
    ) -> list[tuple[Any, Append]]:
        """Convert the records, and add the fields that the schema lacks to the counts."""
        own, by = self._settings, self._settings.dedupe_by
        framed = [(record_of(each, own), micros(each)) for each in read.records]
        unwrapper = found.writers.unwrapper(
            ((schema_id(each.value or b""), time) for each, time in framed),
            ((schema_id(each.key or b""), time) for each, time in framed),
        )
        columns = decoder(self._project.root, self._name).columns if framed else {}
        names, conformer = field_of(found.columns, by) if by else (), Conformer(columns, own.rename)
        drafts, counts = [], {p: Counter[str]() for p in read.counts}
        # Event ids keep the topic id that a partition began with, even if that was none.
        drafters = {
            p: RecordDrafter(
                plan.layout.name, at.offset_history.topic_id, names, unwrapper, conformer
            )
            for p, at in plan.places.items()
        }
        for record in read.records:
            drafts.append(
                (record, drafters[record.partition()].append(record, unknown := set[str]()))
            )
            counts[record.partition()].update(unknown)
        read.counts = {p: replace(each, unknown=counts[p]) for p, each in read.counts.items()}
        return drafts

    def _append(self, drafts: list[tuple[Any, Append]]) -> None:
        store, fresh = self._project.store, dict[str, Append]()
        for record, append in drafts:
            for event in append.events:
                self._admit(single := Append(append.stream, [event]), record)
                fresh.setdefault(event.id, single)
        if fresh and not self._settings.dedupe_by:
            with suppress(IdReused):
                store.append(self._log, list(fresh.values()))
                return
        # A repeat may differ from its first copy, and so may a record that is read again under
        # another schema. The store would call that a reused id.
        for id in store.find(self._log, list(fresh)) if fresh else ():
            del fresh[id]
        if fresh:
            store.append(self._log, list(fresh.values()))

    def _admit(self, append: Append, record: Any) -> None:
        limit = self._project.settings.log(self._log).max_event_bytes
        try:
            admission.check(append.stream, append.events[0], limit)
        except InvalidInput as error:
            where = f"Offset {record.offset()} of partition {record.partition()}"
            raise GaplessError(f"{where} cannot go into the log {self._log}. {error}") from None

    def _conclude(self, plan: ReadPlan, offsets: dict[int, ForeignOffset]) -> Pace:
        lags = {p: max(0, plan.layout.offsets[p].stop - at.offset) for p, at in offsets.items()}
        causes = [at.loss.cause for at in offsets.values() if at.loss and not at.accepts_loss]
        fix = f"`gapless resume {self._name} --accept-loss` goes on without them."
        self.trouble = GaplessError(" ".join([*causes, fix])) if causes else None
        self._unknown = unknown_fields(offsets.values())
        self._tell_status(sum(lags.values()), str(self.trouble) if self.trouble else None)
        has_more = any(at.accepts_loss or (lags[p] and not at.loss) for p, at in offsets.items())
        return Pace.BUSY if has_more else Pace.DONE

    def _tell_status(self, lag: int | None, trouble: str | None) -> None:
        store = self._project.store
        heads = store.heads(self._log).values() if store.find_log(self._log) else ()
        report = journal.StepReport(
            sum(head.position for head in heads), lag, trouble, self._unknown
        )
        self._publish(store.notes, jobs.source(self._name), report)
