"""Classifies the records of a log's topic as the store's events, lost events or stray records."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import dropwhile

from gapless.core.events import Head, PartitionHeld, event_hash, partition_of, runs
from gapless.kafka.log_topic import LogTopic
from gapless.kafka.offset_history import OffsetWindow
from gapless.kafka.record_format import RecordHeader
from gapless.store import LogInfo, Store
from gapless.store.relay.progress import RelayProgress


@dataclass
class Classified:
    """Record headers by class. Old epochs, damaged rows and moved events are in no list."""

    known: list[RecordHeader] = field(default_factory=list)
    lost: list[RecordHeader] = field(default_factory=list)
    """Events of this log that are not in the store's history, in the order of their positions."""
    strays: list[RecordHeader] = field(default_factory=list)


@dataclass(frozen=True)
class Classifier:
    store: Store
    log: LogInfo
    topic: LogTopic
    progress: RelayProgress

    def classify(
        self, partition: int, window: OffsetWindow, headers: Sequence[RecordHeader]
    ) -> Classified:
        own, epoch = self.topic.identity, self.log.epoch
        found = Classified(strays=[header for header in headers if not header.may_be_of(own)])
        current = [header for header in headers if header.may_be_of(own) and header.epoch >= epoch]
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

    def _recovered(self, partition: int, window: OffsetWindow) -> int:
        """The offset below which `gapless recover` has restored all lost events."""
        last = self.progress.recoveries.get(partition)
        if not last or last.topic_id != window.offset_history.topic_id:
            return 0
        return last.offset if self.store.has(self.log.name, partition, last.head) else 0

    def _is_damaged(self, partition: int, header: RecordHeader) -> bool:
        """Whether the store's row is corrupt. A restore leaves no gap and no bad checksum."""
        try:
            self.store.has_lost(self.log.name, partition, Head(header.position, header.checksum))
        except PartitionHeld:
            return True
        return False

    def _strays_among(
        self, partition: int, window: OffsetWindow, headers: list[RecordHeader]
    ) -> set[RecordHeader]:
        """Finds the strays among records of format 1, which name neither log nor partition.

        By their keys and checksums, they are this log's if one of them continues its history past
        the verified position, or if the one that would have shown that has expired.
        """
        events = self.topic.events(partition, [header.offset for header in headers])
        in_partition = {
            header: event
            for header in headers
            if (event := events.get(header.offset))
            and partition_of(event.stream, self.log.partitions) == partition
        }
        verified = window.offset_history.last.position
        unverified = (event for event in in_partition.values() if event.position > verified)
        parents = (Head.before(e.position, event_hash(e), e.checksum) for e in unverified)
        is_stored = partial(self.store.has, self.log.name, partition)
        is_linked = window.skips_expired or any(map(is_stored, parents))
        return set(headers) - in_partition.keys() if is_linked else set(headers)
