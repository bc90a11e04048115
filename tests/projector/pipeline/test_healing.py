"""Kafka loses, repeats, reorders and expires records. The tables stay exact."""

import os
import re
from collections import Counter
from datetime import UTC, datetime

import pytest
from confluent_kafka import Producer
from msgspec.structs import replace

from gapless.kafka.local.cluster import Cluster
from gapless.projector.inputs.records import FEW
from tests.projector.pipeline.rig import ROWS, TOTALS
from tests.servers import eventually


def test_a_record_is_the_bare_payload_with_cloudevents_headers_in_javas_partition(new_rig):
    rig = new_rig(partitions=5).declare()
    streams = [f"é-{n}" for n in range(30)]
    [receipt, *_] = rig.append(*((stream, 7) for stream in streams), time=1_500_000_000_000_001)
    assert rig.run("relay") == []
    chosen = {}
    producer = Producer({"bootstrap.servers": rig.bootstrap, "partitioner": "murmur2_random"})
    for stream in streams:
        producer.produce(
            rig.topic, b"", stream, on_delivery=lambda _, m: chosen.update({m.key(): m.partition()})
        )
    producer.flush()

    ours = [record for p in range(5) for record in rig.records(p) if record.headers()]
    assert {record.key(): record.partition() for record in ours} == chosen
    first = next(record for record in ours if record.key().decode() == receipt.stream)
    headers = {name: value.decode() for name, value in first.headers()}
    assert first.value() == b'{"amount": 7}'
    assert datetime.fromisoformat(headers.pop("ce_time")) == datetime(2017, 7, 14, 2, 40, 0, 1, UTC)
    assert first.timestamp()[1] > 1_700_000_000_000
    place = rf"2 [0-9a-f]{{16}} {first.partition():04} 000000000 00001 000000000000001 "
    assert headers.pop("ce_id") and re.match(place, headers.pop("gapless"))
    assert headers == {
        "ce_type": "Noted",
        "ce_source": "/gapless/log",
        "ce_specversion": "1.0",
        "content-type": "application/json",
    }


def test_repeats_disorder_forgeries_and_holes_are_mended_from_the_store(rig):
    rig.define("rows", ROWS).fill(200)
    events = rig.stored()
    forged = replace(events[4], payload=b'{"amount": 1000}')
    # The repeat of 3 makes up for the hole at 7, so a count alone would pass.
    rig.publish([*events[:4], forged, events[5], events[2], *reversed(events[7::2] + events[8::2])])
    producer = Producer({"bootstrap.servers": rig.bootstrap})
    producer.produce(rig.topic, b"\xff", headers={"gapless": b"nonsense"})
    producer.flush()

    assert rig.run("projector") == []
    assert rig.rows("rows") == rig.expected_rows()


def test_without_the_store_a_hole_holds_its_partition_until_the_relay_fills_it(new_rig, outsider):
    rig = new_rig().declare()
    rig.fill(40)
    first, second = rig.stored(0), rig.stored(1)
    rig.publish([*first[:3], *first[4:], *second, *second])
    other = outsider(rig).define("rows", ROWS)

    [hold] = other.run()
    assert "Kafka lacks event 0:4" in hold and "gapless republish log --from 0:4" in hold
    assert other.rows("rows").total() == 3 + len(second)
    assert other.cli("status")[0] == 1 and other.state("rows")["state"] == "held"

    assert rig.run("relay") == other.run() == []
    assert other.rows("rows") == rig.expected_rows()
    assert other.state("rows")["state"] == "following"


def test_a_deleted_topic_is_made_again_and_refilled_under_running_workers(rig, outsider):
    other = outsider(rig).define("totals", TOTALS)
    rig.define("totals", TOTALS).fill(30)
    with rig.running(), other.running():
        eventually(lambda: other.rows("totals") == rig.expected_totals())
        topic_id = rig.project.store.notes.get("relayed", "log").text
        rig.admin.delete_topics([rig.topic])[rig.topic].result()
        rig.fill(30)
        eventually(lambda: other.rows("totals") == rig.rows("totals") == rig.expected_totals())
    assert rig.project.store.notes.get("relayed", "log").text != topic_id
    assert set(rig.positions()) == set(range(1, 61))


def test_expiry_is_no_loss_and_those_it_overtook_are_refilled(rig, outsider):
    rig.define("rows", ROWS, batch_events=12).fill(30)
    assert rig.run("relay") == []
    rig.expire()

    assert rig.run() == []
    assert rig.positions() == []
    assert rig.rows("rows") == rig.expected_rows()
    findings = rig.json("audit", "log")["topics"][0]["findings"]
    assert {kind: each["count"] for kind, each in findings.items()} == {"expired": 30}

    other = outsider(rig).define("rows", ROWS).define("recent", ROWS, start="earliest")
    [hold] = other.run()
    assert "gapless republish log --from 0:1" in hold and 'start = "earliest"' in hold
    rig.fill(2)
    assert rig.run("relay") == other.run("recent") == []
    assert sorted(amount for *_, amount in other.rows("recent")) == [30, 31]
    assert rig.cli("republish", "log")[0] == 0
    assert rig.run("relay") == other.run() == []
    assert other.rows("rows") == rig.expected_rows()
    assert other.rows("recent").total() == 2


def test_a_lost_tail_that_nothing_follows_arrives_all_the_same(new_rig, outsider, tmp_path):
    with Cluster(tmp_path / "kafka") as cluster:
        rig = new_rig(cluster.bootstrap, partitions=1).declare().define("rows", ROWS)
        other = outsider(rig).define("rows", ROWS)
        rig.fill(20)
        assert rig.run("relay") == []
        [segment] = cluster.data_directory(1).glob(f"{rig.topic}-0/*.log")
        flushed = segment.stat().st_size
        rig.fill(10)
        assert rig.run("relay") == []
        cluster.kill(1)
        os.truncate(segment, flushed)

        with rig.running("projector") as run:  # it starts in the outage, and waits it out
            eventually(lambda: rig.state("rows")["state"] == "failed")
            cluster.start()
            eventually(lambda: rig.rows("rows") == rig.expected_rows())
        assert rig.positions() == list(range(1, 21))
        assert run.events_read == 30

        assert rig.run("relay") == other.run() == []
        assert rig.positions() == list(range(1, 31))
        assert other.rows("rows") == rig.expected_rows()
        cluster.kill(1)


def test_a_run_that_starts_while_the_store_is_away_waits_for_it(new_rig, postgres):
    rig = new_rig(store=postgres.new_database(), partitions=1).declare()
    rig.fill(5)
    postgres.stop()
    try:
        process = rig.spawn("run", "--once")
        assert "cannot be reached" in process.stderr.readline()
    finally:
        postgres.start()
    assert process.wait() == 0
    assert rig.positions() == [1, 2, 3, 4, 5]


def test_a_spark_task_that_fails_after_giving_its_rows_counts_once(rig, monkeypatch):
    from gapless.tables.spark import frames

    read_store, witness = frames._read_store, rig.root / "failed"

    def failing_once(*arguments):
        yield from read_store(*arguments)
        if not witness.exists():
            witness.touch()
            raise OSError("The executor fails.")

    monkeypatch.setattr(frames, "_read_store", failing_once)
    rig.define("totals", TOTALS).fill(FEW + 1)

    assert rig.cli("rebuild", "totals")[0] == 0
    assert witness.exists()
    assert rig.rows("totals") == rig.expected_totals()


def test_large_events_go_through_in_rounds_that_are_bounded_in_bytes(rig):
    rig.declare({"amount": "bigint", "text": "string"})
    rig.define("sizes", "SELECT length(text) AS size FROM log", batch_bytes=1_000_000)
    rig.append(*(("s", {"text": os.urandom(499_500).hex()}) for _ in range(3)))

    assert rig.run() == []
    assert rig.rows("sizes") == Counter({(999_000,): 3})


@pytest.mark.parametrize("setting", [{"acks": 1}, {"enable.idempotence": False}])
def test_an_unsafe_producer_setting_is_refused_unless_it_is_asked_for_by_name(rig, setting):
    rig.fill(3)
    rig.settings["kafka"] |= setting
    rig.reopen()
    status, message = rig.cli("run", "--once")
    assert status == 2 and "unsafe_overrides" in message

    rig.settings["kafka"]["unsafe_overrides"] = list(setting)
    rig.reopen()
    assert rig.run() == []
    assert set(rig.positions()) == {1, 2, 3}
