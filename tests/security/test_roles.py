"""Each role works with exactly the ACLs and grants that docs/operate/security.md gives it."""

import json
from collections import Counter
from contextlib import closing
from uuid import uuid4

import psycopg
import pytest
from confluent_kafka.admin import NewTopic

import gapless
from gapless.errors import Denied
from gapless.kafka.log_topic import LogTopic
from tests.projector.pipeline.rig import TOTALS
from tests.security import manual


def test_the_pipeline_runs_with_the_documented_acls_and_grants(rig, broker, database, spark):
    def become(grants, acls=None):
        rig.settings["store"]["url"] = database.url(grants, "store")
        rig.settings["models"]["url"] = database.url(grants, "models")
        rig.settings["kafka"] = broker.user(manual.acls(acls, topic=rig.topic) if acls else ())
        rig.reopen()

    become("writer")
    rig.declare().define("totals", TOTALS).fill(19)
    rig.fill(1)  # a single append takes another statement

    become("relay", "relay")
    assert rig.run("relay") == []
    assert rig.positions() == list(range(1, 21))
    assert rig.cli("republish", "log", "--from", "0:20")[0] == 0
    assert rig.run("relay") == []
    assert rig.positions() == [*range(1, 21), 20]

    become("projector", "projector")
    assert rig.run("projector") == []
    assert Counter(database.sql("SELECT * FROM models.totals")) == rig.expected_totals()
    for command in ("pause", "resume", "snapshot", "rebuild"):
        assert (command, rig.cli(command, "totals")[0]) == (command, 0)

    become("reader", "audit")
    status, report = rig.cli("audit", "--json")
    assert status == 0, report
    assert json.loads(report)["topics"][0]["findings"]["repeated"]["count"] == 1  # it read Kafka
    assert rig.state("totals")["state"] == "current"
    assert rig.cli("query", "SELECT sum(n) AS n FROM totals", "--format", "csv")[1].split() == [
        "n",
        "20",
    ]

    become("relay", "relay")
    database.sql("DELETE FROM store._gapless_events WHERE position = 20")  # as a restore would
    database.sql(
        "UPDATE store._gapless_heads SET (position, checksum) = "
        "(SELECT position, checksum FROM store._gapless_events WHERE position = 19)"
    )
    database.sql("DELETE FROM store._gapless_notes WHERE kind = 'relayed'")
    assert "gapless recover" in rig.run("relay")[0]
    assert database.sql("SELECT fence IS NOT NULL FROM store._gapless_logs") == [(True,)]

    become("owner", "recover")
    rig.settings["models"]["url"] = database.url("projector", "models")
    rig.reopen()
    assert rig.cli("recover", "log")[0] == 0
    assert database.sql("SELECT count(*) FROM store._gapless_events") == [(20,)]
    with closing(LogTopic(rig.project.kafka, rig.topic)) as topic:
        topic.delete_records()
    assert rig.records() == []


@pytest.mark.parametrize("role", ["writer", "relay", "projector", "reader"])
def test_no_running_role_can_change_a_stored_event(database, role):
    with psycopg.connect(database.url(role, "store"), autocommit=True) as connection:
        for statement in ("DELETE FROM _gapless_events", "UPDATE _gapless_events SET id = ''"):
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                connection.execute(statement)


def test_the_clients_run_with_the_documented_acls(rig, broker, caplog):
    topic, group, seen = broker.topic(), f"group-{uuid4().hex}", []
    with gapless.Producer(broker.user(manual.acls("producer", topic=topic))) as producer:
        for value in (b"good", b"bad", b"fine"):
            producer.send(topic, value, key=value)

    @gapless.consumer(topics=[topic], group=group, retry=gapless.Retry(attempts=2, where="topic"))
    def handle(record):
        if record.value == b"bad":
            raise ValueError
        seen.append(record.value)

    acls = manual.acls("consumer", "retries", topic=topic, group=group, optional=True)
    handle.run(broker.user(acls), once=True)
    assert (seen, handle.status().dead_letters) == ([b"good", b"fine"], 1)

    rig.settings["kafka"] = broker.user(manual.acls("operator", topic=topic, group=group))
    rig.reopen()
    for command in (("group", "pause"), ("group", "resume"), ("dead-letters", "redrive")):
        status, output = rig.cli(*command, group)
        assert status == 0, output
    assert "ValueError" in output
    assert "ACL" not in caplog.text
    assert "did not reach" not in caplog.text


def test_a_consumer_does_without_the_optional_acls_and_says_so(broker, caplog):
    topic, group, seen = broker.topic(), f"group-{uuid4().hex}", []
    with gapless.Producer({"bootstrap.servers": broker.cluster.bootstrap}) as producer:
        producer.send(topic, b"one")
    handle = gapless.consumer(topics=[topic], group=group)(lambda r: seen.append(r.value))
    handle.run(broker.user(manual.acls("consumer", topic=topic, group=group)), once=True)
    assert seen == [b"one"]
    assert caplog.text.count("Kafka: an ACL is missing") == 2


def test_a_table_needs_the_documented_acls(broker):
    name = f"table-{uuid4().hex}"
    compacted = NewTopic(name, 1, config={"cleanup.policy": "compact"})
    broker.admin.create_topics([compacted])[name].result()
    with gapless.Producer({"bootstrap.servers": broker.cluster.bootstrap}) as producer:
        producer.send(name, b"value", key=b"key")
    acls = manual.acls("table", topic=name)
    with gapless.Table(name, broker.user(acls)) as table:
        table.wait()
        assert table.snapshot() == {b"key": b"value"}
    blind = [("Describe", *acl[1:]) if acl[0] == "Read" else acl for acl in acls]
    with (
        gapless.Table(name, broker.user(blind)) as table,
        pytest.raises(Denied, match=f"Read on topic {name}"),
    ):
        table.wait(3600)
