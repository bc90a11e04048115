"""Health, readiness and logs of a process, and where it listens."""

import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import closing
from uuid import uuid4

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

import gapless
from gapless.cli.main import application
from gapless.core.settings.monitoring import parse_address
from gapless.core.telemetry import probes
from gapless.errors import GaplessError, InvalidInput, Unavailable
from gapless.ops.runner.worker import Pace, Worker
from tests.client.kafka.kit import Broker, Running
from tests.ops.monitoring.kit import dead_address, get
from tests.servers import eventually


def problems(url):
    status, body = get(url)
    answer = json.loads(body)
    assert (status, answer["ok"]) == ((503, False) if answer["problems"] else (200, True))
    return answer["problems"]


class Scripted(Worker):
    """Its step is whatever the test has put in `action`. It is its own probe."""

    def step(self):
        self.action()
        return Pace.IDLE

    def close(self):
        pass

    def readings(self):
        return []

    def liveness_checks(self):
        return [self.liveness]


def raising(error):
    def action():
        raise error

    return action


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_an_outage_makes_a_worker_unready_and_only_a_hang_or_its_death_unhealthy():
    worker, release = Scripted("w", once=False), threading.Event()
    with gapless.monitor(0, stuck_after=0.5) as monitor, probes.attached(worker):
        health, ready = f"{monitor.url}/health", f"{monitor.url}/ready"
        assert (problems(health), problems(ready)) == ([], ["w is starting"])

        worker.action = raising(Unavailable("postgresql://secret is away"))
        worker.start()
        eventually(lambda: (problems(health), problems(ready)) == ([], ["w waits for a server"]))

        worker.action = lambda: setattr(worker, "trouble", GaplessError("a hold"))
        eventually(lambda: not problems(ready))

        worker.action = lambda: release.wait(120)
        assert "w has been in one step" in eventually(lambda: problems(health))[0]
        release.set()
        eventually(lambda: not problems(health))

        worker.action = raising(SystemExit())
        eventually(lambda: problems(health) == ["w has stopped"])
        assert get(f"{monitor.url}/other")[0] == 404


def test_a_consumer_is_ready_once_it_runs_and_unhealthy_while_its_handler_hangs(kafka):
    broker, topic, release = Broker(kafka), f"topic-{uuid4().hex}", threading.Event()
    handle = gapless.consumer(topics=[topic], group=topic)(lambda _: release.wait(120))
    with gapless.monitor(0, stuck_after=0.5) as monitor:
        running = Running(handle, broker.properties)
        try:
            eventually(
                lambda: problems(f"{monitor.url}/ready") == [f"consumer {topic} is starting"]
            )
            broker.topic(name=topic)
            eventually(lambda: running.owns(topic) and not problems(f"{monitor.url}/ready"))
            broker.send(topic, range(3))
            assert "in one step" in eventually(lambda: problems(f"{monitor.url}/health"))[0]
        finally:
            release.set()
            running.stop()
        assert not problems(f"{monitor.url}/health")


def test_a_run_without_its_store_is_alive_and_unready_on_loopback_and_logs_json(tmp_path):
    with dead_address() as address:
        url = f"postgresql://gapless:hunter2@{address}/events"
        (tmp_path / "gapless.toml").write_text(f'store.url = "{url}"\nmonitoring.listen = 0\n')
        command = [sys.executable, "-m", "gapless", "run", "--json-logs"]
        run = subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True)
        try:
            lines = [json.loads(run.stderr.readline()) for _ in range(3)]
            [listening] = [c for c in psutil.Process(run.pid).net_connections() if not c.raddr]
            base = f"http://127.0.0.1:{listening.laddr.port}"
            answers = [get(f"{base}/{route}") for route in ("health", "ready", "metrics")]
        finally:
            run.send_signal(signal.SIGTERM)
            rest = run.communicate(timeout=120)[1]
    assert (listening.laddr.ip, run.returncode, rest) == ("127.0.0.1", 0, "")
    assert [status for status, _ in answers] == [200, 503, 200]
    assert "\ngapless_status_readable 0.0\n" in answers[2][1]
    assert [line["level"] for line in lines] == ["info", "info", "warning"]
    assert base in lines[0]["message"] and "cannot be reached" in lines[2]["message"]
    assert "hunter2" not in str([lines, answers])


def test_an_error_is_one_line_of_json_with_its_level(tmp_path):
    (tmp_path / "gapless.toml").write_text('monitoring.listen = "a\\nb"')
    done = subprocess.run(
        [sys.executable, "-m", "gapless", "run"],
        cwd=tmp_path,
        env=os.environ | {"GAPLESS_JSON_LOGS": "1"},
        capture_output=True,
    )
    line = json.loads(done.stderr)
    assert (done.returncode, done.stdout, line["level"]) == (2, b"", "error")
    assert "is no address to listen on" in line["message"]


def test_a_taken_port_is_named():
    with closing(gapless.monitor(0)) as first:
        port = first.url.rpartition(":")[2]
        with pytest.raises(GaplessError, match=f"Cannot listen on port {port} of 127.0.0.1"):
            gapless.monitor(port)


@given(st.integers(0, 65535), st.sampled_from(["localhost", "0.0.0.0", "db-1.example", "[::1]"]))
def test_an_address_is_loopback_unless_it_names_a_host(port, host):
    assert parse_address(port) == parse_address(str(port)) == ("127.0.0.1", port)
    assert parse_address(f"{host}:{port}") == (host.strip("[]"), port)


@given(st.text("0123456789:[]a. -\n", max_size=10) | st.integers())
def test_whatever_else_is_written_is_refused_or_names_its_own_host(listen):
    try:
        host, port = parse_address(listen)
    except InvalidInput:
        return
    assert 0 <= port <= 65535 and (host == "127.0.0.1" or (host and host in listen))


@pytest.mark.parametrize("words", [[], ["run"], ["dev", "up"]])
def test_help_shows_flags_without_a_value(words):
    text = CliRunner().invoke(application(), [*words, "--help"]).stdout
    assert "--help" in text and "<bool>" not in text
