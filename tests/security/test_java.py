"""One `[kafka]` serves librdkafka and Spark's Java client."""

from contextlib import closing
from pathlib import Path
from uuid import uuid4

import pytest
from aiokafka.errors import KafkaConnectionError
from cryptography.hazmat.primitives.serialization import PrivateFormat, load_pem_private_key
from hypothesis import given, settings
from hypothesis import strategies as st

import gapless
from gapless.core import settings as project_settings
from gapless.errors import Denied, InvalidInput
from gapless.kafka import java_client, listener, properties
from gapless.kafka.fetching import Fetcher
from gapless.kafka.topic import Topic
from gapless.tables.spark import session
from tests.security.authority import issue
from tests.security.broker import PASSWORD, PLAIN_PASSWORD, PLAIN_USER, SECRET

TLS = {"bootstrap.servers": "broker:9093", "security.protocol": "ssl"}
SCRAM = {
    "bootstrap.servers": "broker:9093",
    "security.protocol": "sasl_plaintext",
    "sasl.mechanisms": "SCRAM-SHA-256",
    "sasl.username": "ann",
    "sasl.password": "word",
}


def read_on_spark(spark, options, topic):
    with session.translating():
        options = options | {"subscribe": topic, "fetchOffset.numRetries": "1"}
        records = spark.read.format("kafka").options(**options).load()
        return records.select("value").toArrow()["value"].to_pylist()


@pytest.fixture(scope="module")
def topic(broker):
    name = broker.topic()
    with gapless.Producer({"bootstrap.servers": broker.cluster.bootstrap}) as producer:
        producer.send(name, b"value")
    return name


@pytest.mark.parametrize("login", ["scram", "plain", "certificate", "pkcs12"])
def test_both_clients_get_in_and_spark_needs_none_of_the_files(broker, spark, topic, login):
    acls = [("Read", "topic", topic), ("Describe", "group", "gapless-reader")]
    name = uuid4().hex
    client = issue(name, broker.authority)
    if login == "scram":
        kafka = broker.user(acls, "SCRAM-SHA-256")
    elif login == "plain":
        broker.allow(PLAIN_USER, acls)
        kafka = broker.at("SASL_PLAINTEXT") | {"sasl.mechanism": "PLAIN"}
        kafka |= {"sasl.username": PLAIN_USER, "sasl.password": PLAIN_PASSWORD}
    else:
        broker.allow(f"CN={name}", acls)
        key = client.key_pem(PASSWORD, PrivateFormat.TraditionalOpenSSL)
        files = {"ssl.key": key, "ssl.certificate": client.pem}
        files = files if login == "certificate" else {"ssl.keystore": client.keystore(SECRET)}
        kafka = broker.at("SSL") | {"ssl.key.password": PASSWORD, "ssl.keystore.password": SECRET}
        kafka |= {f"{setting}.location": broker.file(content) for setting, content in files.items()}
    if "ssl.ca.location" in kafka:
        kafka["ssl.ca.location"] = broker.file(broker.authority.pem)

    with closing(Topic(kafka, topic)) as librdkafka:
        assert [record.value() for record in librdkafka.read({0: range(1)})] == [b"value"]
    options, fetcher = java_client.spark_options(kafka), Fetcher.of(kafka)
    for path in (text for key, text in kafka.items() if key.endswith(".location")):
        Path(path).unlink()  # as on an executor's machine
    assert read_on_spark(spark, options, topic) == [b"value"]
    assert (fetcher is None) == (login in ("certificate", "pkcs12"))
    if fetcher:
        assert [each.offsets for each in fetcher.batches(topic, 0, range(1))] == [range(1)]
        assert kafka["sasl.password"] not in repr(fetcher)


def test_the_fetcher_trusts_only_the_named_authority(broker, topic):
    kafka = broker.user([("Read", "topic", topic)])
    assert list(Fetcher.of(kafka).batches(topic, 0, range(1)))
    kafka["ssl.ca.location"] = broker.file(issue("another").pem)
    with pytest.raises(KafkaConnectionError):
        list(Fetcher.of(kafka).batches(topic, 0, range(1)))


def test_a_refusal_of_the_java_client_alone_is_named(broker, spark, topic):
    kafka = broker.user([("Read", "topic", topic)])
    wrong = java_client.spark_options(kafka | {"sasl.password": "wrong"})["kafka.sasl.jaas.config"]
    by_default = {key: text for key, text in kafka.items() if key != "ssl.ca.location"}
    for refused, meaning in [
        (kafka | {"java.sasl.jaas.config": wrong}, "password of Spark's Java client"),
        (by_default, "Java trusts its own list"),
    ]:
        with pytest.raises(Denied, match=meaning):
            read_on_spark(spark, java_client.spark_options(refused), topic)


@settings(max_examples=40)
@given(password=st.text(st.sampled_from('"\\\n\r\t;=#/*01 aé€😀'), min_size=1))
def test_java_reads_back_any_password(spark, password):
    login = java_client.spark_options(SCRAM | {"sasl.password": password})["kafka.sasl.jaas.config"]
    common = spark._jvm.org.apache.kafka.common
    given = {"sasl.jaas.config": common.config.types.Password(login)}
    entry = common.security.JaasContext.loadClientContext(given).configurationEntries()[0]
    assert dict(entry.getOptions()) == {"username": "ann", "password": password}


@pytest.mark.parametrize(
    ("kafka", "named", "stand_in"),
    [
        (TLS | {"ssl.cipher.suites": "HIGH"}, "ssl.cipher.suites", "ssl.cipher.suites"),
        (TLS | {"ssl.crl.location": "revoked"}, "ssl.crl.location", "ssl.engine.factory.class"),
        (
            TLS | {"enable.ssl.certificate.verification": "false"},
            "enable.ssl.certificate.verification",
            "ssl.truststore.location",
        ),
        (SCRAM | {"sasl.mechanisms": "OAUTHBEARER"}, "OAUTHBEARER", "sasl.jaas.config"),
        (TLS | {"security.protocol": "sasl_ssl"}, "GSSAPI", "sasl.jaas.config"),
    ],
)
def test_what_has_no_translation_is_refused_unless_java_has_its_own(kafka, named, stand_in):
    with pytest.raises(InvalidInput, match=f'{named} has no translation.*"java.{stand_in}"'):
        java_client.spark_options(kafka)
    both = kafka | {f"java.{stand_in}": "own"}
    assert java_client.spark_options(both)[f"kafka.{stand_in}"] == "own"
    assert "own" not in properties.common(both).values()


def test_only_certificates_are_taken_from_a_file_that_also_has_the_key(tmp_path):
    authority, other = issue("authority"), issue("other")
    (tmp_path / "0a1b2c3d.0").write_text(f"# Größe\n{authority.key_pem()}{authority.pem}")
    (tmp_path / "not hashed.pem").write_text(other.pem)
    for location in (tmp_path, tmp_path / "0a1b2c3d.0"):
        options = java_client.spark_options(TLS | {"ssl.ca.location": str(location)})
        assert options["kafka.ssl.truststore.certificates"] == authority.pem.strip()


def test_an_encrypted_key_is_opened_or_refused_without_its_password():
    client = issue("client")
    kafka = TLS | {"ssl.certificate.pem": client.pem, "ssl.key.pem": client.key_pem(PASSWORD)}
    key = java_client.spark_options(kafka | {"ssl.key.password": PASSWORD})[
        "kafka.ssl.keystore.key"
    ]
    assert load_pem_private_key(key.encode(), None).public_key() == client.key.public_key()
    for wrong in ({}, {"ssl.key.password": SECRET}):
        with pytest.raises(InvalidInput, match=r"Check ssl\.key\.password") as raised:
            java_client.spark_options(kafka | wrong)
        assert SECRET not in str(raised.value)


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["", "ssl://", "SASL_SSL://"]),
            st.sampled_from(["kafka-1", "10.0.0.7", "[::1]", "a.b"]),
            st.none() | st.integers(1, 65535),
        )
    ),
    st.sampled_from([",", ", ", " "]),
)
def test_servers_are_read_as_librdkafka_reads_them(servers, separator):
    text = separator.join(f"{s}{host}" + (f":{port}" if port else "") for s, host, port in servers)
    assert listener.addresses(text) == [(host, port or 9092) for _, host, port in servers]


def test_paths_count_from_the_projects_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("BROKER", "b:1")
    (tmp_path / "gapless.toml").write_text(
        '[kafka]\nbootstrap.servers = ["a:1", "${BROKER}"]\n'
        'ssl.ca.location = "ca.pem"\nssl.key.location = "/etc/key.pem"'
    )
    assert project_settings.load(tmp_path).kafka == {
        "bootstrap.servers": "a:1,b:1",
        "ssl.ca.location": str(tmp_path / "ca.pem"),
        "ssl.key.location": "/etc/key.pem",
    }
