"""Rules about records that are deleted before they are read, or kept longer than intended."""

from gapless.ops.doctor.facts import ClusterFacts, ReaderFacts, TopicFacts
from gapless.ops.doctor.rules.rule import RuleVerdict, alter, duration, named, rule, short_list

_WEEK_MS = 7 * 86_400_000


def _who(readers: list[ReaderFacts]) -> str:
    return short_list(sorted({reader.name for reader in readers}))


def _with_offsets(topic: TopicFacts) -> list[tuple[ReaderFacts, range]]:
    kept = {each.id: each.offsets for each in topic.partitions if each.offsets is not None}
    return [(each, kept[each.partition]) for each in topic.readers if each.partition in kept]


def _slower_than(topic: TopicFacts, seconds: float) -> tuple[list[ReaderFacts], float]:
    slow = [reader for reader in topic.readers if reader.lag > seconds]
    return slow, max((reader.lag for reader in slow), default=0)


@rule("expired-unread", TopicFacts)
def expired_unread(topic: TopicFacts, cluster: ClusterFacts) -> RuleVerdict | None:
    passed = [(r, kept.start) for r, kept in _with_offsets(topic) if r.offset < kept.start]
    if not passed:
        return None
    return RuleVerdict(
        "risk",
        f"Records were deleted before {_who([reader for reader, _ in passed])} read them: up to "
        f"{max(start - reader.offset for reader, start in passed):,} in a partition.",
        "They are gone from Kafka. A consumer jumps to where auto.offset.reset says, and by "
        "default skips all that is left as well.",
        "Have the records produced again, or accept the loss with `kafka-consumer-groups.sh "
        f"--bootstrap-server {cluster.address} --group NAME --topic {topic.name} --reset-offsets "
        "--to-earliest --execute`. For a projection, `gapless status` names the command. Then "
        "raise retention.ms and retention.bytes.",
    )


@rule("offset-past-end", TopicFacts)
def offset_past_end(topic: TopicFacts, cluster: ClusterFacts) -> RuleVerdict | None:
    if not (ahead := [r for r, kept in _with_offsets(topic) if r.offset > kept.stop]):
        return None
    return RuleVerdict(
        "risk",
        f"The saved offset of {_who(ahead)} is past the end of "
        f"{named('partition', sorted({reader.partition for reader in ahead}))}.",
        "The log was truncated, or the offset comes from another topic. If the partition grows "
        "past that offset first, the reader skips the records in between with no error.",
        "Stop the reader, find the time of the truncation, and run `kafka-consumer-groups.sh "
        f"--bootstrap-server {cluster.address} --group NAME --topic {topic.name} --reset-offsets "
        "--to-datetime TIME --execute`. For a projection, `gapless status` names the command.",
    )


@rule("lag-beyond-retention", TopicFacts)
def lag_beyond_retention(topic: TopicFacts, cluster: ClusterFacts) -> RuleVerdict | None:
    if (retention := topic.retention) is None:
        return None
    slow, lag = _slower_than(topic, retention / 2)
    if not slow:
        return None
    return RuleVerdict(
        "risk" if lag > retention else "warning",
        f"The lag of {_who(slow)} is up to {duration(lag)}, and "
        f"retention.ms is {duration(retention)}.",
        "Records are deleted unread as soon as their whole segment is older than the retention.",
        "Start or speed up the reader. To gain time, run "
        f"{alter(topic, cluster, f'retention.ms={int(lag * 3) * 1000}')}.",
    )


@rule("lag-beyond-tombstones", TopicFacts)
def lag_beyond_tombstones(topic: TopicFacts, cluster: ClusterFacts) -> RuleVerdict | None:
    if not topic.is_compacted:
        return None
    lifetime = topic.config.number("delete.retention.ms") / 1000
    slow, lag = _slower_than(topic, lifetime / 2)
    if not slow:
        return None
    return RuleVerdict(
        "risk" if lag > lifetime else "warning",
        f"The lag of {_who(slow)} is up to {duration(lag)}, and "
        f"tombstones last {duration(lifetime)}.",
        "A reader that comes after a tombstone was removed never sees the delete, and keeps that "
        "key forever.",
        f"Run {alter(topic, cluster, f'delete.retention.ms={int(lag * 3) * 1000}')}. A reader that "
        "was further behind than tombstones last must drop its copy and read from the start.",
    )


@rule("segments-outlast-retention", TopicFacts)
def segments_outlast_retention(topic: TopicFacts, cluster: ClusterFacts) -> RuleVerdict | None:
    if topic.is_internal or "delete" not in topic.config["cleanup.policy"]:
        return None
    danger = (
        "Kafka deletes whole segments only. Records that you count as gone stay on disk, and a "
        "reader that starts from the earliest offset gets them again."
    )
    retention, rolls = topic.retention, topic.config.number("segment.ms") / 1000
    if retention is not None and rolls > retention:
        return RuleVerdict(
            "warning",
            f"retention.ms is {duration(retention)} and segment.ms is {duration(rolls)}, so on a "
            f"quiet topic a record can stay for {duration(retention + rolls)}.",
            danger,
            f"Run {alter(topic, cluster, f'segment.ms={max(1000, int(retention * 250))}')}.",
        )
    limit, size = topic.config.number("retention.bytes"), topic.config.number("segment.bytes")
    if 0 <= limit < size:
        segment = max(limit // 4, 1 << 21)  # it must hold the largest batch
        smaller = f"segment.bytes={segment},retention.bytes={max(limit, segment)}"
        return RuleVerdict(
            "warning",
            f"retention.bytes is {limit:,} and segment.bytes is {size:,}, so a partition can "
            f"grow to {limit + size:,} bytes.",
            danger,
            f"Run {alter(topic, cluster, smaller)}.",
        )
    return None


@rule("compaction-delayed", TopicFacts)
def compaction_delayed(topic: TopicFacts, cluster: ClusterFacts) -> RuleVerdict | None:
    if topic.is_internal or not topic.is_compacted:
        return None
    if topic.config.number("max.compaction.lag.ms") < 2**62:
        return None
    return RuleVerdict(
        "note",
        "It is compacted, with no deadline for that.",
        "The active segment is never compacted, and the others only once enough of the log is "
        "new. Replaced and deleted values can stay readable forever, so a reader must expect "
        "several values for a key, and a tombstone erases nothing by a known time.",
        f"If old values must go, run {alter(topic, cluster, f'max.compaction.lag.ms={_WEEK_MS}')}.",
    )


@rule("compaction-with-deletion", TopicFacts)
def compaction_with_deletion(topic: TopicFacts, cluster: ClusterFacts) -> RuleVerdict | None:
    if not topic.is_compacted or "delete" not in topic.config["cleanup.policy"]:
        return None
    retention, size = topic.retention, topic.config.number("retention.bytes")
    if retention is None and size < 0:
        return None
    limit = f"{size:,} bytes" if retention is None else duration(retention)
    return RuleVerdict(
        "warning",
        f"cleanup.policy is both compact and delete, with a retention of {limit}.",
        "A key's last value is deleted too once it falls outside the retention, so a new reader "
        "lacks the keys that seldom change.",
        f"If the topic is a table, run {alter(topic, cluster, 'cleanup.policy=compact')}.",
    )


@rule("cleaner-off", ClusterFacts)
def cleaner_off(cluster: ClusterFacts, _: ClusterFacts) -> RuleVerdict | None:
    off = [
        broker.id
        for broker in cluster.brokers
        if broker.config.get("log.cleaner.enable") == "false"  # deprecated, so it may be absent
        or broker.config.number("log.cleaner.threads") == 0
    ]
    if not off:
        return None
    return RuleVerdict(
        "warning",
        f"The log cleaner is off on {named('broker', off)}.",
        "Nothing is compacted there. Deleted values stay, and compacted topics such as "
        "__consumer_offsets grow until the disk is full.",
        "Remove log.cleaner.enable and log.cleaner.threads from server.properties, and restart "
        "the brokers one by one.",
    )
