"""A forked child has connections of its own, and does its parent's no harm."""

import subprocess
import sys
from pathlib import Path
from uuid import uuid4

import pytest


@pytest.fixture
def play(make):
    def run(scenario, url=None, more=""):
        log = f"log_{uuid4().hex}"
        events = f'class Paid(Event, log="{log}"):\n    amount: int'
        root = make(events, f'[store]\nurl = "{url}"\n{more}' if url else "").root
        command = [sys.executable, Path(__file__).with_name("forking.py"), scenario, log]
        ended = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=400)
        assert (ended.returncode, ended.stdout) == (0, "done\n"), ended.stderr
        assert "Traceback" not in ended.stderr

    return run


@pytest.mark.parametrize(
    "scenario", ["workers", "parent_closes_first", "in_a_transaction", "in_a_joined_transaction"]
)
def test_on_a_sql_store(play, new_database, scenario):
    play(scenario, new_database())


@pytest.mark.parametrize("scenario", ["workers", "parent_closes_first"])
def test_on_cassandra(play, cassandra, scenario):
    play(scenario, cassandra.shared_keyspace)


def test_locks_that_another_thread_holds_do_not_stop_a_child(play, postgres):
    play("while_a_thread_is_stuck", postgres.new_database(), "max_connections = 1")


@pytest.mark.parametrize("scenario", ["with_spark", "with_the_local_stack"])
def test_a_child_leaves_its_parents_jvm_running(play, jvm, scenario):
    play(scenario)
