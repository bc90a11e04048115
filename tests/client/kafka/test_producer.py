"""Every record that a producer takes is delivered or handed back."""

import socket
import sqlite3
from contextlib import closing

import pytest

from gapless.client.producer.producer import Producer
from gapless.errors import DeliveryFailed, GaplessError, InvalidInput
from tests.client.kafka.kit import unique


def test_records_arrive_in_order_with_their_headers(broker):
    topic = broker.topic()
    with Producer(broker.properties | {"queue.buffering.max.messages": 100}) as producer:
        for number in range(2000):
            producer.send(topic, str(number), key="a", headers={"trace": b"\xff"})
    assert broker.numbers(topic) == list(range(2000))
    assert broker.read(topic)[0].headers == (("trace", b"\xff"),)
    with pytest.raises(GaplessError, match="closed"):
        producer.send(topic, "late")


@pytest.mark.parametrize("name", ["value", "key"])
def test_a_wrong_type_is_named_and_nothing_is_sent(broker, name):
    topic = broker.topic()
    with Producer(broker.properties) as producer:
        with pytest.raises(TypeError, match=f"{name} must be bytes, str or None, not dict"):
            producer.send(topic, **{"value": "1", name: {"a": 1}})
        producer.send(topic, "2")
    assert broker.numbers(topic) == [2]


def test_a_full_buffer_spills_to_the_spool_and_nothing_overtakes(broker, tmp_path, caplog):
    topic = broker.topic()
    tiny = broker.properties | {"queue.buffering.max.kbytes": 1}
    with Producer(tiny, spool=tmp_path / "spool", timeout=1) as producer:
        producer.send(topic, "0")
        producer.send(topic, "1" + " " * 2000)
        producer.send(topic, "2")
        assert "records go to" in caplog.text
    with Producer(broker.properties, spool=tmp_path / "spool") as producer:
        producer.send(topic, "3")
    assert list(dict.fromkeys(broker.numbers(topic))) == [0, 1, 2, 3]


def test_close_leaves_the_spool_in_an_outage_and_drains_it_afterwards(broker, tmp_path, caplog):
    topic, spool = broker.topic(), tmp_path / "spool"
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        away = {"bootstrap.servers": f"127.0.0.1:{silent.getsockname()[1]}"}
        with Producer(away, spool=spool, timeout=0.2) as producer:
            producer.send(topic, "0")
            producer.flush()
            for number in range(1, 12_000):
                producer.send(topic, str(number))
    assert "next producer: 12,000 records" in caplog.text
    Producer(broker.properties, spool=spool, timeout=120).close()
    assert broker.numbers(topic) == list(range(12_000))


def test_every_refused_record_is_handed_back(broker):
    small, missing = broker.topic(config={"max.message.bytes": "1000"}), unique("missing")
    with Producer(broker.properties | {"compression.type": "none"}, timeout=120) as producer:
        for topic, value in [(small, "x" * 5000), (small, "x" * 2_000_000), (missing, "x")]:
            producer.send(topic, value)
            with pytest.raises(DeliveryFailed) as raised:
                producer.flush()
            assert [(each.topic, each.value) for each in raised.value.records] == [(topic, value)]
        producer.send(small, "1")
    assert broker.numbers(small) == [1]


@pytest.mark.parametrize(
    "unsafe",
    [
        {"acks": 1},
        {"enable.idempotence": False},
        {"partitioner": "consistent"},
        {"message.timeout.ms": 100},
    ],
)
def test_unsafe_properties_are_refused_by_name(broker, unsafe):
    with pytest.raises(InvalidInput, match=next(iter(unsafe))):
        Producer(broker.properties | unsafe)


def test_an_unsafe_property_can_be_asked_for(broker):
    Producer(broker.properties | {"acks": 1, "unsafe_overrides": ["acks"]}).close()


def test_a_spool_has_one_owner_and_a_format(broker, tmp_path):
    spool = tmp_path / "spool"
    with Producer(broker.properties, spool=spool), pytest.raises(GaplessError, match="Another"):
        Producer(broker.properties, spool=spool)
    with closing(sqlite3.connect(spool)) as database, database:
        database.execute("UPDATE _gapless_formats SET version = 2")
    with pytest.raises(InvalidInput, match=r"'spool' .* format 2"):
        Producer(broker.properties, spool=spool)
