"""One partition while this member owns it: what is fetched, what is finished, and what waits."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from gapless.client.consumer.committed_offset import CommittedOffset, Resumption
from gapless.client.consumer.retry_queue import RetryQueue
from gapless.client.consumer.sequence_check import SequenceCheck
from gapless.client.topics import record_hash
from gapless.core.backoff import Backoff
from gapless.core.events import Head, StoredEvent
from gapless.kafka.truncation import Checkpoint

_log = logging.getLogger(__name__)
_REOPEN = Backoff(first=0.25, longest=30)


class PartitionState:
    """Only the handler's thread changes it. Others read `place`, and call `interrupt`."""

    def __init__(self, topic: str, partition: int) -> None:
        self.topic, self.partition = topic, partition
        self.place: CommittedOffset | None = None
        """What may be committed: every record before it is finished or safely waiting."""
        self.revision = 0
        """Of the cursor's row, where a database keeps the place."""
        self.lock = threading.RLock()
        """Held while records are handled."""
        self.is_interrupted = self.is_revoked = self.is_open = self.reached_end = False
        self.queue: deque[Any] = deque()
        self.sequence: SequenceCheck | None = None
        self.waiting = RetryQueue()
        self.last: Any = None
        """The newest finished record, until `settle` has put it into `place`."""
        self.failures = self.outages = 0
        """Of the first record in the queue."""
        self.not_before = 0.0
        self.trouble: str | None = None
        self.is_held = False
        """Whether the trouble needs a person or the relay, and not just another attempt."""
        self.has_strays = False
        self.end = 0
        """The partition's end, when it was last asked for."""
        self._closings = 0

    def __str__(self) -> str:
        return f"{self.topic} partition {self.partition}"

    @property
    def is_drained(self) -> bool:
        return self.is_open and self.reached_end and not self.queue and not self.waiting.lines

    def has_work(self, now: float) -> bool:
        if not self.is_open or now < self.not_before:
            return False
        return bool((self.queue and not self.waiting.is_full) or self.waiting.due(time.time()))

    def open(
        self, resumption: Resumption, owner: Callable[[], str] | None, waiting: RetryQueue
    ) -> None:
        """On a log, `owner` gives its identity."""
        self.place = place = resumption.place
        self.sequence = owner and SequenceCheck(
            *(place.head, place.epoch, resumption.may_skip),
            *(place.identity or "", owner, resumption.is_first),
        )
        self.waiting, self.is_open, self.reached_end = waiting, True, False
        self.is_held = False
        if resumption.warning:
            _log.warning(
                "%s: %s Reading from offset %d.", self, resumption.warning, resumption.offset
            )

    def close(self) -> None:
        """Forget what was fetched. After a while it is opened again, at a place checked anew."""
        self.is_open, self.last = False, None
        self.queue.clear()
        self._closings += 1
        self.not_before = time.monotonic() + _REOPEN.delay(self._closings)

    def report(self, trouble: str, *, is_held: bool = False) -> None:
        if trouble != self.trouble:
            _log.warning("%s: %s", self, trouble)
        self.trouble, self.is_held = trouble, is_held

    def recover(self) -> None:
        self.trouble, self.is_held = None, False
        self.failures = self.outages = self._closings = 0

    def interrupt(self, timeout: float = -1) -> bool:
        """Wait for the record in hand. The next is taken only after a fresh look at the gates."""
        self.is_interrupted = True
        if is_quiet := self.lock.acquire(timeout=timeout):
            self.lock.release()
        return is_quiet

    def place_after(self, message: Any, event: StoredEvent | None = None) -> CommittedOffset:
        """The place once this record, if any, is finished too."""
        assert self.place
        head, epoch, offset_history = self.place.head, self.place.epoch, self.place.offset_history
        identity = self.place.identity
        if self.sequence:
            head = Head(event.position, event.checksum) if event else self.sequence.head
            epoch, identity = self.sequence.epoch, self.sequence.identity or identity
        if message is not None:
            offset = message.offset()
            offset_history = offset_history.extended(
                Checkpoint(offset, record_hash(message), offset + 1, head.position)
            )
        return CommittedOffset(offset_history, head, epoch, self.waiting.offsets, identity=identity)

    def settle(self) -> None:
        self.place, self.last = self.place_after(self.last), None

    def reach_end(self, offset: int) -> None:
        """On a foreign topic, commit markers and aborted records may lie before the end."""
        self.reached_end = True
        self.settle()
        assert self.place
        if not self.sequence and offset > self.place.offset:
            offset_history = self.place.offset_history
            self.place = replace(
                self.place,
                offset_history=offset_history.extended(replace(offset_history.last, resume=offset)),
            )
