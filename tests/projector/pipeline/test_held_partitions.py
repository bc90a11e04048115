"""An event that cannot be read or published holds its own partition, and `status` says why."""

import os
from collections import Counter

import pytest
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, NewTopic

from gapless.core import ports
from gapless.ops.runner import worker
from gapless.projector.inputs import reader
from tests.projector.pipeline.rig import ROWS
from tests.projector.pipeline.test_identity import stream_in
from tests.servers import eventually

A, B = stream_in(0), stream_in(1)


def log_status(rig):
    [log] = rig.json("status")["logs"]
    return log["state"], " ".join(log["advice"])


@pytest.mark.parametrize("few", [5000, 2], ids=["read by the driver", "read by executors"])
def test_a_damaged_row_holds_its_partition_until_it_is_restored(new_rig, monkeypatch, few):
    monkeypatch.setattr(reader, "FEW", few)
    rig = new_rig().declare().define("rows", ROWS)
    rig.append(*((stream, n) for n in range(5) for stream in (A, B)))
    row = "WHERE partition = 0 AND position = 3"
    rig.sql(f"UPDATE _gapless_events SET type = 'Damaged' {row}", "store")
    rig.publish([])

    [hold] = rig.run("projector")  # with no relay, it reads from the store
    assert "log 0:3" in hold and rig.state("rows")["advice"] == [hold]
    assert rig.rows("rows") == Counter((B, n + 1, n) for n in range(5))
    assert rig.run("relay") == [hold]
    assert (rig.positions(0), rig.positions(1)) == ([1, 2], [1, 2, 3, 4, 5])
    state, advice = log_status(rig)
    assert state == "held" and hold in advice

    rig.sql(f"UPDATE _gapless_events SET type = 'Noted' {row}", "store")
    assert rig.run() == []
    assert rig.rows("rows") == rig.expected_rows()
    assert (rig.positions(0), log_status(rig)) == ([1, 2, 3, 4, 5], ("relayed", ""))


def test_a_damaged_row_under_a_cursor_is_not_taken_for_a_restore(rig):
    rig.define("rows", ROWS).fill(5)
    assert rig.run() == []
    rig.sql("UPDATE _gapless_events SET checksum = 1 WHERE position = 5", "store")
    rig.fill(1)

    troubles = [*rig.run(), *rig.state("rows")["advice"]]
    assert len(troubles) == 3 and all("does not match its checksum" in each for each in troubles)
    assert rig.sql("SELECT fence FROM _gapless_logs", "store") == [(None,)]


def test_a_record_too_large_for_the_topic_holds_its_partition_until_the_limit_is_raised(new_rig):
    rig = new_rig().declare()
    topic = NewTopic(rig.topic, 2, 1, config={"max.message.bytes": "100000"})
    rig.admin.create_topics([topic])[rig.topic].result()
    eventually(lambda: rig.topic in rig.admin.list_topics(timeout=30).topics)
    rig.append((A, 1), (A, {"text": os.urandom(100_000).hex()}), (A, 3))
    rig.append(*((B, {"text": os.urandom(2000).hex()}) for _ in range(100)))  # too much for a batch

    with rig.running("relay"):
        eventually(lambda: log_status(rig)[0] == "held")
        rig.append((A, 4), (B, 101))
        eventually(lambda: rig.positions(1) == list(range(1, 102)))
        state, advice = log_status(rig)
        assert state == "held" and "log 0:2" in advice and "max.message.bytes" in advice
        assert rig.positions(0) == [1]

        entry = ConfigEntry(
            "max.message.bytes", "1100000", incremental_operation=AlterConfigOpType.SET
        )
        change = ConfigResource("topic", rig.topic, incremental_configs=[entry])
        rig.admin.incremental_alter_configs([change])[change].result()
        eventually(lambda: log_status(rig) == ("relayed", ""))
    assert rig.positions(0) == [1, 2, 3, 4]


def test_status_says_why_a_table_is_behind_when_no_projector_runs(rig):
    rig.define("rows", ROWS).fill(2)
    assert rig.run() == []
    rig.fill(2)
    rig.sql("UPDATE _gapless_events SET stored_at = 1", "store")
    rig.sql("UPDATE _gapless_events SET type = 'Damaged' WHERE position = 4", "store")
    [hold] = rig.run("relay")

    assert rig.state("rows")["advice"] == [hold]
    assert rig.json("status")["not_running"] == [
        "No relay or projector is running. `gapless run` starts them."
    ]


def test_status_names_kafka_when_that_is_why_the_relay_fails(new_rig, kafka, monkeypatch):
    monkeypatch.setattr(worker, "PATIENCE_SECONDS", 0)
    monkeypatch.setattr("gapless.kafka.topic.Topic._timeout", 1.0)
    rig = new_rig(f"127.0.0.1:{ports.pick(1)[0]}").declare()
    rig.fill(1)

    [failure] = rig.run("relay")
    assert "Kafka" in failure and log_status(rig) == ("failed", failure)
    rig.settings["kafka"]["bootstrap.servers"] = kafka
    rig.reopen()
    monkeypatch.undo()
    assert rig.run("relay") == []
    assert log_status(rig) == ("relayed", "")
