"""`gapless recover`: how a log goes on after its store was restored from an older backup.

The callback `report` saves the cursors of tables that are ahead of the store, in `lost_cursors`.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec

from gapless.core.events import Head, StoredEvent, event_hash, partition_of
from gapless.errors import GaplessError, StoreRewound, counted
from gapless.kafka.failures import TopicMissing
from gapless.kafka.log_topic import LogTopic
from gapless.kafka.offset_history import OffsetWindow, open_windows
from gapless.kafka.truncation import OffsetHistory
from gapless.store import LogInfo, Store, lost_cursors
from gapless.store.relay.claim import claim
from gapless.store.relay.classifier import Classifier
from gapless.store.relay.progress import ProgressStore, Recovery

_EVERYTHING = 2**62


class Recovered(msgspec.Struct, frozen=True):
    taken_back: int = 0
    moved: tuple[StoredEvent, ...] = ()
    """Events appended since the restore, as they were before they moved to later positions."""
    given_up: int = 0
    """At least so many were lost, going by Kafka and by the tables' cursors."""
    saved: int = 0


class _Scan(msgspec.Struct, frozen=True):
    epoch: int
    """The newest epoch, in the store or on Kafka."""
    lost: dict[int, list[StoredEvent]]
    """That epoch's events that are on Kafka and not in the store, in the order of positions."""
    windows: dict[int, OffsetWindow]


def restore_from_kafka(
    store: Store, name: str, topic: LogTopic, report: Callable[[], None]
) -> Recovered:
    """Restore from Kafka the events that the store has lost, and lift its fence."""
    found = _scan(store, name, topic)
    _check_partitions(store.log(name), topic, found)
    report()
    if found.lost and not store.log(name).fence:
        store.fence(name, f"A recovery is unfinished. Run `gapless recover {name}`.")
        found = _scan(store, name, topic)  # a relay may have published more until now
    branches = {p: each for p, lost in found.lost.items() if (each := _branch(store, name, lost))}
    if found.epoch == store.log(name).epoch:
        branches = {
            p: b for p, b in branches.items() if not _has_moved(store, name, b, found.windows[p])
        }
    on_kafka = {(e.partition, Head(e.position, e.checksum)) for x in found.lost.values() for e in x}
    # A table can be ahead of Kafka too. One that only has events which will move has lost none.
    beyond = {
        cursor
        for cursor in lost_cursors.unsettled(store, name)
        if (cursor.partition, cursor.head) not in on_kafka
        and not store.has(name, cursor.partition, cursor.head)
    }
    # Events that move may have been published at their old positions, and must not fence again.
    ends = {p: Head(branch[-1].position, branch[-1].checksum) for p, branch in branches.items()}
    recoveries = {
        p: Recovery(window.offset_history.topic_id, window.offsets.stop, ends.get(p, Head()))
        for p, window in found.windows.items()
        if p in found.lost
    }
    ProgressStore(store, name).note_recovery(recoveries)
    taken = sum(map(len, branches.values()))
    moved = store.restore_events(name, found.epoch, branches) if branches or not beyond else []
    report()
    lost_cursors.settle(store, name, set(lost_cursors.unsettled(store, name)) - beyond)
    for cursor in sorted(beyond, key=lambda cursor: (cursor.table, cursor.partition)):
        reason = (
            f"The table {cursor.table} has applied events up to {name} {cursor.partition}:"
            f"{cursor.head.position} that neither the store nor Kafka has. Appends are fenced. "
            f"Restore a newer backup, or run `gapless recover {name} --accept-loss`."
        )
        store.fence(name, reason)
        raise StoreRewound(f"Took back {counted(taken, 'event')} from Kafka. {reason}")
    return Recovered(taken, tuple(moved))


def accept_loss(
    store: Store, name: str, topic: LogTopic, report: Callable[[], None], lost_file: Path
) -> Recovered:
    """Give up what the store lacks, and start the topic over with the store's history alone."""
    found = _scan(store, name, topic)
    if others := topic.count_of_other_logs():
        raise GaplessError(
            f"Topic {topic.name} also holds {counted(others, 'event')} of another log, which this "
            "would delete. Delete the topic yourself if they are not needed, or set another "
            f"`topic` under [logs.{name}]. Then run this again."
        )
    lost = [event for _, events in sorted(found.lost.items()) for event in events]
    if lost:
        with lost_file.open("ab") as file:
            file.write(msgspec.json.Encoder().encode_lines(map(msgspec.structs.asdict, lost)))
    store.fence(name, f"A recovery is unfinished. Run `gapless recover {name} --accept-loss`.")
    topic.delete_records()
    ProgressStore(store, name).reset(lambda *_: OffsetHistory())
    report()
    cursors, heads = lost_cursors.unsettled(store, name), store.heads(name)
    lost_cursors.settle(store, name, cursors)
    store.reopen(name, found.epoch + 1)
    counts = Counter(event.partition for event in lost)
    for cursor in cursors:
        ahead = cursor.head.position - heads.get(cursor.partition, Head()).position
        counts |= Counter({cursor.partition: max(1, ahead)})
    return Recovered(given_up=counts.total(), saved=len(lost))


def _scan(store: Store, name: str, topic: LogTopic) -> _Scan:
    log = store.log(name)
    try:
        topic.extent()
    except TopicMissing:
        topic.create(log.partitions, log.max_event_bytes)
    topic.identity = claim(store, name, topic)
    # The relay never moves past a lost event, so all of them lie beyond its offset history.
    progress = ProgressStore(store, name).load()
    windows = open_windows(topic, progress.offset_histories, _EVERYTHING)
    headers = topic.record_headers({p: window.offsets for p, window in windows.items()})
    classifier = Classifier(store, log, topic, progress)
    lost = {p: classifier.classify(p, window, headers[p]).lost for p, window in windows.items()}
    epoch = max([log.epoch, *(header.epoch for each in lost.values() for header in each)])
    found = {}
    for partition, each in lost.items():
        newest = [header for header in each if header.epoch == epoch]
        events = dict.fromkeys(topic.events(partition, [h.offset for h in newest]).values())
        if unknown := _not_stored(store, name, list(events)) if epoch > log.epoch else events:
            found[partition] = sorted(unknown, key=lambda event: event.position)
    return _Scan(epoch, found, windows)


def _check_partitions(log: LogInfo, topic: LogTopic, found: _Scan) -> None:
    """A log that was made again, after a restore or a loss, may have been made differently."""
    events = (event for each in found.lost.values() for event in each)
    beyond = (header for p, header in topic.first_record_headers().items() if p >= log.partitions)
    if (
        len(topic.extent().offsets) < log.partitions
        or any(header.may_be_of(topic.identity) for header in beyond)
        or any(partition_of(event.stream, log.partitions) != event.partition for event in events)
    ):
        raise GaplessError(
            f"The events on topic {topic.name} were written to a log with another number of "
            f"partitions than {log.partitions}. Set `partitions` under [logs.{log.name}] to what "
            "it was, make the log in a store that does not have it yet, and run this again."
        )


def _not_stored(store: Store, log: str, events: Sequence[StoredEvent]) -> list[StoredEvent]:
    stored = store.find(log, [event.id for event in events]) if events else {}
    return [event for event in events if stored.get(event.id) != event]


def _has_moved(store: Store, log: str, branch: Sequence[StoredEvent], window: OffsetWindow) -> bool:
    """Whether this is a late copy of stored events, whose positions readers know differently."""
    ids, verified = [event.id for event in branch], window.offset_history.last.position
    return branch[0].position <= verified and len(store.find(log, ids)) == len(ids)


def _branch(store: Store, log: str, events: Sequence[StoredEvent]) -> list[StoredEvent]:
    """The longest history that these events add to the store's.

    After two restores Kafka can hold several. Each event that is left over must then be in this
    one or in the store, at whatever position.
    """
    partition = events[0].partition
    named = {Head(event.position, event.checksum) for event in events}
    reached: dict[Head, tuple[StoredEvent, Head]] = {}
    for event in events:
        before = Head.before(event.position, event_hash(event), event.checksum)
        if before in reached or (before not in named and store.has(log, partition, before)):
            reached[Head(event.position, event.checksum)] = event, before
    ends = (head for head, (event, _) in reached.items() if event.ends_append)
    head, branch = max(ends, key=lambda head: head.position, default=Head()), []
    while head in reached:
        event, head = reached[head]
        branch.append(event)
    branch.reverse()
    left = {event.id for event in events} - {event.id for event in branch}
    if left - store.find(log, list(left)).keys():
        position = branch[-1].position if branch else store.heads(log)[partition].position
        raise GaplessError(
            f"Kafka lacks some of the lost events too, from {log} {partition}:"
            f"{min(position + 1, events[-1].position)} on. Restore a newer backup, or run "
            f"`gapless recover {log} --accept-loss`."
        )
    return branch
