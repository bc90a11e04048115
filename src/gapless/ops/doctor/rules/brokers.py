"""Rules about the brokers and the cluster as a whole."""

import re
from collections import Counter
from collections.abc import Iterable

from gapless.ops.doctor.facts import BrokerFacts, ClusterFacts, Outage
from gapless.ops.doctor.rules.rule import RuleVerdict, named, rule, short_list

_MIN_ABANDONED = 10
_RANDOM = re.compile(
    r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"  # a UUID
    r"|(?<![0-9a-z])(?=[a-f]*\d)[0-9a-f]{8,}(?![0-9a-z])"  # hex digits, or a time
    r"|[0-9a-f]{16,}|\d{8,}|(?<=^console-consumer-)\d+|(?<=^perf-consumer-)\d+",
    re.IGNORECASE,
)
_BEFORE_KRAFT = (
    "zookeeper.",
    "broker.id.generation.enable",
    "control.plane.listener.name",
    "inter.broker.protocol.version",
    "log.message.format.version",
    "reserved.broker.max.id",
)


def abandoned_among(idle: Iterable[str]) -> list[str]:
    """The idle groups with random names. Those under `gapless.` are cursor mirrors, always idle."""
    random = [name for name in idle if _RANDOM.search(name) and not name.startswith("gapless.")]
    return random if len(random) >= _MIN_ABANDONED else []


@rule("unreachable", Outage)
def unreachable(outage: Outage, cluster: ClusterFacts) -> RuleVerdict:
    return RuleVerdict(
        "risk",
        outage.cause,
        "None of its settings could be checked, so any of them may lose records.",
        "Fix that, and run `gapless doctor` again.",
    )


@rule("single-broker", ClusterFacts)
def single_broker(cluster: ClusterFacts, _: ClusterFacts) -> RuleVerdict | None:
    replicas = {r for topic in cluster.topics for each in topic.partitions for r in each.replicas}
    if len(replicas | {broker.id for broker in cluster.brokers}) != 1:
        return None
    danger = (
        "Every record has one copy. A failed disk loses all topics and all consumer groups' "
        "offsets, a power cut loses the newest records, and nothing flows during a restart."
    )
    if not cluster.is_local:
        fix = "Run 3 brokers in separate racks or zones, and give every topic 3 replicas."
        return RuleVerdict("risk", "It has one broker.", danger, fix)
    return RuleVerdict(
        "risk",
        "It is one broker on this machine, which is for development.",
        f"{danger} Logs come back from the store, if that survives. Nothing else does.",
        'For data that matters, set [kafka] "bootstrap.servers" in gapless.toml to a cluster of 3 '
        "or more brokers, and keep the store on a database that is backed up.",
    )


@rule("no-racks", ClusterFacts)
def no_racks(cluster: ClusterFacts, _: ClusterFacts) -> RuleVerdict | None:
    without = [broker.id for broker in cluster.brokers if not broker.rack]
    if len(cluster.brokers) < 2 or not without:
        return None
    return RuleVerdict(
        "warning",
        f"broker.rack is not set on {named('broker', without)}.",
        "Kafka may put all replicas of a partition in one rack or zone, whose failure takes every "
        "copy. Whether it has done so cannot be checked.",
        "Set broker.rack in each server.properties, restart the brokers one by one, and run the "
        "doctor again.",
    )


@rule("abandoned-groups", ClusterFacts)
def abandoned_groups(cluster: ClusterFacts, _: ClusterFacts) -> RuleVerdict | None:
    if not (abandoned := abandoned_among(cluster.idle_groups)):
        return None
    shapes = Counter(_RANDOM.sub("*", group) for group in abandoned).most_common()
    return RuleVerdict(
        "warning",
        f"{len(abandoned):,} consumer groups have random names and no members: "
        f"{short_list(f'{shape} ({count:,})' for shape, count in shapes)}.",
        "A program that takes a new group.id at each start loses its offsets. It then skips what "
        "was written while it was down, or reads everything again.",
        "Give it a fixed group.id, or assign partitions and commit nothing. Remove the old groups "
        f"with `kafka-consumer-groups.sh --bootstrap-server {cluster.address} --delete --group "
        "NAME`.",
    )


@rule("zookeeper-settings", BrokerFacts)
def zookeeper_settings(broker: BrokerFacts, cluster: ClusterFacts) -> RuleVerdict | None:
    if not (old := sorted(name for name in broker.explicit if name.startswith(_BEFORE_KRAFT))):
        return None
    problem = f"It has settings from the time of ZooKeeper: {short_list(old, 10)}."
    if "zookeeper.connect" in old and not broker.config.get("process.roles"):
        return RuleVerdict(
            "warning",
            problem,
            "Kafka 4 has no ZooKeeper mode, so this broker cannot take its fixes.",
            "Upgrade to Kafka 3.9, migrate to KRaft there, and then remove these settings.",
        )
    return RuleVerdict(
        "warning",
        problem,
        "It runs in KRaft mode and ignores them, so what they were meant to ensure does not hold.",
        "Remove them from server.properties. `kafka-features.sh` now sets the metadata version.",
    )


@rule("auto-created-topics", BrokerFacts)
def auto_created_topics(broker: BrokerFacts, cluster: ClusterFacts) -> RuleVerdict | None:
    if len(cluster.brokers) < 3 or broker.config["auto.create.topics.enable"] != "true":
        return None
    if (copies := broker.config.number("default.replication.factor")) >= 3:
        return None
    return RuleVerdict(
        "warning",
        f"It makes missing topics by itself, with a replication factor of {copies}.",
        "A topic that a client names before anyone has made it gets too few replicas, unnoticed "
        "until a broker fails.",
        "Set auto.create.topics.enable=false, or default.replication.factor=3, in "
        "server.properties on brokers and controllers.",
    )
