"""Keeps a reader's place in a partition whose log can be cut short and grow back.

An offset alone cannot: after a cut it names another record. So a bookmark also has the stamp of
the record at its offset. A cut removes a suffix, so while that record stands, all before it is as
it was read. When it has fallen, the reader goes back to the newest bookmark that stands.
"""

from collections.abc import Mapping
from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace


class Checkpoint(Struct, frozen=True, array_like=True):
    offset: int = -1
    record_hash: int = 0
    resume: int = 0
    """Where reading goes on: after `offset`, or earlier if an append was left unfinished."""
    position: int = 0
    """How far the reader had come."""


class OffsetHistory(Struct, frozen=True, array_like=True):
    topic_id: str = ""
    checkpoints: tuple[Checkpoint, ...] = ()

    @property
    def last(self) -> Checkpoint:
        return self.checkpoints[-1] if self.checkpoints else Checkpoint()

    def extended(self, newest: Checkpoint) -> "OffsetHistory":
        """Older bookmarks thin out with distance: few are kept, and a cut costs about its size."""
        kept = [newest]
        older = [checkpoint for checkpoint in self.checkpoints if checkpoint.offset < newest.offset]
        while older:
            checkpoint, after = older.pop(), kept[-1].offset
            if not older or after - older[-1].offset > newest.offset - after:
                kept.append(checkpoint)
        return OffsetHistory(self.topic_id, tuple(reversed(kept)))


class Window(Struct, frozen=True):
    """The offsets to read next."""

    offset_history: OffsetHistory
    """What still stands of the reader's trail."""
    offsets: range
    record_hash: int
    """Of the last record in `offsets`, taken before the read: a cut after that will show."""
    reaches_end: bool
    skips_expired: bool = False
    """Whether records expired before the reader came to them."""
    is_first: bool = False
    """Whether it begins with the oldest record that the partition holds."""

    def read_to(self, position: int, resume: int | None = None) -> OffsetHistory:
        """The trail of a reader that has read this window."""
        if not self.offsets:
            return self.offset_history
        end = self.offsets.stop
        return self.offset_history.extended(
            Checkpoint(end - 1, self.record_hash, end if resume is None else resume, position)
        )


class Extent(Struct, frozen=True):
    topic_id: str
    offsets: dict[int, range]


class OffsetSource(Protocol):
    def extent(self) -> Extent: ...

    def record_hashes(self, offsets: Mapping[int, int]) -> dict[int, int]:
        """By partition, the stamp of the record at an offset; 0 where there is none."""


def open_windows(
    source: OffsetSource,
    offset_histories: Mapping[int, OffsetHistory],
    records: int,
    *,
    look_back: bool = True,
    aligned: bool = False,
) -> dict[int, Window]:
    """Each partition's next window, with up to so many records that the reader has not seen.

    A reader that can fetch from the store whatever it passes over need not `look_back`. Windows
    that are `aligned` end at a multiple of `records`, where readers from different starts meet.
    """
    extent = source.extent()
    standing = {
        partition: offset_history
        if offset_history.topic_id == extent.topic_id
        else OffsetHistory(extent.topic_id)
        for partition, offset_history in offset_histories.items()
    }
    windows: dict[int, Window] = {}
    while standing:
        kept = {partition: extent.offsets.get(partition, range(0)) for partition in standing}
        spans = {p: _span(t.last, kept[p], records, aligned) for p, t in standing.items()}
        # The new stamp is taken first. Any cut then topples it, or the old one that is read after.
        new = source.record_hashes({p: span[-1] for p, span in spans.items() if span})
        old = source.record_hashes(
            {p: t.last.offset for p, t in standing.items() if t.last.offset in kept[p]}
        )
        for partition, offset_history in list(standing.items()):
            last, span, end = offset_history.last, spans[partition], kept[partition].stop
            has_expired = last.offset < kept[partition].start
            if has_expired or (last.offset < end and old[partition] == last.record_hash != 0):
                record_hash, skips = new.get(partition, 0), last.resume < kept[partition].start
                is_first = span.start == kept[partition].start
                windows[partition] = Window(
                    offset_history, span, record_hash, span.stop >= end, skips, is_first
                )
                del standing[partition]
            else:
                onward = (Checkpoint(resume=min(last.resume, end)),)
                earlier = offset_history.checkpoints[:-1] if look_back else onward
                standing[partition] = OffsetHistory(offset_history.topic_id, earlier)
    return windows


def lengthened(
    source: OffsetSource, windows: Mapping[int, Window], records: int
) -> dict[int, Window]:
    """These windows with up to so many more records, less any that was truncated meanwhile."""
    read = {partition: window.read_to(0) for partition, window in windows.items()}
    return {
        p: replace(
            windows[p],
            offsets=range(windows[p].offsets.start, after.offsets.stop),
            record_hash=after.record_hash,
            reaches_end=after.reaches_end,
        )
        for p, after in open_windows(source, read, records).items()
        if after.offset_history == read[p] and after.offsets and not after.skips_expired
    }


def _span(last: Checkpoint, kept: range, records: int, aligned: bool) -> range:
    start = min(max(last.resume, kept.start), kept.stop)
    unseen = max(start, last.offset + 1)
    stop = unseen + records - (unseen % records if aligned else 0)
    return range(start if unseen < kept.stop else kept.stop, min(kept.stop, stop))
