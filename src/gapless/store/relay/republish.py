"""Has the relay publish a log again."""

from collections.abc import Mapping

from msgspec.structs import replace

from gapless.kafka.offset_history import Trail
from gapless.store import Store
from gapless.store.relay.progress import Ledger


def republish(store: Store, log: str, first: Mapping[int, int]) -> None:
    """Have the relay publish each of these partitions again, from a position on."""
    Ledger(store, log).reset(lambda p, trail: _forget(trail, first[p]) if p in first else trail)


def _forget(trail: Trail, first: int) -> Trail:
    lowered = (replace(mark, position=min(mark.position, first - 1)) for mark in trail.bookmarks)
    return Trail(trail.topic_id, tuple(lowered))
