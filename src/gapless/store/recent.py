"""A cache of stream versions, so that a bulk writer need not query those that it assigned."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from gapless.core.events import Head

_STREAMS = 200_000


@dataclass
class Versions:
    """The versions of a partition's streams."""

    is_complete: bool
    """Whether every stream is here, since the partition was empty when this began."""
    by_stream: dict[str, int] = field(default_factory=dict)


class RecentVersions:
    """The latest versions of recently written streams. Call it with the heads locked.

    A partition's entries are valid at one head. Any other head, as after a rollback or another
    writer's append, gives a cache miss and never a wrong version.
    """

    def __init__(self) -> None:
        self._known: dict[tuple[int, int], tuple[Head, Versions]] = {}

    def borrow(self, log: int, partition: int, head: Head) -> Versions:
        """Takes the entries out, so that a write which fails halfway leaves none behind."""
        at, versions = self._known.pop((log, partition), (None, None))
        return versions if versions and at == head else Versions(is_complete=not head.position)

    def put_back(self, log: int, heads: Mapping[int, Head], known: Mapping[int, Versions]) -> None:
        self._known |= {(log, p): (heads[p], versions) for p, versions in known.items()}
        if sum(len(each.by_stream) for _, each in list(self._known.values())) > _STREAMS:
            self._known.clear()
