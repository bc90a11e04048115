"""Sends a spool's records through the outbox, oldest first, a batch at a time."""

from collections.abc import Callable
from contextlib import suppress

from gapless.client.producer.buffer import Outbox
from gapless.client.producer.spool import Spool

ROOM_SECONDS = 0.5
"""How long a send waits for the outbox where there is a spool to take the record."""


class Drain:
    """A batch leaves the spool only once Kafka has answered for all of it."""

    def __init__(self, spool: Spool, outbox: Outbox, on_refusal: Callable[[], None]) -> None:
        self._spool, self._outbox, self._on_refusal = spool, outbox, on_refusal
        self._last: int | None = None
        """The last turn of the batch that is in the outbox."""
        self._refused: dict[int, str] = {}

    def step(self, unanswered: int) -> None:
        outbox = self._outbox
        if outbox.is_broken:
            outbox.restore_from_kafka()
            outbox.refused()
            self._last, self._refused = None, {}
        is_back = self._last is not None and not unanswered
        if is_back:
            self._settle()
        if self._last is None:
            batch = self._spool.oldest()
            with suppress(BufferError):
                for turn, record in batch.items():
                    outbox.put(turn, record)
                    self._last = turn
            # Senders wait for the last batch, or a steady flow would keep the spool in use.
            is_last = is_back and len(batch) == self._spool.records
            if is_last and not outbox.wait(ROOM_SECONDS) and not outbox.is_broken:
                self._settle()

    def _settle(self) -> None:
        if self._last is not None:
            self._refused |= {turn: reason for turn, _, reason in self._outbox.refused()}
            self._spool.settle(self._last, self._refused)
            if self._refused:
                self._on_refusal()
            self._last, self._refused = None, {}
