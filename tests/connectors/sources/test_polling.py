"""Polling misses no late commit and no tie, and stores nothing twice."""

import json
import signal
from contextlib import closing

import pytest

from gapless.connectors.sources.progress import SourceCheckpoint
from gapless.core import journal
from gapless.errors import Unavailable
from gapless.ops.runner import polling
from gapless.ops.runner.polling import Polling
from gapless.ops.runner.run import Run
from tests.servers import eventually

NOON = "'2024-03-31 12:00:00.000001'"


def insert(*ids, at=NOON):
    return f"INSERT INTO t VALUES {', '.join(f'({id}, {at})' for id in ids)}"


def create(origin, **settings):
    origin.sql(f"CREATE TABLE t (id int PRIMARY KEY, at {origin.instant})")
    origin.source(**settings)


def progress(origin):
    return SourceCheckpoint(polling.notes_of(origin.rig.project), "rows").progress


def published_ids(origin):
    return sorted(json.loads(record.value())["id"] for record in origin.published())


@pytest.mark.parametrize("poll", ["id", "at"])
def test_a_row_with_a_lower_id_or_an_earlier_time_that_commits_late_is_stored(origin, poll):
    create(origin, poll=poll)
    origin.sync()
    slow, slower, undone = origin.session(), origin.session(), origin.session()
    slow("BEGIN", insert(1, at="'2024-03-31 11:00:00'"))
    slower("BEGIN", insert(2, at="'2024-03-31 11:30:00'"))
    undone("BEGIN", insert(3))
    origin.sql(insert(4))
    origin.sync()
    assert origin.ids() == [4]  # passed them, and did not wait

    slow("COMMIT")
    undone("ROLLBACK")
    origin.sync()
    assert origin.ids() == [4, 1]
    slower("COMMIT")
    origin.sync()
    assert origin.ids() == [4, 1, 2]
    assert progress(origin).spans == ()


def test_a_transaction_that_has_taken_its_time_but_written_nothing_is_waited_for(in_postgres):
    origin = in_postgres
    create(origin, poll="at")
    origin.sync()
    slow = origin.session()
    slow("BEGIN", "SELECT 1")
    origin.sql(insert(2, at="now()"))
    origin.sync()
    slow(insert(1, at="now()"), "COMMIT")
    origin.sync()
    second, first = origin.rows()
    assert (first["id"], second["id"]) == (1, 2) and first["at"] < second["at"]


def test_a_row_that_commits_after_the_first_load_has_passed_it_is_stored(origin):
    create(origin, poll="id")
    slow = origin.session()
    slow("BEGIN", insert(1))
    origin.sql(insert(2))
    origin.sync()
    assert origin.ids() == [2]
    slow("COMMIT")
    origin.sync()
    assert origin.ids() == [2, 1]


def test_25_rows_of_one_microsecond_in_pages_of_10_with_a_kill_after_the_first(origin):
    create(origin, poll="at", page_rows=10)
    origin.sync()
    origin.sql(insert(*range(25)))
    killed = origin.rig.spawn(
        "run", "--once", "--only", "source", aim="SIGKILL after _gapless_heads"
    )
    assert killed.wait() == -signal.SIGKILL, killed.stderr.read()
    assert origin.ids() == list(range(10))
    for _ in range(3):
        origin.sync()
        assert origin.ids() == list(range(25))


def test_the_same_ties_and_a_late_commit_reach_a_topic_once_each(origin, monkeypatch):
    origin.rig.settings["store"]["url"] = "none"
    create(origin, poll="at", page_rows=10, topic=origin.rig.topic)
    origin.sync()
    origin.sql(insert(*range(25)))
    with closing(Polling(origin.rig.project, "rows", once=True)) as stopped:
        eventually(lambda: stopped.step() and progress(origin).events)
    assert published_ids(origin) == list(range(10))
    origin.sync()
    origin.sync()

    slow = origin.session()
    slow("BEGIN", insert(25, at="'2024-03-31 13:00:00'"))
    origin.sql(insert(26, at="'2024-03-31 14:00:00'"))
    with monkeypatch.context() as impatient:
        impatient.setattr(polling, "HELD_SECONDS", 0)
        [trouble] = origin.rig.run("source")
    assert "wait for the open transactions" in trouble
    slow("COMMIT")
    origin.sync()
    assert published_ids(origin) == list(range(27))
    assert len({dict(record.headers())["ce_id"] for record in origin.published()}) == 27


def test_a_source_that_polls_seldom_is_loaded_at_once(in_postgres):
    create(in_postgres, poll="at", poll_every="1d", grace="100ms")
    in_postgres.sql(insert(1))
    with in_postgres.rig.running("source"):
        assert eventually(in_postgres.ids, timeout=60) == [1]


def test_a_time_in_the_future_hides_no_later_row(origin):
    create(origin, poll="at")
    origin.sql(insert(1, at="'2037-01-01 00:00:00'"), insert(2))
    origin.sync()
    origin.sql(insert(3, at="'2024-04-01 00:00:00'"))
    origin.sync()
    assert origin.ids() == [2, 3]


def test_a_tie_that_comes_within_the_grace_is_stored(in_postgres):
    origin = in_postgres
    create(origin, poll="at")
    origin.sync()
    origin.source(poll="at", grace="1h")
    origin.sql(insert(2))
    with closing(Polling(origin.rig.project, "rows", once=False)) as worker:
        eventually(lambda: worker.step() and origin.ids())
        origin.sql(insert(1))
        table = worker._source.polled
        an_hour_on = table.now() + 3601
        table.now = lambda: an_hour_on
        eventually(lambda: worker.step() and len(origin.ids()) == 2)


def test_two_processes_share_a_source_and_outlast_an_outage(in_postgres, postgres):
    origin = in_postgres
    create(origin, poll="id")
    origin.sql(insert(1))
    notes = origin.rig.project.store.notes
    with origin.rig.running("source") as one, origin.rig.running("source") as other:
        eventually(origin.ids)
        postgres.stop()
        try:
            eventually(lambda: "cannot be reached" in str(journal.reports(notes)["source rows"]))
        finally:
            postgres.start()
        origin.session()(insert(2, 3))
        assert Run(origin.rig.project, once=True, only=["source"])() == []
        assert origin.ids() == [1, 2, 3]
        eventually(lambda: journal.reports(notes)["source rows"] == journal.StepReport(3, 0))
        assert one.workers and other.workers


def test_a_lost_connection_to_mariadb_is_an_outage(in_mariadb):
    origin = in_mariadb
    create(origin, poll="id")
    origin.sync()
    with closing(Polling(origin.rig.project, "rows", once=False)) as worker:
        worker.step()
        [(session,)] = worker._source.polled.query("SELECT connection_id()")
        origin.sql(f"KILL {session}", insert(1))
        with pytest.raises(Unavailable):
            eventually(lambda: not worker.step())
        eventually(lambda: worker.step() and origin.ids() == [1])
