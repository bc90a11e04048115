"""Plans the reads of a foreign topic, and checks that what was read follows on from each offset."""

import time
from collections.abc import Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from gapless.errors import Unavailable
from gapless.kafka import foreign_offsets as rules
from gapless.kafka.foreign_offsets import ForeignOffset, Loss, ReadCounts
from gapless.kafka.foreign_topic import ForeignTopic, record_hash
from gapless.kafka.truncation import Checkpoint, RecordHashes, TopicLayout

_TAIL = 4
"""How many offsets are searched for a span's last record. Commit markers are not records."""


@dataclass(frozen=True)
class ReadPlan:
    layout: TopicLayout
    at: float
    places: dict[int, ForeignOffset]
    spans: dict[int, range]
    """The offsets to read. A partition that has met a loss has none."""
    checkpoints: dict[int, Checkpoint]


class Follower:
    """Follows a topic. With `needs_deletes`, a tombstone that may have expired unread is a loss."""

    def __init__(
        self, topic: ForeignTopic, max_age: float | None = None, *, needs_deletes: bool = False
    ) -> None:
        self.topic, self._max_age, self._needs_deletes = topic, max_age, needs_deletes

    def plan(self, known: Mapping[int, ForeignOffset | None], records: int) -> ReadPlan:
        """Plan to read at most `records` offsets in all, from the `known` offsets on."""
        at, layout = time.time(), self.topic.layout()
        places = self._begun(known, layout, at)
        share = max(1, records // max(1, len(places)))
        spans = {
            p: range(place.offset, min(place.offset + share, layout.offsets[p].stop))
            for p, place in places.items()
        }
        # The new checkpoints come first. Any truncation then shows in them, or in the old ones.
        checkpoints = self._last_records({p: span[-_TAIL:] for p, span in spans.items()})
        for partition, loss in losses(self.topic, layout, places).items():
            del spans[partition]
            place = places[partition]
            if place.accepts_loss and place.loss and place.loss.kind == loss.kind:
                places[partition] = rules.past(place, loss, layout, at)
            else:
                places[partition] = replace(place, loss=loss, accepts_loss=False)
        return ReadPlan(layout, at, places, spans, checkpoints)

    def after(
        self, plan: ReadPlan, tallies: Mapping[int, ReadCounts], last_offsets: Mapping[int, int]
    ) -> dict[int, ForeignOffset]:
        """Each partition's offset once the read is applied. One with a loss applies nothing."""
        missing = {p: range(n, n + 1) for p, n in last_offsets.items() if p not in plan.checkpoints}
        checkpoints = plan.checkpoints | self._last_records(missing)
        self.confirm(plan.layout, plan.spans)
        places, layout, now = dict(plan.places), plan.layout, time.time()
        for p, span in plan.spans.items():
            place, tally = places[p], tallies.get(p, ReadCounts())
            loss = rules.find_lost_deletes(place, p, layout, span, tally, now)
            if loss and self._needs_deletes:
                if not place.accepts_loss:
                    places[p] = replace(place, loss=loss)
                    continue
                place = rules.past(place, loss, layout, now)
            places[p] = rules.advanced(place, p, layout, span, tally, checkpoints.get(p), plan.at)
        return places

    def confirm(self, layout: TopicLayout, spans: Mapping[int, range]) -> None:
        """Check that the spans still exist, since readers skip offsets that vanish under them."""
        if not any(spans.values()):
            return
        now = self.topic.layout()
        if now.id != layout.id or any(
            span and (span[0] not in now.offsets[p] or span[-1] not in now.offsets[p])
            for p, span in spans.items()
        ):
            raise Unavailable(f"The topic {layout.name} lost records while they were being read.")

    def _begun(
        self, known: Mapping[int, ForeignOffset | None], layout: TopicLayout, now: float
    ) -> dict[int, ForeignOffset]:
        """A new reader starts at the earliest offset, but a partition added since starts at 0."""
        earlier = [place for place in known.values() if place]
        if not any(place.offset > place.origin or place.has_lost for place in earlier):
            earlier = [place for place in earlier if place.offset_history.topic_id == layout.id]
        had = min(
            (place.partitions for place in earlier if place.offset_history.topic_id == layout.id),
            default=len(layout.offsets),
        )
        places = {}
        for p in sorted(known.keys() & layout.offsets.keys()):
            if (place := known[p]) is None or place not in earlier:
                start = 0 if p >= had else layout.offsets[p].start
                place = rules.begin(layout, start, now, self._max_age)
            places[p] = place
        return places

    def _last_records(self, spans: Mapping[int, range]) -> dict[int, Checkpoint]:
        return {
            r.partition(): Checkpoint(r.offset(), record_hash(r), r.offset() + 1)
            for r in self.topic.read(spans)
        }


def losses(
    topic: ForeignTopic, layout: TopicLayout, places: Mapping[int, ForeignOffset]
) -> dict[int, Loss]:
    hashes = RecordHashes(topic, layout, {p: at.offset_history for p, at in places.items()})
    found = {p: rules.find_loss(at, p, layout, hashes) for p, at in places.items()}
    return {partition: loss for partition, loss in found.items() if loss}
