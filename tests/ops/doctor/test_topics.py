"""The rules that one real broker can show. All cases are staged first, and examined once."""

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, NewPartitions

from gapless.core import ports
from gapless.errors import InvalidInput
from tests.ops.doctor.kit import DAY, Findings, Stage, gapless
from tests.servers import eventually

KEYS = [f"customer-{number}" for number in range(40)]
JAVA = {"partitioner": "murmur2_random"}
HOUR_MS, MB = 3_600_000, 1 << 20
TABLE = {"cleanup.policy": "compact", "max.compaction.lag.ms": 24 * HOUR_MS}
ONE_BROKER = {"replication-factor": "risk", "power-cut": "warning"}

# Each topic's settings, and exactly what it adds to what any topic on one broker is told.
CASES = {
    "plain": ({"partitions": 4}, {}),
    "capped": ({"min.insync.replicas": 2}, {"min-isr-capped": "risk"}),
    "unclean": ({"unclean.leader.election.enable": "true"}, {"unclean-election": "risk"}),
    "flushed": ({"flush.messages": 1, "flush.ms": 1000}, {"power-cut": None}),
    "flushed_never": ({"flush.ms": 1000}, {"flush-never-runs": "warning"}),
    "crc": ({"partitions": 4}, {"partitioner-mismatch": "warning"}),
    "mixed": ({"partitions": 4}, {"partitioner-mismatch": "risk"}),
    "grown": ({"partitions": 3}, {"partition-count-changed": "risk"}),
    "brief": ({"retention.ms": HOUR_MS}, {"segments-outlast-retention": "warning"}),
    "brief_rolled": ({"retention.ms": HOUR_MS, "segment.ms": HOUR_MS // 4}, {}),
    "small": ({"retention.bytes": 8 * MB}, {"segments-outlast-retention": "warning"}),
    "current": ({}, {}),
    "behind": ({}, {"lag-beyond-retention": "warning"}),
    "far_behind": ({}, {"lag-beyond-retention": "risk"}),
    "kept": ({"retention.ms": -1}, {}),
    "overtaken": ({}, {"expired-unread": "risk"}),
    "cut": ({}, {"offset-past-end": "risk"}),
    "table": (TABLE, {}),
    "table_behind": (TABLE, {"lag-beyond-tombstones": "risk"}),
    "table_lazy": ({"cleanup.policy": "compact"}, {"compaction-delayed": "note"}),
    "table_expiring": (
        TABLE | {"cleanup.policy": "compact,delete"},
        {"compaction-with-deletion": "warning"},
    ),
    "restamped": ({"message.timestamp.type": "LogAppendTime"}, {"timestamps-overwritten": "note"}),
    "backfilled": ({}, {"timestamps-skewed": "risk"}),
    "future": ({"message.timestamp.after.max.ms": 9000 * DAY}, {"timestamps-skewed": "warning"}),
    "oversized": ({"max.message.bytes": 4 * MB, "segment.bytes": MB}, {"size-limits": "warning"}),
    "huge": ({"max.message.bytes": 110 * MB}, {"size-limits": "warning"}),
}


@pytest.fixture(scope="module")
def stage(kafka):
    stage = Stage(kafka)
    stage.make({name: settings for name, (settings, _) in CASES.items()})
    for name in ("plain", "mixed", "grown"):
        stage.write(name, KEYS, **JAVA)
    for name in ("crc", "mixed"):
        stage.write(name, KEYS)
    [grown] = stage.admin.create_partitions([NewPartitions(f"{stage.prefix}grown", 5)]).values()
    grown.result()
    stage.await_leaders("grown", 5)
    stage.write("grown", KEYS, **JAVA)

    for name in ("current", "behind", "far_behind", "kept", "table", "table_behind"):
        stage.write(name, days_old=[8, 4, 0.1, 0])
    for name in ("overtaken", "cut"):
        stage.write(name, KEYS)
    stage.write("backfilled", days_old=[0, 30])
    stage.write("future", days_old=[-3])
    offsets = {"current": 2, "behind": 1, "far_behind": 0, "kept": 0, "overtaken": 5, "cut": 41}
    stage.commit(f"{stage.prefix}\x1b[2Jslow", **offsets, table=2, table_behind=1)
    stage.commit(f"{stage.prefix}quick", behind=4, far_behind=3, overtaken=40)
    [gone] = stage.admin.delete_records(
        [TopicPartition(f"{stage.prefix}overtaken", 0, 12)]
    ).values()
    gone.result()
    return stage


@pytest.fixture(scope="module")
def found(stage):
    return stage.doctor()


@pytest.mark.parametrize("name", CASES)
def test_a_topic_is_told_what_is_wrong_with_it_and_nothing_else(stage, found, name):
    expected = {id: severity for id, severity in (ONE_BROKER | CASES[name][1]).items() if severity}
    assert found.of(stage.prefix + name) == expected


def test_findings_give_the_evidence(stage, found):
    def problem(id, name):
        return found.one(id, stage.prefix + name)["problem"]

    assert "CRC32" in problem("partitioner-mismatch", "crc")
    assert "grown from 3 to 5 partitions" in problem("partition-count-changed", "grown")
    assert "up to 7 in a partition" in problem("expired-unread", "overtaken")
    lag = problem("lag-beyond-retention", "far_behind")
    assert "slow is up to 8 days, and retention.ms is 7 days" in lag and "quick" not in lag
    assert found.of("the cluster")["single-broker"] == "risk"
    assert "no-racks" not in found.of() and found.unchecked == []


def test_each_fix_that_is_a_setting_is_accepted_by_the_broker_and_ends_its_finding(kafka):
    stage = Stage(kafka)
    names = ("unclean", "brief", "small", "table_lazy", "table_expiring", "restamped", "oversized")
    stage.make({name: CASES[name][0] for name in names})
    for finding in stage.doctor().all:
        if "--add-config" in finding["fix"]:
            command = finding["fix"].split("`")[1].split()
            entries = [
                ConfigEntry(*pair.split("="), incremental_operation=AlterConfigOpType.SET)
                for pair in command[-1].split(",")
            ]
            resource = ConfigResource("topic", command[-3], incremental_configs=entries)
            stage.admin.incremental_alter_configs([resource])[resource].result()

    def left():
        return {f["id"] for f in stage.doctor().all if f["subject"].startswith("topic")}

    eventually(lambda: left() == {"replication-factor"}, timeout=20)


def test_the_doctor_joins_no_group_and_commits_nothing(stage, found):
    groups = stage.admin.list_consumer_groups().result().valid
    assert "gapless-reader" not in {group.group_id for group in groups}


def test_a_groups_name_cannot_move_the_terminals_cursor(stage):
    shown = gapless("doctor", "--bootstrap", stage.bootstrap, "--topic", f"{stage.prefix}cut")
    assert shown.exit_code == 1 and "risk: offset-past-end" in shown.stdout
    assert "\\x1b[2Jslow" in shown.stdout and "\x1b" not in shown.stdout


@pytest.mark.parametrize(
    ("text", "topic", "fires"),
    [
        ("max.request.size=5000000", "plain", True),
        ("max.request.size=1000000", "plain", False),
        ("receive.message.max.bytes=2000000", "oversized", True),
        ("receive.message.max.bytes=2000000", "plain", False),
    ],
)
def test_a_clients_size_limits_are_held_against_the_topics(stage, tmp_path, text, topic, fires):
    (file := tmp_path / "client.properties").write_text(text)
    found = Findings(
        "--bootstrap", stage.bootstrap, "--topic", stage.prefix + topic, "--config", file
    )
    assert ("size-limits" in found.of(("producer", "consumer"))) == fires


def test_a_misspelt_topic_is_refused(stage):
    with pytest.raises(InvalidInput, match=f"Did you mean '{stage.prefix}plain'"):
        stage.doctor("--topic", f"{stage.prefix}plaim")


def test_a_cluster_that_does_not_answer_is_a_risk(monkeypatch):
    monkeypatch.setattr("gapless.ops.doctor.gather.cluster.TIMEOUT", 0.3)
    found = Findings("--bootstrap", f"{ports.HOST}:{ports.pick(1)[0]}")
    assert (found.of(), found.checked) == ({"unreachable": "risk"}, [])
