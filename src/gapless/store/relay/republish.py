"""Makes the relay publish a log again, by rewinding its progress."""

from collections.abc import Mapping

from msgspec.structs import replace

from gapless.kafka.truncation import OffsetHistory
from gapless.store import Store
from gapless.store.relay.progress import ProgressStore


def republish(store: Store, log: str, first: Mapping[int, int]) -> None:
    """Have the relay publish each of these partitions again, from a position on."""

    def rewound(partition: int, history: OffsetHistory) -> OffsetHistory:
        if partition not in first:
            return history
        last = first[partition] - 1
        lowered = (replace(each, position=min(each.position, last)) for each in history.checkpoints)
        return OffsetHistory(history.topic_id, tuple(lowered))

    ProgressStore(store, log).reset(rewound)
