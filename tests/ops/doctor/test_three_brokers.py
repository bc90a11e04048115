"""What takes several brokers, or brokers of its own. One cluster goes from healthy to damaged."""

import json
from uuid import uuid4

import pytest

from gapless.kafka.local.cluster import Cluster
from tests.ops.doctor.kit import Findings, Stage, gapless
from tests.servers import eventually

RACKS = {0: "none", 1: "east", 2: "east", 3: "west"}
SAFE = {"min.insync.replicas": 2}
CASES = {
    "safe": ({"brokers": [1, 2, 3], **SAFE}, {}),
    "lax": ({"brokers": [1, 2, 3], "min.insync.replicas": 1}, {"min-isr": "risk"}),
    "tight": ({"brokers": [1, 2, 3], "min.insync.replicas": 3}, {"min-isr-no-spare": "warning"}),
    "pair": ({"brokers": [1, 3], **SAFE}, {"replication-factor": "warning"}),
    "capped": (
        {"brokers": [1, 3], "min.insync.replicas": 3},
        {"replication-factor": "warning", "min-isr-capped": "warning"},
    ),
    "east": (
        {"brokers": [1, 2], **SAFE},
        {"replication-factor": "warning", "one-rack": "risk", "power-cut": "warning"},
    ),
    "lone": ({"brokers": [3]}, {"replication-factor": "risk", "power-cut": "warning"}),
}


@pytest.fixture(scope="module")
def cluster(jvm, tmp_path_factory):
    per_node = {
        "config.providers": "file",
        "config.providers.file.class": "org.apache.kafka.common.config.provider.FileConfigProvider",
        "broker.rack": "${file:own.properties:rack}",
    }
    cluster = Cluster(tmp_path_factory.mktemp("three"), 3, per_node)
    for node, rack in RACKS.items():
        folder = cluster.data_directory(node).parent
        folder.mkdir(exist_ok=True)
        (folder / "own.properties").write_text(f"rack={rack}\n")
    with cluster:
        yield cluster
        cluster.kill(*cluster.nodes)


@pytest.fixture(scope="module")
def stage(cluster):
    stage = Stage(cluster.bootstrap)
    stage.make({name: settings for name, (settings, _) in CASES.items()})
    return stage


@pytest.fixture(scope="module")
def healthy(stage):
    return stage.doctor()


@pytest.mark.parametrize("name", CASES)
def test_a_topic_is_told_what_its_replicas_risk_and_nothing_else(stage, healthy, name):
    assert healthy.of(stage.prefix + name) == CASES[name][1]


def test_a_sound_topic_on_a_sound_cluster_has_no_findings(stage, healthy):
    found = Findings("--bootstrap", stage.bootstrap, "--topic", f"{stage.prefix}safe")
    assert (found.status, found.all, found.unchecked) == (0, [], [])


def test_the_cap_on_min_isr_is_silent(stage, healthy):
    stage.write("capped", ["acknowledged with two copies, not three"], acks="all", retries=0)


def test_a_pile_of_random_groups_is_found_and_named_groups_and_mirrors_are_not(stage, healthy):
    for number in range(10):
        stage.commit(f"billing-{number}", safe=0)
        stage.commit(f"gapless.sales_2024010{number}", safe=0)
    for _ in range(9):
        stage.commit(f"cache-{uuid4()}", safe=0)
    assert "abandoned-groups" not in stage.doctor().of()
    stage.commit("console-consumer-4711", safe=0)
    problem = stage.doctor().one("abandoned-groups")["problem"]
    assert problem.startswith("10 ") and "cache-* (9), console-consumer-* (1)" in problem


def test_compression_reports_the_bytes_that_each_replica_stored(cluster, stage, healthy, tmp_path):
    lines = (json.dumps({"order": number, "state": "shipped"}) for number in range(200))
    (file := tmp_path / "orders.jsonl").write_text("\n".join(lines))
    result = gapless("compression", file, "--bootstrap", cluster.bootstrap, "--json")
    report = json.loads(result.stdout)
    reported = sum(trial["bytes_after"] for trial in report["full_batches"] + report["at_rate"])

    def stored(node):  # a broker keeps a deleted topic's files for a minute
        files = cluster.data_directory(node).glob("gapless.compression.*-delete/*.log")
        return sum(file.stat().st_size for file in files)

    assert eventually(lambda: all(sizes := [*map(stored, (1, 2, 3))]) and sizes) == [reported] * 3


def test_a_dead_broker_and_then_a_badly_configured_one_are_found(cluster, stage, healthy):
    def partition(name):
        topic = stage.prefix + name
        return stage.admin.list_topics(topic, timeout=30).topics[topic].partitions[0]

    cluster.kill(3)
    eventually(lambda: partition("lone").leader == -1 and 3 not in partition("safe").isrs)
    found = stage.doctor()
    assert found.of(f"{stage.prefix}safe")["shrunken-isr"] == "warning"
    assert found.of(f"{stage.prefix}pair")["shrunken-isr"] == "risk"
    assert "shrunken-isr" not in found.of(f"{stage.prefix}east")
    assert found.one("offline-partitions")["subject"] == f"topic {stage.prefix}lone"
    assert found.one("offline-partitions")["fix"].startswith("Start broker 3 ")

    cluster.properties = {
        "zookeeper.connect": "127.0.0.1:2181",
        "inter.broker.protocol.version": "2.8",
        "default.replication.factor": 1,
        "log.cleaner.enable": "false",
    }
    cluster.start(3)
    eventually(lambda: partition("lone").leader == 3)
    found = stage.doctor()
    assert found.of("broker 1") == {}
    assert found.of("broker 3").keys() == {"zookeeper-settings", "auto-created-topics"}
    ignored = found.one("zookeeper-settings")
    assert "inter.broker.protocol.version, zookeeper.connect" in ignored["problem"]
    assert "KRaft mode and ignores them" in ignored["danger"]
    assert "on broker 3." in found.one("no-racks")["problem"]
    assert "on broker 3." in found.one("cleaner-off")["problem"]
