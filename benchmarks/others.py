"""The `rows` work without Spark. These are timed from their first record, after joining a group."""

import json
import os
import subprocess
import sys
import time
from functools import cache, partial
from pathlib import Path
from uuid import uuid4

from benchmarks import peers
from benchmarks.projections import our_rows
from benchmarks.stage import COLUMNS, TABLE, Result, Stage, query
from gapless.core import ports
from gapless.core.jvm import java
from gapless.ops.drills.kit.stage import wait_for

_QUIX = "quixstreams[postgresql]==3.28.1"
_CONNECT = (
    "org.apache.kafka:connect-runtime:4.2.0",
    "org.apache.logging.log4j:log4j-slf4j-impl:2.25.5",
    "io.debezium:debezium-connector-jdbc:3.5.0.Final",
)


def quix(stage: Stage) -> Result:
    return _against(stage, _quix)


def connect(stage: Stage) -> Result:
    return _against(stage, _connect)


def _against(stage: Stage, peer) -> Result:
    our_rows(stage)
    return Result(*stage.race(gapless=partial(our_rows, stage), peer=partial(peer, stage)).values())


def _quix(stage: Stage) -> float:
    url = stage.postgres.new_database()
    query(url, f"CREATE TABLE rows {TABLE}")
    job = [_quix_python(), Path(__file__).with_name("quix_job.py")]
    arguments = [stage.bootstrap, stage.topic, url, str(stage.events)]
    seconds = float(subprocess.check_output([*job, *arguments], cwd=stage.folder))
    stage.check_rows(url, "rows")
    return seconds


@cache
def _quix_python() -> Path:
    """Quix Streams needs an older confluent-kafka than Gapless does."""
    return peers.python_with(peers.PEERS / "quix", _QUIX)


def _connect(stage: Stage) -> float:
    url, folder = stage.postgres.new_database(), stage.folder / uuid4().hex
    query(url, f"CREATE TABLE rows {TABLE}")
    folder.mkdir()
    for name, settings in _connect_settings(stage, url, folder).items():
        (folder / name).write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    main = ["org.apache.kafka.connect.cli.ConnectStandalone", "worker", "sink"]
    command = [java.find(), "-Xmx2g", "-cp", f"{_jars()}/*", *main]
    inserted = "SELECT n_tup_ins FROM pg_stat_user_tables"
    with subprocess.Popen(command, cwd=folder, stdout=sys.stderr) as worker:
        try:
            deadline = time.monotonic() + 90
            while (count := query(url, inserted)[0][0]) < stage.events:
                is_working = worker.poll() is None and (count or time.monotonic() < deadline)
                assert is_working, "Kafka Connect writes nothing."
                time.sleep(0.5)
            wait_for(
                "the last commit",
                lambda: query(url, "SELECT count(*) FROM rows")[0][0] >= stage.events,
            )
        finally:
            worker.terminate()
    stage.check_rows(url, "rows")
    committed = "pg_xact_commit_timestamp(xmin)"
    return query(url, f"SELECT max({committed}) - min({committed}) FROM rows")[0][0].total_seconds()


def _connect_settings(stage: Stage, url: str, folder: Path) -> dict[str, dict[str, object]]:
    kinds = {"bigint": "int64", "string": "string"}
    fields = [{"field": name, "type": kinds[kind]} for name, kind in COLUMNS.items()]
    worker = {
        "bootstrap.servers": stage.bootstrap,
        "listeners": f"http://{ports.HOST}:{ports.pick(1)[0]}",
        "plugin.discovery": "service_load",
        "offset.storage.file.filename": folder / "offsets",
        "key.converter": "org.apache.kafka.connect.storage.StringConverter",
        "header.converter": "org.apache.kafka.connect.converters.ByteArrayConverter",
        "value.converter": "org.apache.kafka.connect.json.JsonConverter",
        "value.converter.schema.content": json.dumps({"type": "struct", "fields": fields}),
        "consumer.max.poll.records": 10_000,
    }
    sink = {
        "name": uuid4().hex,
        "connector.class": "io.debezium.connector.jdbc.JdbcSinkConnector",
        "tasks.max": os.cpu_count(),
        "topics": stage.topic,
        "connection.url": f"jdbc:{url.replace('postgres@', '')}?reWriteBatchedInserts=true",
        "connection.username": "postgres",
        "connection.password": "none",
        "collection.name.format": "rows",
        "batch.size": 10_000,
    }
    return {"worker": worker, "sink": sink}


@cache
def _jars() -> Path:
    """One class path. As an isolated plugin, Hibernate finds the worker's Jackson modules."""
    return peers.copy_jars(peers.PEERS / "connect", _CONNECT)
