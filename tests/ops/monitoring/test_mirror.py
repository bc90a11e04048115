"""Kafka's lag tools see a projection as a consumer group, and cannot move it."""

from contextlib import closing

from confluent_kafka import Consumer

from tests.client.kafka.kit import Broker, unique
from tests.projector.pipeline.rig import TOTALS, Rig
from tests.servers import eventually


def test_the_group_follows_the_cursor_and_is_never_read_back(kafka, spark, tmp_path, caplog):
    broker, name = Broker(kafka), unique("totals")
    group = f"gapless.{name}"
    with closing(Rig(tmp_path, kafka, partitions=1).declare().define(name, TOTALS)) as rig:
        rig.fill(5)
        rig.publish(rig.stored()[:2])  # repeats, so that offsets and positions differ
        rig.publish(rig.stored())
        assert rig.cli("run", "--once")[0] == 0
        assert broker.committed(group, rig.topic).offset == len(rig.records()) == 7

        broker.commit(group, rig.topic, 1000)
        with closing(Consumer(broker.properties | {"group.id": group, "log_level": 0})) as other:
            other.subscribe([broker.topic()])
            eventually(lambda: other.poll(0.1) or other.assignment())
            rig.fill(3)
            assert rig.cli("run", "--once")[0] == 0
        assert f"Group {group} is not kept up to date" in caplog.text
        assert "mirror_prefix" in caplog.text
        assert rig.rows(name) == rig.expected_totals()
        assert broker.committed(group, rig.topic).offset == 1000

        rig.settings["monitoring"] = {"mirror_cursors": False}
        rig.reopen()
        assert rig.cli("run", "--once")[0] == 0
        assert broker.committed(group, rig.topic).offset == 1000

        del rig.settings["monitoring"]
        rig.reopen()
        assert rig.cli("run", "--once")[0] == 0
        assert broker.committed(group, rig.topic).offset == 10
