"""A trace goes from the writer to the handler. OpenTelemetry's provider is set once for a
process, so the traced program has one of its own."""

import json
import subprocess
import sys

from tests.client.kafka.kit import Broker, unique

PROGRAM = """
import json, sqlite3, sys
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
import gapless
from gapless.ops.runner.run import Run

topic, group = sys.argv[1:]
project = gapless.open(".")
log = project.log("bank")
from events import Paid
log.append("a", Paid(name="untraced"))

spans, provider = InMemorySpanExporter(), TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(spans))
trace.set_tracer_provider(provider)
span = trace.get_tracer("test").start_as_current_span

with span("request"):
    log.append("a", Paid(name="appended"))
    log.append("a", Paid(name="failing"))
with span("transaction"), sqlite3.connect(".gapless/store.db") as db:
    db.execute("BEGIN")
    with log.joining(db) as tx:
        tx.append("a", Paid(name="joined"))
with gapless.Producer(project) as producer:
    producer.send(topic, "plain")
    with span("click"):
        producer.send(topic, "sent", headers={"own": "1"})
        producer.send(topic, "malformed", headers={"traceparent": b"\\xff"})
Run(project, once=True, only=["relay"])()

failures = ["failing"]
def handle(item):
    name = item.value.decode() if isinstance(item, gapless.Record) else item.name
    if name in failures:
        raise ValueError(failures.pop())
    with span(name):
        pass

gapless.consumer("bank", group=group)(handle).run(project, once=True)
gapless.consumer(topics=[topic], group=group)(handle).run(project, once=True)
print(json.dumps([json.loads(each.to_json()) for each in spans.get_finished_spans()]))
"""
EVENTS = 'import gapless\nclass Paid(gapless.Event, log="bank"):\n    name: str\n'


def test_a_handlers_spans_descend_from_the_span_that_wrote_its_record(kafka, tmp_path):
    broker, log = Broker(kafka), unique("bank")
    topic = broker.topic()
    (tmp_path / "events.py").write_text(EVENTS)
    (tmp_path / "gapless.toml").write_text(
        f'kafka.bootstrap.servers = "{kafka}"\nlogs.bank = {{topic = "{log}", partitions = 1}}\n'
    )
    command = [sys.executable, "-c", PROGRAM, topic, unique("group")]
    spans = json.loads(subprocess.check_output(command, cwd=tmp_path))
    by_id = {span["context"]["span_id"]: span for span in spans}

    def line(span):
        return [*(line(by_id[span["parent_id"]]) if span["parent_id"] else []), span["name"]]

    lines = {span["name"]: line(span)[:-1] for span in spans}
    assert lines["appended"] == lines["failing"] == ["request", "append bank", f"process {log}"]
    assert lines["joined"] == ["transaction", f"process {log}"]
    assert lines["sent"] == ["click", f"process {topic}"]
    assert lines["malformed"] == [f"process {topic}"]
    assert lines["untraced"] == lines["plain"] == []
    [failed] = (span for span in spans if span["status"]["status_code"] == "ERROR")
    assert (failed["kind"], failed["attributes"]["messaging.kafka.offset"]) == (
        "SpanKind.CONSUMER",
        2,
    )
    plain, sent, _ = (dict(message.headers or ()) for message in broker.read(topic))
    [click] = (span["context"] for span in spans if span["name"] == "click")
    assert (plain, sent["own"]) == ({}, b"1")
    assert sent["traceparent"].decode().split("-")[1] == click["trace_id"].removeprefix("0x")


def test_an_append_imports_neither_library_unless_the_program_has(tmp_path):
    program = """if True:
        import sys, gapless
        log = gapless.open(".").log("bank")
        from events import Paid
        log.append("a", Paid(name="unseen"))
        assert not {"opentelemetry", "prometheus_client"} & set(sys.modules)
        from prometheus_client import REGISTRY
        log.append("a", Paid(name="seen"))
        failed = {"log": "bank", "outcome": "failed"}
        assert REGISTRY.get_sample_value("gapless_store_appends_total", failed) == 0
        for slip in ({"expected_version": 0}, {"metadata": {"a": 1}}):
            try:
                log.append("a", Paid(name="refused"), **slip)
            except gapless.errors.GaplessError:
                pass
        for outcome in ("stored", "conflict", "refused"):
            labels = {"log": "bank", "outcome": outcome}
            assert REGISTRY.get_sample_value("gapless_store_appends_total", labels) == 1
    """
    (tmp_path / "events.py").write_text(EVENTS)
    (tmp_path / "gapless.toml").touch()
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
