"""A backlog of changes in PostgreSQL's WAL, into Kafka, against Debezium.

Both are timed while they are running and warm, from the moment that they can read the backlog until
its last change is in Kafka. Gapless also writes each change to its store on the way.
"""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from typing import Any
from uuid import uuid4

import psutil
import tomli_w

from benchmarks.stage import Result, Stage, query
from gapless.errors import Unavailable
from gapless.kafka.failures import TopicMissing
from gapless.kafka.topic import Topic
from gapless.ops.drills.kit.postgres import LocalPostgres
from gapless.ops.runner.run import Run
from gapless.tables.context import ProjectContext
from tests.debezium import Debezium, json_converter

_TABLE = "CREATE TABLE payments (n bigint PRIMARY KEY, account text, amount bigint, country text)"
_TRANSACTION = 100
_CHANGES = """DO $$ BEGIN FOR low IN {first}..{last} BY {size} LOOP
    INSERT INTO payments SELECT n, 'account-' || n % 9973, 0, 'NL'
        FROM generate_series(low, low + {size} - 1) n;
    COMMIT;
    UPDATE payments SET amount = n * 31 % 1000 + 1 WHERE n BETWEEN low AND low + {size} - 1;
    COMMIT;
END LOOP; END $$"""
_SENDERS = "SELECT active_pid FROM pg_replication_slots WHERE database = current_database()"
_TUNED = {"max.batch.size": 8192, "max.queue.size": 32768, "poll.interval.ms": 20}
_PRODUCER = {"producer.linger.ms": 20, "producer.batch.size": 1_000_000}

Contender = Callable[[Stage, str], Any]


def capture(stage: Stage) -> Result:
    options = ("--wal_level=logical", "--wal_sender_timeout=0", "--max_wal_size=8GB")
    with LocalPostgres(*options) as origin:
        ours, theirs = (partial(_timed, stage, origin, each) for each in (_gapless, _debezium))
        times = stage.race(gapless=ours, debezium=theirs)
    rates = [f"{stage.events / seconds:,.0f}" for seconds in times.values()]
    return Result(*times.values(), f"{' against '.join(rates)} changes/s")


def _timed(stage: Stage, origin: LocalPostgres, contender: Contender) -> float:
    url, rows, warm_up = origin.new_database(), stage.events // 2, stage.events // 10
    query(url, _TABLE)
    with ExitStack() as resources:
        name, row_of = resources.enter_context(contender(stage, url))
        topic = resources.enter_context(
            closing(Topic({"bootstrap.servers": stage.bootstrap}, name))
        )
        _write(url, -warm_up, 0)
        _wait(topic, 2 * warm_up)
        sender = psutil.Process(query(url, _SENDERS)[0][0])
        sender.suspend()  # so that the backlog builds up
        try:
            _write(url, 0, rows)
        finally:
            sender.resume()
        start = time.perf_counter()
        _wait(topic, 2 * (warm_up + rows))
        seconds = time.perf_counter() - start
        found = [row_of(json.loads(r.value())) for r in topic.read(topic.extent().offsets)]
    assert len(found) == 2 * (warm_up + rows)
    last = {row["n"]: tuple(row.values()) for row in found}
    assert sorted(last.values()) == query(url, "SELECT * FROM payments ORDER BY n")
    return seconds


def _write(url: str, first: int, end: int) -> None:
    query(url, _CHANGES.format(first=first, last=end - 1, size=_TRANSACTION))


def _wait(topic: Topic, records: int) -> None:
    count, deadline = 0, time.monotonic() + 3600
    while count < records:
        assert time.monotonic() < deadline, f"{topic.name} has {count:,} of {records:,} records"
        time.sleep(0.05)
        with suppress(TopicMissing, Unavailable):  # until it has been created
            count = sum(map(len, topic.extent().offsets.values()))


@contextmanager
def _gapless(stage: Stage, url: str) -> Iterator[tuple[str, Callable[[Any], Any]]]:
    root = stage.folder / (topic := uuid4().hex)
    root.mkdir()
    settings = {
        "store": {"url": stage.postgres.new_database()},
        "kafka": {"bootstrap.servers": stage.bootstrap},
        "logs": {"payments": {"topic": topic}},
        "sources": {"payments": {"url": url, "table": "payments", "capture": "wal"}},
    }
    (root / "gapless.toml").write_text(tomli_w.dumps(settings))
    with ProjectContext(root) as project:
        assert not Run(project, once=True)()
        run = Run(project)
        run.start()
        try:
            yield topic, lambda value: value
        finally:
            run.stop()


@contextmanager
def _debezium(stage: Stage, url: str) -> Iterator[tuple[str, Callable[[Any], Any]]]:
    folder, converter = stage.folder / uuid4().hex, json_converter(schemas=False)
    connector = _TUNED | {"topic.creation.default.partitions": 4}
    with Debezium(folder, stage.bootstrap, url, converter, connector, _PRODUCER) as debezium:
        yield debezium.topic("payments"), lambda value: value["after"]
