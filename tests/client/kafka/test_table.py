"""A table shows each key's last value."""

import pytest

from gapless.client.table.table import Table
from gapless.errors import Unavailable
from tests.client.kafka.kit import unique
from tests.servers import eventually


def changes(*pairs):
    return [{"key": key, "value": value} for key, value in pairs]


def test_the_last_value_wins_and_tombstones_delete(broker):
    topic = broker.topic(3, {"cleanup.policy": "compact"})
    broker.send(topic, changes(("a", "1"), ("b", "1"), ("a", "2"), ("b", None), ("empty", "")))
    with Table(topic, broker.properties) as table:
        table.wait(120)
        assert table.caught_up
        assert table.snapshot() == {b"a": b"2", b"empty": b""}
        broker.send(topic, changes(("a", None), ("b", "3")))
        table.wait(120)
        assert ("a" in table, table["b"], table.reloads) == (False, b"3", 0)


def test_a_topic_made_again_is_loaded_again(broker):
    topic = broker.topic()
    broker.send(topic, changes(("old", "1")))
    with Table(topic, broker.properties) as table:
        table.wait(120)
        broker.recreate(topic)
        broker.send(topic, changes(("a", "1"), ("b", "2")))
        table.wait(120)
        assert table.snapshot() == {b"a": b"1", b"b": b"2"}


def test_a_missing_topic_never_looks_like_an_empty_table(broker, caplog):
    topic = unique("missing")
    with Table(topic, broker.properties) as table:
        eventually(lambda: topic in caplog.text)
        with pytest.raises(Unavailable, match=f"no topic {topic}"):
            table.wait(0)
        assert not table.caught_up
