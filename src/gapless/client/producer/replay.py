"""Replays a spool's records through the send buffer, oldest first, a batch at a time."""

from collections.abc import Callable
from contextlib import suppress

from gapless.client.producer.buffer import SendBuffer
from gapless.client.producer.spool import Spool

ROOM_SECONDS = 0.5
"""How long a send waits for room in the buffer if there is a spool to take the record."""


class SpoolReplay:
    """A batch leaves the spool only once Kafka has answered for all of it."""

    def __init__(self, spool: Spool, buffer: SendBuffer, on_refusal: Callable[[], None]) -> None:
        self._spool, self._buffer, self._on_refusal = spool, buffer, on_refusal
        self._last: int | None = None
        """The last sequence number of the batch that is in the buffer."""
        self._refused: dict[int, str] = {}

    def step(self, unanswered: int) -> None:
        buffer = self._buffer
        if buffer.is_broken:
            buffer.purge()
            buffer.refused()
            self._last, self._refused = None, {}
        is_answered = self._last is not None and not unanswered
        if is_answered:
            self._settle()
        if self._last is None:
            batch = self._spool.oldest()
            with suppress(BufferError):
                for number, record in batch.items():
                    buffer.put(number, record)
                    self._last = number
            # Senders wait for the last batch, or a steady flow would keep the spool in use.
            is_last = is_answered and len(batch) == self._spool.records
            if is_last and not buffer.wait(ROOM_SECONDS) and not buffer.is_broken:
                self._settle()

    def _settle(self) -> None:
        if self._last is not None:
            self._refused |= {number: reason for number, _, reason in self._buffer.refused()}
            self._spool.settle(self._last, self._refused)
            if self._refused:
                self._on_refusal()
            self._last, self._refused = None, {}
