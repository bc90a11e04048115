"""The real Debezium connector for PostgreSQL, in a Kafka Connect worker on loopback."""

import json
import os
import subprocess
from importlib import resources
from urllib.parse import urlsplit
from urllib.request import ProxyHandler, build_opener
from uuid import uuid4

import psycopg

from gapless.core import ports
from gapless.core.jvm import jars, java
from tests.servers import eventually

_JSON = "org.apache.kafka.connect.json.JsonConverter"


def json_converter(*, schemas):
    return {"converter": _JSON, "converter.schemas.enable": str(schemas).lower()}


def avro_converter(registry_url):
    """Apicurio's converter, in Confluent's wire format. The URL is that of Apicurio's own API."""
    options = {
        "url": registry_url,
        "auto-register": "true",
        "as-confluent": "true",
        "use-id": "contentId",
        "headers.enabled": "false",
        "dereference-schema": "true",
    }
    named = {f"converter.apicurio.registry.{name}": value for name, value in options.items()}
    return {"converter": "io.apicurio.registry.utils.converter.AvroConverter", **named}


class Debezium:
    """Captures a database whose server has `wal_level=logical`. `topic` names a table's topic.

    `converter` is for keys and values alike. `connector` and `worker` add to their properties.
    `start` after `kill` goes on from the offsets that were last flushed, and so repeats changes.
    """

    def __init__(self, folder, bootstrap, url, converter=None, connector=None, worker=None):
        self.folder, self.url, self.prefix = folder, url, f"dbz_{uuid4().hex[:12]}"
        self._process, [self._port], address = None, ports.pick(1), urlsplit(url)
        converter = converter or json_converter(schemas=True)
        self._worker = {
            "bootstrap.servers": bootstrap,
            "listeners": f"http://{ports.HOST}:{self._port}",
            "rest.advertised.host.name": ports.HOST,
            "offset.storage.file.filename": "offsets",
            "offset.flush.interval.ms": 1000,
            "plugin.discovery": "service_load",
            **{f"{part}.{k}": v for part in ("key", "value") for k, v in converter.items()},
            **(worker or {}),
        }
        self._connector = {
            "name": self.prefix,
            "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
            "plugin.name": "pgoutput",
            "database.hostname": address.hostname,
            "database.port": address.port,
            "database.user": address.username,
            "database.dbname": address.path.lstrip("/"),
            "topic.prefix": self.prefix,
            "slot.name": self.prefix,
            "publication.name": self.prefix,
            "skipped.operations": "none",  # by default it leaves out truncates
            "retriable.restart.connector.wait.ms": 1000,
            "topic.creation.default.partitions": 1,
            "topic.creation.default.replication.factor": 1,
            **(connector or {}),
        }

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_):
        self.kill()

    def topic(self, table):
        return f"{self.prefix}.public.{table}"

    def start(self):
        """Returns once it has taken its snapshot and is streaming."""
        self.folder.mkdir(parents=True, exist_ok=True)
        for name, properties in (("worker", self._worker), ("connector", self._connector)):
            lines = (f"{key}={value}\n" for key, value in properties.items())
            (self.folder / f"{name}.properties").write_text("".join(lines))
        logging = resources.files("gapless.kafka.local") / "log4j2.properties"
        command = [
            *(java.find(), "-Xmx1g", f"-Dlog4j2.configurationFile={logging}"),
            *("-Djava.net.preferIPv4Stack=true", "-Duser.timezone=UTC"),
            *("-cp", os.pathsep.join(map(str, jars.fetch("debezium")))),
            "org.apache.kafka.connect.cli.ConnectStandalone",
            *("worker.properties", "connector.properties"),
        ]
        with (self.folder / "connect.log").open("ab") as log:
            self._process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)
        eventually(self.is_streaming, 300)

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()
            self._process = None

    def is_streaming(self):
        """Raises if the worker or its task has failed."""
        assert self._process.poll() is None, (self.folder / "connect.log").read_text()[-3000:]
        try:
            status = f"http://{ports.HOST}:{self._port}/connectors/{self.prefix}/status"
            with build_opener(ProxyHandler({})).open(status, timeout=10) as answer:
                tasks = json.load(answer)["tasks"]
        except OSError:
            return False
        assert not any(task["state"] == "FAILED" for task in tasks), tasks[0]["trace"]
        with psycopg.connect(self.url) as connection:
            found = connection.execute(
                "SELECT 1 FROM pg_replication_slots JOIN pg_stat_replication ON pid = active_pid "
                "WHERE slot_name = %s AND state IN ('catchup', 'streaming')",
                [self.prefix],
            )
            return bool(tasks and found.fetchall())
