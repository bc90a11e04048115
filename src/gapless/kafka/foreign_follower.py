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
        current = self._started(known, layout, at)
        share = max(1, records // max(1, len(current)))
        spans = {
            p: range(saved.offset, min(saved.offset + share, layout.offsets[p].stop))
            for p, saved in current.items()
        }
        # The new checkpoints come first. Any truncation then shows in them, or in the old ones.
        checkpoints = self._last_records({p: span[-_TAIL:] for p, span in spans.items()})
        for partition, loss in losses(self.topic, layout, current).items():
            del spans[partition]
            saved = current[partition]
            if saved.accepts_loss and saved.loss and saved.loss.kind == loss.kind:
                current[partition] = rules.after_loss(saved, loss, layout, at)
            else:
                current[partition] = replace(saved, loss=loss, accepts_loss=False)
        return ReadPlan(layout, at, current, spans, checkpoints)

    def after(
        self, plan: ReadPlan, read_counts: Mapping[int, ReadCounts], last_offsets: Mapping[int, int]
    ) -> dict[int, ForeignOffset]:
        """Each partition's offset once the read is applied. One with a loss applies nothing."""
        missing = {p: range(n, n + 1) for p, n in last_offsets.items() if p not in plan.checkpoints}
        checkpoints = plan.checkpoints | self._last_records(missing)
        self.confirm(plan.layout, plan.spans)
        current, layout, now = dict(plan.places), plan.layout, time.time()
        for p, span in plan.spans.items():
            saved, counts = current[p], read_counts.get(p, ReadCounts())
            loss = rules.find_lost_deletes(saved, p, layout, span, counts, now)
            if loss and self._needs_deletes:
                if not saved.accepts_loss:
                    current[p] = replace(saved, loss=loss)
                    continue
                saved = rules.after_loss(saved, loss, layout, now)
            current[p] = rules.advanced(saved, p, layout, span, counts, checkpoints.get(p), plan.at)
        return current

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

    def _started(
        self, known: Mapping[int, ForeignOffset | None], layout: TopicLayout, now: float
    ) -> dict[int, ForeignOffset]:
        """A new reader starts at the earliest offset, but a partition added since starts at 0."""
        earlier = [saved for saved in known.values() if saved]
        on_topic = [saved for saved in earlier if layout.may_be(saved.offset_history.topic_id)]
        if not any(saved.offset > saved.origin or saved.has_lost for saved in earlier):
            earlier = on_topic
        had = min((saved.partitions for saved in on_topic), default=len(layout.offsets))
        current = {}
        for p in sorted(known.keys() & layout.offsets.keys()):
            if (saved := known[p]) is None or saved not in earlier:
                start = 0 if p >= had else layout.offsets[p].start
                saved = rules.begin(layout, start, now, self._max_age)
            current[p] = saved
        return current

    def _last_records(self, spans: Mapping[int, range]) -> dict[int, Checkpoint]:
        return {
            r.partition(): Checkpoint(r.offset(), record_hash(r), r.offset() + 1)
            for r in self.topic.read(spans)
        }


def losses(
    topic: ForeignTopic, layout: TopicLayout, current: Mapping[int, ForeignOffset]
) -> dict[int, Loss]:
    hashes = RecordHashes(topic, layout, {p: at.offset_history for p, at in current.items()})
    found = {p: rules.find_loss(at, p, layout, hashes) for p, at in current.items()}
    return {partition: loss for partition, loss in found.items() if loss}
