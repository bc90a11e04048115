"""A real Prometheus scrapes a real pipeline: first while it is well, then with every trouble."""

import json
import re
import subprocess
import sys
from contextlib import ExitStack, closing, suppress

import psutil
import psycopg
import pytest

import gapless
from gapless.connectors.sources.progress import RETAINED
from gapless.core import locks, ports
from gapless.errors import DeliveryFailed, GaplessError, StoreRewound
from gapless.kafka.local import stack
from gapless.ops.monitoring.workers import MonitoredRun, monitored
from tests.client.kafka.kit import Broker, Running
from tests.client.logs.shop import BANK, PRELUDE, classes
from tests.ops.monitoring.kit import ALERTS, REPOSITORY, Prometheus, dead_address, get, promtool
from tests.pgbench import logical_postgres
from tests.projector.pipeline.rig import TOTALS, Rig
from tests.servers import eventually

DASHBOARD = json.loads((REPOSITORY / "monitoring" / "dashboard.json").read_text())
QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel.get("targets", ())]
DOCUMENTED = set(
    re.findall(r"`(gapless_\w+)`", (REPOSITORY / "docs/operate/monitoring.md").read_text())
)
REPORTING = {"statistics.interval.ms": 1000}


class Scene:
    """The job `gapless` is this process. `gapless-other` is a `gapless run` without a store."""

    def __init__(self, folder, stock_url, ends):
        self.ends, self.nowhere = ends, ends.enter_context(dead_address())
        self.port, other_port = ports.pick(2)
        self.local = folder / ".gapless"
        jobs = {
            "gapless": {"static_configs": [{"targets": [f"127.0.0.1:{self.port}"]}]},
            "gapless-other": {"static_configs": [{"targets": [f"127.0.0.1:{other_port}"]}]},
            "kafka": {"file_sd_configs": [{"files": [f"{self.local}/kafka/targets.json"]}]},
        }
        (folder / "gapless.toml").write_text(f'store.url = "postgresql://{self.nowhere}/events"')
        self.other = self._gapless(folder, "run", "--listen", str(other_port))
        ends.callback(stack.down, self.local)
        up = self._gapless(folder, "dev", "up", "--metrics")
        self.broker = Broker(up.communicate()[0].strip())
        self.prometheus = ends.enter_context(closing(Prometheus(folder / "prometheus", jobs)))
        self.rig = ends.enter_context(
            closing(Rig(folder / "shop", self.broker.address, partitions=1))
        )
        self.rig.declare().define("totals", TOTALS).define("unkept", TOTALS)
        self.stock = ends.enter_context(psycopg.connect(stock_url, autocommit=True))
        self.stock.execute("CREATE TABLE items (id int PRIMARY KEY); INSERT INTO items VALUES (1)")
        self.stock.execute("CREATE TABLE shelves (id int PRIMARY KEY)")
        self.rig.settings |= {
            "sources": {
                "items": {"url": stock_url, "table": "items", "poll": "id"},
                "shelves": {"url": stock_url, "table": "shelves", "capture": "wal"},
            },
            "sinks": {"lake": {"log": "log", "url": "delta:///lake", "commit_every": "0s"}},
        }
        self.rig.define("careful", TOTALS, on_bad_event="quarantine")
        self.rig.define("negative", "SELECT amount FROM log WHERE amount < 0", expect="empty")
        (self.rig.root / "events.py").write_text(PRELUDE + BANK)
        self.service = ends.enter_context(gapless.open(self.rig.root))
        self.bank, self.paid = self.service.log("bank"), classes(self.service).Paid(amount=1)

    def _gapless(self, folder, *words):
        command = [sys.executable, "-m", "gapless", *words]
        process = subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True)
        self.ends.enter_context(process)
        self.ends.callback(process.kill)
        return process

    def run(self):
        project = self.rig.project
        tables = ["totals", "careful", "negative"]
        run = MonitoredRun(project, only=["source", "relay", "sink", *tables])
        self.url = self.ends.enter_context(monitored(project, run, self.port))
        self.ends.callback(run.stop)
        run.start()
        return run

    def consume(self, topic, group, handle, **options):
        consumer = gapless.consumer(topics=[topic], group=group, **options)(handle)
        self.ends.callback(Running(consumer, self.broker.properties | REPORTING).stop)

    def shows(self, query, value):
        eventually(lambda: self.prometheus.values(query) == [value])


@pytest.fixture
def scene(tmp_path, spark):
    with logical_postgres() as postgres, ExitStack() as ends:
        yield Scene(tmp_path, postgres.new_database(), ends)


def test_metrics_alerts_and_the_dashboard_follow_a_running_pipeline(scene):
    run, clicks = scene.run(), scene.broker.topic()
    producer = gapless.Producer(scene.broker.properties | REPORTING | {"client.id": "web"})
    scene.ends.enter_context(producer)
    scene.consume(clicks, "counter", lambda r: int(r.value), retry=gapless.Retry(attempts=1))

    _flow(scene, producer, clicks)
    run.start()  # for the log that the source has made
    assert scene.rig.cli("audit", "careful")[0] == 0
    scene.shows("gapless_audit_clean", 1)
    eventually(lambda: get(f"{scene.url}/ready")[0] == 200)
    eventually(lambda: scene.prometheus.alerts("gapless") == {})
    broker = psutil.Process(int(next(scene.local.rglob("pid")).read_text()))
    assert {c.laddr.ip for c in broker.net_connections() if not c.raddr} == {"127.0.0.1"}

    _break_clients(scene, producer, clicks)
    _break_tables(scene)
    _break_logs(scene, run)
    eventually(lambda: "GaplessStatusUnreadable" in scene.prometheus.alerts("gapless-other"))
    scene.other.kill()
    eventually(lambda: "GaplessDown" in scene.prometheus.alerts("gapless-other"))
    ours = set(ALERTS) - {"GaplessStatusUnreadable", "GaplessDown"}
    _until_none(lambda: ours ^ scene.prometheus.alerts("gapless").keys())
    assert scene.prometheus.alerts("gapless")["GaplessLogFenced"] == "firing"
    assert [get(f"{scene.url}/{route}")[0] for route in ("health", "ready")] == [200, 503]

    _until_none(lambda: [query for query in QUERIES if not _has_data(scene.prometheus, query)])
    names = scene.prometheus.ask("label/__name__/values")
    names = {re.sub(r"_(bucket|count|sum)$", "", x) for x in names if not x.endswith("_created")}
    assert {name for name in names if name.startswith("gapless_")} == DOCUMENTED
    promtool("check", "metrics", input=get(f"{scene.url}/metrics")[1])


def _flow(scene, producer, clicks):
    """Traffic until Prometheus has seen it move, and then counts equal to the test's own."""
    sent = []

    def has_moved():
        scene.bank.append("a", scene.paid)
        producer.send(clicks, "1")
        sent.append(1)
        seen = ("rate(gapless_store_appends_total[1m]) > 0", "kafka_broker_produce_p99_seconds")
        trip = 'gapless_kafka_client_round_trip_p99_seconds{type="producer"}'
        return all(map(scene.prometheus.values, (*seen, trip)))

    scene.rig.fill(20)
    eventually(has_moved)
    scene.rig.fill(5)
    for query in (
        'gapless_store_events_total{log="bank"}',
        'gapless_producer_delivered_records_total{client_id="web"}',
        'gapless_kafka_client_sent_records_total{client=~"web.*"}',
        'gapless_consumer_handled_records_total{group="counter", topic!~".*redrive"}',
        f'kafka_broker_received_records_total{{topic="{clicks}"}}',
    ):
        scene.shows(query, len(sent))
    for name in ("totals", "careful"):
        scene.shows(f'gapless_projection_applied_events_total{{projection="{name}"}}', 25)
    scene.shows('gapless_projection_lag_events{projection="unkept"}', 25)
    scene.shows('gapless_sink_events_total{sink="lake"}', 25)
    scene.shows('gapless_source_events_total{source="items"}', 1)
    scene.shows('gapless_source_lag_events{source="items"}', 0)


def _break_clients(scene, producer, clicks):
    scene.broker.send(clicks, [b"no number"])
    producer.send(clicks, "x" * 2_000_000)
    with pytest.raises(DeliveryFailed):
        producer.flush()
    backlog = scene.broker.topic()
    scene.broker.send(backlog, range(200))
    scene.consume(backlog, "stuck", lambda record: 1 / (3 - record.offset))
    scene.shows('gapless_consumer_lag_records{group="stuck"}', 197)
    options = {"spool": scene.rig.root / "spool", "max_spool_bytes": 1000, "timeout": 0.2}
    away = gapless.Producer({"bootstrap.servers": scene.nowhere}, **options)
    scene.ends.enter_context(away).send("clicks", "x" * 900)


def _break_tables(scene):
    scene.stock.execute("DROP TABLE items")
    scene.rig.append(("s1", -1))
    scene.shows('gapless_projection_unexpected_rows{projection="negative"}', 1)
    scene.rig.append(("s0", b"{"))
    scene.shows('gapless_projection_quarantined_events{projection="careful"}', 1)
    scene.rig.sql("UPDATE careful SET total = total + 1")
    assert scene.rig.cli("audit", "careful")[0] == 1
    scene.rig.sql("UPDATE _gapless_notes SET written_at = written_at - 9e5 WHERE kind = 'audit'")


def _break_logs(scene, run):
    scene.broker.admin.delete_topics(["bank"])["bank"].result()
    eventually(lambda: scene.prometheus.values('gapless_relay_heals_total{log="bank"} > 0'))
    scene.service.store.fence("bank", "It was restored.")
    with pytest.raises(StoreRewound):
        scene.bank.append("a", scene.paid)
    _stop(run, "relay of log")
    scene.rig.fill(1)
    _stop(run, "capture ")
    scene.service.store.notes.put(RETAINED, "shelves", str(6 * 10**9))
    scene.rig.sql("UPDATE _gapless_events SET stored_at = stored_at - 1000000000", "store")


def _stop(run, name):
    [worker] = (worker for worker in run.workers if worker.name.startswith(name))
    worker.stopping.set()
    worker.join()


def _has_data(prometheus, query):
    """At some moment of the test, with Grafana's variables filled in."""
    query = query.replace("$job", "gapless").replace("$__rate_interval", "1m")
    return prometheus.values(f"max_over_time(({query})[10m:1s])")


def _until_none(left):
    with suppress(AssertionError):
        eventually(lambda: not left())
    assert not left()


def test_brokers_in_use_are_not_restarted_for_metrics(tmp_path):
    (tmp_path / "kafka").mkdir()
    with (
        locks.holding(tmp_path / "kafka" / "users.lock", shared=True),
        pytest.raises(GaplessError, match="cannot gain metrics while another command uses it"),
    ):
        stack.up(tmp_path, metrics=True)
    assert stack.exporters(tmp_path) == {}
