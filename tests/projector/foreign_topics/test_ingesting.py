"""A foreign topic appended to a log."""

import signal
from collections import Counter

import pytest

from tests.projector.foreign_topics.kit import avro


def stored(rig):
    store = rig.project.store
    heads = store.heads("copy").items()
    return [event for p, head in heads for event in store.read("copy", p, 0, head.position)]


def ingesting(theirs, columns=None, **section):
    rig = theirs()
    rig.settings["logs"] = {"copy": {"topic": f"{rig.topic}-copy", "partitions": 1}}
    return rig.declare(columns, ingest_into="copy", **section)


def test_each_record_is_appended_once_through_a_kill_and_a_loss_is_told(theirs):
    rig = ingesting(theirs, tombstones="delete")
    rig.send(("a", 1), ("a", 1), (b"\xff", b"\xfe"), ("a", None), ("k" * 2000, b'{"t":"\\u0000"}'))
    aim = "SIGKILL after UPDATE _gapless_heads|INTO _gapless_events"
    killed = rig.spawn("run", "--once", "--only", "source", aim=aim)
    assert killed.wait() == -signal.SIGKILL, killed.stderr.read()
    assert (len(stored(rig)), rig.project.store.notes.all("ingest")) == (5, {})
    assert rig.run("source") == []
    assert [(each.stream[:4], each.type, each.payload) for each in stored(rig)] == [
        ("a", "record", b'{"amount": 1}'),
        ("a", "record", b'{"amount": 1}'),
        ("\\xFF", "record", b"\xfe"),
        ("a", "tombstone", b"{}"),
        ("kkkk", "record", b'{"t":"\\u0000"}'),
    ]
    [source] = rig.json("status")["sources"]
    assert (source["state"], source["events"], source["lag"]) == ("current", 5, 0)

    rig.send(6, 7)
    rig.expire(6)
    assert "resume pay --accept-loss" in rig.run("source")[0]
    status = rig.json("status")
    assert (status["healthy"], status["sources"][0]["state"]) == (False, "failed")
    assert rig.cli("resume", "pay", "--accept-loss")[0] == 0
    assert rig.run("source") == []
    assert [each.payload for each in stored(rig)[5:]] == [b'{"amount": 7}']


@pytest.mark.usefixtures("spark")
def test_an_avro_topic_with_repeats_reaches_a_projection_over_its_log_once(theirs, registry):
    rig = ingesting(theirs, {"id": "bigint", "amount": "bigint"}, format="avro", dedupe_by="id")
    rig.settings["schema_registry"] = {"url": registry.url, "timeout": 30}
    rig.define("total", "SELECT sum(amount) AS total, count(*) AS n FROM copy")
    pay = avro(registry, id="long", amount="long")
    rig.send(pay(id=1, amount=1), pay(id=2, amount=2), pay(id=1, amount=100))
    assert rig.run("source") == []
    rig.send(pay(id=2, amount=200), pay(id=3, amount=4))
    assert (rig.run(), rig.rows("total")) == ([], Counter([(7, 3)]))
