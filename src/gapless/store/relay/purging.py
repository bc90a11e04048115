"""Replaces a partition's records after an erasure. It does no I/O.

Kafka deletes only from the start of a partition. So the relay publishes the partition again from
position 1, and once it has read that copy back, deletes everything before it. A record that was
read from the store before the erasure, as a frozen relay may send one late, starts this over.
"""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from gapless.kafka.record_format import RecordHeader


class Purge(Struct, frozen=True):
    erasure: int = 0
    until: int = 0
    """The position that the copy must reach before anything is deleted."""
    offset: int | None = None
    """Where the copy begins."""
    is_done: bool = True

    def must_begin(self, erasure: int, read: Sequence[RecordHeader]) -> bool:
        return erasure > self.erasure or any(header.erasure < erasure for header in read)

    def following(self, verified: int, known: Sequence[RecordHeader]) -> "Purge":
        """The purge after these records, which come after the position `verified`."""
        if self.is_done or verified:
            return self
        return replace(self, offset=next((h.offset for h in known if h.position == 1), None))

    def is_due(self, verified: int) -> bool:
        return not self.is_done and self.offset is not None and verified >= self.until
