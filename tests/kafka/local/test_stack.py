import os
import signal
import socket
import subprocess
import sys

import psutil
import pytest
from confluent_kafka.admin import AdminClient, NewTopic

from gapless.errors import GaplessError, Unavailable
from gapless.kafka.local import stack
from tests.servers import eventually

pytestmark = pytest.mark.usefixtures("jvm")

COMMAND = """
import pathlib, signal, sys
from gapless.kafka.local import stack

signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGTERM, signal.default_int_handler)
with stack.kafka(pathlib.Path(".gapless")) as bootstrap:
    print(bootstrap, flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def state(tmp_path):
    root = tmp_path / "my shöp, 2"
    root.mkdir()
    (root / "gapless.toml").touch()
    yield root / ".gapless"
    for broker in brokers(root / ".gapless"):
        broker.kill()


@pytest.fixture
def command(state):
    """Starts a process that uses the stack until its standard input is closed."""
    started = []

    def command():
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen([sys.executable, "-c", COMMAND], cwd=state.parent, **pipes))
        return started[-1]

    yield command
    for process in started:
        with process:
            process.kill()


def brokers(state):
    """The processes that work in the stack's folder, by the system's account and not by ours."""
    processes = psutil.process_iter(["cwd"])
    return [each for each in processes if (each.info["cwd"] or "").startswith(f"{state}/")]


def gapless(root, *arguments, **environment):
    command = [sys.executable, "-m", "gapless", *arguments]
    environment = os.environ | environment
    return subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True)


def create_topic(bootstrap, name):
    admin = AdminClient({"bootstrap.servers": bootstrap})
    admin.create_topics([NewTopic(name, 1)])[name].result()


def topics(bootstrap):
    admin = AdminClient({"bootstrap.servers": bootstrap})
    return list(admin.list_topics(timeout=60).topics)


def test_commands_share_one_broker_and_the_last_to_leave_stops_it(state, command):
    first, second = command(), command()
    bootstrap = first.stdout.readline().strip()
    assert second.stdout.readline().strip() == bootstrap == stack.address(state)
    assert len(brokers(state)) == 1
    first.send_signal(signal.SIGINT)
    first.wait()
    assert topics(bootstrap) == []
    second.terminate()
    second.wait()
    assert (brokers(state), stack.address(state)) == ([], None)
    stack.check(state)


def test_a_command_interrupted_while_kafka_starts_leaves_no_process(state, command):
    process = command()
    eventually(lambda: brokers(state))
    process.terminate()
    process.wait()
    assert brokers(state) == []


def test_the_next_command_takes_over_from_a_killed_one(state, command):
    while_starting = command()
    eventually(lambda: brokers(state))
    while_starting.kill()
    while_running = command()
    bootstrap = while_running.stdout.readline().strip()
    while_running.kill()
    while_running.wait()
    [orphan] = brokers(state)
    with stack.kafka(state) as joined:
        assert (joined, brokers(state)) == (bootstrap, [orphan])
    assert brokers(state) == []


def test_a_killed_broker_is_explained_and_the_next_command_restarts_it(state):
    with stack.kafka(state) as bootstrap:
        create_topic(bootstrap, "kept")
        stack.check(state)
        brokers(state)[0].kill()
        eventually(lambda: stack.address(state) is None)
        with pytest.raises(GaplessError, match="broker 1 has died: it was killed") as death:
            stack.check(state)
        assert not isinstance(death.value, Unavailable)
        with stack.kafka(state) as again:
            assert (again, topics(again)) == (bootstrap, ["kept"])
        stack.check(state)


def test_a_stopped_stack_moves_off_a_taken_port_with_its_topics(state, caplog):
    with stack.kafka(state) as before:
        create_topic(before, "kept")
    port = int(before.split(":")[1])
    with socket.create_server(("127.0.0.1", port)), stack.kafka(state) as after:
        assert topics(after) == ["kept"]
    assert f"Port {port} is taken by another program, so the local Kafka moves" in caplog.text


def test_dev_up_prints_the_address_and_keeps_kafka_until_dev_down(state):
    up = gapless(state.parent, "dev", "up")
    assert up.returncode == 0, up.stderr
    with stack.kafka(state) as bootstrap:
        assert up.stdout == f"{bootstrap}\n"
        resized = gapless(state.parent, "dev", "up", "--brokers", "3")
        assert (resized.returncode, "another command uses it" in resized.stderr) == (1, True)
    assert topics(bootstrap) == []
    assert gapless(state.parent, "dev", "down").returncode == 0
    assert brokers(state) == []


def test_dev_up_changes_size_and_dev_down_spares_a_running_command(state):
    up = gapless(state.parent, "dev", "up", "--brokers", "2")
    with stack.kafka(state) as bootstrap:
        assert (up.stdout, bootstrap.count(",")) == (f"{bootstrap}\n", 1)
        assert "when the last of them ends" in gapless(state.parent, "dev", "down").stderr
        assert topics(bootstrap) == []
    assert brokers(state) == []


def test_missing_java_is_one_line(state):
    up = gapless(state.parent, "dev", "up", PATH=str(state), JAVA_HOME="")
    assert (up.returncode, up.stdout) == (1, "")
    [line] = up.stderr.splitlines()
    assert line.startswith("error: Java was not found")


@pytest.mark.parametrize("action", ["up", "down"])
def test_dev_outside_a_project_is_bad_usage(tmp_path, action):
    result = gapless(tmp_path, "dev", action)
    assert (result.returncode, "gapless init" in result.stderr) == (2, True)
    assert list(tmp_path.iterdir()) == []


def test_asking_about_a_stack_that_never_ran_writes_nothing(state):
    stack.check(state)
    assert stack.address(state) is None
    assert not state.exists()
