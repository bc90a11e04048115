"""Spares a bulk writer from asking for the versions that it gave out itself."""

from collections.abc import Iterable, Mapping

from gapless.core.events import Head, StoredEvent

_STREAMS = 200_000


class RecentVersions:
    """Call it with the heads locked.

    What it knows of a partition holds at one head. Any other head, as after a rollback or another
    writer's append, makes that useless and never wrong.
    """

    def __init__(self) -> None:
        self._known: dict[tuple[int, int], tuple[Head, dict[str, int]]] = {}

    def recall(
        self, log: int, heads: Mapping[int, Head], partitions: Mapping[str, int]
    ) -> dict[str, int]:
        known = {partition: self._at(log, partition, head) for partition, head in heads.items()}
        return {s: version for s, p in partitions.items() if (version := known[p].get(s))}

    def remember(
        self,
        log: int,
        before: Mapping[int, Head],
        after: Mapping[int, Head],
        added: Iterable[StoredEvent],
    ) -> None:
        if sum(len(versions) for _, versions in list(self._known.values())) > _STREAMS:
            self._known.clear()
        known = {partition: self._at(log, partition, head) for partition, head in before.items()}
        self._known |= {(log, p): (after[p], versions) for p, versions in known.items()}
        for event in added:
            known[event.partition][event.stream] = event.version

    def _at(self, log: int, partition: int, head: Head) -> dict[str, int]:
        at, versions = self._known.get((log, partition), (None, {}))
        return versions if at == head else {}
