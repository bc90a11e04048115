"""A failed record is tried again or kept, in its key's order, and never dropped."""

import json
from base64 import b64decode
from random import Random

from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from gapless.client.consumer.committed_offset import MAX_RETRYING
from gapless.client.consumer.consumer import consumer
from gapless.client.consumer.policy import Retry
from tests.servers import eventually

QUICK = {"first_delay": 0.01, "longest_delay": 0.05}


def test_a_keys_later_records_wait_behind_its_failed_one_across_a_restart(broker, group, start):
    topic, seen, is_mended = broker.topic(), [], []
    broker.send(topic, [{"key": "ab"[n % 2], "value": str(n)} for n in range(10)])

    @consumer(topics=[topic], group=group, retry=Retry(100_000, where="topic", **QUICK))
    def handle(record):
        if record.value == b"2" and not is_mended:
            raise ValueError("not yet")
        seen.append((record.offset, int(record.value)))

    running = start(handle)
    eventually(lambda: handle.status().waiting == 4 and len(seen) == 6)
    running.stop()
    assert [n for _, n in seen] == [0, 1, 3, 5, 7, 9]
    assert broker.committed(group, topic).offset == 10

    broker.send(topic, [10], key="a")
    is_mended.append(True)
    handle.run(broker.properties, once=True)
    handle.run(broker.properties, once=True)
    assert seen[6:] == [(n, n) for n in (2, 4, 6, 8, 10)]


def test_a_full_waiting_line_holds_the_partition_and_loses_nothing(broker, group, start):
    topic, seen, is_mended, count = broker.topic(), [], [], MAX_RETRYING + 20
    broker.send(topic, range(count), key="a")

    @consumer(topics=[topic], group=group, retry=Retry(100_000, where="topic", **QUICK))
    def handle(record):
        seen.append(int(record.value) * is_mended[0])

    start(handle)
    eventually(lambda: broker.committed(group, topic).offset == MAX_RETRYING)
    is_mended.append(1)
    eventually(lambda: len(seen) >= count)
    assert seen == list(range(count))


def test_a_large_record_with_a_long_error_is_stored_before_the_offset_moves(broker, group, start):
    topic, calls = broker.topic(config={"max.message.bytes": "200000"}), []
    value = Random(1).randbytes(199_800)
    broker.send(topic, [{"value": value, "headers": [("trace", b"\xff")]}, b"good"])
    dead = broker.topic(config={"max.message.bytes": "1000"}, name=f"{group}.dead")

    @consumer(topics=[topic], group=group, retry=Retry(20, 0, 0))
    def handle(record):
        calls.append(record.value == b"good")
        if record.value != b"good":
            raise ValueError("\0\ud800" + "long " * 100_000)

    running = start(handle)
    eventually(lambda: f"Topic {dead} did not take" in running.troubles())
    assert calls[:20] == [False] * 20
    assert broker.committed(group, topic).offset <= 0
    assert True not in calls

    set_to = AlterConfigOpType.SET
    limit = ConfigEntry("max.message.bytes", "205000", incremental_operation=set_to)
    resource = ConfigResource("topic", dead, incremental_configs=[limit])
    broker.admin.incremental_alter_configs([resource])[resource].result()
    eventually(lambda: broker.committed(group, topic).offset == 2)
    [failed] = broker.read(dead)
    own, (name, failure) = failed.headers
    assert (failed.value, own, name) == (value, ("trace", b"\xff"), "gapless_failure")
    assert len(json.loads(failure)["error"]) <= 2000


def test_dead_letters_are_listed_and_redriven_to_their_group_alone(broker, group, cli):
    topic, seen, broken = broker.topic(), [], {b"1": KeyError, b"2": ValueError}
    broker.send(topic, [{"key": "ab"[n // 2], "value": str(n)} for n in range(4)])

    @consumer(topics=[topic], group=group, retry=Retry(3, where="topic", **QUICK))
    def handle(record):
        if record.value in broken:
            raise broken[record.value]("refused")
        seen.append((record.topic, record.offset, record.key))

    def listed():
        lines = cli("dead-letters", "list", group, "--json").stdout.splitlines()
        letters = map(json.loads, lines)
        return sorted((b64decode(each["value_base64"]), each["attempts"]) for each in letters)

    handle.run(broker.properties, once=True)
    assert seen == [(topic, 0, b"a"), (topic, 3, b"b")]
    assert (
        "Would redrive: 1" in cli("dead-letters", "redrive", group, "--key=a", "--dry-run").stderr
    )
    assert listed() == [(b"1", 3), (b"2", 3)]

    broken.clear()
    cli("dead-letters", "redrive", group, "--error", "ValueError", "--since", "1h")
    handle.run(broker.properties, once=True)
    assert seen[2:] == [(topic, 2, b"b")]
    assert listed() == [(b"1", 3)]
    assert "key b'a'  value b'1'  3 attempts" in cli("dead-letters", "list", group).stdout
    assert "No dead letter" in cli("dead-letters", "redrive", group, "--id=99", status=2).stderr
    assert broker.numbers(topic) == [0, 1, 2, 3]
