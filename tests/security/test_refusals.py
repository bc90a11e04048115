"""A refusal is named as one. Nothing here waits it out: that would outlast the tests' timeout."""

import itertools
import json
import socket
from contextlib import closing
from uuid import uuid4

import pytest
from confluent_kafka import KafkaException

import gapless
from gapless.client.consumer.member import Member
from gapless.errors import DeliveryFailed, Denied
from gapless.kafka import access
from gapless.kafka.topic import Topic
from gapless.ops.runner.run import Run
from tests.projector.pipeline.rig import TOTALS
from tests.security import manual
from tests.security.authority import issue
from tests.security.broker import PLAIN_USER, SECRET
from tests.servers import eventually

PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")


def refusal_of(role, rig, kafka, group="group"):
    rig.settings["kafka"] = kafka
    rig.reopen()
    if role in ("relay", "projector"):
        [trouble] = Run(rig.project, once=True, only=[role])()
        assert isinstance(trouble, Denied), trouble
        return str(trouble)
    if role == "audit":
        status, report = rig.cli("audit", "log", "--json")
        assert status == 1
        return json.loads(report)["topics"][0]["unverifiable"]
    if role == "consumer":
        with pytest.raises(Denied) as raised:
            gapless.consumer(topics=[rig.topic], group=group)(lambda _: None).run(kafka)
        return str(raised.value)
    with pytest.raises(DeliveryFailed) as raised, gapless.Producer(kafka, timeout=3600) as producer:
        producer.send(rig.topic, b"value")
    assert [record.value for record in raised.value.records] == [b"value"]
    return str(raised.value)


@pytest.fixture
def rig(rig, spark):
    """Kafka has its one event, and the projection has yet to read it."""
    rig.declare().define("totals", TOTALS).fill(1)
    assert rig.run("relay") == []
    return rig


@pytest.mark.parametrize("role", ["relay", "projector", "audit", "consumer", "producer"])
def test_each_role_names_each_refusal(rig, broker, role):
    kafka = broker.user()
    faults = {
        "refuses the user name or password": {"sasl.password": f"{SECRET}-wrong"},
        "has a certificate that is not trusted": {"ssl.ca.location": broker.file(issue("x").pem)},
        "speaks SASL_SSL, not PLAINTEXT": {"security.protocol": "plaintext"},
        f"an ACL is missing. Allow user {kafka['sasl.username']} ": {},
    }
    for meaning, fault in faults.items():
        refusal = refusal_of(role, rig, kafka | fault)
        assert meaning in refusal
        assert SECRET not in refusal


@pytest.mark.parametrize(
    ("role", "operation", "kind"),
    [
        ("relay", "Write", "topic"),
        ("relay", "Read", "topic"),
        ("relay", "DescribeConfigs", "topic"),
        ("projector", "Read", "topic"),
        ("audit", "Read", "topic"),
        ("consumer", "Read", "topic"),
        ("consumer", "Read", "group"),
    ],
)
def test_the_one_acl_that_is_missing_is_named(rig, broker, role, operation, kind):
    rig.fill(1)
    group = f"group-{uuid4().hex}"
    acls = manual.acls(role, topic=rig.topic, group=group, optional=role == "consumer")
    name = rig.topic if kind == "topic" else group
    acls.remove((operation, kind, name))
    refusal = refusal_of(role, rig, broker.user([*acls, ("Describe", kind, name)]), group)
    assert "an ACL is missing" in refusal
    assert operation in refusal
    assert refusal.endswith(f"on {kind} {name}.")


def test_the_topic_is_named_when_the_groups_client_is_the_first_to_be_refused(broker, monkeypatch):
    """That client fetches until its new partitions are paused, which here they never are."""
    monkeypatch.setattr(Member, "_assigned", lambda *_: None)
    group, allowed, refused = f"group-{uuid4().hex}", broker.topic(), broker.topic()
    acls = [("Read", "group", group), ("Read", "topic", allowed), ("Describe", "topic", refused)]
    with closing(Member(broker.user(acls), group, [allowed, refused], None)) as member:
        assert str(eventually(lambda: member.failure)).endswith(f" Read on topic {refused}.")


def test_a_producer_that_is_shut_out_keeps_its_records_in_the_spool(broker, tmp_path, caplog):
    topic, spool = broker.topic(), tmp_path / "spool"
    kafka = broker.user(manual.acls("producer", topic=topic))
    with gapless.Producer(kafka | {"sasl.password": "old"}, spool=spool, timeout=3600) as producer:
        producer.send(topic, b"kept")
    assert "refuses the user name or password" in caplog.text
    with gapless.Producer(kafka, spool=spool) as producer:
        eventually(lambda: not producer.spooled)
    with closing(Topic({"bootstrap.servers": broker.cluster.bootstrap}, topic)) as plain:
        assert [record.value() for record in plain.read({0: range(1)})] == [b"kept"]


def test_every_wrong_protocol_is_told_the_right_one(broker):
    client = issue("client", broker.authority)
    credentials = broker.user() | {"ssl.key.pem": client.key_pem()}
    credentials["ssl.certificate.pem"] = client.pem
    for spoken, configured in itertools.permutations(PROTOCOLS, 2):
        kafka = credentials | broker.at(spoken) | {"security.protocol": configured}
        with pytest.raises(Denied, match=rf"speaks {spoken}( or SASL_SSL)?, not {configured}\."):
            access.admin(kafka, 60)


def test_other_refusals_at_the_door_are_named(broker):
    user, stranger = broker.user(), issue("stranger", issue("another authority"))
    unknown = {"ssl.key.pem": stranger.key_pem(), "ssl.certificate.pem": stranger.pem}
    plain = {"sasl.mechanism": "PLAIN", "sasl.username": PLAIN_USER, "sasl.password": "wrong"}
    by_name = {"bootstrap.servers": f"localhost:{broker.ports['SASL_SSL']}"}
    for kafka, meaning in [
        (user | plain, "Set sasl.mechanism to one of: SCRAM-SHA-"),
        (user | by_name, "not trusted.*names this host"),
        (broker.at("SASL_PLAINTEXT") | plain, "refuses the user name or password"),
        (broker.at("SSL"), "wants a client certificate"),
        (broker.at("SSL") | unknown, "wants a client certificate"),
    ]:
        with pytest.raises(Denied, match=meaning):
            access.admin(kafka, 60)


def test_one_bootstrap_server_that_refuses_shuts_nobody_out(broker):
    kafka = broker.user()
    kafka["bootstrap.servers"] += "," + broker.at("SSL")["bootstrap.servers"]
    for _ in range(5):  # librdkafka picks one at random
        with access.admin(kafka, 60) as admin:
            assert admin.list_topics(timeout=60).brokers


def test_a_broker_that_is_down_is_no_refusal(broker):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        away = {"bootstrap.servers": f"127.0.0.1:{unused.getsockname()[1]}"}
        with pytest.raises(KafkaException):
            access.admin(broker.user() | away, 0.5)
