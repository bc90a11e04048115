"""Rules about a sample of a topic's records: their keys' partitions and their timestamps."""

from collections import Counter
from collections.abc import Callable

from confluent_kafka import consistent, fnv1a, murmur2
from msgspec import Struct

from gapless.ops.doctor.facts import ClusterFacts, TopicFacts
from gapless.ops.doctor.rules.rule import RuleVerdict, alter, duration, named, rule

_OTHER_HASHES: dict[str, Callable[[bytes, int], int]] = {
    "CRC32, librdkafka's default": consistent,
    "FNV-1a, Sarama's default": fnv1a,
}
_CLOCK_SLACK = 3600
_TIME_TYPE = "message.timestamp.type"


class _Keys(Struct, frozen=True):
    sampled: int
    misplaced: int
    split: int
    """Keys that were seen in more than one partition."""
    other_hash: str | None
    earlier_count: int | None

    @property
    def evidence(self) -> str:
        split = f", and {self.split:,} are in more than one partition" * bool(self.split)
        return (
            f"Of {self.sampled:,} sampled keys, {self.misplaced:,} are not where Java's "
            f"partitioner puts them{split}."
        )


def _keys(topic: TopicFacts) -> _Keys:
    """Checks the keys' partitions. An explanation counts only if it fits every misplaced key."""
    count = topic.log.partitions if topic.log else len(topic.partitions)
    seen = {(record.key, record.partition) for record in topic.records if record.key}
    wrong = [(key, partition) for key, partition in seen if murmur2(key, count) != partition]

    def explains(hash: Callable[[bytes, int], int], partitions: int) -> bool:
        return bool(wrong) and all(hash(key, partitions) == actual for key, actual in wrong)

    other = next((name for name, hash in _OTHER_HASHES.items() if explains(hash, count)), None)
    earlier = None if other else next((n for n in range(1, count) if explains(murmur2, n)), None)
    spread = Counter(key for key, _ in seen)
    split = sum(partitions > 1 for partitions in spread.values())
    return _Keys(len(spread), len({key for key, _ in wrong}), split, other, earlier)


@rule("partitioner-mismatch", TopicFacts)
def partitioner_mismatch(topic: TopicFacts, cluster: ClusterFacts) -> RuleVerdict | None:
    keys = _keys(topic)
    if not keys.misplaced or keys.earlier_count:
        return None
    hint = f" They match hashing by {keys.other_hash}." if keys.other_hash else ""
    return RuleVerdict(
        "risk" if keys.split else "warning",
        keys.evidence + hint,
        "When producers with different partitioners write one key, its records are in two "
        "partitions. They are read in any order, and compaction keeps a value in each.",
        "Give all producers one partitioner: partitioner=murmur2_random in librdkafka is Java's. "
        "Switching moves keys too, so let consumers catch up first, or use a new topic.",
    )


@rule("partition-count-changed", TopicFacts)
def partition_count_changed(topic: TopicFacts, cluster: ClusterFacts) -> RuleVerdict | None:
    count = len(topic.partitions)
    if topic.log and count > topic.log.partitions:
        return RuleVerdict(
            "note",
            f"It has {count} partitions, and log {topic.log.name} has {topic.log.partitions}.",
            "Nothing is lost. Streams stay in the partitions where they were, and the added ones "
            "stay empty. A program that computes a key's partition from the topic gets it wrong.",
            "None is needed. For more partitions, make a new log: their number is fixed.",
        )
    keys = _keys(topic)
    if not keys.earlier_count:
        return None
    return RuleVerdict(
        "risk" if keys.split else "warning",
        f"{keys.evidence} They match a topic that has grown from {keys.earlier_count} to {count} "
        "partitions.",
        "A key's newer records go to another partition than its older ones, so a reader that is "
        "behind or starts again can get them first. Compaction keeps the old value too.",
        "Partitions cannot be removed. Copy the records, in the order of their timestamps, to a "
        "new topic with enough partitions, or wait until the older ones have expired.",
    )


@rule("unfit-for-log", TopicFacts)
def unfit_for_log(topic: TopicFacts, cluster: ClusterFacts) -> RuleVerdict | None:
    if not topic.log:
        return None
    if len(topic.partitions) < topic.log.partitions:
        return RuleVerdict(
            "risk",
            f"It has {len(topic.partitions)} of the {topic.log.partitions} partitions that log "
            f"{topic.log.name} needs.",
            "The log's events stay in the store, and reach no consumer.",
            f"Run `kafka-topics.sh --bootstrap-server {cluster.address} --alter --topic "
            f"{topic.name} --partitions {topic.log.partitions}`.",
        )
    if topic.is_compacted:
        return RuleVerdict(
            "risk",
            f"It is compacted, and carries log {topic.log.name}.",
            "Compaction removes all but the last event of each stream from the topic.",
            f"Run {alter(topic, cluster, 'cleanup.policy=delete')}, then `gapless audit --repair`.",
        )
    return None


@rule("timestamps-overwritten", TopicFacts)
def timestamps_overwritten(topic: TopicFacts, cluster: ClusterFacts) -> RuleVerdict | None:
    if topic.log or topic.config[_TIME_TYPE] != "LogAppendTime":
        return None  # a log's event time travels in a header
    return RuleVerdict(
        "note",
        f"{_TIME_TYPE} is LogAppendTime.",
        "The broker replaces each record's timestamp as it arrives. The producer's is lost, so "
        "aggregations over it put late and replayed records in the wrong window.",
        "Carry the event's time in the value or a header, or run "
        f"{alter(topic, cluster, f'{_TIME_TYPE}=CreateTime')}.",
    )


@rule("timestamps-skewed", TopicFacts)
def timestamps_skewed(topic: TopicFacts, cluster: ClusterFacts) -> RuleVerdict | None:
    if not topic.records or topic.config[_TIME_TYPE] != "CreateTime":
        return None
    if (retention := topic.retention) is None:
        return None
    fix = (
        "Leave the timestamp to the producer's clock and carry the event's time in the record, or "
        f"run {alter(topic, cluster, f'{_TIME_TYPE}=LogAppendTime')}."
    )
    # Had its last record been written when it says, the partition would be empty by now.
    last = {record.partition: record for record in sorted(topic.records, key=lambda r: r.offset)}
    if stale := {p: r.age for p, r in last.items() if r.age > retention + _CLOCK_SLACK}:
        return RuleVerdict(
            "risk",
            f"The last record of {named('partition', sorted(stale))} has a timestamp up to "
            f"{duration(max(stale.values()))} old, and retention.ms is {duration(retention)}.",
            "Retention goes by the producers' timestamps. A segment that holds only such records "
            "is deleted within minutes of being written, read or not.",
            fix,
        )
    if (ahead := -min(record.age for record in topic.records)) > _CLOCK_SLACK:
        return RuleVerdict(
            "warning",
            f"A record has a timestamp {duration(ahead)} in the future.",
            "Retention goes by the producers' timestamps. That segment, and all after it, stay "
            "until then and can fill the disk.",
            fix,
        )
    return None
