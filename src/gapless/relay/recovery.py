"""`gapless recover`: how a log goes on after its store was restored from an older backup.

`report` has the project's tables leave their witnesses in the store.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec

from gapless.errors import GaplessError, StoreRewound, counted
from gapless.events import Head, StoredEvent, partition_of, term
from gapless.relay.claim import claim
from gapless.relay.sorting import Sorter
from gapless.store import LogInfo, Store, witnesses
from gapless.store.ledger import Ledger, Recovery
from gapless.topic.failures import TopicMissing
from gapless.topic.log_topic import LogTopic
from gapless.topic.trail import Trail, Window, open_windows

_EVERYTHING = 2**62


class Recovered(msgspec.Struct, frozen=True):
    taken_back: int = 0
    moved: tuple[StoredEvent, ...] = ()
    """Events appended since the restore, as they were before they moved to later positions."""
    given_up: int = 0


class _Survey(msgspec.Struct, frozen=True):
    epoch: int
    """The newest, in the store or on Kafka."""
    lost: dict[int, list[StoredEvent]]
    """That epoch's events that are on Kafka and not in the store, in the order of positions."""
    windows: dict[int, Window]


def take_back(store: Store, name: str, topic: LogTopic, report: Callable[[], None]) -> Recovered:
    """Restore from Kafka the events that the store has lost, and lift its fence."""
    found = _survey(store, name, topic)
    _check_partitions(store.log(name), topic, found)
    report()
    if found.lost and not store.log(name).fence:
        store.fence(name, f"A recovery is unfinished. Run `gapless recover {name}`.")
        found = _survey(store, name, topic)  # a relay may have published more until now
    chains = {p: chain for p, lost in found.lost.items() if (chain := _chain(store, name, lost))}
    if found.epoch == store.log(name).epoch:
        chains = {
            p: c for p, c in chains.items() if not _has_moved(store, name, c, found.windows[p])
        }
    on_kafka = {(e.partition, Head(e.position, e.checksum)) for x in found.lost.values() for e in x}
    # A table can be ahead of Kafka too. One that only has events which will move has lost none.
    beyond = {
        witness
        for witness in witnesses.unsettled(store, name)
        if (witness.partition, witness.head) not in on_kafka
        and not store.has(name, witness.partition, witness.head)
    }
    # Events that move may have been published at their old positions, and must not fence again.
    ends = {p: Head(chain[-1].position, chain[-1].checksum) for p, chain in chains.items()}
    Ledger(store, name).note_recovery(
        {
            p: Recovery(window.trail.topic_id, window.offsets.stop, ends.get(p, Head()))
            for p, window in found.windows.items()
            if p in found.lost
        }
    )
    taken = sum(map(len, chains.values()))
    moved = store.graft(name, found.epoch, chains) if chains or not beyond else []
    report()
    witnesses.settle(store, name, set(witnesses.unsettled(store, name)) - beyond)
    for witness in sorted(beyond, key=lambda witness: (witness.table, witness.partition)):
        reason = (
            f"The table {witness.table} has applied events up to {name} {witness.partition}:"
            f"{witness.head.position} that neither the store nor Kafka has. Appends are fenced. "
            f"Restore a newer backup, or run `gapless recover {name} --accept-loss`."
        )
        store.fence(name, reason)
        raise StoreRewound(f"Took back {counted(taken, 'event')} from Kafka. {reason}")
    return Recovered(taken, tuple(moved))


def accept_loss(
    store: Store, name: str, topic: LogTopic, report: Callable[[], None], keepsake: Path
) -> Recovered:
    """Give up what the store lacks, and start the topic over with the store's history alone."""
    found = _survey(store, name, topic)
    if others := topic.count_of_other_logs():
        raise GaplessError(
            f"Topic {topic.name} also holds {counted(others, 'event')} of another log, which this "
            "would delete. Delete the topic yourself if they are not needed, or set another "
            f"`topic` under [logs.{name}]. Then run this again."
        )
    lost = [event for _, events in sorted(found.lost.items()) for event in events]
    if lost:
        with keepsake.open("ab") as file:
            file.write(msgspec.json.Encoder().encode_lines(map(msgspec.structs.asdict, lost)))
    store.fence(name, f"A recovery is unfinished. Run `gapless recover {name} --accept-loss`.")
    topic.delete_records()
    Ledger(store, name).reset(lambda *_: Trail())
    report()
    witnesses.settle(store, name, witnesses.unsettled(store, name))
    store.reopen(name, found.epoch + 1)
    return Recovered(given_up=len(lost))


def _survey(store: Store, name: str, topic: LogTopic) -> _Survey:
    log = store.log(name)
    try:
        topic.extent()
    except TopicMissing:
        topic.create(log.partitions, log.max_event_bytes)
    topic.identity = claim(store, name, topic)
    # The relay never moves past a lost event, so all of them lie beyond its trail.
    progress = Ledger(store, name).load()
    windows = open_windows(topic, progress.trails, _EVERYTHING)
    marks = topic.marks({partition: window.offsets for partition, window in windows.items()})
    sorter = Sorter(store, log, topic, progress)
    lost = {p: sorter.sort(p, window, marks[p]).lost for p, window in windows.items()}
    epoch = max([log.epoch, *(mark.epoch for each in lost.values() for mark in each)])
    found = {}
    for partition, each in lost.items():
        newest = [mark for mark in each if mark.epoch == epoch]
        events = dict.fromkeys(topic.events(partition, [m.offset for m in newest]).values())
        if unknown := _not_stored(store, name, list(events)) if epoch > log.epoch else events:
            found[partition] = sorted(unknown, key=lambda event: event.position)
    return _Survey(epoch, found, windows)


def _check_partitions(log: LogInfo, topic: LogTopic, found: _Survey) -> None:
    """A log that was made again, after a restore or a loss, may have been made differently."""
    events = (event for each in found.lost.values() for event in each)
    beyond = (mark for p, mark in topic.first_marks().items() if p >= log.partitions)
    if any(mark.may_be_of(topic.identity) for mark in beyond) or any(
        partition_of(event.stream, log.partitions) != event.partition for event in events
    ):
        raise GaplessError(
            f"The events on topic {topic.name} were written to a log with another number of "
            f"partitions than {log.partitions}. Set `partitions` under [logs.{log.name}] to what "
            "it was, make the log in a store that does not have it yet, and run this again."
        )


def _not_stored(store: Store, log: str, events: Sequence[StoredEvent]) -> list[StoredEvent]:
    stored = store.find(log, [event.id for event in events]) if events else {}
    return [event for event in events if stored.get(event.id) != event]


def _has_moved(store: Store, log: str, chain: Sequence[StoredEvent], window: Window) -> bool:
    """Whether this is a late copy of stored events, whose positions readers know differently."""
    ids, verified = [event.id for event in chain], window.trail.last.position
    return chain[0].position <= verified and len(store.find(log, ids)) == len(ids)


def _chain(store: Store, log: str, events: Sequence[StoredEvent]) -> list[StoredEvent]:
    """The longest history that these events add to the store's.

    After two restores Kafka can hold several. Each event that is left over must then be in this
    one or in the store, at whatever position.
    """
    partition = events[0].partition
    named = {Head(event.position, event.checksum) for event in events}
    reached: dict[Head, tuple[StoredEvent, Head]] = {}
    for event in events:
        before = Head.before(event.position, term(event), event.checksum)
        if before in reached or (before not in named and store.has(log, partition, before)):
            reached[Head(event.position, event.checksum)] = event, before
    ends = (head for head, (event, _) in reached.items() if event.ends_append)
    head, chain = max(ends, key=lambda head: head.position, default=Head()), []
    while head in reached:
        event, head = reached[head]
        chain.append(event)
    chain.reverse()
    left = {event.id for event in events} - {event.id for event in chain}
    if left - store.find(log, list(left)).keys():
        position = chain[-1].position if chain else store.heads(log)[partition].position
        raise GaplessError(
            f"Kafka lacks some of the lost events too, from {log} {partition}:"
            f"{min(position + 1, events[-1].position)} on. Restore a newer backup, or run "
            f"`gapless recover {log} --accept-loss`."
        )
    return chain
