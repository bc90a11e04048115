"""How projections and sinks hold a partition, explain the hold and retry. It imports no Spark."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from msgspec.structs import replace

from gapless.core.events import Head, StoredEvent, event_hash
from gapless.kafka.foreign_offsets import Loss
from gapless.projector.inputs.sequence_check import PartitionRead
from gapless.tables.models.cursor import Cursor, PartitionCursors

ACCEPT_LOSS = "--accept-loss"
_RETRY_SECONDS = 30.0
_RESUME_EFFECTS = {
    "recreated": "adds the new topic's records to the table as it is",
    "expired": "goes on without them",
    "cut": "keeps the table and reads on from there, which may count records twice",
}


class RetryTimer:
    """Keeps partitions that are held at a bad event out of the batches between two retries."""

    def __init__(self) -> None:
        self._retry_at = 0.0

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._retry_at

    def restart(self) -> None:
        self._retry_at = time.monotonic() + _RETRY_SECONDS

    def within(self, seconds: float) -> None:
        self._retry_at = min(self._retry_at, time.monotonic() + seconds)

    def to_read(self, cursors: PartitionCursors, retries: bool) -> PartitionCursors:
        if retries:
            self.restart()
            return cursors
        return {p: c for p, c in cursors.items() if not c.hold or c.diverged or c.is_at_gap}


@dataclass(frozen=True)
class Explainer:
    """Builds the messages for a projection's or a sink's held partitions, with their fixes."""

    section: Literal["projections", "sinks"]
    name: str
    log: str

    def cursors(self, reads: Mapping[int, PartitionRead]) -> dict[int, Cursor]:
        """Return the cursors after these reads, each with a hold if events are lost or missing."""
        return {p: replace(read.cursor, hold=self._hold(p, read)) for p, read in reads.items()}

    def rewound(self, partition: int, cursor: Cursor) -> str:
        refill = f"`gapless rebuild {self.name}`"
        if self.section == "sinks":
            refill = "drop the sink's table, which is then filled again"
        return (
            f"The log no longer has the event that was applied at {partition}:"
            f"{cursor.head.position}: its store was restored from a backup, or replaced. Run "
            f"`gapless recover {self.log}` where the store is, and if it is still held, {refill}."
        )

    def _hold(self, partition: int, read: PartitionRead) -> str | None:
        cursor = read.cursor
        if cursor.loss:
            return f"{cursor.loss.cause} {self._options(cursor.loss)}"
        if cursor.diverged:
            return self.rewound(partition, cursor)
        if not cursor.is_at_gap or read.has_more:
            return read.trouble
        missing = f"{partition}:{cursor.head.position + 1}"
        hint = f' To begin without it, set start = "earliest" in [{self.section}.{self.name}].'
        return (
            f"Kafka lacks event {missing}. If it is lost, the relay publishes it again. If it has "
            f"expired, run `gapless republish {self.log} --from {missing}` where the store is."
        ) + ("" if cursor.head.position else hint)

    def _options(self, loss: Loss) -> str:
        resume = f"`gapless resume {self.name} {ACCEPT_LOSS}`"
        if self.section == "sinks":
            return f"{resume} keeps the table and reads on."
        if loss.kind not in _RESUME_EFFECTS:
            return "The table is reloaded."
        return (
            f"{resume} {_RESUME_EFFECTS[loss.kind]}; "
            f"`gapless rebuild {self.name} {ACCEPT_LOSS}` fills it from what the topic holds now."
        )


def stop_at(event: StoredEvent, before: Cursor, after: Cursor, hold: str | None) -> Cursor:
    """End a partition's batch at a bad event: before it if there is a hold, or else after it."""
    head = Head(event.position, event.checksum)
    if hold:
        head = Head.before(event.position, event_hash(event), event.checksum)
    head = Head(head.position) if after.foreign else head  # foreign records have no checksums
    # The old offset history makes the next batch read the rest of the window again.
    return replace(after, head=head, offset_history=before.offset_history, hold=hold)


def are_done(cursors: PartitionCursors, goal: Mapping[int, int]) -> bool:
    """Return whether each partition has reached its position in the goal, or is held."""
    return all((c := cursors.get(p, Cursor())).hold or c.head.position >= goal[p] for p in goal)
