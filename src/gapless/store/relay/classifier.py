"""Sorts the records of a log's topic into the store's events, lost events and stray records."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import dropwhile

from gapless.core.events import Head, PartitionHeld, event_hash, partition_of, runs
from gapless.kafka.log_topic import LogTopic
from gapless.kafka.offset_history import Window
from gapless.kafka.record_format import RecordHeader
from gapless.store import LogInfo, Store
from gapless.store.relay.progress import RelayProgress


@dataclass
class Classified:
    """Records of an earlier epoch, of a damaged row or of moved events are in no list."""

    known: list[RecordHeader] = field(default_factory=list)
    lost: list[RecordHeader] = field(default_factory=list)
    """Of this log, and not of the store's history. They are in the order of their positions."""
    strays: list[RecordHeader] = field(default_factory=list)


@dataclass(frozen=True)
class Classifier:
    store: Store
    log: LogInfo
    topic: LogTopic
    progress: RelayProgress

    def sort(
        self, partition: int, window: Window, record_headers: Sequence[RecordHeader]
    ) -> Classified:
        own, epoch = self.topic.identity, self.log.epoch
        found = Classified(
            strays=[header for header in record_headers if not header.may_be_of(own)]
        )
        current = [
            header for header in record_headers if header.may_be_of(own) and header.epoch >= epoch
        ]
        checksums: dict[int, int] = {}
        for run in runs(sorted({header.position for header in current})):
            checksums |= self.store.checksums(self.log.name, partition, run.start - 1, run[-1])
        recovered = self._recovered(partition, window)
        for header in current:
            if checksums.get(header.position) == header.checksum and header.epoch == epoch:
                found.known.append(header)
            elif header.offset >= recovered:
                found.lost.append(header)
        found.lost.sort(key=lambda header: header.position)
        found.lost = list(dropwhile(partial(self._is_damaged, partition), found.lost))
        if unnamed := [header for header in found.lost if not header.identity]:
            strays = self._strays_among(partition, window, unnamed)
            found.lost = [header for header in found.lost if header not in strays]
            found.strays += strays
        return found

    def _recovered(self, partition: int, window: Window) -> int:
        """The offset below which `gapless recover` has taken back whatever was lost."""
        last = self.progress.recoveries.get(partition)
        is_current = last and last.topic_id == window.offset_history.topic_id
        is_done = last and is_current and self.store.has(self.log.name, partition, last.head)
        return last.offset if last and is_done else 0

    def _is_damaged(self, partition: int, header: RecordHeader) -> bool:
        """Whether the store's row is what is wrong. A restore leaves no hole or broken chain."""
        try:
            self.store.has_lost(self.log.name, partition, Head(header.position, header.checksum))
        except PartitionHeld:
            return True
        return False

    def _strays_among(
        self, partition: int, window: Window, record_headers: list[RecordHeader]
    ) -> set[RecordHeader]:
        """Records of format 1 name neither log nor partition, so their keys and checksums tell.

        They are this log's if one of them continues its history, beyond what Kafka was seen to
        hold, or if the one that would have shown that has expired.
        """
        events = self.topic.events(partition, [header.offset for header in record_headers])
        placed = {
            header: event
            for header in record_headers
            if (event := events.get(header.offset))
            and partition_of(event.stream, self.log.partitions) == partition
        }
        is_linked = window.skips_expired or any(
            event.position > window.offset_history.last.position
            and self.store.has(
                self.log.name,
                partition,
                Head.before(event.position, event_hash(event), event.checksum),
            )
            for event in placed.values()
        )
        return set(record_headers) - placed.keys() if is_linked else set(record_headers)
