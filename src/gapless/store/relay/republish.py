"""Makes the relay publish a log again, by rewinding its progress."""

from collections.abc import Mapping

from gapless.kafka.truncation import OffsetHistory
from gapless.store import Store
from gapless.store.relay.progress import ProgressStore


def republish(store: Store, log: str, first: Mapping[int, int]) -> None:
    """Have the relay publish each of these partitions again, from a position on."""

    def rewound(partition: int, history: OffsetHistory) -> OffsetHistory:
        return history.lowered(first[partition] - 1) if partition in first else history

    ProgressStore(store, log).reset(rewound)
