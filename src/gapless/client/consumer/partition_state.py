"""The state of one assigned partition: its fetched records, its retries and its offset."""

import logging
import threading
import time
from collections import deque
from typing import Any

from msgspec import UNSET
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
Commits = dict["PartitionState", CommittedOffset | None]


class PartitionState:
    """Only the handler's thread changes it. Others read `to_commit`, and call `interrupt`."""

    def __init__(self, topic: str, partition: int) -> None:
        self.topic, self.partition = topic, partition
        self.to_commit: CommittedOffset | None = None
        """The offset to commit: every record before it is finished or in the retry topic."""
        self.revision = 0
        """The revision of the cursor's row, if a database keeps the offset."""
        self.lock = threading.RLock()
        """Held while records are handled."""
        self.is_interrupted = self.is_revoked = self.is_open = self.reached_end = False
        self.queue: deque[Any] = deque()
        self.sequence: SequenceCheck | None = None
        self.retries = RetryQueue()
        self.last: Any = None
        """The newest finished record, until `store_offset` has put it into `to_commit`."""
        self.failures = self.outages = 0
        """How often the first record in the queue has failed."""
        self.singly = 0
        """How many records a batch handler is to get one by one, as their batch has failed."""
        self.not_before = 0.0
        self.trouble: str | None = None
        self.is_held = False
        """Whether the trouble needs a person or the relay, and not just another attempt."""
        self.has_strays = False
        self.erasure = 0
        """See `CommittedOffset.erasure`."""
        self.end = 0
        """The partition's end, when it was last asked for."""
        self._closings = 0

    def __str__(self) -> str:
        return f"{self.topic} partition {self.partition}"

    @property
    def is_caught_up(self) -> bool:
        return self.is_open and self.reached_end and not self.queue and not self.retries.by_key

    def has_work(self, now: float) -> bool:
        if not self.is_open or now < self.not_before:
            return False
        return bool((self.queue and not self.retries.is_full) or self.retries.due(time.time()))

    def open(
        self, resumption: Resumption, sequence: SequenceCheck | None, retries: RetryQueue
    ) -> None:
        self.to_commit = commit = resumption.to_commit
        self.sequence = sequence
        self.retries, self.is_open, self.reached_end = retries, True, False
        self.is_held, self.erasure = False, commit.erasure or 0
        if warning := resumption.warning:
            _log.warning("%s: %s Reading from offset %d.", self, warning, resumption.offset)

    def close(self) -> None:
        """Drop the fetched records. After a back-off it is reopened, and its offset checked."""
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
        """Wait for the current record. Pauses and revocation are checked before the next."""
        self.is_interrupted = True
        if is_quiet := self.lock.acquire(timeout=timeout):
            self.lock.release()
        return is_quiet

    def offset_after(
        self, message: Any, event: StoredEvent | None = None, sequence: SequenceCheck | None = None
    ) -> CommittedOffset:
        """The offset to commit once this record, if any, is finished too.

        A batch gives the `sequence` that has admitted its records.
        """
        assert self.to_commit
        before, history = self.to_commit, self.to_commit.offset_history
        head, epoch, identity = before.head, before.epoch, before.identity
        if sequence := sequence or self.sequence:
            head = Head(event.position, event.checksum) if event else sequence.head
            epoch, identity = sequence.epoch, sequence.identity or identity
        if message is not None:
            at = message.offset()
            history = history.extended(Checkpoint(at, record_hash(message), at + 1, head.position))
        waiting, erasure = self.retries.offsets, self.erasure or UNSET
        return CommittedOffset(history, head, epoch, waiting, identity=identity, erasure=erasure)

    def store_offset(self) -> None:
        self.to_commit, self.last = self.offset_after(self.last), None

    def reach_end(self, offset: int) -> None:
        """On a foreign topic, commit markers and aborted records may lie before the end."""
        self.reached_end = True
        self.store_offset()
        assert self.to_commit
        if not self.sequence and offset > self.to_commit.offset:
            history = self.to_commit.offset_history
            history = history.extended(replace(history.last, resume=offset))
            self.to_commit = replace(self.to_commit, offset_history=history)
