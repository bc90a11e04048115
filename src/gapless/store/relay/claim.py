"""Decides whether a topic is a log's own, before the relay publishes to it or recovers from it.

A topic belongs to the log whose events came first. Once a log has claimed its topic, whatever else
arrives there is a stray record, which is skipped. Two relays that begin on an empty topic at
once each publish before they look again, so at least one of them is refused.
"""

from collections import Counter

from gapless.core.events import Head
from gapless.core.settings import LogSettings
from gapless.errors import GaplessError, InvalidInput
from gapless.kafka.log_topic import LogTopic
from gapless.kafka.record_format import RecordHeader
from gapless.store import Store, identity
from gapless.store.identity import Identity
from gapless.store.relay.progress import ProgressStore


def claim(store: Store, log: str, topic: LogTopic) -> str:
    """The log's identity. Raises if the topic carries another log."""
    known, address = identity.load(store.notes, log), topic.address()
    if known.topic == address:
        return known.id
    topic_id = topic.extent().id
    histories = ProgressStore(store, log).load().offset_histories.values()
    is_verified = any(each.topic_id == topic_id and each.last.position for each in histories)
    # A backup from before the upgrade to format 2 must come to the same identity again.
    upgraded = identity.derive(topic_id, log)
    new = identity.derive(identity.of_store(store.notes), log)
    if is_verified and not known.id:
        return identity.create(store.notes, log, upgraded, address).id
    own = topic.identity = known.id or new
    firsts = topic.first_record_headers().items()
    if any(not header.identity and _is_own(store, log, own, p, header) for p, header in firsts):
        own = topic.identity = topic.identity_after_format_1() or known.id or upgraded
    if not known.id:
        own = topic.identity = identity.create(store.notes, log, own).id
    if check(store, log, topic) or is_verified:
        identity.save(store.notes, log, Identity(own, address))
    return own


def check(store: Store, log: str, topic: LogTopic) -> bool:
    """Whether the topic begins with this log's events. Raises if it begins with another's."""
    firsts = topic.first_record_headers()
    has_own = any(_is_own(store, log, topic.identity, *each) for each in firsts.items())
    is_taken = any(not header.may_be_of(topic.identity) for header in firsts.values())
    if is_taken or (firsts and not has_own):
        raise GaplessError(
            f"Topic {topic.name} carries the events of another log, as when two projects share a "
            f'Kafka cluster. Give this log a topic of its own: set topic = "…" under [logs.{log}] '
            "in gapless.toml. Only if this store replaces the one that wrote those events, run "
            f"`gapless recover {log} --adopt-topic`."
        )
    return has_own


def adopt(store: Store, log: str, topic: LogTopic, settings: LogSettings) -> None:
    """Adopt the identity of the log on the topic, as after the loss of a whole store."""
    if not store.find_log(log):
        if (partitions := len(topic.extent().offsets)) != settings.partitions:
            raise InvalidInput(
                f"Topic {topic.name} has {partitions} partitions, and the log would get "
                f"{settings.partitions}. Set `partitions` under [logs.{log}] to what it was."
            )
        store.create_log(log, settings)
    own = identity.load(store.notes, log).id
    firsts = [header.identity for header in topic.first_record_headers().values()]
    found = Counter(filter(None, firsts))
    if "" in firsts and (later := topic.identity_after_format_1()):
        own = later
    elif found and own not in found:
        own = max(found, key=found.__getitem__)
    elif firsts and not found:
        own = identity.derive(topic.extent().id, log)
    own = own or identity.derive(identity.of_store(store.notes), log)
    identity.save(store.notes, log, Identity(own, topic.address()))


def _is_own(store: Store, log: str, own: str, partition: int, header: RecordHeader) -> bool:
    if header.identity:
        return header.identity == own
    return store.has(log, partition, Head(header.position, header.checksum))
