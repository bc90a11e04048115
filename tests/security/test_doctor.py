"""The doctor on a secured broker: it logs in as a client file does, and names what is hidden."""

import subprocess

import javaproperties
import pytest
import tomli_w
from confluent_kafka import Producer

from tests.ops.doctor.kit import Findings
from tests.security.authority import issue
from tests.security.broker import SECRET

ALL = [(acl, "cluster", "kafka-cluster") for acl in ("Describe", "DescribeConfigs")]


@pytest.fixture(scope="module")
def topic(broker):
    producer = Producer({"bootstrap.servers": broker.cluster.bootstrap})
    producer.produce(name := broker.topic(), b"value", b"key")
    assert producer.flush(60) == 0
    return name


def examine(broker, protocol, topic, text):
    address = broker.at(protocol)["bootstrap.servers"]
    found = Findings("--bootstrap", address, "--topic", topic, "--config", broker.file(text))
    assert SECRET not in found.output
    return found


def lines(kafka):
    return "".join(f"{key}={value}\n" for key, value in kafka.items())


def test_a_java_file_with_scram_and_a_jks_truststore_logs_in(broker, topic, jvm, tmp_path):
    user = broker.user([*ALL, ("DescribeConfigs", "topic", topic), ("Read", "topic", topic)])
    store = ["-keystore", tmp_path / "trust.jks", "-storetype", "JKS", "-storepass", SECRET]
    keytool = jvm.resolve().with_name("keytool")
    subprocess.run([keytool, "-importcert", "-noprompt", "-file", broker.ca, *store], check=True)
    password = user["sasl.password"].replace("\\", "\\\\").replace('"', '\\"')
    java = {
        "security.protocol": "SASL_SSL",
        "sasl.mechanism": user["sasl.mechanism"],
        "sasl.jaas.config": f'a.ScramLoginModule required username="{user["sasl.username"]}" '
        f'password="{password}";',
        "ssl.truststore.location": str(tmp_path / "trust.jks"),
        "ssl.truststore.password": SECRET,
    }
    found = examine(broker, "SASL_SSL", topic, javaproperties.dumps(java))
    assert "power-cut" in found.of(topic)
    assert not [gap for gap in found.unchecked if not gap.startswith("group ")]


@pytest.mark.parametrize("kind", ["PKCS12", "PEM"])
def test_a_java_file_with_a_client_certificate_logs_in(broker, topic, kind):
    client = issue(f"doctor-{kind}", broker.authority)
    broker.allow(
        f"CN=doctor-{kind}", [("DescribeConfigs", "topic", topic), ("Read", "topic", topic)]
    )
    java = {"security.protocol": "SSL", "ssl.keystore.type": kind, "ssl.truststore.type": "PEM"}
    java["ssl.truststore.certificates"] = broker.authority.pem.replace("\n", " ")
    if kind == "PEM":
        java["ssl.keystore.key"] = client.key_pem().replace("\n", " ")
        java["ssl.keystore.certificate.chain"] = client.pem
    else:
        java["ssl.keystore.location"] = broker.file(client.keystore(SECRET))
        java["ssl.keystore.password"] = SECRET
    assert "power-cut" in examine(broker, "SSL", topic, javaproperties.dumps(java)).of(topic)


def test_what_an_acl_hides_is_said_and_does_not_pass(broker, topic):
    found = examine(broker, "SASL_SSL", topic, lines(broker.user([("Describe", "topic", topic)])))
    assert found.of(topic) == {"replication-factor": "risk"}
    gaps = "\n".join(found.unchecked)
    for acl in ("DescribeConfigs on the cluster", "DescribeConfigs on topic", "Read on topic"):
        assert acl in gaps
    assert "unclean-election" in gaps and "Kafka hides those" in gaps


def test_a_wrong_password_is_named(broker, topic):
    wrong = broker.user() | {"sasl.password": f"{SECRET}-wrong"}
    found = examine(broker, "SASL_SSL", topic, lines(wrong))
    assert "refuses the user name or password" in found.one("unreachable")["problem"]


def test_a_project_records_how_it_logs_in_and_not_with_what(broker, tmp_path):
    user = broker.user(ALL)
    (tmp_path / "gapless.toml").write_text(tomli_w.dumps({"kafka": user}))
    found, record = Findings(folder=tmp_path), (tmp_path / "kafka-clients.json").read_text()
    assert "single-broker" in found.of() and record.count('"SCRAM-SHA-512"') == 3
    for private in (SECRET, user["sasl.username"], broker.ca, "BEGIN CERTIFICATE"):
        assert private not in record
    assert SECRET not in found.output
