"""A Kafka that goes wrong between any two calls, under the real store, relay and decisions."""

import itertools
from contextlib import suppress
from dataclasses import dataclass

from gapless.core.events import Append, Head, NewEvent, StoredEvent, event_hash
from gapless.core.settings import LogSettings
from gapless.errors import Superseded, Unavailable
from gapless.kafka.record_format import RecordHeader
from gapless.kafka.truncation import TopicLayout
from gapless.store.relay.progress import ProgressStore
from gapless.store.relay.relay import Relay
from gapless.store.sequencing import Sequencer

FAULTS = (
    "lose",
    "repeat",
    "reorder",
    "cut",
    "recreate",
    "expire",
    "crash",
    "zombie",
    "rival",
    "stray",
)
OWN, OTHER = "a" * 16, "b" * 16


@dataclass(frozen=True)
class Record:
    event: StoredEvent
    record_hash: int
    time: int
    leader: int
    identity: str | None = OWN
    """None for a record that no relay wrote."""


class World:
    """One partition, since partitions share nothing. It is also the relay's and readers' topic."""

    identity = OWN

    def __init__(self, store, log, chance):
        store.create_log(log, LogSettings(partitions=1))
        self.store, self.log, self.chance = store, log, chance
        self.faults = chance.sample(FAULTS, chance.randint(1, len(FAULTS)))
        self.rate = chance.choice([0.03, 0.1, 0.25])
        self.happened = set()
        self.appended, self.append_ends = [], {0}
        self.records, self.start, self.topic_id = [], 0, "first"
        self.in_flight, self.leader = [], 0
        self._record_hashes = itertools.count(1)
        self.progress_store = ProgressStore(store, log)
        self.relay = Relay(log, store, self.progress_store, self, batch=chance.randint(2, 12))
        self.rival = Relay(log, store, self.progress_store, self, batch=chance.randint(2, 12))
        self._is_nested = False

    def append(self):
        ids = [f"{self.log}-{len(self.appended) + n}" for n in range(self.chance.randint(1, 5))]
        events = [NewEvent(id, "Noted", b"{}") for id in ids]
        self.store.append(self.log, [Append(f"s{self.chance.randrange(3)}", events)])
        self.appended += ids
        self.append_ends.add(len(self.appended))

    def run_relay(self):
        with suppress(Unavailable, Superseded):
            checked = self.relay.check([0])
            sent = self.relay.send()
            if self.faults and self.chance.random() < 0.3:
                self.append()
                sent += self.relay.send()
            return checked, sent

    def extent(self):
        self._go_wrong()
        return TopicLayout(self.log, self.topic_id, {0: range(self.start, len(self.records))})

    def record_hashes(self, offsets):
        self._go_wrong()
        return {p: self.records[o].record_hash if self._has(o) else 0 for p, o in offsets.items()}

    def read(self, offsets):
        found = {}
        for offset in offsets:
            self._go_wrong(rarely=True)
            if self._has(offset):
                found[offset] = self.records[offset]
        return found

    def record_headers(self, spans):
        return {p: record_headers_of(self.read(span)) for p, span in spans.items()}

    def edges(self, windows):
        for partition, (offsets, times) in windows.items():
            pair = []
            for offset in (offsets[0], offsets[-1]):
                self._go_wrong()
                pair += [self.records[offset]] if self._has(offset) else []
            if tuple(each.time for each in pair) == times and pair[0].leader == pair[1].leader:
                self.happened.add("edges")
                ends = zip((offsets[0], offsets[-1]), pair, strict=True)
                return {partition: [record_headers_of({at: each})[0] for at, each in ends]}
        return {}

    def publish(self, events, log, epoch, erasures):
        events, now = list(events), next(self._record_hashes)
        if self._strikes("zombie"):
            self.in_flight.append(list(events))
        if is_shuffled := self._strikes("reorder"):
            self.chance.shuffle(events)
        for event in events:
            self._go_wrong(rarely=True)
            self.leader += is_shuffled
            if not self._strikes("lose"):
                self._write([event] * (1 + self._strikes("repeat")), now)
        return now

    def _write(self, events, now=0):
        self.records += [
            Record(event, next(self._record_hashes), now, self.leader) for event in events
        ]

    def _write_strays(self):
        """Another log's first events, or records that no relay wrote."""
        sequencer = Sequencer("other", {0: Head()}, {}, {}, now=0)
        sequencer.take(Append("s", [NewEvent(f"stray-{n}", "Noted", b"{}") for n in range(3)]), 0)
        identity = self.chance.choice([OTHER, None])
        self.records += [
            Record(event, next(self._record_hashes), 0, self.leader, identity)
            for event in sequencer.added
        ]

    def _has(self, offset):
        return self.start <= offset < len(self.records)

    def _strikes(self, fault, scale=1.0):
        strikes = fault in self.faults and self.chance.random() < self.rate * scale
        if strikes:
            self.happened.add(fault)
            self.leader += fault in ("lose", "cut", "recreate")  # no leader loses its own records
        return strikes

    def _go_wrong(self, rarely=False):
        scale = 0.1 if rarely else 0.5
        if self._strikes("cut", scale):
            del self.records[max(self.start, len(self.records) - self.chance.randint(1, 15)) :]
        if self._strikes("recreate", scale / 4):
            self.records, self.start, self.topic_id = [], 0, f"id-{next(self._record_hashes)}"
        if self._strikes("expire", scale / 2):
            self.start = self.chance.randint(self.start, len(self.records))
        if self._strikes("stray", scale / 2):
            self._write_strays()
        if self.in_flight and self._strikes("zombie", scale):
            self._write(self.in_flight.pop(self.chance.randrange(len(self.in_flight))))
        if not self._is_nested and self._strikes("rival", scale):
            self._is_nested = True
            with suppress(Unavailable, Superseded):
                self.rival.check([0])
                self.rival.send()
            self._is_nested = False
        if self._strikes("crash", scale):
            raise Unavailable("The process dies here, and starts again from what it committed.")


def record_headers_of(records):
    return [
        RecordHeader(
            at, 1, (e := r.event).position, e.checksum, e.ends_append, r.identity, event_hash(e)
        )
        if r.identity
        else RecordHeader(at)
        for at, r in records.items()
    ]
