"""How far a reader is behind a foreign topic, for `status`. It reads a few records at most."""

import time
from collections.abc import Mapping
from dataclasses import dataclass

from gapless.kafka.foreign_follower import losses
from gapless.kafka.foreign_offsets import ForeignOffset, Loss
from gapless.kafka.foreign_topic import ForeignTopic, micros

_TIMEOUT = 3.0


@dataclass(frozen=True)
class TopicLag:
    offsets: int
    seconds: float
    """The age of the oldest unread record, by its timestamp."""
    losses: list[Loss]


def topic_lag(
    kafka: Mapping[str, str], name: str, current: Mapping[int, ForeignOffset]
) -> TopicLag:
    with ForeignTopic(kafka, name, _TIMEOUT) as topic:
        layout = topic.layout()
        current = {p: saved for p, saved in current.items() if p in layout.offsets}
        has_started = any(saved.offset > saved.origin for saved in current.values())
        lost = losses(topic, layout, current) if has_started else {}
        reached = {p: at for p, at in current.items() if at.offset_history.topic_id == layout.id}
        unread = {
            p: range(max(reached[p].offset if p in reached else 0, span.start), span.stop)
            for p, span in layout.offsets.items()
        }
        times = [micros(each) / 1e6 for each in topic.read({p: s[:1] for p, s in unread.items()})]
    now = time.time()
    return TopicLag(sum(map(len, unread.values())), now - min([now, *times]), list(lost.values()))
