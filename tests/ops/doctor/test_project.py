"""The doctor in a project: its logs, projections, databases and clients."""

import json
import zipfile
from pathlib import Path

import psycopg
import pyarrow as pa
import pytest
import tomli_w

from gapless.core import ports
from gapless.core.events import Head
from gapless.core.settings import LogSettings
from gapless.errors import InvalidInput
from gapless.kafka.foreign_offsets import ForeignOffset
from gapless.kafka.truncation import Checkpoint, OffsetHistory
from gapless.ops import doctor
from gapless.ops.doctor import rules
from gapless.ops.doctor.facts import BrokerFacts, ClusterFacts, Config, DatabaseFacts
from gapless.tables.changes import Changes
from gapless.tables.context import ProjectContext
from gapless.tables.models import generations
from gapless.tables.models.cursor import Cursor
from gapless.tables.models.models import Role
from gapless.tables.models.shape import Column, Shape
from tests.ops.doctor.kit import Findings, Stage, gapless

HEALED = {"replication-factor": "warning", "power-cut": "warning"}
SECRET = "hunter2hunter2"


@pytest.fixture
def root(tmp_path):
    (root := tmp_path / "a project").mkdir()
    return root


def configure(root, servers, kafka=(), **sections):
    kafka = {"bootstrap.servers": servers, **dict(kafka)}
    (root / "gapless.toml").write_text(tomli_w.dumps({"kafka": kafka, **sections}))


def test_logs_are_held_against_their_topics(kafka, root):
    stage = Stage(kafka)
    topics = {
        "fit": {"partitions": 2},
        "grown": {"partitions": 5},
        "short": {"partitions": 1},
        "compacted": {"partitions": 2, "cleanup.policy": "compact"},
        "narrow": {"partitions": 2, "max.message.bytes": 100_000},
    }
    stage.make(topics | {"foreign": {}, "unrelated": {}})
    logs = {name: {"topic": stage.prefix + name} for name in [*topics, "unmade"]}
    configure(root, kafka, logs=logs, topics={"theirs": {"topic": f"{stage.prefix}foreign"}})
    with ProjectContext(root) as project:
        for name in logs:
            project.store.create_log(name, LogSettings(partitions=2))

    found = Findings(folder=root)
    assert found.of(f"{stage.prefix}fit") == HEALED
    assert "relay would publish" in found.one("power-cut", f"{stage.prefix}fit")["danger"]
    assert found.of(f"{stage.prefix}grown") == HEALED | {"partition-count-changed": "note"}
    assert "Streams stay in the partitions" in found.one("partition-count-changed")["danger"]
    assert found.of(f"{stage.prefix}short") == HEALED | {"unfit-for-log": "risk"}
    assert found.of(f"{stage.prefix}compacted")["unfit-for-log"] == "risk"
    assert found.of(f"{stage.prefix}narrow") == HEALED | {"size-limits": "risk"}
    assert found.of(f"{stage.prefix}foreign")["replication-factor"] == "risk"
    assert found.of(f"{stage.prefix}unrelated") == {}
    assert found.of("gapless.toml") == {"single-bootstrap": "warning"}
    [gap] = found.unchecked
    assert gap.startswith(f"topic {stage.prefix}unmade: Kafka has no such topic")


def test_the_local_stack_is_told_what_one_broker_risks_and_no_database_is_made(jvm, root):
    gapless("init", root)
    with ProjectContext(root) as project:
        stopped = doctor.examine(project, with_jvm=False)
    assert [gap.subject for gap in stopped.unchecked] == [
        "Spark's Java consumer",
        "the local Kafka",
    ]
    assert not (root / ".gapless").exists() and not (root / "kafka-clients.json").exists()

    shown = gapless("doctor", folder=root)
    assert shown.exit_code == 1
    assert shown.stdout.startswith("risk: single-broker\n  the local Kafka: It is one broker on")
    assert shown.stdout.endswith("1 risk of loss or disorder, 0 warnings, 0 notes.\n")
    assert [each.name for each in (root / ".gapless").iterdir()] == ["kafka"]


def test_an_upgrade_is_reported_until_it_is_accepted(kafka, root):
    secrets = {"sasl.password": "12345678", "ssl.key.password": SECRET}
    secrets |= {"java.sasl.jaas.config": SECRET, "java.our.token": "87654321"}
    configure(root, kafka, secrets | {"linger.ms": 20, "java.fetch.min.bytes": 7})
    first, file = Findings(folder=root), root / "kafka-clients.json"
    assert first.of("the Kafka clients") == {} and "Recorded the Kafka clients" in first.output
    for secret in (SECRET, "12345678", "87654321", kafka):
        assert secret not in file.read_text()
    recorded = json.loads(file.read_text())
    producer, spark = (
        recorded["clients"][n] for n in ("librdkafka producer", "Spark's Java consumer")
    )
    assert producer["settings"]["queue.buffering.max.ms"] == "20"
    assert producer["settings"]["max.in.flight.requests.per.connection"] == "5"  # by idempotence
    assert spark["settings"]["fetch.min.bytes"] == "7"
    assert spark["settings"]["max.poll.records"] == "10000"

    now, spark["version"] = spark["version"], "2.8.2"
    spark["settings"]["session.timeout.ms"] = "10000"
    file.write_text(older := json.dumps(recorded))
    found = Findings(folder=root)
    assert f"Java consumer: 2.8.2 -> {now}." in found.one("client-version-changed")["problem"]
    changed = found.one("client-settings-changed")["problem"]
    assert changed.endswith("recorded. Spark's Java consumer, session.timeout.ms: 10000 -> 45000.")
    assert file.read_text() == older
    Findings("--save", folder=root)
    assert Findings(folder=root).of("the Kafka clients") == {}


@pytest.mark.parametrize(
    ("content", "complaint"), [('{"format": 2}', "Upgrade Gapless"), ("<<<<<<<", "is damaged")]
)
def test_a_record_that_cannot_be_read_is_refused_and_kept(root, content, complaint):
    configure(root, "127.0.0.1:1")
    (root / "kafka-clients.json").write_text(content)
    with pytest.raises(InvalidInput, match=complaint):
        Findings("--save", folder=root)
    assert (root / "kafka-clients.json").read_text() == content


def test_another_java_client_and_an_unsafe_override_are_found(kafka, root):
    with zipfile.ZipFile(root / "our-app.jar", "w") as jar:
        jar.writestr("org/apache/kafka/clients/consumer/KafkaConsumer.class", b"")
        jar.writestr("kafka/kafka-version.properties", "version=2.8.2\n")
    spark = {"spark.jars": f"our-app.jar,s3a://me:{SECRET}@bucket/far.jar?token={SECRET}"}
    configure(root, kafka, {"acks": 1}, spark=spark)
    found = Findings(folder=root)
    assert "our-app.jar has 2.8.2" in found.one("several-java-clients")["problem"]
    assert found.of("gapless.toml").keys() >= {"acks", "retries-reorder"}
    assert [gap.partition(":")[0] for gap in found.unchecked] == ["far.jar in [spark]"]
    assert SECRET not in found.output


@pytest.mark.parametrize("prefix", [None, "tables."])
@pytest.mark.parametrize("store", ["none", "sqlite:///store.db"])
def test_projections_are_readers_unless_the_store_can_fill_in_for_kafka(kafka, root, store, prefix):
    stage = Stage(kafka)
    stage.make({"log": {}, "theirs": {}})
    for name in ("log", "theirs"):
        stage.write(name, days_old=[8, 4, 0])
    stage.commit(f"{prefix or 'gapless.'}{stage.prefix}mirror", log=0, theirs=0)
    sections = {"logs": "log", "topics": "theirs"}
    named = {key: {name: {"topic": stage.prefix + name}} for key, name in sections.items()}
    monitoring = {"mirror_prefix": prefix} if prefix else {}
    configure(root, kafka, store={"url": store}, monitoring=monitoring, **named)
    offset_history = OffsetHistory(
        "id", (Checkpoint(offset=0, record_hash=1, resume=1, position=1),)
    )
    cursors = {
        "log": {0: Cursor(Head(1), offset_history)},
        "theirs": {0: Cursor.at(ForeignOffset(offset_history, partitions=1, offset=1))},
    }
    with ProjectContext(root) as project:
        shape, rows = Shape((Column("n", "bigint"),), None), Changes(pa.table({"n": [1]}))
        live = generations.begin(project.models, "totals", Role.LIVE, "", shape, rows)
        project.models.save_cursors(live, cursors)

    found = Findings(folder=root)
    problem = found.one("lag-beyond-retention", "theirs")["problem"]
    assert problem.startswith("The lag of projection totals is up to 4 days")
    assert ("lag-beyond-retention" in found.of(f"{stage.prefix}log")) == (store == "none")


def test_postgres_is_judged_by_what_other_sessions_get_and_is_left_as_it_was(kafka, postgres, root):
    urls = {"store": postgres.new_database(), "models": postgres.new_database()}
    configure(root, kafka, **{part: {"url": url} for part, url in urls.items()})
    found = Findings(folder=root)
    assert "postgres-synchronous-commit" not in found.of()
    assert found.of(f"{urls['store'].rpartition('/')[2]})") == {"postgres-fsync": "risk"}

    for url in urls.values():
        with psycopg.connect(url, autocommit=True) as session:
            assert not session.execute("SELECT * FROM pg_stat_user_tables").fetchall()
            session.execute(f"ALTER DATABASE {session.info.dbname} SET synchronous_commit = off")
    found = Findings(folder=root)
    store, models = (f for f in found.all if f["id"] == "postgres-synchronous-commit")
    assert (store["severity"], models["severity"]) == ("risk", "note")
    assert store["subject"].startswith("[store]") and "ALTER DATABASE" in store["fix"]


def test_a_database_that_is_away_is_a_risk_and_the_rest_is_still_checked(kafka, root):
    url = f"postgresql://me:{SECRET}@{ports.HOST}:{ports.pick(1)[0]}/events"
    configure(root, kafka, store={"url": url})
    found = Findings(folder=root)
    assert found.of("[store]") == {"unreachable": "risk"} and "single-broker" in found.of()
    assert SECRET not in found.output


def test_durable_databases_have_no_findings():
    durable = Config(synchronous_commit="remote_apply", fsync="on", full_page_writes="on")
    databases = [DatabaseFacts("", "postgres", durable, is_store=True)]
    for mode in ("batch", "group"):
        databases.append(DatabaseFacts("", "cassandra", Config(commitlog_sync=mode), is_store=True))
    assert rules.judge(databases) == doctor.DoctorReport([], [], [])


def test_a_broker_that_still_runs_on_zookeeper_is_told_to_migrate():
    broker = BrokerFacts(
        1, config=Config({"process.roles": ""}), explicit=frozenset({"zookeeper.connect"})
    )
    fixes = {
        finding.id: finding.fix
        for finding in rules.judge([ClusterFacts(brokers=(broker,))]).findings
    }
    assert "migrate to KRaft" in fixes["zookeeper-settings"]


def test_the_manual_lists_every_id_and_no_other():
    manual = (Path(__file__).parents[3] / "docs/operate/doctor.md").read_text()
    rows = manual.partition("\n## Findings")[2].partition("\n## ")[0].splitlines()
    listed = {row.split("`")[1] for row in rows if row.startswith("| `")}
    assert listed == {rule.id for rule in rules.RULES}
