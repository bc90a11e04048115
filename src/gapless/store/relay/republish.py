"""Has the relay publish a log again."""

from collections.abc import Mapping

from msgspec.structs import replace

from gapless.kafka.offset_history import OffsetHistory
from gapless.store import Store
from gapless.store.relay.progress import ProgressStore


def republish(store: Store, log: str, first: Mapping[int, int]) -> None:
    """Have the relay publish each of these partitions again, from a position on."""
    ProgressStore(store, log).reset(
        lambda p, offset_history: (
            _forget(offset_history, first[p]) if p in first else offset_history
        )
    )


def _forget(offset_history: OffsetHistory, first: int) -> OffsetHistory:
    lowered = (
        replace(mark, position=min(mark.position, first - 1)) for mark in offset_history.checkpoints
    )
    return OffsetHistory(offset_history.topic_id, tuple(lowered))
