"""The relay: it sends what is new, and then checks that Kafka holds it.

Only reading back moves it forward. A delivery report is no proof, since a leader can lose what it
acknowledged. So a failed send, a truncated log, a deleted topic and a crash are all one case.
"""

import logging
import time
from collections.abc import Collection, Mapping, Sequence
from itertools import chain

from msgspec import Struct

from gapless.core import journal
from gapless.core.events import Head, PartitionHeld
from gapless.errors import Denied, InvalidInput, StoreRewound, counted
from gapless.kafka.log_topic import LogTopic
from gapless.kafka.offset_history import OffsetWindow, open_windows
from gapless.kafka.record_format import RecordHeader
from gapless.store import LogInfo, Store, erasures
from gapless.store.relay.classifier import Classifier
from gapless.store.relay.progress import Hold, ProgressStore, RelayProgress, Strays
from gapless.store.relay.purging import Purge

_log = logging.getLogger(__name__)
_RETRY_HELD_SECONDS, _RETRY_DELETE_SECONDS = 5.0, 60.0


class Checked(Struct, frozen=True):
    verified: dict[int, int]
    advanced: bool
    """Whether the check found anything new on Kafka."""
    reached_end: bool
    holds: dict[int, Hold]
    purging: list[int] = []
    """The partitions whose records from before an erasure are yet to be deleted."""
    refusal: str | None = None
    """Why Kafka does not delete them."""


class MustCheck(Exception):
    """Sending has stopped, and goes on after the next check."""


class _Sent(Struct, frozen=True):
    """A partition's positions that Kafka has acknowledged since it was last read to its end."""

    after: int
    until: int
    times: tuple[int, int] | None = None
    """When the first and the last of them were published."""


class Relay:
    """Publishes one log. `batch` is how far it sends ahead of its checks, in each partition."""

    def __init__(
        self, log: str, store: Store, progress: ProgressStore, topic: LogTopic, batch: int = 100_000
    ) -> None:
        self._log, self._store, self._progress, self._topic = log, store, progress, topic
        self._batch = batch
        self._sent: dict[int, _Sent] = {}
        self._newest: dict[int, Head] = {}
        """By partition, the last event on Kafka. What is sent next must follow from it."""
        self._holds: dict[int, Hold] = {}
        self._retry_at: dict[int, float] = {}
        self._epoch, self._erasures = 0, dict[int, int]()
        self._refusal: tuple[str, float] | None = None

    @property
    def has_unchecked(self) -> bool:
        return any(sent.times for sent in self._sent.values())

    def check(self, partitions: Collection[int]) -> Checked:
        """Read back what Kafka holds. Sending then goes on from the first missing position."""
        sent, self._sent = self._sent, {}
        before = self._progress.load()
        mine = {partition: before.offset_histories[partition] for partition in partitions}
        windows = open_windows(self._topic, mine, self._batch)
        edges = self._edges(windows, sent)
        unread = {p: window.offsets for p, window in windows.items() if p not in edges}
        headers = self._topic.record_headers(unread) | edges
        # The store is read after Kafka, so it has whatever any relay has published.
        log = self._open_log()
        self._epoch, classifier = log.epoch, Classifier(self._store, log, self._topic, before)
        self._erasures = erasures.progress(self._store.notes, self._log).partitions
        histories, strays, purges = {}, {}, {}
        for partition, window in windows.items():
            read, kept = headers[partition], window.offset_history.last.position
            found = classifier.classify(partition, window, read)
            if found.lost:
                self._fence(partition, found.lost[0])
            is_whole = partition in edges and found.known == read
            position = read[-1].position if is_whole else verify(kept, found.known)
            histories[partition] = window.read_to(position)
            purge, erasure = before.purges.get(partition, Purge()), self._erasures.get(partition, 0)
            own = [header for header in read if header.may_be_of(self._topic.identity)]
            if any(header.erasure > erasure for header in found.known):
                raise erasures.fence(self._store, self._log, "Kafka knows")
            if erasure and purge.must_begin(erasure, own):
                until = self._store.heads(self._log)[partition].position
                purges[partition], position = Purge(erasure, until, None, False), 0
                histories[partition] = histories[partition].lowered(0)
            elif purge != (following := purge.following(kept, found.known)):
                purges[partition] = following
            self._remember(partition, position, found.known)
            if found.strays:
                strays[partition] = self._note_strays(partition, found.strays, before)
            if kept < before.verified[partition]:
                self._note_loss(partition, kept, before.verified[partition])
        if histories != mine or purges:
            self._progress.save(before, histories, strays, purges)
        verified = before.verified | {p: each.last.position for p, each in histories.items()}
        self._holds = {p: hold for p, hold in before.holds.items() if verified[p] < hold.position}
        caught_up = (partition for partition, window in windows.items() if window.reaches_end)
        self._sent = {p: _Sent(verified[p], verified[p]) for p in caught_up}
        stuck = {p: hold for p, hold in self._holds.items() if self._is_stuck(p, verified[p])}
        purging = self._purge(before.purges | purges, verified)
        refusal = self._refusal[0] if self._refusal and purging else None
        reached_end = len(self._sent) == len(windows)
        return Checked(verified, histories != mine, reached_end, stuck, purging, refusal)

    def send(self) -> int:
        """Publish what follows, in the partitions that the last check read to their end."""
        sent, self._sent = self._sent, {}  # after a failure, only a check can say what arrived
        heads = self._store.heads(self._log)
        # A held partition comes first, so that its failure interrupts no other.
        order = sorted(sent, key=lambda partition: partition not in self._holds)
        ends = {p: self._end(p, sent[p], heads[p]) for p in order}
        ends = {p: end for p, end in ends.items() if end.position > sent[p].until}
        if ends:
            if self._open_log().epoch != self._epoch:
                return 0
            now = self._publish({p: (sent[p].until, end.position) for p, end in ends.items()})
            self._newest |= ends
        self._sent = sent | {
            p: _Sent(sent[p].after, end.position, ((sent[p].times or (now,))[0], now))
            for p, end in ends.items()
        }
        return sum(end.position - sent[p].until for p, end in ends.items())

    def _purge(self, purges: dict[int, Purge], verified: Mapping[int, int]) -> list[int]:
        """Delete what is due, in any relay's partitions. Return those that are not done."""
        due = {p: purge for p, purge in purges.items() if purge.is_due(verified[p])}
        if due and not (self._refusal and time.monotonic() < self._refusal[1]):
            try:
                self._topic.delete_records({p: purge.offset or 0 for p, purge in due.items()})
                self._progress.note_purged(due)
                self._refusal, purges = None, {p: e for p, e in purges.items() if p not in due}
            except (Denied, InvalidInput) as error:
                reason = f"Kafka still has records from before an erasure. {error}"
                self._refusal = reason, time.monotonic() + _RETRY_DELETE_SECONDS
        done = {p: purge.erasure for p, purge in purges.items() if purge.is_done}
        return [p for p, erasure in self._erasures.items() if done.get(p, 0) < erasure]

    def _end(self, partition: int, sent: _Sent, head: Head) -> Head:
        """The last event to send now. If the store was rewound, it raises `MustCheck` at once."""
        newest, position = self._newest[partition], min(head.position, sent.after + self._batch)
        if (hold := self._holds.get(partition)) and not self._is_retry_due(partition, sent):
            position = min(position, hold.position - 1)
        if head == newest or (head.position > newest.position and position <= sent.until):
            return newest
        try:
            if newest.position == sent.until and self._store.has_lost(self._log, partition, newest):
                del self._newest[partition]
                raise MustCheck
        except PartitionHeld:
            pass  # the read from there reports the damaged row
        if position == head.position:
            return head
        return Head(position, self._store.head_at(self._log, partition, position).checksum)

    def _publish(self, spans: Mapping[int, tuple[int, int]]) -> int:
        reads = (self._store.read(self._log, p, *span, ahead=True) for p, span in spans.items())
        try:
            events = chain.from_iterable(reads)
            return self._topic.publish(events, self._log, self._epoch, self._erasures)
        except PartitionHeld as held:
            position = max(held.position, spans[held.partition][0] + 1)
            self._retry_at[held.partition] = time.monotonic() + _RETRY_HELD_SECONDS
            self._progress.hold(held.partition, Hold(position, held.reason))
            raise MustCheck from held

    def _is_retry_due(self, partition: int, sent: _Sent) -> bool:
        is_next = sent.until >= self._holds[partition].position - 1
        return is_next and time.monotonic() >= self._retry_at.get(partition, 0.0)

    def _is_stuck(self, partition: int, verified: int) -> bool:
        """Whether this relay has tried the held event, and Kafka has all that comes before it."""
        return partition in self._retry_at and verified == self._holds[partition].position - 1

    def _remember(self, partition: int, position: int, headers: Sequence[RecordHeader]) -> None:
        if header := next((h for h in reversed(headers) if h.position == position), None):
            self._newest[partition] = Head(position, header.checksum)
        elif partition not in self._newest or self._newest[partition].position != position:
            self._newest[partition] = self._store.head_at(self._log, partition, position)

    def _edges(
        self, windows: Mapping[int, OffsetWindow], sent: Mapping[int, _Sent]
    ) -> dict[int, list[RecordHeader]]:
        """The first and last header of each window that provably holds just what was sent.

        If one leader took both of them, it took all that was sent between, and lost none. So where
        the window is just as long, the records between need not be read.
        """
        candidates = {
            p: (windows[p].offsets, each.times)
            for p, each in sent.items()
            if each.times
            and p in windows
            and windows[p].offset_history.last.position == each.after
            and len(windows[p].offsets) == each.until - each.after
        }
        return {
            p: headers
            for p, headers in self._topic.edges(candidates).items()
            if (headers[0].position, headers[-1].position) == (sent[p].after + 1, sent[p].until)
        }

    def _open_log(self) -> LogInfo:
        log = self._store.log(self._log)
        if log.fence:
            raise StoreRewound(log.fence)
        return log

    def _note_loss(self, partition: int, kept: int, verified: int) -> None:
        text = f"Kafka lost records of partition {partition}; checking it from position {kept + 1}."
        _log.warning("%s: %s", self._log, text)
        journal.record_heal(self._store.notes, self._progress.job, verified - kept, text)

    def _note_strays(
        self, partition: int, found: list[RecordHeader], before: RelayProgress
    ) -> Strays:
        if partition not in before.strays:
            _log.warning(
                "%s: skipping %s in partition %d that no relay of this log put there.",
                *(self._log, counted(len(found), "stray record"), partition),
            )
        count = before.strays.get(partition, Strays()).count + len(found)
        return Strays(count, max(header.offset for header in found))

    def _fence(self, partition: int, lost: RecordHeader) -> None:
        reason = (
            f"Kafka holds an event at {self._log} {partition}:{lost.position} that the "
            "store lacks or knows differently, as after a restore from an older backup. "
            f"Appends are fenced. Run `gapless recover {self._log}`."
        )
        self._store.fence(self._log, reason)
        raise StoreRewound(reason)


def verify(position: int, headers: Sequence[RecordHeader]) -> int:
    """How far these records continue from a position, in order. Others may lie between them."""
    for header in headers:
        if header.position == position + 1:
            position += 1
    return position
