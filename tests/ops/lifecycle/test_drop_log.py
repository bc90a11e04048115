"""`gapless drop log` removes a log with its topic, and a namesake starts clean."""

import itertools
import os
import pty
import signal
import subprocess
import sys
from collections import Counter

import pytest
from confluent_kafka import Producer

import gapless
from gapless.core.database import Database
from gapless.errors import GaplessError
from gapless.kafka.topic import Topic
from tests.ops.lifecycle.kit import mainly_on
from tests.projector.pipeline.rig import TOTALS
from tests.servers import eventually
from tests.store.kit import stream_in

LEFT_BY_OTHERS = [
    ("erased", "log"),
    ("erasures log", "token 0"),
    ("snapshot log s0", "evolve"),
    ("snapshots log", "evolve"),
    ("lost log", "0 1 1"),
]
OF_OTHER_LOGS = [("erased", "log2"), ("erasures log2", "0"), ("snapshot log2 s0", "evolve")]


def has_topic(rig):
    return rig.topic in rig.admin.list_topics(timeout=30).topics


def notes(rig, database="store"):
    return set(rig.sql("SELECT kind, key FROM _gapless_notes", database))


def identity_on_kafka(rig):
    return dict(rig.records()[0].headers())["gapless"].split()[1]


def begin_again(rig, partitions):
    rig.sent = []
    rig.settings["logs"]["log"]["partitions"] = partitions
    rig.reopen()
    rig.declare()


@mainly_on("postgres")
def test_a_log_goes_with_its_topic_and_notes_and_its_namesake_starts_clean(each_rig):
    rig = each_rig.declare().define("totals", TOTALS, on_bad_event="quarantine")
    rig.fill(20)
    old_rows = rig.expected_totals()
    rig.append(("bad", b"{"))
    assert rig.run() == [] and rig.cli("snapshot", "totals")[0] == 0
    assert rig.cli("audit")[0] == 0
    old_identity = identity_on_kafka(rig)
    for kind, key in LEFT_BY_OTHERS + OF_OTHER_LOGS:
        rig.project.store.notes.put(kind, key, "")
        if kind.startswith("eras"):
            rig.project.models.notes.put(kind, key, "")

    code, text = rig.cli("drop", "log", "log", "--yes")
    assert code == 0
    assert "21 events" in text and rig.topic in text and "The table totals reads it" in text
    assert not has_topic(rig)
    assert rig.sql("SELECT count(*) FROM _gapless_events", "store") == [(0,)]
    assert notes(rig) == {("identity", ""), ("identity", "log"), ("dropped", "1"), *OF_OTHER_LOGS}
    assert notes(rig, "models") == {("audit", "last"), *OF_OTHER_LOGS[:2]}
    assert rig.sql("SELECT role FROM _gapless_generations") == [("live",)]
    assert rig.sql("SELECT count(*) FROM _gapless_quarantine") == [(0,)]
    for kind, key in OF_OTHER_LOGS:
        rig.project.store.notes.drop(kind, key)

    begin_again(rig, partitions=3)
    rig.append(*((f"s{n % 7}", 1000 + n) for n in range(30)))
    [trouble] = rig.run()
    assert "which was dropped" in trouble and rig.rows("totals") == old_rows
    status = rig.json("status")
    assert [each["state"] for each in status["logs"] + status["projections"]] == ["relayed", "held"]
    assert identity_on_kafka(rig) != old_identity

    assert rig.cli("rebuild", "--edited")[0] == 0
    rig.fill(5)
    assert rig.run() == [] and rig.rows("totals") == rig.expected_totals()
    assert rig.cli("audit")[0] == 0


def test_a_running_relay_lets_go_and_relays_the_namesake(rig, outsider):
    other = outsider(rig).define("totals", TOTALS)
    rig.fill(5)
    with rig.running("relay") as run:
        eventually(lambda: rig.json("status")["logs"][0]["state"] == "relayed")
        assert other.run() == []
        old_rows = rig.expected_totals()
        assert rig.cli("drop", "log", "log", "--yes")[0] == 0
        assert not has_topic(rig)
        rig.declare().fill(9)
        run.start()
        eventually(lambda: rig.json("status")["logs"][0]["state"] == "relayed")
        assert not [worker.trouble for worker in run.workers if worker.trouble]
    assert rig.positions() == list(range(1, 10))
    [trouble] = other.run()
    assert "no longer has the event" in trouble and other.rows("totals") == old_rows


def test_a_table_without_the_store_is_held_by_a_namesake_in_other_partitions(new_rig, outsider):
    rig = new_rig().declare()
    other = outsider(rig).define("totals", TOTALS)
    rig.append((stream_in(0, 2), 1))
    assert rig.run() == other.run() == []
    assert rig.cli("drop", "log", "log", "--yes")[0] == 0
    rig.declare().append((stream_in(1, 2), 2))
    assert rig.run() == []
    for _ in range(2):
        assert "no longer has the event" in other.run()[0]
    assert other.rows("totals") == {(stream_in(0, 2), 1, 1): 1}


@pytest.mark.parametrize("stream", ["ada", "bob"], ids=["its partition", "an unread one"])
def test_a_consumer_does_not_go_on_with_its_old_cursor(new_rig, stream):
    handled, rig = [], new_rig(partitions=2).declare()

    def consume(group):
        consumer = gapless.consumer("log", group=f"{rig.topic}.{group}")
        with gapless.open(rig.root) as project:
            consumer(lambda event: handled.append(event["amount"])).run(project, once=True)

    rig.append(("ada", 0), ("ada", 1))
    assert rig.run() == []
    consume("old")
    assert rig.cli("drop", "log", "log", "--yes")[0] == 0
    rig.declare().append((stream, 2), (stream, 3), (stream, 4))
    assert rig.run() == []
    with pytest.raises(GaplessError, match="new group id"):
        consume("old")
    consume("new")
    assert handled == [0, 1, 2, 3, 4]


@pytest.mark.extended
def test_on_cassandra_a_running_group_of_tables_stops_and_follows_its_rebuild(new_rig, cassandra):
    rig = new_rig(store=cassandra.new_keyspace()).declare().define("totals", TOTALS)
    rig.define("overall", "SELECT sum(total) AS total FROM totals")
    rig.define("counted", "SELECT count(*) AS n FROM log", recompute_every="100ms").fill(10)
    names = ["counted", "overall", "totals"]
    with rig.running() as run:
        rig.wait_until_current(*names)
        rig.project.store.notes.put("snapshot log s0", "evolve", "")
        assert rig.cli("drop", "log", "log", "--yes")[0] == 0
        assert rig.project.store.logs() == [] and not has_topic(rig)
        assert rig.project.store.notes.kinds("") == ["dropped", "identity"]
        rig.sent = []
        rig.declare().fill(20)
        run.start()
        eventually(lambda: rig.json("status")["logs"][0]["state"] == "relayed")
        assert [rig.state(name)["state"] for name in names] == ["held"] * 3
        assert rig.rows("overall") == {(45,): 1} and rig.rows("counted") == {(10,): 1}
        assert rig.cli("rebuild", "--edited")[0] == 0
        rig.fill(5)
        eventually(lambda: rig.rows("overall") == {(300,): 1} and rig.rows("counted") == {(25,): 1})
    assert rig.rows("totals") == rig.expected_totals()


def test_a_topic_that_is_not_the_logs_own_stays(rig, new_rig):
    rig.fill(3)
    assert rig.run() == []
    intruder = new_rig(topic=rig.topic, partitions=1).declare()
    intruder.fill(1)
    assert "carries the events of another log" in intruder.run()[0]
    assert "is not this log's, and stays" in intruder.cli("drop", "log", "log", "--yes")[1]
    assert rig.positions() == [1, 2, 3]

    unrelayed = new_rig().declare()
    producer = Producer({"bootstrap.servers": rig.bootstrap})
    producer.produce(unrelayed.topic, b"another team's record")
    assert producer.flush(60) == 0
    assert unrelayed.cli("drop", "log", "log", "--yes")[0] == 0
    assert has_topic(unrelayed)


def test_it_asks_on_a_terminal_and_refuses_without_one(rig):
    rig.fill(3)
    code, text = rig.cli("drop", "log", "log")
    assert code == 2 and "--yes" in text
    assert "Did you mean 'log'?" in rig.cli("drop", "log", "lag", "--yes")[1]
    for answer, code, logs in ((b"\n", 1, [("log", None)]), (b"y\n", 0, [])):
        keyboard, terminal = pty.openpty()
        os.write(keyboard, answer)
        command = [sys.executable, "-m", "gapless", "drop", "log", "log"]
        done = subprocess.run(command, cwd=rig.root, stdin=terminal, capture_output=True, text=True)
        os.close(keyboard)
        os.close(terminal)
        assert done.returncode == code and "3 events" in done.stdout
        assert rig.sql("SELECT name, fence FROM _gapless_logs", "store") == logs


class Died(BaseException):
    pass


def test_after_a_death_at_each_write_in_turn_one_more_run_finishes_it(rig, monkeypatch):
    rig.define("totals", TOTALS).fill(5)
    assert rig.run() == []
    execute, delete, left = Database.execute, Topic.delete, Counter()

    def dying(call):
        def counted(*arguments):
            is_undoing = arguments[1:2] == ("ROLLBACK",)
            left["writes"] -= not is_undoing
            if left["writes"] < 0 and not is_undoing:
                raise Died
            return call(*arguments)

        return counted

    for writes in itertools.count():
        left["writes"] = writes
        with monkeypatch.context() as patch:
            patch.setattr(Database, "execute", dying(execute))
            patch.setattr(Topic, "delete", dying(delete))
            try:
                assert rig.cli("drop", "log", "log", "--yes")[0] == 0
                break
            except Died:
                [(fence,)] = rig.sql("SELECT fence FROM _gapless_logs", "store")
                assert fence or (has_topic(rig) and rig.state("totals")["state"] == "current")
    assert writes > 10 and not has_topic(rig)
    assert notes(rig) == {("identity", ""), ("identity", "log"), ("dropped", "1")}
    assert rig.state("totals")["state"] == "held"


@pytest.mark.extended
@pytest.mark.parametrize(
    "aim", ["after SET.fence", "after SET.fingerprint", "before DELETE.FROM._gapless_events"]
)
def test_a_killed_drop_leaves_a_fenced_log_that_says_how_to_finish(each_rig, aim):
    rig = each_rig.declare().define("totals", TOTALS)
    rig.fill(5)
    assert rig.run() == []
    with rig.spawn("drop", "log", "log", "--yes", aim=f"SIGKILL {aim}") as process:
        assert process.wait() == -signal.SIGKILL
    [log] = rig.json("status")["logs"]
    assert log["state"] == "fenced" and "`gapless drop log log`" in log["advice"][0]
    assert rig.cli("drop", "log", "log", "--yes")[0] == 0
    assert not has_topic(rig) and not rig.json("status")["logs"]
