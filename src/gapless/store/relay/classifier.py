"""Sorts the records of a log's topic into the store's events, lost events and stray records."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import dropwhile

from gapless.core.events import Head, PartitionHeld, partition_of, runs, term
from gapless.kafka.log_topic import LogTopic
from gapless.kafka.offset_history import Window
from gapless.kafka.record_format import Mark
from gapless.store import LogInfo, Store
from gapless.store.relay.progress import Progress


@dataclass
class Sorted:
    """Records of an earlier epoch, of a damaged row or of moved events are in no list."""

    known: list[Mark] = field(default_factory=list)
    lost: list[Mark] = field(default_factory=list)
    """Of this log, and not of the store's history. They are in the order of their positions."""
    strays: list[Mark] = field(default_factory=list)


@dataclass(frozen=True)
class Sorter:
    store: Store
    log: LogInfo
    topic: LogTopic
    progress: Progress

    def sort(self, partition: int, window: Window, marks: Sequence[Mark]) -> Sorted:
        own, epoch = self.topic.identity, self.log.epoch
        found = Sorted(strays=[mark for mark in marks if not mark.may_be_of(own)])
        current = [mark for mark in marks if mark.may_be_of(own) and mark.epoch >= epoch]
        checksums: dict[int, int] = {}
        for run in runs(sorted({mark.position for mark in current})):
            checksums |= self.store.checksums(self.log.name, partition, run.start - 1, run[-1])
        recovered = self._recovered(partition, window)
        for mark in current:
            if checksums.get(mark.position) == mark.checksum and mark.epoch == epoch:
                found.known.append(mark)
            elif mark.offset >= recovered:
                found.lost.append(mark)
        found.lost.sort(key=lambda mark: mark.position)
        found.lost = list(dropwhile(partial(self._is_damaged, partition), found.lost))
        if unnamed := [mark for mark in found.lost if not mark.identity]:
            strays = self._strays_among(partition, window, unnamed)
            found.lost = [mark for mark in found.lost if mark not in strays]
            found.strays += strays
        return found

    def _recovered(self, partition: int, window: Window) -> int:
        """The offset below which `gapless recover` has taken back whatever was lost."""
        last = self.progress.recoveries.get(partition)
        is_current = last and last.topic_id == window.trail.topic_id
        is_done = last and is_current and self.store.has(self.log.name, partition, last.head)
        return last.offset if last and is_done else 0

    def _is_damaged(self, partition: int, mark: Mark) -> bool:
        """Whether the store's row is what is wrong. A restore leaves no hole or broken chain."""
        try:
            self.store.has_lost(self.log.name, partition, Head(mark.position, mark.checksum))
        except PartitionHeld:
            return True
        return False

    def _strays_among(self, partition: int, window: Window, marks: list[Mark]) -> set[Mark]:
        """Records of format 1 name neither log nor partition, so their keys and checksums tell.

        They are this log's if one of them continues its history, beyond what Kafka was seen to
        hold, or if the one that would have shown that has expired.
        """
        events = self.topic.events(partition, [mark.offset for mark in marks])
        placed = {
            mark: event
            for mark in marks
            if (event := events.get(mark.offset))
            and partition_of(event.stream, self.log.partitions) == partition
        }
        is_linked = window.skips_expired or any(
            event.position > window.trail.last.position
            and self.store.has(
                self.log.name, partition, Head.before(event.position, term(event), event.checksum)
            )
            for event in placed.values()
        )
        return set(marks) - placed.keys() if is_linked else set(marks)
