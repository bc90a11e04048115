"""A group's offset never passes an unfinished record, and never jumps without a word."""

import threading
import time

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import NewPartitions

from gapless.client.consumer.consumer import consumer
from gapless.errors import GaplessError, InvalidInput, Unavailable
from tests.client.kafka.kit import CLASSIC, PROTOCOLS, unique
from tests.servers import eventually

IMPATIENT = {"max.poll.interval.ms": 3000, "session.timeout.ms": 3000}


def drain(broker, topic, group, **options) -> list[int]:
    seen = []
    own = consumer(topics=[topic], group=group, **options)(lambda r: seen.append(int(r.value)))
    own.run(broker.properties, once=True)
    return seen


def test_a_failure_on_record_3_keeps_the_order_and_the_commit_behind_it(broker, group, start):
    topic, seen, may_pass = broker.topic(), [], threading.Event()
    broker.send(topic, range(10))

    @consumer(topics=[topic], group=group)
    def handle(record):
        if record.value == b"3" and not may_pass.is_set():
            raise ValueError("not yet")
        seen.append(int(record.value))

    running = start(handle)
    eventually(lambda: broker.committed(group, topic).offset == 3)
    assert "ValueError: not yet" in eventually(running.troubles)
    assert seen == [0, 1, 2]
    may_pass.set()
    eventually(lambda: len(seen) == 10)
    running.stop()
    assert (seen, broker.committed(group, topic).offset) == (list(range(10)), 10)


def test_ctrl_c_in_a_handler_commits_what_came_before_it(broker, group):
    topic = broker.topic()
    broker.send(topic, range(6))

    @consumer(topics=[topic], group=group)
    def handle(record):
        if record.value == b"4":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        handle.run(broker.properties)
    assert drain(broker, topic, group) == [4, 5]


def test_a_handler_that_outlasts_the_poll_interval_keeps_its_partition(broker, group, start):
    topic, calls, release = broker.topic(), [], threading.Event()
    broker.send(topic, range(2))
    limits = CLASSIC | IMPATIENT

    @consumer(topics=[topic], group=group)
    def handle(record):
        calls.append(int(record.value))
        release.wait(120)

    def members():
        described = broker.admin.describe_consumer_groups([group])[group].result()
        return [member.member_id for member in described.members]

    start(handle, limits)
    eventually(lambda: calls)
    before, outlasted = members(), time.monotonic() + 4.5
    eventually(lambda: time.monotonic() > outlasted)
    assert members() == before
    release.set()
    eventually(lambda: broker.committed(group, topic).offset == 2)
    assert calls == [0, 1]


def test_a_rebalance_ends_although_a_handler_does_not(broker, group, start, caplog):
    topic, release, by_successor = broker.topic(), threading.Event(), []
    broker.send(topic, range(3))
    limits = PROTOCOLS["eager"] | IMPATIENT
    successor = consumer(topics=[topic], group=group)(lambda r: by_successor.append(r.offset))
    entered = threading.Event()
    stuck = consumer(topics=[topic], group=group)(lambda _: entered.set() or release.wait(120))
    start(stuck, limits | {"client.id": "second"})
    eventually(entered.is_set)
    start(successor, limits | {"client.id": "first"})
    eventually(lambda: by_successor == [0, 1, 2])
    release.set()
    assert "given up while its handler still runs" in caplog.text


def test_aborted_transactions_are_neither_handled_nor_lag(broker, group):
    topic = broker.topic()
    producer = Producer(broker.properties | {"transactional.id": unique("writer"), "log_level": 0})
    producer.init_transactions(120)
    for number in range(4):
        producer.begin_transaction()
        producer.produce(topic, str(number))
        producer.flush(120)
        (producer.abort_transaction if number % 2 else producer.commit_transaction)(120)
    producer.begin_transaction()  # a new one can write only after the last marker is in the log
    producer.produce(broker.topic(), "other")
    producer.commit_transaction(120)
    assert drain(broker, topic, group) == [0, 2]
    assert broker.committed(group, topic).offset == 8
    broker.send(topic, [9])
    assert drain(broker, topic, group) == [9]


def test_added_partitions_are_read_from_their_start(broker, group, start):
    topic, seen = broker.topic(), []
    broker.send(topic, [0])
    own = consumer(topics=[topic], group=group)(lambda record: seen.append(int(record.value)))
    start(own, CLASSIC | {"topic.metadata.refresh.interval.ms": 500})
    eventually(lambda: seen)
    broker.admin.create_partitions([NewPartitions(topic, 2)])[topic].result()
    eventually(lambda: len(broker.admin.list_topics(timeout=60).topics[topic].partitions) == 2)
    broker.send(topic, [1, 2], partition=1)
    eventually(lambda: seen == [0, 1, 2])


def test_records_that_expired_unread_hold_until_the_loss_is_accepted(broker, group):
    topic = broker.topic()
    broker.send(topic, range(3))
    assert drain(broker, topic, group) == [0, 1, 2]
    broker.send(topic, range(3, 8))
    broker.expire(topic, 6)
    with pytest.raises(GaplessError, match=r"Offsets 3 to 5 expired.*unsafe_accept_loss"):
        drain(broker, topic, group, start="earliest")
    assert drain(broker, topic, group, unsafe_accept_loss=True) == [6, 7]

    with pytest.raises(GaplessError, match='start="earliest"'):
        drain(broker, topic, unique("newcomer"))
    assert drain(broker, topic, unique("newcomer"), start="earliest") == [6, 7]


def test_a_topic_made_again_and_grown_past_the_offset_is_noticed(broker, group):
    topic = broker.topic()
    broker.send(topic, range(3))
    drain(broker, topic, group)
    broker.recreate(topic)
    broker.send(topic, range(10, 15))
    with pytest.raises(GaplessError, match="deleted and made again"):
        drain(broker, topic, group)
    assert drain(broker, topic, group, unsafe_accept_loss=True) == [10, 11, 12, 13, 14]


def test_a_group_whose_offsets_kafka_forgot_goes_on_where_it_was(broker, group):
    topic = broker.topic()
    broker.send(topic, range(3))
    drain(broker, topic, group)
    broker.admin.delete_consumer_groups([group])[group].result()
    assert broker.committed(group, topic).offset < 0
    broker.send(topic, [3])
    assert drain(broker, topic, group) == [3]


def test_another_programs_offset_is_taken_over_and_a_newer_format_is_refused(broker, group):
    topic = broker.topic()
    broker.send(topic, range(5))
    broker.commit(group, topic, 3, "written by something else")
    assert drain(broker, topic, group) == [3, 4]
    broker.commit(group, topic, 50)
    with pytest.raises(GaplessError, match="lost records before offset 50"):
        drain(broker, topic, group)
    broker.commit(group, topic, 3, '{"gapless": 2, "trail": "unknown"}')
    with pytest.raises(InvalidInput, match=r"format 2.*Upgrade"):
        drain(broker, topic, group)


def test_old_records_are_skipped_and_counted_by_a_named_clock(broker, group):
    by_producer = broker.topic(config={"retention.ms": "-1"})
    by_broker = broker.topic(config={"message.timestamp.type": "LogAppendTime"})
    for topic in (by_producer, by_broker):
        broker.send(topic, [{"value": "old", "timestamp": 1000}, {"value": "new"}])
    seen = set()

    @consumer(topics=[by_producer, by_broker], group=group, max_age=3600)
    def handle(record):
        seen.add((record.value, record.clock))

    handle.run(broker.properties, once=True)
    assert seen == {(b"new", "producer"), (b"old", "broker"), (b"new", "broker")}
    assert handle.status().too_old == 1


def test_a_misspelt_topic_is_named_and_not_made(broker, group):
    topic = unique("missing")
    with pytest.raises(Unavailable, match=topic):
        drain(broker, topic, group)
    assert topic not in broker.admin.list_topics(timeout=60).topics
