"""A pause holds through every rebalance, and nothing is stuck after it."""

import threading

import pytest

from gapless.client.consumer.consumer import consumer
from gapless.client.consumer.policy import Breaker, Retry
from tests.client.kafka.kit import PROTOCOLS
from tests.servers import eventually


def test_a_member_that_paused_goes_on_where_its_successor_stopped(broker, group, start):
    topic, by_x, by_y = broker.topic(), [], []
    broker.send(topic, range(15))

    @consumer(topics=[topic], group=group)
    def x(record):
        by_x.append(int(record.value))
        if record.value == b"4":
            x.pause()

    y = consumer(topics=[topic], group=group)(lambda record: by_y.append(int(record.value)))
    # The range assignor gives a lone partition to the member whose id sorts first.
    first = start(x, PROTOCOLS["eager"] | {"client.id": "second"})
    eventually(lambda: len(by_x) == 5)
    second = start(y, PROTOCOLS["eager"] | {"client.id": "first"})
    eventually(lambda: len(by_y) == 10)
    second.stop()
    eventually(lambda: first.owns(topic))
    broker.send(topic, range(15, 20))
    x.resume()
    eventually(lambda: 19 in by_x)
    assert (by_x, by_y) == ([*range(5), *range(15, 20)], list(range(5, 15)))


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_paused_topic_stays_paused_in_partitions_that_it_gains(broker, group, start, protocol):
    paused, flowing, seen = broker.topic(2), broker.topic(2), []
    stayer, leaver = (
        start(consumer(topics=[paused, flowing], group=group)(seen.append), PROTOCOLS[protocol])
        for _ in range(2)
    )
    eventually(lambda: len(leaver.consumer.status().partitions) == 2)
    eventually(lambda: len(stayer.consumer.status().partitions) == 2)
    stayer.consumer.pause(paused)
    leaver.stop()
    eventually(lambda: stayer.owns(paused) == 2)
    for topic in (paused, flowing):
        broker.send(topic, [{"value": "1", "partition": partition} for partition in (0, 1)])
    eventually(lambda: len(seen) >= 2)
    broker.send(flowing, [2])
    eventually(lambda: len(seen) >= 3)
    assert [record.topic for record in seen] == [flowing] * 3
    stayer.consumer.resume(paused)
    eventually(lambda: len(seen) == 5)


def test_pause_returns_only_after_the_record_in_hand(broker, group, start):
    topic, steps, release = broker.topic(), [], threading.Event()
    broker.send(topic, range(3))

    @consumer(topics=[topic], group=group)
    def handle(record):
        steps.append("began")
        release.wait(120)
        steps.append("ended")

    running = start(handle)
    eventually(lambda: steps)
    pauser = threading.Thread(target=lambda: (handle.pause(), steps.append("paused")))
    pauser.start()
    eventually(lambda: handle.status().paused)
    release.set()
    pauser.join()
    running.stop()
    assert steps[-2:] == ["ended", "paused"]


def test_the_command_pauses_a_group_and_those_that_join_it(broker, group, start, cli):
    topic, cursor, seen = broker.topic(), broker.topic(), []
    assert "--new" in cli("group", "pause", group, status=2).stderr
    cli("group", "pause", group, "--only", topic, "--new")
    broker.send(topic, [0])
    broker.send(cursor, [1])
    running = start(consumer(topics=[topic, cursor], group=group)(seen.append))
    eventually(lambda: seen)
    assert f"Did you mean '{group}'" in cli("group", "pause", f"{group}x", status=2).stderr
    assert "does not read" in cli("group", "pause", group, "--only", "ordres", status=2).stderr
    cli("group", "pause", group)
    assert running.consumer.status().paused == {topic, cursor}
    broker.send(cursor, [2])
    assert cli("group", "paused", group).stdout.split() == ["*", topic]
    assert [record.value for record in seen] == [b"1"]
    cli("group", "resume", group)
    eventually(lambda: len(seen) == 3)


def test_the_command_waits_for_the_record_in_hand(broker, group, start, cli):
    topic, seen, release = broker.topic(), [], threading.Event()
    broker.send(topic, range(2))
    start(consumer(topics=[topic], group=group)(lambda r: seen.append(r) or release.wait(120)))
    eventually(lambda: seen)
    impatient = cli("group", "pause", group, "--timeout", "1500ms", status=1)
    assert f"no word from {topic} partition 0" in impatient.stderr
    release.set()
    cli("group", "pause", group, "--only", topic)
    assert broker.committed(group, topic).offset == len(seen)
    assert "knows no group" in cli("group", "resume", f"{group}x", status=2).stderr


def test_an_outage_opens_the_breaker_and_makes_no_dead_letters(broker, group, start):
    topic, seen, probes, is_back = broker.topic(3), [], [], threading.Event()
    broker.send(topic, [{"value": str(n), "partition": n % 3} for n in range(30)])
    breaker = Breaker(after=2, first_delay=0.01, longest_delay=0.05)

    @consumer(topics=[topic], group=group, retry=Retry(attempts=1), breaker=breaker)
    def handle(record):
        if not is_back.is_set():
            probes.append(record.offset)
            raise ConnectionError("the mail server is away")
        seen.append(int(record.value))

    start(handle)
    eventually(lambda: handle.status().breaker_is_open and len(probes) > 8)
    is_back.set()
    eventually(lambda: len(seen) == 30)
    assert set(probes) == {0}
    assert sorted(seen, key=lambda n: n % 3) == sorted(range(30), key=lambda n: n % 3)
    assert not handle.status().breaker_is_open
    assert broker.read(f"{group}.dead") == []
