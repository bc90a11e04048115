"""Every password here holds SECRET, and nothing that a person or a program can read may show it."""

import base64
import json
import logging
import re
import subprocess
import sys
import threading
import traceback
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import psutil
import pytest
import tomli_w
from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition
from typer.testing import CliRunner

import gapless
from gapless.cli.main import application
from gapless.core import ports
from gapless.projector.inputs.records import FEW
from gapless.schema import log_schema
from tests.projector.pipeline.rig import TOTALS
from tests.security import manual
from tests.security.authority import issue
from tests.security.broker import PASSWORD, SECRET
from tests.security.database import PASSWORD as DATABASE_PASSWORD
from tests.servers import eventually

CLIENT = issue("client")
KEY, OPEN_KEY = CLIENT.key_pem(PASSWORD), CLIENT.key_pem()
LOGIN = base64.b64encode(f"ann:{SECRET}".encode()).decode()
PLANTED = (SECRET, LOGIN, KEY.splitlines()[2], OPEN_KEY.splitlines()[2])
WRONG = f"{SECRET}-wrong"


def leaks(text):
    return [text[max(0, at - 200) : at + 50] for each in PLANTED if (at := text.find(each)) >= 0]


@pytest.fixture
def registry():
    """A Schema Registry that takes nobody's word, and keeps the logins that it was shown."""
    logins = []

    class Refusing(BaseHTTPRequestHandler):
        def do_GET(self):
            logins.append(self.headers["Authorization"])
            self.send_error(401)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer((ports.HOST, 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield f"http://ann:{SECRET}@{ports.HOST}:{server.server_port}", logins
        server.shutdown()


def test_a_verbose_run_shows_no_secret_anywhere(rig, broker, database, registry, tmp_path):
    """A real process, with a JVM of its own, since the tests' Spark has no UI."""
    own = database.server.new_database()
    database.sql(f"ALTER DATABASE {own.rpartition('/')[2]} OWNER TO gapless_owner")
    url = own.replace("postgres@", "gapless_owner:${DATABASE_PASSWORD}@")
    clicks, (registry_url, logins) = broker.topic(), registry
    with gapless.Producer({"bootstrap.servers": rig.bootstrap}) as producer:
        producer.send(clicks, b"\0\0\0\0\7\2")  # Avro, by the registry's schema 7
    rig.settings["store"]["url"] = rig.settings["models"]["url"] = url.replace(
        "${DATABASE_PASSWORD}", DATABASE_PASSWORD
    )
    rig.reopen()
    rig.declare().define("totals", TOTALS).fill(FEW + 1)  # so that Spark reads Kafka itself
    rig.sql("CREATE TABLE people AS SELECT 1 AS id; ALTER TABLE people ADD PRIMARY KEY (id)")
    log_schema.save(rig.root, "clicks", {"n": log_schema.parse_type("bigint")})
    ui, routes = ports.pick(2)
    acls = manual.acls("relay", "projector", topic=f"{rig.topic}*", optional=True)
    kafka = broker.user(acls + manual.acls("foreign", topic=clicks))
    kafka |= {"ssl.key.pem": KEY, "ssl.key.password": PASSWORD, "ssl.certificate.pem": CLIENT.pem}
    rig.settings |= {
        "kafka": kafka | {"debug": "conf,security"},
        "schema_registry": {"url": registry_url},
        "spark": {"spark.ui.enabled": True, "spark.ui.port": ui, "spark.my.secret": SECRET},
        "topics": {"clicks": {"topic": clicks, "format": "avro", "ingest_into": "clicked"}},
        "sources": {"people": {"url": url, "table": "people"}},
    }
    rig.settings["logs"] |= {log: {"topic": f"{rig.topic}.{log}"} for log in ("people", "clicked")}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DATABASE_PASSWORD", DATABASE_PASSWORD)
        rig.reopen()
        command = [sys.executable, "-m", "gapless", "--verbose", "run", "--listen", str(routes)]
        with (output := tmp_path / "output").open("w") as file:
            process = subprocess.Popen(command, cwd=rig.root, stdout=file, stderr=file)
        try:

            def has_used_them_all():
                assert process.poll() is None, output.read_text()
                loaded = rig.sql("SELECT 1 FROM _gapless_events WHERE log > 1", "store")
                return rig.rows("totals") == rig.expected_totals() and loaded and logins

            eventually(has_used_them_all, 240)
            shown = spark_pages(f"http://{ports.HOST}:{ui}") | arguments(process.pid)
            for route in ("metrics", "health", "ready"):
                shown[route] = httpx.get(f"http://{ports.HOST}:{routes}/{route}", timeout=60).text
            listening = addresses(process.pid)
        finally:
            process.terminate()
            process.wait()
        shown |= {command: rig.cli(command, "--json")[1] for command in ("status", "doctor")}
    shown["output"] = output.read_text()

    assert {place: found for place, text in shown.items() if (found := leaks(text))} == {}
    assert set(logins) == {f"Basic {LOGIN}"}
    assert listening == {ports.HOST}
    everything = " ".join(shown.values())
    for sign in (
        "KafkaTable",
        "JDBCRelation",
        "spark.my.secret",
        "SparkSubmit",
        "sasl.password",
    ):
        assert sign in everything, "The test has not looked where a secret would be."
    assert "Schema Registry" in shown["status"]
    assert "Traceback" in shown["output"]
    asked = [ConsumerGroupTopicPartitions("gapless.totals", [TopicPartition(rig.topic, 0)])]
    mirrored = broker.admin.list_consumer_group_offsets(asked)["gapless.totals"].result()
    assert mirrored.topic_partitions[0].offset == FEW + 1  # under the optional ACL


def spark_pages(ui):
    """Its REST API, and each page that a link leads to, but for those that kill a job."""
    with httpx.Client(base_url=ui, timeout=60, follow_redirects=True) as client:
        [application] = client.get("/api/v1/applications").json()
        api = f"/api/v1/applications/{application['id']}"
        kinds = ("environment", "jobs", "stages?details=true", "allexecutors", "storage/rdd")
        paths = [f"{api}/{kind}" for kind in (*kinds, "sql?length=99", "executors/driver/threads")]
        paths += ["/jobs/", "/stages/", "/storage/", "/environment/", "/executors/", "/SQL/"]
        pages = {path: client.get(path).raise_for_status().text for path in paths}
        executions = json.loads(pages[f"{api}/sql?length=99"])
        links = {f"/SQL/execution/?id={each['id']}" for each in executions}
        links |= set(re.findall(r"/jobs/job/\?id=\d+", pages["/jobs/"]))
        links |= set(re.findall(r"/stages/stage/\?id=\d+&amp;attempt=0", pages["/stages/"]))
        return pages | {link: client.get(link.replace("&amp;", "&")).text for link in links}


def family(pid):
    return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]


def arguments(pid):
    found = {}
    for process in family(pid):
        with suppress(psutil.NoSuchProcess):
            found[f"process {process.pid}"] = " ".join(process.cmdline())
    return found


def addresses(pid):
    found = set()
    for process in family(pid):
        with suppress(psutil.NoSuchProcess):
            sockets = (each for each in process.net_connections() if each.status == "LISTEN")
            found |= {each.laddr.ip.removeprefix("::ffff:") for each in sockets}
    return found


def slips(broker, database):
    """Settings with a secret in the wrong place or form, and a command that trips over them."""
    user, host = broker.user(), f"{ports.HOST}:{database.server.port}"
    relay, source = ("run", "--once", "--only", "relay"), ("run", "--once", "--only", "source")
    for kafka in [
        {"sasl.password": WRONG},
        {"sasl.pasword": WRONG},
        {"sasl.jaas.config": f'PlainLoginModule required password="{WRONG}";'},
        {"ssl.keystore.location": OPEN_KEY, "ssl.keystore.password": WRONG},
        {"ssl.key.pem": KEY, "ssl.key.password": WRONG},
        {"ssl.keystore.location": broker.file(CLIENT.keystore(PASSWORD))}
        | {"ssl.keystore.password": WRONG},
    ]:
        yield {"kafka": user | kafka}, relay
    for url in [
        f"postgresql://gapless_owner:{WRONG}@{host}/postgres",
        f"postgresql://gapless_owner@{host}/postgres?password={WRONG}",
        f"postgresql://gapless_owner@{host}/postgres?pasword={WRONG}",
        f"postgresql://gapless_owner@{host}/postgres?{WRONG}",
        f"postgresql://{ports.HOST}:{WRONG}/postgres",
        f"postgresql://ann:{WRONG}@{WRONG}@{host}/postgres",
        f"postgresql://ann:{WRONG}/{WRONG}@{host}/postgres",
        f"postgres:/ann:{WRONG}@{host}/postgres",
        f"host={ports.HOST} password={WRONG}",
        f"mariadb://ann:{WRONG}/{WRONG}@{host}/shop",
        f"cassandra://ann:{WRONG}/{WRONG}@{host}/shop",
    ]:
        yield {"store": {"url": url}}, ("status", "--json")
        yield {"models": {"url": url}}, ("query", "SELECT 1")
        yield {"sources": {"people": {"url": url, "table": "people"}}}, source
    yield (
        {"sinks": {"copy": {"log": "log", "url": f"delta+s3://ann:{WRONG}@bucket/x"}}},
        ("status",),
    )


def test_no_error_repeats_a_secret(rig, broker, database, caplog, monkeypatch):
    rig.declare().fill(1)
    monkeypatch.chdir(rig.root)
    caplog.set_level(logging.DEBUG, "gapless")
    good, found = rig.settings, {}
    for number, (slip, command) in enumerate(slips(broker, database)):
        caplog.clear()
        (rig.root / "gapless.toml").write_text(tomli_w.dumps(good | slip))
        result = CliRunner().invoke(application(), ("--verbose", *command))
        assert result.exit_code, slip
        chain = "".join(traceback.format_exception(result.exception))
        found[number, *slip] = leaks(f"{result.output} {chain} {caplog.text}")
    assert {slip: texts for slip, texts in found.items() if texts} == {}


def test_the_settings_do_not_print_their_secrets(rig):
    url = f"postgresql://ann:{SECRET}@{ports.HOST}/shop"
    rig.settings |= {"store": {"url": url}, "sources": {"people": {"url": url, "table": "people"}}}
    rig.settings["kafka"]["sasl.password"] = SECRET
    rig.reopen()
    settings = rig.project.settings
    assert not leaks(repr((rig.project, settings, settings.store, settings.sources)))
