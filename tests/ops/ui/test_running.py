"""The headline and `gapless status` name what is not running."""

import json
import subprocess
import sys
import threading

import psutil
import pytest
from playwright.sync_api import expect

from gapless.core import journal
from gapless.errors import GaplessError, Superseded
from gapless.kafka.local.cluster import Cluster
from gapless.ops import status
from gapless.ops.runner.projecting import Projecting
from gapless.ops.runner.rest import Watch
from gapless.ops.runner.run import Run
from gapless.ops.runner.updating import Updating
from gapless.tables.context import ProjectContext
from gapless.tables.models import retiring
from gapless.tables.projections import definitions
from tests.servers import eventually

GREEN = "Everything is keeping up"
TILL = {"url": "postgresql://me@127.0.0.1:1/till", "table": "t", "log": "sales"}
JOBS = {
    "source till": ("No source is running for till", "source"),
    "capture 127.0.0.1:1/till": ("No source is running for wal", "source"),
    "ingest returns": ("No source is running for returns", "source"),
    "relay sales": ("No relay is running", "relay"),
    "projection totals": ("No projector is running", "projector"),
    "sink lake": ("No sink is running", "sink"),
}


@pytest.fixture
def caught_up(new_shop, broker):
    """A project with a part of each kind, as `gapless run --once` leaves it."""
    shop = new_shop(
        kafka=broker,
        sources={"till": TILL, "wal": TILL | {"table": "u", "log": "more", "capture": "wal"}},
        topics={"returns": {"ingest_into": "sales"}},
        sinks={"lake": {"log": "sales", "url": "delta:///lake"}},
    )
    shop.append("a", b"{}")
    shop.relay()
    shop.apply("totals", 1)
    for name in ("till", "wal", "returns"):
        journal.record_report(shop.project.store.notes, f"source {name}", journal.StepReport(1, 0))
    journal.record_report(shop.project.models.notes, "sink lake", journal.StepReport(1, 0))
    return shop


def test_status_names_each_part_that_is_not_running_and_that_is_no_error(caught_up):
    code, text = caught_up.status()
    assert code == 0
    assert "No source, relay, projector or sink is running. `gapless run` starts them." in text
    for job, (cause, role) in JOBS.items():
        with caught_up.running(*JOBS.keys() - {job}):
            found = json.loads(caught_up.status("--json")[1])
        assert found["not_running"] == [f"{cause}. `gapless run --only {role}` starts it."]
        assert found["healthy"]
    with caught_up.running(*JOBS):
        assert "running" not in caught_up.status()[1]


def test_a_stopped_sink_falls_behind_its_log(caught_up):
    caught_up.append("a", b"{}", b"{}")
    [sink] = json.loads(caught_up.status("--json")[1])["sinks"]
    assert (sink["state"], sink["lag"], sink["is_running"]) == ("behind", 2, False)


def test_the_headline_is_green_only_while_every_part_runs(page, caught_up):
    shop, headline = caught_up, page.locator("h1")
    shop.project.store.create_log("more", shop.project.settings.log("more"))
    with shop.serving() as site, shop.running("relay more", *JOBS.keys() - {"projection totals"}):
        page.goto(site.url)
        expect(headline).to_have_text("No projector is running")
        expect(page.locator("#notices .command")).to_have_text(["gapless run --only projector"])
        expect(page.locator(".verdict:not(.good)")).to_contain_text("No table is live.")
        with shop.running("projection totals"):
            expect(page.locator(".verdict.good")).to_have_text(f"{GREEN}1 of 1 table is live.")
            shop.project.models.set_paused("totals", True)
            expect(headline).to_have_text("Table totals is paused")
            shop.project.models.set_paused("totals", False)
            shop.settings["projections"] = {"totals": {"expect": "empty"}}
            shop.save()
            expect(headline).to_have_text("Table totals should be empty, and has rows")


def test_a_projector_counts_as_running_while_spark_starts(new_shop, broker, monkeypatch):
    shop, started = new_shop(kafka=broker), threading.Event()
    shop.define("totals")

    def spark(_):
        started.wait()
        raise GaplessError("There is no Spark in this test.")

    monkeypatch.setattr(ProjectContext, "spark", spark)
    run = Run(shop.project, only=["projector"])
    run.start()
    try:
        eventually(lambda: status.status(shop.project).projections[0].is_running)
    finally:
        started.set()
        run.stop()
    assert not status.status(shop.project).projections[0].is_running


def replace_generation(shop):
    """What a rebuild's last transaction does to the generation that others have read."""
    models = shop.project.models
    old = models.get("totals")
    retiring.drop(models, "totals")
    shop.apply("totals", 1)
    return old


def test_a_rebuild_under_status_or_under_a_projector_is_no_error(shop, monkeypatch):
    shop.append("a", b"{}")
    shop.apply("totals", 1)
    models, inputs_of, overtaken = shop.project.models, status.tables.inputs_of, []

    def read_dropped_state(*_):
        overtaken.append(old := replace_generation(shop))
        models.saved(old).get(["key"])

    monkeypatch.setattr(
        status.tables,
        "inputs_of",
        lambda *given: inputs_of(*given) if overtaken else read_dropped_state(),
    )
    assert status.status(shop.project).projections[0].state == "current"

    monkeypatch.setattr(Updating, "step", read_dropped_state)
    group = definitions.load(shop.root, shop.project.settings).get("totals").group
    with pytest.raises(Superseded) as raised:
        Projecting(shop.project, group, {}, True, bool, lambda _: None, Watch(shop.project)).step()
    assert "no such table: _gapless_state_" in str(raised.value.__cause__)
    assert len(overtaken) == 2


@pytest.mark.extended
def test_it_follows_a_real_run_whose_broker_is_killed(page, shop, jvm):
    shop.append("a", b'{"amount": 1}')
    shop.define("totals")
    command, headline = [sys.executable, "-m", "gapless", "run"], page.locator("h1")
    with shop.serving() as site, subprocess.Popen(command, cwd=shop.root) as run:
        try:
            page.goto(site.url)
            expect(headline).to_have_text(GREEN, timeout=240_000)
            cluster = Cluster(shop.project.state_directory / "kafka" / "cluster-of-1", 1)
            psutil.Process(cluster.pid(cluster.brokers[0])).kill()
            shop.append("a", b'{"amount": 2}')
            expect(page.locator(".verdict:not(.good)")).to_contain_text("local Kafka")
            expect(page.locator(".verdict")).to_contain_text("No table is live.")
            assert "The local Kafka" in shop.status()[1]
        finally:
            run.terminate()
            run.wait()
        expect(page.locator(".verdict")).to_contain_text("The local Kafka is not running")
        expect(page.locator(".verdict")).to_contain_text("No table is live.")
