import socket

import psutil
import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic

from gapless.errors import GaplessError, InvalidInput
from gapless.kafka.local.cluster import Cluster
from tests.servers import eventually

pytestmark = pytest.mark.usefixtures("jvm")


def in_sync(cluster):
    """The in-sync replicas of the one partition, as broker 1 knows them."""
    admin = AdminClient({"bootstrap.servers": cluster.bootstrap.split(",")[0], "log_level": 0})
    topic = admin.list_topics(timeout=60).topics.get("t")
    return sorted(topic.partitions[0].isrs) if topic and topic.partitions else []


def test_one_of_three_brokers_serves_on_while_the_others_are_killed_and_frozen(tmp_path):
    with Cluster(tmp_path, brokers=3) as cluster:
        processes = [psutil.Process(cluster.pid(node)) for node in cluster.nodes]
        sockets = [each for process in processes for each in process.net_connections()]
        assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}
        admin = AdminClient({"bootstrap.servers": cluster.bootstrap, "log_level": 0})
        admin.create_topics([NewTopic("t", 1, replica_assignment=[[1, 2, 3]])])["t"].result()
        eventually(lambda: in_sync(cluster) == [1, 2, 3])

        cluster.kill(2)
        cluster.freeze(3)
        eventually(lambda: in_sync(cluster) == [1])
        producer = Producer({"bootstrap.servers": cluster.bootstrap, "log_level": 0})
        producer.produce("t", b"while they were away")
        assert producer.flush(120) == 0

        cluster.thaw(3)
        cluster.start(2)
        eventually(lambda: in_sync(cluster) == [1, 2, 3])
        segment = cluster.data_directory(2) / "t-0" / f"{0:020}.log"
        eventually(lambda: b"while they were away" in segment.read_bytes())
        cluster.freeze(3)
    assert cluster.running() == []


def test_a_taken_port_is_named(tmp_path):
    cluster = Cluster(tmp_path)
    port = int(cluster.bootstrap.split(":")[1])
    with (
        socket.create_server(("127.0.0.1", port)),
        pytest.raises(GaplessError, match=f"^Port {port},.* is taken"),
    ):
        cluster.start()


def test_a_broker_that_cannot_start_says_why_in_one_line(tmp_path):
    cluster = Cluster(tmp_path, properties={"num.io.threads": "many"})
    with pytest.raises(GaplessError, match=r"Invalid value many .*num\.io\.threads") as failure:
        cluster.start()
    assert "\n" not in str(failure.value)
    assert cluster.running() == []


def test_a_pid_left_by_a_crash_is_never_taken_for_a_broker(tmp_path):
    cluster = Cluster(tmp_path)
    (tmp_path / "broker-1").mkdir()
    (tmp_path / "broker-1" / "pid").write_text(f"{psutil.Process().pid}\n")
    assert cluster.pid(1) is None


def test_a_folder_keeps_its_ports_and_its_size(tmp_path):
    assert Cluster(tmp_path, 3).bootstrap == Cluster(tmp_path, 3).bootstrap
    with pytest.raises(InvalidInput, match="a cluster of 3, not 1"):
        Cluster(tmp_path)
