"""Decides whether a partition still holds what a reader has read, and what it has yet to read.

An offset alone cannot tell: after a truncation it names another record. So a checkpoint also has
the hash of the record at its offset. A truncation removes a suffix, so while that record survives,
everything before it is as it was read. Only retention and compaction remove a record and leave
those before it unchanged. The relay, projections, consumers and `SqlSink` all decide by `check`.
"""

from collections.abc import Mapping
from typing import Literal, Protocol

from msgspec import Struct
from msgspec.structs import replace

NO_ID = "A" * 22
"""A topic's id on brokers older than Kafka 2.8. It gets a real one when they are upgraded."""


class TopicLayout(Struct, frozen=True):
    """A topic's id and each partition's offsets, at one moment."""

    name: str
    id: str
    offsets: dict[int, range]
    is_compacted: bool = False
    """Stays False unless the topic's config was read, which needs the ACL DescribeConfigs."""
    tombstone_seconds: float = 86_400.0

    def may_be(self, topic_id: str) -> bool:
        """Whether it can be the topic that had this id. Without one, only its records can tell."""
        return topic_id in (self.id, NO_ID)

    def kept(self, partition: int) -> range:
        return self.offsets.get(partition, range(0))


class Checkpoint(Struct, frozen=True, array_like=True):
    offset: int = -1
    record_hash: int = 0
    resume: int = 0
    """Where reading resumes: after `offset`, or earlier if an append was left unfinished."""
    position: int = 0
    """The log position that the reader had reached."""


class OffsetHistory(Struct, frozen=True, array_like=True):
    """A reader's checkpoints in one partition, oldest first."""

    topic_id: str = ""
    checkpoints: tuple[Checkpoint, ...] = ()

    @property
    def last(self) -> Checkpoint:
        return self.checkpoints[-1] if self.checkpoints else Checkpoint()

    def lowered(self, position: int) -> "OffsetHistory":
        """The history of a reader that needs all events after this position again."""
        each = (replace(c, position=min(c.position, position)) for c in self.checkpoints)
        return OffsetHistory(self.topic_id, tuple(each))

    def extended(self, newest: Checkpoint) -> "OffsetHistory":
        """Older checkpoints thin out with distance, so a truncation costs about its own size."""
        kept = [newest]
        older = [checkpoint for checkpoint in self.checkpoints if checkpoint.offset < newest.offset]
        while older:
            checkpoint, after = older.pop(), kept[-1].offset
            if not older or after - older[-1].offset > newest.offset - after:
                kept.append(checkpoint)
        return OffsetHistory(self.topic_id, tuple(reversed(kept)))


class Continuity(Struct, frozen=True):
    kind: Literal["intact", "recreated", "expired", "truncated"]
    history: OffsetHistory
    """The reader's history, up to the newest checkpoint that survives."""


def check(
    layout: TopicLayout,
    partition: int,
    history: OffsetHistory,
    hashes: Mapping[tuple[int, int], int],
    offset: int | None = None,
    *,
    was_truncated: bool = False,
) -> Continuity:
    """`hashes` has the hash of the record now at each partition and offset, or 0 if none is there.

    `offset` is the next to read, if that is not the last checkpoint's. Retention or compaction
    explains a missing record, unless an earlier check found that the partition `was_truncated`.
    """
    if not layout.may_be(history.topic_id):
        return Continuity("recreated", OffsetHistory(layout.id))
    kept, survivors = layout.kept(partition), list(history.checkpoints)
    offset = history.last.resume if offset is None else offset
    is_truncated = offset > kept.stop or (was_truncated and history.last.offset not in kept)
    while survivors and (last := survivors[-1]).offset >= kept.start:
        if last.offset in kept:
            may_be_compacted = layout.is_compacted and not (is_truncated or was_truncated)
            found = hashes[partition, last.offset]
            if found == last.record_hash if found else may_be_compacted:
                break
        survivors.pop()
        is_truncated = True
    history = OffsetHistory(layout.id, tuple(survivors))
    if offset < kept.start:
        return Continuity("expired", history)
    return Continuity("truncated" if is_truncated else "intact", history)


class OffsetSource(Protocol):
    def extent(self) -> TopicLayout: ...

    def record_hashes(self, offsets: Mapping[int, int]) -> dict[int, int]: ...


class RecordHashes(dict[tuple[int, int], int]):
    """The hashes for `check`: one read fetches the last checkpoints', and others come on demand."""

    def __init__(
        self, source: OffsetSource, layout: TopicLayout, histories: Mapping[int, OffsetHistory]
    ) -> None:
        self._source = source
        offsets = {
            p: history.last.offset
            for p, history in histories.items()
            if layout.may_be(history.topic_id) and history.last.offset in layout.kept(p)
        }
        self.update({(p, offsets[p]): found for p, found in source.record_hashes(offsets).items()})

    def __missing__(self, key: tuple[int, int]) -> int:
        return self._source.record_hashes(dict([key]))[key[0]]
