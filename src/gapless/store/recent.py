"""A cache of stream versions, so that a bulk writer need not query those that it assigned."""

from collections.abc import Iterable, Mapping
from typing import TypeAlias

from gapless.core.events import Head, StoredEvent

Heads: TypeAlias = Mapping[int, Head]
_STREAMS = 200_000


class RecentVersions:
    """The latest versions of recently written streams. Call it with the heads locked.

    A partition's entries are valid at one head. Any other head, as after a rollback or another
    writer's append, gives a cache miss and never a wrong version.
    """

    def __init__(self) -> None:
        self._known: dict[tuple[int, int], tuple[Head, dict[str, int]]] = {}

    def look_up(self, log: int, heads: Heads, partitions: Mapping[str, int]) -> dict[str, int]:
        known = {partition: self._at(log, partition, head) for partition, head in heads.items()}
        return {s: version for s, p in partitions.items() if (version := known[p].get(s))}

    def remember(self, log: int, before: Heads, after: Heads, added: Iterable[StoredEvent]) -> None:
        if sum(len(versions) for _, versions in list(self._known.values())) > _STREAMS:
            self._known.clear()
        known = {partition: self._at(log, partition, head) for partition, head in before.items()}
        self._known |= {(log, p): (after[p], versions) for p, versions in known.items()}
        for event in added:
            known[event.partition][event.stream] = event.version

    def _at(self, log: int, partition: int, head: Head) -> dict[str, int]:
        at, versions = self._known.get((log, partition), (None, {}))
        return versions if at == head else {}
