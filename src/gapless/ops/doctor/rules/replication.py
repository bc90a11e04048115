"""Rules about how many copies an acknowledged record has, and what can destroy them all."""

from gapless.ops.doctor.facts import ClusterFacts, TopicFacts
from gapless.ops.doctor.rules.rule import RuleVerdict, alter, named, rule

_MIN_ISR = "min.insync.replicas"


def _more_replicas(cluster: ClusterFacts) -> str:
    first = "Run at least 3 brokers, then give" if len(cluster.brokers) < 3 else "Give"
    return (
        f"{first} each partition 3 replicas: list them in plan.json, and run "
        f"`kafka-reassign-partitions.sh --bootstrap-server {cluster.address} "
        "--reassignment-json-file plan.json --execute`."
    )


@rule("replication-factor", TopicFacts, is_healed=True)
def replication_factor(topic: TopicFacts, cluster: ClusterFacts) -> RuleVerdict | None:
    if topic.replication == 1:
        return RuleVerdict(
            "risk",
            "Its replication factor is 1.",
            "A partition's records are all lost when its broker's disk fails, and cannot be read "
            "or written while that broker is down.",
            _more_replicas(cluster),
        )
    if topic.replication == 2:
        return RuleVerdict(
            "warning",
            "Its replication factor is 2.",
            "While one broker is down, either writes stop (min ISR 2) or they have one copy, "
            "which a second failure loses (min ISR 1).",
            _more_replicas(cluster),
        )
    return None


@rule("min-isr", TopicFacts, is_healed=True)
def min_isr(topic: TopicFacts, cluster: ClusterFacts) -> RuleVerdict | None:
    if topic.replication == 1 or topic.config.number(_MIN_ISR) > 1:
        return None
    return RuleVerdict(
        "risk",
        f"It has {topic.replication} replicas, but {_MIN_ISR} is 1.",
        "Once the followers lag, acks=all is answered by the leader alone. What it acknowledges "
        "then is lost if it fails before they catch up.",
        f"Run {alter(topic, cluster, f'{_MIN_ISR}=2')}.",
    )


@rule("min-isr-capped", TopicFacts, is_healed=True)
def min_isr_capped(topic: TopicFacts, cluster: ClusterFacts) -> RuleVerdict | None:
    wanted, copies = topic.config.number(_MIN_ISR), topic.replication
    if wanted <= copies:
        return None
    return RuleVerdict(
        "risk" if copies == 1 else "warning",
        f"{_MIN_ISR} is {wanted}, above its replication factor of {copies}.",
        "Kafka 4 silently caps the minimum at the replication factor, so acknowledged records have "
        "fewer copies than the setting promises, and are lost when those fail. Older brokers may "
        "refuse every acks=all write instead.",
        (f"{_more_replicas(cluster)} Then run" if copies < 3 else "Run")
        + f" {alter(topic, cluster, f'{_MIN_ISR}=2')}.",
    )


@rule("min-isr-no-spare", TopicFacts)
def min_isr_no_spare(topic: TopicFacts, cluster: ClusterFacts) -> RuleVerdict | None:
    if topic.replication < 3 or topic.config.number(_MIN_ISR) != topic.replication:
        return None
    return RuleVerdict(
        "warning",
        f"{_MIN_ISR} equals its replication factor of {topic.replication}.",
        "Any broker's restart stops acks=all writes, and producers drop what times out meanwhile.",
        f"Run {alter(topic, cluster, f'{_MIN_ISR}={topic.replication - 1}')}.",
    )


@rule("unclean-election", TopicFacts, is_healed=True)
def unclean_election(topic: TopicFacts, cluster: ClusterFacts) -> RuleVerdict | None:
    if topic.config["unclean.leader.election.enable"] != "true":
        return None
    return RuleVerdict(
        "risk",
        "unclean.leader.election.enable is true.",
        "When the last in-sync replica fails, one that lags becomes the leader. Every record that "
        "it lacks is lost, even if acknowledged and read, and new records reuse the offsets.",
        f"Run {alter(topic, cluster, 'unclean.leader.election.enable=false')}.",
    )


@rule("shrunken-isr", TopicFacts, is_healed=True)
def shrunken_isr(topic: TopicFacts, cluster: ClusterFacts) -> RuleVerdict | None:
    led = [each for each in topic.partitions if each.leader is not None]
    if not (shrunken := [each for each in led if len(each.in_sync) < len(each.replicas)]):
        return None
    behind = sorted({r for each in shrunken for r in each.replicas if r not in each.in_sync})
    fewest = min(len(each.in_sync) for each in shrunken)
    return RuleVerdict(
        "risk" if fewest < 2 else "warning",
        f"Replicas are out of sync in {named('partition', (each.id for each in shrunken))}, "
        f"which leaves as few as {fewest} in sync.",
        "Records written since then are lost if the remaining replicas fail. Below "
        f"{_MIN_ISR}, acks=all writes are refused.",
        f"Start {named('broker', behind)}, or look for slow disks and networks there. Restart no "
        "other broker until the replicas are in sync again.",
    )


@rule("offline-partitions", TopicFacts)
def offline_partitions(topic: TopicFacts, cluster: ClusterFacts) -> RuleVerdict | None:
    if not (offline := [each for each in topic.partitions if each.leader is None]):
        return None
    holders = sorted({replica for each in offline for replica in each.in_sync or each.replicas})
    return RuleVerdict(
        "risk",
        f"There is no leader for {named('partition', (each.id for each in offline))}.",
        "Nothing can be read or written there, and producers drop what times out. If the last "
        "in-sync replica does not come back, its records are lost.",
        f"Start {named('broker', holders)} with the same disks. An unclean election "
        "(`kafka-leader-election.sh --election-type unclean`) is a last resort: it loses records.",
    )


@rule("one-rack", TopicFacts, is_healed=True)
def one_rack(topic: TopicFacts, cluster: ClusterFacts) -> RuleVerdict | None:
    racks = {each.id: cluster.racks(each) for each in topic.partitions if len(each.replicas) > 1}
    together = [id for id, found in racks.items() if len(found) == 1 and None not in found]
    if not together:
        return None
    names = sorted({str(rack) for id in together for rack in racks[id]})
    return RuleVerdict(
        "risk",
        f"All replicas of {named('partition', together)} are in {named('rack', names)}.",
        "The failure of one rack or zone takes every copy at once.",
        "Spread the replicas over racks: `kafka-reassign-partitions.sh --bootstrap-server "
        f"{cluster.address} --generate` proposes such a plan from each broker's broker.rack, and "
        "`--execute` applies it.",
    )


@rule("power-cut", TopicFacts, is_healed=True)
def power_cut(topic: TopicFacts, cluster: ClusterFacts) -> RuleVerdict | None:
    is_spread = all(len(cluster.racks(each) - {None}) > 1 for each in topic.partitions)
    if is_spread or topic.config.number("flush.messages") == 1:
        return None
    return RuleVerdict(
        "warning",
        "Kafka acknowledges its records before they are on disk, and its replicas are not known "
        "to be in several racks or zones.",
        "A power cut that reaches all replicas loses the newest records, on Linux about 30 "
        "seconds' worth, even those that consumers have read. New records reuse the offsets.",
        "Put replicas in zones with separate power, and set broker.rack. Or sync every write, at "
        f"a cost in throughput: {alter(topic, cluster, 'flush.messages=1')}.",
    )


@rule("flush-never-runs", TopicFacts)
def flush_never_runs(topic: TopicFacts, cluster: ClusterFacts) -> RuleVerdict | None:
    every = topic.config.number("flush.ms")
    if every >= 2**62 or topic.config.number("flush.messages") == 1:
        return None
    scheduler = "log.flush.scheduler.interval.ms"
    if not (slow := [each.id for each in cluster.brokers if each.config.number(scheduler) > every]):
        return None
    return RuleVerdict(
        "warning",
        f"flush.ms is {every}, but {scheduler} is longer on {named('broker', slow)}.",
        "A broker looks at flush.ms only that often, and by default never. A power cut loses more "
        "than flush.ms promises.",
        f"Set {scheduler}={max(every, 1)} in server.properties, and restart the brokers in turn.",
    )
