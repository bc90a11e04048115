"""Plans the reads of a foreign topic, and checks that what was read continues each place."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from gapless.errors import Unavailable
from gapless.kafka import foreign_offsets as placing
from gapless.kafka.foreign_offsets import ForeignOffset, Loss, ReadCounts, TopicLayout
from gapless.kafka.foreign_topic import ForeignTopic, record_hash
from gapless.kafka.offset_history import Checkpoint

_TAIL = 4
"""How many offsets are searched for a span's last record. Commit markers are no records."""


@dataclass(frozen=True)
class ReadPlan:
    layout: TopicLayout
    at: float
    places: dict[int, ForeignOffset]
    spans: dict[int, range]
    """The offsets to read. A partition that has met a loss has none."""
    checkpoints: dict[int, Checkpoint]


class Follower:
    """With `needs_deletes`, a tombstone that may have expired unread is a loss too."""

    def __init__(
        self, topic: ForeignTopic, max_age: float | None = None, *, needs_deletes: bool = False
    ) -> None:
        self.topic, self._max_age, self._needs_deletes = topic, max_age, needs_deletes

    def plan(self, known: Mapping[int, ForeignOffset | None], records: int) -> ReadPlan:
        """Up to so many offsets in all, after each of these places."""
        at, layout = time.time(), self.topic.layout()
        places = self._begun(known, layout, at)
        share = max(1, records // max(1, len(places)))
        spans = {
            p: range(place.offset, min(place.offset + share, layout.offsets[p].stop))
            for p, place in places.items()
        }
        # The new bookmarks come first. Any cut then topples them, or the old ones checked next.
        checkpoints = self._last_records({p: span[-_TAIL:] for p, span in spans.items()})
        for partition, loss in losses(self.topic, layout, places).items():
            del spans[partition]
            place = places[partition]
            if place.accepts_loss and place.loss and place.loss.kind == loss.kind:
                places[partition] = placing.past(place, loss, layout, at)
            else:
                places[partition] = replace(place, loss=loss, accepts_loss=False)
        return ReadPlan(layout, at, places, spans, checkpoints)

    def after(
        self, plan: ReadPlan, tallies: Mapping[int, ReadCounts], last_offsets: Mapping[int, int]
    ) -> dict[int, ForeignOffset]:
        """Where each partition stands once the read is applied. One with a loss applies none."""
        unmarked = {
            p: range(n, n + 1) for p, n in last_offsets.items() if p not in plan.checkpoints
        }
        checkpoints = plan.checkpoints | self._last_records(unmarked)
        self.confirm(plan.layout, plan.spans)
        places, layout, now = dict(plan.places), plan.layout, time.time()
        for p, span in plan.spans.items():
            place, tally = places[p], tallies.get(p, ReadCounts())
            loss = placing.find_lost_deletes(place, p, layout, span, tally, now)
            if loss and self._needs_deletes:
                if not place.accepts_loss:
                    places[p] = replace(place, loss=loss)
                    continue
                place = placing.past(place, loss, layout, now)
            places[p] = placing.advanced(place, p, layout, span, tally, checkpoints.get(p), plan.at)
        return places

    def confirm(self, layout: TopicLayout, spans: Mapping[int, range]) -> None:
        """Readers pass over offsets that vanish under them, so they must all be there still."""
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
        """A new reader takes what the topic still has; a new partition is owed from offset 0."""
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
                place = placing.begin(layout, start, now, self._max_age)
            places[p] = place
        return places

    def _last_records(self, spans: Mapping[int, range]) -> dict[int, Checkpoint]:
        return {
            record.partition(): Checkpoint(
                record.offset(), record_hash(record), record.offset() + 1
            )
            for record in self.topic.read(spans)
        }


def losses(
    topic: ForeignTopic, layout: TopicLayout, places: Mapping[int, ForeignOffset]
) -> dict[int, Loss]:
    newest = {
        p: place.offset_history.last.offset
        for p, place in places.items()
        if place.offset_history.last.offset in layout.offsets.get(p, ())
    }
    record_hashes = topic.record_hashes(newest)

    def record_hash_at(partition: int, offset: int) -> int:
        is_known = newest.get(partition) == offset
        return (record_hashes if is_known else topic.record_hashes({partition: offset}))[partition]

    found = {
        p: placing.find_loss(at, p, layout, partial(record_hash_at, p)) for p, at in places.items()
    }
    return {partition: loss for partition, loss in found.items() if loss}
