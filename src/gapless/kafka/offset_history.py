"""Chooses the offsets that a reader of a log reads next, going back after a truncation."""

from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from gapless.kafka.truncation import (
    Checkpoint,
    OffsetHistory,
    OffsetSource,
    RecordHashes,
    check,
)


class OffsetWindow(Struct, frozen=True):
    """The offsets to read next in one partition."""

    offset_history: OffsetHistory
    """The reader's checkpoints that survive."""
    offsets: range
    record_hash: int
    """The last record's hash, taken before the read so that any later truncation will show."""
    reaches_end: bool
    skips_expired: bool = False
    """Whether records expired before the reader came to them."""
    is_first: bool = False
    """Whether it begins with the oldest record that the partition holds."""

    def read_to(self, position: int, resume: int | None = None) -> OffsetHistory:
        """The offset history of a reader that has read this window."""
        if not self.offsets:
            return self.offset_history
        end = self.offsets.stop
        return self.offset_history.extended(
            Checkpoint(end - 1, self.record_hash, end if resume is None else resume, position)
        )


def open_windows(
    source: OffsetSource,
    histories: Mapping[int, OffsetHistory],
    records: int,
    *,
    look_back: bool = True,
    aligned: bool = False,
) -> dict[int, OffsetWindow]:
    """Each partition's next window, with at most `records` that the reader has not seen.

    A reader that can fetch from the store whatever it skips need not `look_back`. Windows that
    are `aligned` end at a multiple of `records`, where readers from different starts meet.
    """
    layout, pending, windows = source.extent(), dict(histories), dict[int, OffsetWindow]()
    while pending:
        spans = {p: _span(h.last, layout.kept(p), records, aligned) for p, h in pending.items()}
        # The new hashes come first. Any truncation then shows in them, or in the old ones.
        new = source.record_hashes({p: span[-1] for p, span in spans.items() if span})
        old = RecordHashes(source, layout, pending)
        for p, span in spans.items():
            history, kept = pending.pop(p), layout.kept(p)
            checked = replace(history, checkpoints=history.checkpoints[0 if look_back else -1 :])
            found = check(layout, p, checked, old)
            if found.history == checked:
                edges = span.stop >= kept.stop, found.kind == "expired", span.start == kept.start
                windows[p] = OffsetWindow(history, span, new.get(p, 0), *edges)
            elif look_back or found.kind == "recreated":
                pending[p] = found.history
            else:
                onward = Checkpoint(resume=min(history.last.resume, kept.stop))
                pending[p] = OffsetHistory(layout.id, (onward,))
    return windows


def lengthened(
    source: OffsetSource, windows: Mapping[int, OffsetWindow], records: int
) -> dict[int, OffsetWindow]:
    """These windows with at most `records` more. One that was truncated meanwhile is left out."""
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
