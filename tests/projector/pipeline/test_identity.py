"""Another project's events and stray records are never taken for a log's own, and stop nothing."""

from functools import partial

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import NewTopic

import gapless
from tests.projector.pipeline.rig import ROWS
from tests.servers import eventually
from tests.store import kit

stream_in = partial(kit.stream_in, partitions=2)


def send(rig, partition, key, value, headers):
    producer, errors = Producer({"bootstrap.servers": rig.bootstrap}), []
    producer.produce(
        rig.topic, value, key, partition, lambda e, _: errors.append(e), headers=headers
    )
    assert (producer.flush(60), errors) == (0, [None])


def copy(rig, record, partition=None, format=2):
    """Format 1 is format 2 without the log, the partition and the erasure."""
    headers = record.headers()
    if format == 1:
        headers[0] = ("gapless", b"1 " + headers[0][1].split(b" ", 4)[4])
    at = record.partition() if partition is None else partition
    send(rig, at, record.key(), record.value(), headers)


def publish_in_format_1(rig):
    assert rig.run("relay") == []
    records = rig.records()
    rig.delete_topic()
    rig.publish([])
    for record in records:
        copy(rig, record, format=1)


def consumed(rig, group):
    seen = []
    handle = gapless.consumer(rig.topic, group=f"{group}-{rig.topic}")
    handle(lambda event: seen.append(event["amount"])).run(rig.project.kafka, once=True)
    return sorted(seen)


def amounts(rig):
    return sorted(amount for _, amount in rig.sent)


def test_a_second_project_on_a_topic_is_refused_until_it_has_its_own(new_rig):
    first = new_rig().declare().define("rows", ROWS)
    first.fill(20)
    assert first.run("relay") == []
    second = new_rig(topic=first.topic).declare().define("rows", ROWS)
    second.append(("s0", 999), ("s1", 998))

    [refusal] = second.run()
    assert "another log" in refusal and "topic = " in refusal
    assert second.json("status")["logs"][0]["advice"] == [refusal]
    for command in (["recover", "log"], ["recover", "log", "--accept-loss"]):
        assert second.cli(*command) == (1, refusal)
    assert not second.json("audit", "log")["clean"]
    assert len(first.records(0) + first.records(1)) == 20

    second.settings["logs"]["log"]["topic"] += "-second"
    second.reopen()
    for rig in (first, second):
        rig.fill(3)
        assert rig.run() == []
        assert rig.rows("rows") == rig.expected_rows()


def test_a_store_that_replaces_a_lost_one_can_adopt_its_topic(new_rig):
    lost = new_rig().declare()
    lost.fill(20)
    assert lost.run("relay") == []
    rig = new_rig(topic=lost.topic).declare().define("rows", ROWS)

    assert "--adopt-topic" in rig.run("relay")[0]
    status, output = rig.cli("recover", "log", "--adopt-topic")
    assert status == 0 and "Took back 20 events" in output
    rig.sent = lost.sent
    rig.fill(3)
    assert rig.run() == []
    assert rig.rows("rows") == rig.expected_rows()


def test_adopting_creates_the_log_but_never_with_more_partitions_than_its_topic(new_rig):
    lost = new_rig(partitions=1).declare()
    lost.append((stream_in(0), 7))  # which would be in partition 0 of two as well
    assert lost.run("relay") == []
    adopting = ("recover", "log", "--adopt-topic")

    assert "has 1 partitions" in new_rig(topic=lost.topic).cli(*adopting)[1]
    assert "another number of partitions" in new_rig(topic=lost.topic).declare().cli(*adopting)[1]
    rig = new_rig(topic=lost.topic, partitions=1)
    assert rig.cli(*adopting)[0] == 0 and rig.stored() == lost.stored()


@pytest.mark.parametrize("format", [1, 2])
def test_stray_records_are_passed_over_and_reported(new_rig, outsider, format):
    rig, other = new_rig().declare().define("rows", ROWS), new_rig().declare()
    reader = outsider(rig).define("rows", ROWS)
    other.append(*((stream_in(p), 1000 + n) for p in (0, 1) for n in range(9)))
    rig.append(*((stream_in(0), n) for n in range(3)))
    if format == 1:  # in a partition that is still empty, only format 2 can be told apart
        rig.append((stream_in(1), -1))
    assert other.run("relay") == rig.run() == reader.run() == []
    early = amounts(rig)
    assert consumed(rig, "early") == early

    for record in rig.records(0):
        copy(rig, record, partition=1, format=format)
    for record in other.records(0) + other.records(1):
        copy(rig, record, format=format)
    for headers in ([], [("gapless", b"2")], [("gapless", b"3")], [("gapless", None)]):
        send(rig, 0, b"k", b"x", headers)
    send(rig, 0, b"k", b"x", [("gapless", b"3 ffffffffffffffff 0000 of another, newer project")])
    count = len(rig.records(0) + rig.records(1)) - len(early)
    assert rig.run() == reader.run() == []
    rig.append(*((stream_in(p), 10 * p + n) for p in (0, 1) for n in range(3, 6)))

    assert rig.run() == reader.run() == []
    assert rig.rows("rows") == reader.rows("rows") == rig.expected_rows()
    assert consumed(rig, "early") == amounts(rig)[len(early) :]
    [log] = rig.json("status")["logs"]
    assert (log["state"], log["stray_records"]) == ("relayed", count)
    assert f"{count} stray records" in log["advice"][0]
    audit = rig.json("audit", "log")
    assert audit["clean"] and "foreign" in audit["topics"][0]["findings"]
    assert "nothing to take back" in rig.cli("recover", "log")[1]


def test_a_topic_with_two_logs_is_not_read_by_guess_nor_emptied(new_rig, outsider):
    rig, other = new_rig().declare().define("rows", ROWS), new_rig().declare()
    rig.append((stream_in(0), 1))
    other.append((stream_in(1), 1000))
    assert rig.run("relay") == other.run("relay") == []
    copy(rig, *other.records(1))
    rig.append((stream_in(1), 2))
    assert rig.run("relay") == rig.run("projector") == []
    assert rig.rows("rows") == rig.expected_rows()

    newcomer = outsider(rig).define("rows", ROWS)
    assert "several logs" in newcomer.run()[0] and not newcomer.rows("rows")
    with pytest.raises(gapless.errors.GaplessError, match="several logs"):
        consumed(rig, "newcomer")
    status, message = rig.cli("recover", "log", "--accept-loss")
    assert status == 1 and "1 event of another log" in message

    rig.delete_topic()
    assert rig.run("relay") == newcomer.run() == []
    assert newcomer.rows("rows") == rig.expected_rows()
    assert consumed(rig, "newcomer") == [1, 2]


def test_readers_without_the_store_hold_when_another_log_takes_the_topic(rig, new_rig, outsider):
    reader = outsider(rig).define("rows", ROWS)
    rig.fill(3)
    assert rig.run("relay") == reader.run() == []
    assert consumed(rig, "group") == [0, 1, 2]
    rig.delete_topic()
    successor = new_rig(topic=rig.topic, partitions=1).declare()
    successor.append(*(("s", 100 + n) for n in range(5)))
    assert successor.run("relay") == []

    [hold] = reader.run()
    assert "replaced" in hold and reader.rows("rows") == rig.expected_rows()
    with pytest.raises(gapless.errors.GaplessError, match="another history"):
        consumed(rig, "group")
    assert reader.cli("rebuild", "rows")[0] == 0 and reader.run() == []
    assert reader.rows("rows") == successor.expected_rows()


@pytest.mark.parametrize(("had", "has"), [(2, 1), (1, 2)])
def test_events_are_not_taken_back_into_a_log_with_other_partitions(new_rig, had, has):
    lost = new_rig(partitions=had).declare()
    lost.admin.create_topics([NewTopic(lost.topic, 2, 1)])[lost.topic].result()
    eventually(lambda: lost.topic in lost.admin.list_topics(timeout=30).topics)
    lost.append((stream_in(0), 1), (stream_in(1), 2))
    assert lost.run("relay") == []
    rig = new_rig(topic=lost.topic, partitions=has).declare()

    status, message = rig.cli("recover", "log", "--adopt-topic")
    assert status == 1 and "another number of partitions" in message
    assert rig.sql("SELECT count(*) FROM _gapless_events", "store") == [(0,)]


def test_a_table_of_another_project_in_the_same_database_fences_nothing(rig, new_rig):
    rig.define("rows", ROWS).fill(3)
    assert rig.run() == []
    other = new_rig(models=rig.settings["models"]["url"]).declare()
    other.fill(1)

    assert other.run("relay") == []
    other.fill(1)


@pytest.mark.parametrize(
    "numbers",
    [b"00001 %d 5 1" % 2**70, b"00009 %015d %019d %015d" % (2, 5, 1)],
    ids=["a position beyond 64 bits", "a later epoch"],
)
def test_no_numbers_in_a_stray_record_stop_a_relay_or_a_new_reader(rig, outsider, numbers):
    rig.fill(3)
    assert rig.run("relay") == []
    record = rig.records()[0]
    headers = [("gapless", b"1 %s 1 1 1.0" % numbers), *record.headers()[1:]]
    send(rig, 0, record.key(), record.value(), headers)
    rig.fill(2)

    reader = outsider(rig).define("rows", ROWS)
    assert rig.run("relay") == reader.run() == []
    assert reader.rows("rows") == rig.expected_rows()
    assert consumed(rig, "group") == amounts(rig)
    assert rig.json("status")["logs"][0]["stray_records"] == 1
