"""A read model that is the list of the ids applied to it, kept by the projector's own decisions."""

from dataclasses import replace as changed
from functools import reduce
from operator import xor

from msgspec.structs import replace

from gapless.core.events import event_hash
from gapless.errors import Unavailable
from gapless.kafka.offset_history import lengthened, open_windows
from gapless.projector.inputs import sequence_check
from gapless.projector.inputs.optimistic_batch import OptimisticBatch, expected_reads
from gapless.projector.inputs.sequence_check import StoredHistory
from gapless.tables.models.cursor import Cursor
from tests.projector.simulation.world import OWN, record_headers_of


class Reader:
    def __init__(self, world, has_store):
        self.world, self.has_store = world, has_store
        self.cursor, self.applied = Cursor(), []
        self.batch = world.chance.randint(1, 12)
        self.history = StoredHistory(world.store, world.log, 0)

    def step(self):
        """Whether it has more to do."""
        world, before = self.world, self.cursor
        try:
            found = self._large_batch() if world.chance.random() < 0.5 else None
            reading, events = found or self._checked_batch()
        except Unavailable:
            return True
        assert all(event.payload == b"{}" for event in events)
        self.applied += [event.id for event in sorted(events, key=lambda event: event.position)]
        self.cursor = reading.cursor
        assert self.applied == world.appended[: self.cursor.head.position]
        assert self.cursor.head.position in world.append_ends
        # Without the store, a partition that begins with another log may have been replaced.
        assert not self.cursor.diverged or (not self.has_store and "stray" in world.happened)
        return reading.has_more or self.cursor != before

    def _window(self, records):
        offset_histories = {0: self.cursor.offset_history}
        return open_windows(self.world, offset_histories, records, look_back=not self.has_store)[0]

    def _large_batch(self):
        """As Spark reads one: positions come from offsets, and only count and sum are checked."""
        world, cursors, window = self.world, {0: self.cursor}, self._window(2 * self.batch)
        last = {0: record_headers_of(world.read(window.offsets[-5:]))}
        found = expected_reads(
            cursors, {0: window}, last, OWN, lambda _, h: not self.has_store or self.history.has(h)
        )
        if not found:
            return None
        optimistic_batch = OptimisticBatch({}, world.log, cursors, *found, most_bytes=0)
        records = self._garbled(world.read(optimistic_batch.spans[0]))
        events = [
            replace(r.event, position=at + optimistic_batch.shifts[0]) for at, r in records.items()
        ]
        seen = {"count": len(events), "hashes": reduce(xor, map(event_hash, events), 0)}
        world.happened.add(
            "large batch" if seen == optimistic_batch.expected else "large batch refused"
        )
        return (optimistic_batch.reads[0], events) if seen == optimistic_batch.expected else None

    def _checked_batch(self):
        world, cursor = self.world, self.cursor
        owed, window = world.progress_store.load().verified[0], self._window(self.batch)
        records = world.read(window.offsets)
        while not window.reaches_end and sequence_check.is_inside_append(
            cursor, record_headers_of(records)
        ):
            if not (longer := lengthened(world, {0: window}, self.batch).get(0)):
                break
            world.happened.add("lengthened window")
            records |= world.read(range(window.offsets.stop, longer.offsets.stop))
            window = longer
        if self.has_store:
            fill = sequence_check.Backfill(self.history, 1, owed, self.batch, OWN)
            reading = sequence_check.with_store(
                cursor, window, record_headers_of(self._garbled(records)), fill
            )
        else:
            reading = sequence_check.without_store(cursor, window, record_headers_of(records), OWN)
        events = [records[offset].event for offset in reading.offsets]
        for span in reading.backfill:
            events += world.store.read(world.log, 0, span.start - 1, span[-1])
        return reading, events

    def _garbled(self, records):
        for offset, record in records.items():
            if self.world.faults and self.world.chance.random() < 0.03:
                records[offset] = changed(record, event=replace(record.event, payload=b"altered"))
        return records
