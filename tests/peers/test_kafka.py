"""The oldest Kafka that a log can use, and the release before it."""

import json
import os
from contextlib import closing

import pytest

import gapless
from tests.peers.old_kafka import OldKafka
from tests.projector.foreign_topics.kit import AMOUNTS, Theirs
from tests.projector.pipeline.rig import ROWS, TOTALS

pytestmark = [pytest.mark.extended, pytest.mark.usefixtures("spark")]


def test_kafka_2_8_is_healed_after_a_truncation_and_a_deletion(
    tmp_path, new_rig, optimistic_batches
):
    with OldKafka(tmp_path, "2.8") as kafka:
        rig = new_rig(kafka.bootstrap, partitions=1)
        rig.declare().define("totals", TOTALS).define("amounts", ROWS)

        handled = []

        @gapless.consumer("log", group="peers")
        def consume(event):
            handled.append(event["amount"])

        def grows_by(count):
            rig.fill(count)
            assert rig.run("relay") == []
            assert rig.run() == []
            assert rig.rows("totals") == rig.expected_totals()
            assert rig.rows("amounts") == rig.expected_rows()
            assert sorted(set(rig.positions())) == list(range(1, len(rig.sent) + 1))
            consume.run(rig.project, once=True)
            assert handled == [amount for _, amount in rig.sent]

        grows_by(20)
        [segment] = tmp_path.glob(f"data/{rig.topic}-0/*.log")
        flushed = segment.stat().st_size
        grows_by(6000)
        assert optimistic_batches == [True]  # read as Arrow; the audit uses Spark's own client
        kafka.kill()
        os.truncate(segment, flushed)
        kafka.start()
        assert len(rig.records()) == 20
        grows_by(30)
        assert "relay log" in rig.project.store.notes.all("heals")
        rig.delete_topic()
        grows_by(40)
        assert rig.cli("audit")[0] == 0
        assert rig.topic in json.dumps(rig.json("doctor"))


def test_kafka_2_7_is_refused_for_a_log_and_its_own_topics_are_read(tmp_path, new_rig):
    with OldKafka(tmp_path, "2.7") as kafka:
        rig = new_rig(kafka.bootstrap, partitions=1).declare()
        rig.fill(1)
        for _ in ("the topic is new", "the topic exists"):
            [refusal] = rig.run("relay")
            assert "older than version 2.8" in refusal
        assert rig.records() == []

        with closing(Theirs(tmp_path / "theirs", kafka.bootstrap)) as foreign:
            foreign.declare().define("amounts", AMOUNTS).send(1, 2, 3)
            assert (foreign.run(), foreign.amounts()) == ([], [1, 2, 3])
