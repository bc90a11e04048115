"""`gapless doctor --config`: the reader, each version's defaults, and the clients' rules."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from gapless.errors import InvalidInput
from gapless.kafka import java_client
from gapless.ops.doctor import rules
from gapless.ops.doctor.clients import connection, defaults, file, jvm, librdkafka, names
from tests.ops.doctor.kit import Findings, gapless

IN_FLIGHT = "max.in.flight.requests.per.connection"
JAVA, C = "java", "librdkafka"
PRODUCER = "enable.idempotence=true partitioner=murmur2_random"
CONSUMER = "auto.offset.reset=none enable.auto.commit=false"
REORDER = {"retries-reorder": "risk"}
REFUSED = {"client-cannot-start": "risk"}
ACKS = {"acks": "risk"}
SECRET = "hunter2hunter2"

# A client, its file with a space for each line's end, and exactly what it is told.
CASES = [
    ("java:2.0.1", "linger.ms=5", ACKS | {"idempotence-off": "warning"}),
    ("java:2.1", "linger.ms=5", ACKS | REORDER),
    ("java:2.8.2", "enable.idempotence=true", {}),
    ("java:2.8.2", "transactional.id=a", {}),
    ("java:3.0.0", "linger.ms=5", REORDER),
    ("java:3.0.1", "linger.ms=5", {}),
    ("java:3.1.0", "linger.ms=5", REORDER),
    ("java:3.1.1", "linger.ms=5", {}),
    ("java:3.9", "acks=1", ACKS | REORDER),
    ("java:3.9", "acks=0", ACKS | {"idempotence-off": "warning"}),
    ("java:3.9", "acks=-1", {}),
    ("java:3.9", "retries=0", {"idempotence-off": "warning"}),
    ("java:3.9", f"{IN_FLIGHT}=6", REORDER),
    ("java:4.0", f"{IN_FLIGHT}=6", REFUSED),
    (JAVA, f"enable.idempotence=false {IN_FLIGHT}=1", {"idempotence-off": "warning"}),
    (JAVA, "enable.idempotence=true acks=1", ACKS | REFUSED),
    (JAVA, "partitioner.ignore.keys=true", {"client-partitioner": "risk"}),
    (JAVA, "partitioner.class=a.RoundRobinPartitioner", {"client-partitioner": "risk"}),
    (JAVA, "max.request.size=50000000", {"size-limits": "warning"}),
    (JAVA, "request.required.acks=1", {"zookeeper-settings": "warning"}),
    (JAVA, "acks=all enable.idempotance=false", {"unknown-setting": "warning"}),
    (JAVA, "acks=all sasl.username=me", {"unknown-setting": "warning"}),
    (JAVA, "acks=all bootstrap.servers=a:9092", {"single-bootstrap": "warning"}),
    (JAVA, "acks=all bootstrap.servers=a:9092,b:9092 retry.backoff.ms=1", {}),
    (JAVA, "acks=all bootstrap.servers=a:2181,b:2181", {"zookeeper-settings": "warning"}),
    (JAVA, "group.id=a", {"auto-commit": "warning", "offset-reset": "risk"}),
    (JAVA, CONSUMER, {}),
    (JAVA, f"{CONSUMER} auto.offset.reset=earliest", {"offset-reset": "note"}),
    (JAVA, f"{CONSUMER} zookeeper.connect=a:2181", {"zookeeper-settings": "warning"}),
    (C, "linger.ms=5", REORDER | {"client-partitioner": "warning"}),
    (C, PRODUCER, {}),
    (C, f"{PRODUCER} request.required.acks=all metadata.broker.list=a,b", {}),
    (C, f"{PRODUCER} max.in.flight=6", REFUSED),
    (C, f"{PRODUCER} partitioner=random", {"client-partitioner": "risk"}),
    (C, "topic.acks=1 partitioner=murmur2", ACKS | REORDER),
    (C, "group.id=a", {"offset-store": "risk", "offset-reset": "risk"}),
    (C, "auto.offset.reset=error enable.auto.offset.store=false", {}),
    (C, "auto.offset.reset=smallest enable.auto.commit=f", {"offset-reset": "note"}),
]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "client.properties"


def judged(path, content, client=None):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    given = file.read(path, client)
    return rules.judge(given.clients(), unchecked=given.unchecked())


@pytest.mark.parametrize(("client", "text", "expected"), CASES)
def test_a_file_is_judged_by_its_clients_version(path, client, text, expected):
    report = judged(path, text.replace(" ", "\n"), client)
    assert {finding.id: finding.severity for finding in report.findings} == expected
    assert report.unchecked == []


def test_idempotence_that_is_silently_off_is_named_with_the_cure(path):
    [_, finding] = judged(path, "acks=1", JAVA).findings
    assert finding.problem.startswith("acks=1 silently turns idempotence off")
    assert finding.fix == "Set enable.idempotence=true, acks=all."


@pytest.mark.parametrize(
    ("text", "subjects"),
    [
        ("key.serializer=a", ["Java 4.4.0 producer"]),
        ("group.id=a\nsasl.username=b", ["librdkafka 2.16.0 consumer"]),
        ("acks=all", ["Java 4.4.0 producer", "librdkafka 2.16.0 producer"]),
        ("sasl.jaas.config=a", ["Java 4.4.0 producer and consumer"]),
    ],
)
def test_a_file_that_could_be_either_clients_is_judged_as_both(path, text, subjects):
    path.write_text(text)
    assert Findings("--config", path).checked == [f"{path.name} as {each}" for each in subjects]


@pytest.mark.parametrize(
    "content",
    [
        b"acks = 1  \r\n",
        b"\xef\xbb\xbfacks:1",
        "acks 1\r".encode("utf-16"),
        "acks=1\n".encode("utf-16-le"),
        b"# caf\xe9 \\\n! acks=all\nacks=all\n\t\\u0061cks=\\\n   1",
    ],
)
def test_a_file_is_read_as_java_reads_it(path, content):
    assert "acks" in {finding.id for finding in judged(path, content, JAVA).findings}


@pytest.mark.parametrize(
    ("text", "client", "complaint"),
    [
        ("", None, "has no Kafka client setting"),
        ('{"acks": 1}', None, "has no Kafka client setting"),
        ("acks=all # safe", None, "no comment on its line"),
        (f"acks=all\\\nsasl.password={SECRET}", JAVA, "refuse the value of acks"),
        ("auto.offset.reset=smallest", JAVA, "date from ZooKeeper"),
        ("auto.offset.reset=none", C, "error in librdkafka"),
        ("acks=all\nssl.truststore.location=C:\\users", None, "each backslash twice"),
        ("acks=all", "python", "names no client"),
        ("acks=all", "java:0.10", "before 1.0"),
        pytest.param("acks=all\n" * 200_000, None, "has over 1,000,000 bytes", id="large"),
    ],
)
def test_a_bad_file_is_refused_with_the_cure(path, text, client, complaint):
    with pytest.raises(InvalidInput, match=complaint) as raised:
        judged(path, text, client)
    assert SECRET not in str(raised.value)


@pytest.mark.parametrize(
    ("text", "client", "reason"),
    [
        ("acks=${ACKS}", JAVA, "not known: acks, retries-reorder, idempotence-off"),
        ("acks=all\nproducer.acks=1", JAVA, "acks under a prefix"),
        ("acks=all", "java:9.0", "Defaults after Java 4.4.0 are not known"),
    ],
)
def test_what_cannot_be_judged_is_said(path, text, client, reason):
    [gap] = judged(path, text, client).unchecked
    assert reason in gap.reason


def test_no_secret_is_shown(path):
    path.write_text(f"acks=1\nsasl.password={SECRET}\nsasl.jaas.config=a\n{SECRET}\n")
    for options in ([], ["--json"]):
        result = gapless("--verbose", "doctor", "--config", path, *options)
        assert result.exit_code == 1 and "unknown-setting" in result.output
        assert SECRET not in result.output


_VALUES = st.sampled_from(["", "0", "1", "6", "-1", "all", "true", "false", "${X}", "latest"])
_LINES = st.builds("{}={}".format, st.sampled_from(sorted(names.JUDGED)), _VALUES) | st.text()


@given(st.lists(_LINES, max_size=6).map("\n".join).map(str.encode) | st.binary())
@settings(max_examples=200)
def test_any_file_gives_a_report_or_a_clear_error(tmp_path_factory, content):
    try:
        report = judged(tmp_path_factory.getbasetemp() / "any.properties", content)
    except InvalidInput as error:
        assert "any.properties" in str(error)
    else:
        assert all(finding.fix and finding.danger for finding in report.findings)


@given(st.text(min_size=1), st.text(min_size=1))
def test_a_login_in_javas_syntax_comes_back_as_it_was(user, password):
    login = {"sasl.mechanism": "PLAIN", "sasl.username": user, "sasl.password": password}
    login |= {"security.protocol": "SASL_PLAINTEXT"}
    options = java_client.spark_options({"bootstrap.servers": "a", **login})
    lines = (
        f"{key.removeprefix('kafka.')}={text.replace(chr(92), chr(92) * 2)}"
        for key, text in options.items()
    )
    given = file.ClientFile("a", "\n".join(lines), {JAVA: (4, 0, 0)})
    assert connection.connecting(given) == login


def test_a_file_cannot_make_the_doctor_run_a_command(path):
    path.write_text("sasl.password=a\\b\nsasl.kerberos.kinit.cmd=x\nplugin.library.paths=y")
    assert connection.connecting(file.read(path)) == {"sasl.password": "a\\b"}


def misspelt(library, settings):
    client = defaults.resolve("", library, defaults.NEWEST[library], [], {})
    findings = rules.judge([replace(client, explicit=frozenset(settings))]).findings
    return [finding.problem for finding in findings if finding.id == "unknown-setting"]


def test_no_setting_of_the_real_librdkafka_is_taken_for_a_mistake():
    assert not misspelt(C, librdkafka.effective("producer", {}))


@pytest.mark.parametrize("group", ["spark", "broker"])
@pytest.mark.server
def test_the_defaults_are_those_of_the_real_java_clients(group, request):
    request.getfixturevalue("jvm")
    jar = jvm.pinned(group)
    real = jvm.defaults(jvm.fetch(jar), "producer") | jvm.defaults(jvm.fetch(jar), "consumer")
    ours = defaults.defaults(*defaults.parse_client(f"java:{jar.coordinates.split(':')[2]}"))
    assert ours == {name: real.get(name, "") for name in ours}
    assert not misspelt(JAVA, real)


def test_idempotence_settles_as_in_the_real_librdkafka():
    choices = {
        "enable.idempotence": ["true", "false"],
        "transactional.id": ["a"],
        "acks": ["1", "all"],
        "retries": ["0", "3"],
        IN_FLIGHT: ["5", "6"],
    }
    theirs = {"acks": "request.required.acks", "retries": "message.send.max.retries"}
    for values in itertools.product(*([None, *each] for each in choices.values())):
        given = {name: value for name, value in zip(choices, values, strict=True) if value}
        ours = defaults.resolve("", C, defaults.NEWEST[C], ["producer"], given)
        try:
            real = librdkafka.effective("producer", given)
        except InvalidInput:
            assert ours.is_refused, given
            continue
        real = {name: real.get(theirs.get(name, name), "") for name in ours.config}
        real |= {"acks": real["acks"].replace("-1", "all")}
        real |= {"auto.offset.reset": real["auto.offset.reset"].replace("largest", "latest")}
        assert (ours.is_refused, ours.config) == (False, real), given
