"""Members join, leave and are killed while records flow."""

import signal

from gapless.client.consumer import session
from gapless.client.consumer.consumer import consumer
from tests.servers import eventually

MEMBER = """
import os, sys
from gapless.client.consumer.consumer import consumer
from gapless.client.consumer.policy import Retry

address, topic, group, path = sys.argv[1:]
journal, failed = os.open(path, os.O_WRONLY | os.O_APPEND), set()

@consumer(topics=[topic], group=group, retry=Retry(1000, 0.05, 0.05, where="topic"))
def handle(record):
    number = int(record.value)
    if number % 97 == 0 and number not in failed:
        failed.add(number)
        raise ValueError("once in each member")
    os.write(journal, b"%d %d\\n" % (os.getpid(), number))

handle.run({"bootstrap.servers": address, "session.timeout.ms": 2000, "heartbeat.interval.ms": 200})
"""
KEYS = 30


def test_churn_loses_nothing_and_keeps_each_keys_order(broker, group, spawn, tmp_path):
    topic, journal, sent = broker.topic(6), tmp_path / "journal", []
    journal.touch()

    def handled() -> list[tuple[int, int]]:
        lines = journal.read_text().split("\n")[:-1]
        return [(int(pid), int(number)) for pid, number in map(str.split, lines)]

    def feed() -> None:
        numbers = range(len(sent), len(sent) + 2 * KEYS)
        broker.send(topic, ({"key": str(n % KEYS), "value": str(n)} for n in numbers))
        sent.extend(numbers)

    def join():
        member = spawn(MEMBER, broker.address, topic, group, journal)
        eventually(lambda: feed() or any(pid == member.pid for pid, _ in handled()))
        return member

    members = [join(), join()]
    for ending, status in [(signal.SIGKILL, -9), (signal.SIGTERM, 0), (signal.SIGKILL, -9)]:
        feed()
        leaver = members.pop(0)
        leaver.send_signal(ending)
        assert leaver.wait(120) == status
        members.append(join())
    eventually(lambda: {number for _, number in handled()} == set(sent))

    # A key may go back to an earlier record after a kill, but never forward past one.
    next_of = {key: key for key in range(KEYS)}
    for _, number in handled():
        assert number <= next_of[number % KEYS]
        next_of[number % KEYS] = number + KEYS
    assert len({pid for pid, _ in handled()}) == 5
    assert broker.read(f"{group}.retry")


def test_a_member_says_why_it_waits_for_a_dead_ones_partitions(
    broker, group, spawn, start, tmp_path, monkeypatch, caplog
):
    topic, journal = broker.topic(), tmp_path / "journal"
    journal.touch()
    broker.send(topic, [1])
    dead = spawn(MEMBER.replace(": 2000,", ": 20000,"), broker.address, topic, group, journal)
    eventually(journal.read_text)
    dead.kill()
    assert dead.wait(120) == -9
    monkeypatch.setattr(session, "_CHECK_SECONDS", 0.1)
    running = start(consumer(topics=[topic], group=group)(lambda record: None))
    eventually(lambda: "Waiting for partitions" in caplog.text)
    eventually(lambda: running.owns(topic))
    assert caplog.text.count("Waiting for partitions") == 1
