"""A partition's records that are in the retry topic: one queue per key, in original order."""

from collections import deque
from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from gapless.client.consumer.committed_offset import MAX_RETRYING
from gapless.client.consumer.dead_letters import ERASED, FailedRecord
from gapless.kafka.record_format import read_header

_MAX_BYTES = 32_000_000


class RetryQueue:
    def __init__(self, records: Iterable[FailedRecord] = ()) -> None:
        self.by_key: dict[bytes | int, deque[FailedRecord]] = {}
        self.next_order = 0
        self.is_full = False
        self._count = self._bytes = 0
        for failed in sorted(records, key=lambda failed: failed.failure.order):
            self.add(failed)

    @property
    def offsets(self) -> tuple[int, ...]:
        return tuple(sorted(failed.offset for queue in self.by_key.values() for failed in queue))

    def due(self, now: float) -> FailedRecord | None:
        """The oldest record that is first of its key and whose delay is over."""
        firsts = (queue[0] for queue in self.by_key.values() if queue[0].failure.due <= now)
        return min(firsts, key=lambda failed: failed.failure.order, default=None)

    def add(self, failed: FailedRecord) -> None:
        self.by_key.setdefault(_key(failed), deque()).append(failed)
        self.next_order = failed.failure.order + 1
        self._account(failed, 1)

    def renew(self, failed: FailedRecord) -> None:
        """Replace its key's first record with this later copy."""
        queue = self.by_key[_key(failed)]
        self._account(queue[0], -1)
        self._account(failed, 1)
        queue[0] = failed

    def erase(self, message: Any) -> None:
        """Replace the waiting record of an event, if there is one, with its erased form."""
        position, queue = read_header(message).position, self.by_key.get(message.key(), deque())
        for index, old in enumerate(list(queue)):
            if read_header(old.original).position == position:
                queue[index] = new = FailedRecord(
                    old.offset, replace(old.failure, error=ERASED), message
                )
                self._account(old, -1)
                self._account(new, 1)

    def finish(self, failed: FailedRecord) -> None:
        queue = self.by_key[_key(failed)]
        self._account(queue.popleft(), -1)
        if not queue:
            del self.by_key[_key(failed)]

    def _account(self, failed: FailedRecord, sign: int) -> None:
        self._count += sign
        self._bytes += sign * len(failed.original.value() or b"")
        self.is_full = self._count >= MAX_RETRYING or self._bytes >= _MAX_BYTES


def _key(failed: FailedRecord) -> bytes | int:
    """Records without a key have no order among them, so each has a queue of its own."""
    key: bytes | None = failed.original.key()
    return failed.failure.order if key is None else key
