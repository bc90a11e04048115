"""Decides whether a topic is a log's own, before the relay publishes to it or recovers from it.

A topic belongs to the log whose events came first. Once a log has claimed its topic, whatever else
arrives there is a stray record, which is passed over. Two relays that begin on an empty topic at
once each publish before they look again, so at least one of them is refused.
"""

from collections import Counter

from gapless.errors import GaplessError
from gapless.events import Head
from gapless.store import Store, identity
from gapless.store.identity import Identity
from gapless.store.ledger import Ledger
from gapless.topic.log_topic import LogTopic
from gapless.topic.wire import Mark


def claim(store: Store, log: str, topic: LogTopic) -> str:
    """The log's identity. Raises if the topic carries another log."""
    known, address = identity.load(store.notes, log), topic.address()
    if known.topic == address:
        return known.id
    topic_id = topic.extent().topic_id
    trails = Ledger(store, log).load().trails.values()
    is_verified = any(trail.topic_id == topic_id and trail.last.position for trail in trails)
    # A backup from before the upgrade to format 2 must come to the same identity again.
    upgraded = identity.derive(topic_id, log)
    new = identity.derive(identity.of_store(store.notes), log)
    if is_verified and not known.id:
        return identity.create(store.notes, log, upgraded, address).id
    own = topic.identity = known.id or new
    firsts = topic.first_marks().items()
    if any(not mark.identity and _is_own(store, log, own, p, mark) for p, mark in firsts):
        own = topic.identity = topic.identity_after_format_1() or known.id or upgraded
    if not known.id:
        own = topic.identity = identity.create(store.notes, log, own).id
    if check(store, log, topic) or is_verified:
        identity.save(store.notes, log, Identity(own, address))
    return own


def check(store: Store, log: str, topic: LogTopic) -> bool:
    """Whether the topic begins with this log's events. Raises if it begins with another's."""
    firsts = topic.first_marks()
    has_own = any(_is_own(store, log, topic.identity, *each) for each in firsts.items())
    is_taken = any(not mark.may_be_of(topic.identity) for mark in firsts.values())
    if is_taken or (firsts and not has_own):
        raise GaplessError(
            f"Topic {topic.name} carries the events of another log, as when two projects share a "
            f'Kafka cluster. Give this log a topic of its own: set topic = "…" under [logs.{log}] '
            "in gapless.toml. Only if this store replaces the one that wrote those events, run "
            f"`gapless recover {log} --adopt-topic`."
        )
    return has_own


def adopt(store: Store, log: str, topic: LogTopic) -> None:
    """Take the log on the topic for this one, as after the loss of a whole store."""
    own = identity.load(store.notes, log).id
    firsts = [mark.identity for mark in topic.first_marks().values()]
    found = Counter(filter(None, firsts))
    if "" in firsts and (later := topic.identity_after_format_1()):
        own = later
    elif found and own not in found:
        own = max(found, key=found.__getitem__)
    elif firsts and not found:
        own = identity.derive(topic.extent().topic_id, log)
    own = own or identity.derive(identity.of_store(store.notes), log)
    identity.save(store.notes, log, Identity(own, topic.address()))


def _is_own(store: Store, log: str, own: str, partition: int, mark: Mark) -> bool:
    if mark.identity:
        return mark.identity == own
    return store.has(log, partition, Head(mark.position, mark.checksum))
