"""Faults that need a broker of their own: it is frozen, loses power, and compacts at once."""

import json
import signal
from collections.abc import Iterator

import pytest

from gapless.client.consumer.consumer import consumer
from gapless.client.producer.producer import Producer
from gapless.errors import DeliveryFailed, GaplessError, SpoolFull
from gapless.kafka.local.cluster import Cluster
from tests.client.kafka import test_logs as logs
from tests.client.kafka.kit import Broker, unique
from tests.client.kafka.test_offsets import drain
from tests.servers import eventually

COMPACTED = {
    "cleanup.policy": "compact",
    "segment.ms": "50",
    "min.cleanable.dirty.ratio": "0",
    "delete.retention.ms": "3000",
}


@pytest.fixture(scope="module")
def cluster(jvm, tmp_path_factory) -> Iterator[Cluster]:
    properties = {"log.cleaner.backoff.ms": 100}
    with Cluster(tmp_path_factory.mktemp("kafka"), properties=properties) as cluster:
        yield cluster
        cluster.kill(1)


@pytest.fixture
def broker(cluster) -> Iterator[Broker]:
    yield Broker(cluster.bootstrap)
    cluster.thaw(1)


SENDER = """
import resource, sys
from gapless.client.producer.producer import Producer

address, topic, spool = sys.argv[1:]
kafka = {"bootstrap.servers": address, "queue.buffering.max.kbytes": 1000}
producer = Producer(kafka, spool=spool, timeout=60)
for line in sys.stdin:
    for number in range(*map(int, line.split())):
        producer.send(topic, b"%-4000d" % number, key="a")
    producer.flush()
    print(producer.spooled, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


def test_a_long_outage_goes_to_disk_survives_a_kill_and_drains_first(
    cluster, broker, spawn, tmp_path
):
    topic, spool = broker.topic(), tmp_path / "spool"
    sender = spawn(SENDER, broker.address, topic, spool)

    def send(start, stop):
        print(start, stop, file=sender.stdin, flush=True)
        return map(int, sender.stdout.readline().split())

    send(0, 10)
    cluster.freeze(1)
    _, memory_before = send(10, 5000)
    spooled, memory_after = send(5000, 25_000)
    assert spooled == 24_990
    assert memory_after < memory_before * 1.25  # 80 MB more were sent
    sender.kill()
    sender.wait()
    cluster.thaw(1)

    with Producer(broker.properties, spool=spool) as producer:
        numbers = iter(range(25_000, 10**9))
        eventually(lambda: producer.send(topic, str(next(numbers)), "a") or not producer.spooled)
    assert list(dict.fromkeys(broker.numbers(topic))) == list(range(next(numbers)))


def test_a_full_spool_refuses_and_a_refusal_from_it_reaches_the_caller(cluster, broker, tmp_path):
    topic, small, taken = broker.topic(), broker.topic(config={"max.message.bytes": "70"}), []
    cluster.freeze(1)
    options = {"spool": tmp_path / "spool", "max_spool_bytes": 1000, "timeout": 0.2}
    with Producer(broker.properties, **options) as producer:
        producer.send(small, "too large for its topic")
        eventually(lambda: producer.spooled)
        with pytest.raises(SpoolFull, match="max_spool_bytes"):
            for number in range(1000):
                producer.send(topic, str(number))
                taken.append(number)
        cluster.thaw(1)
        eventually(lambda: not producer.spooled)
        with pytest.raises(DeliveryFailed, match=f"1 record, .* {small}"):
            producer.flush()
    assert broker.numbers(topic) == taken != []


def test_without_a_spool_an_outage_hands_every_record_back_in_order(cluster, broker):
    topic = broker.topic(3)
    cluster.freeze(1)
    with (
        pytest.raises(DeliveryFailed) as raised,
        Producer(broker.properties, timeout=2) as producer,
    ):
        for number in range(20):
            producer.send(topic, str(number), key=str(number))
    assert [int(each.value) for each in raised.value.records] == list(range(20))


VIEWER = """
import json, sys
from gapless.client.table.table import Table

table = Table(sys.argv[2], {"bootstrap.servers": sys.argv[1]})
for _ in sys.stdin:
    table.wait(120)
    print(json.dumps([sorted(key.decode() for key in table), table.reloads]))
"""


def test_a_reader_that_slept_through_a_tombstone_reloads(broker, spawn):
    topic, group = broker.topic(config=COMPACTED), unique("group")
    broker.send(topic, [{"key": "stays", "value": "1"}, {"key": "goes", "value": "2"}])
    assert drain(broker, topic, group) == [1, 2]
    viewer = spawn(VIEWER, broker.address, topic)

    def view():
        print(file=viewer.stdin, flush=True)
        return json.loads(viewer.stdout.readline())

    def is_compacted_away():
        broker.send(topic, [3], key="filler")
        return not {None, b"2"} & {message.value for message in broker.read(topic)}

    keys, reloads = view()
    assert keys == ["goes", "stays"]
    viewer.send_signal(signal.SIGSTOP)
    broker.send(topic, [3], key="filler")  # answers the fetch that the viewer left open
    broker.send(topic, [None], key="goes")
    eventually(is_compacted_away)
    viewer.send_signal(signal.SIGCONT)
    keys, later_reloads = view()
    assert (keys, later_reloads > reloads) == (["filler", "stays"], True)
    # Nor does a consumer take the compaction of its last record for a loss.
    assert set(drain(broker, topic, group)) == {3}


def test_a_log_that_is_cut_and_grows_back_skips_nothing(cluster, broker, tmp_path):
    foreign, log, events = broker.topic(), broker.topic(), logs.numbered(range(1, 10), tmp_path)
    reader, log_reader = unique("group"), unique("group")
    segments = [next((cluster.data_directory(1) / f"{t}-0").glob("*.log")) for t in (foreign, log)]
    for numbers in ([1, 2], [3, 4]):
        sizes = [segment.stat().st_size for segment in segments]
        broker.send(foreign, numbers)
        logs.publish(broker, log, events, numbers)
        assert drain(broker, foreign, reader) == logs.drain(broker, log, log_reader) == numbers
    cluster.kill(1)
    for segment, size in zip(segments, sizes, strict=True):
        with segment.open("r+b") as file:
            file.truncate(size)
    cluster.start()
    eventually(lambda: broker.numbers(foreign) == [1, 2])
    broker.send(foreign, [5, 6, 7])
    logs.publish(broker, log, events, [5, 6, 3, 4, 5, 6])

    assert logs.drain(broker, log, log_reader) == [5, 6]
    with pytest.raises(GaplessError, match="lost records before offset 4"):
        drain(broker, foreign, reader)
    assert drain(broker, foreign, reader, unsafe_accept_loss=True) == [5, 6, 7]


def test_a_running_consumer_goes_on_after_its_broker_was_killed(cluster, broker, start):
    topic, seen = broker.topic(), []
    broker.send(topic, [0])

    @consumer(topics=[topic], group=unique("group"))
    def handle(record):
        seen.append(int(record.value))
        if record.offset == 0:
            cluster.kill(1)

    start(handle)
    eventually(lambda: seen and not cluster.running())
    cluster.start()
    broker.send(topic, [1])
    eventually(lambda: 1 in seen)
    assert list(dict.fromkeys(seen)) == [0, 1]
