"""A process has a bounded number of connections, and gives them back."""

import threading
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

import gapless
from gapless.core import fair_semaphore, ports
from gapless.core.database import connect, postgres_pool
from gapless.core.events import Append
from gapless.core.settings import LogSettings
from gapless.errors import InvalidInput, Unavailable
from tests.servers import eventually
from tests.store.kit import event

BACKEND = "SELECT pg_backend_pid()"


def together(count, work):
    gate = threading.Barrier(count)

    def start(number):
        gate.wait()
        return work(number)

    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(start, range(count)))


def test_120_threads_share_the_pool_which_then_shrinks(url, sessions, tmp_path, monkeypatch):
    monkeypatch.setattr(postgres_pool, "IDLE_SECONDS", 0.3)
    (tmp_path / "gapless.toml").write_text(f'[store]\nurl = "{url}"\nmax_connections = 4')
    with gapless.open(tmp_path) as project:
        project.store.create_log("log", LogSettings())

        def append(thread):
            for number in range(3):
                project.store.append("log", [Append(f"s{thread}", [event(f"{thread}.{number}")])])
            return sessions(url)

        assert 1 < max(together(120, append)) <= 4
        eventually(lambda: sessions(url) == 1)
    eventually(lambda: sessions(url) == 0)
    with psycopg.connect(url) as plain:
        assert plain.execute("SELECT count(*) FROM _gapless_events").fetchone() == (360,)


def test_queries_are_bounded_too(url, tmp_path):
    (tmp_path / "gapless.toml").write_text(f'[models]\nurl = "{url}"\nmax_connections = 2')
    at_once = (
        "SELECT count(*) AS n FROM pg_sleep(0.1), pg_stat_get_activity(NULL) "
        "WHERE query LIKE 'FETCH%' AND state = 'active'"
    )
    with psycopg.connect(url) as plain:
        plain.execute(f"CREATE FUNCTION at_once() RETURNS bigint LANGUAGE sql AS $${at_once}$$")
    with gapless.open(tmp_path) as project:
        seen = together(12, lambda _: project.query("SELECT at_once() AS n")[0]["n"])
    assert max(seen) == 2


def test_a_holder_needs_no_second_connection_and_a_waiter_has_a_deadline(
    new_database, own, monkeypatch
):
    database = own(connect(new_database(), 1))
    with ThreadPoolExecutor() as threads:
        with database.transaction():
            assert database.rows("SELECT 1") == [(1,)]
            monkeypatch.setattr(fair_semaphore, "WAIT_SECONDS", 0.2)
            with pytest.raises(Unavailable, match=r"became free.*max_connections = 1"):
                threads.submit(database.rows, "SELECT 2").result()
        assert threads.submit(database.rows, "SELECT 2").result() == [(2,)]


def test_on_a_full_server_threads_share_the_connections_that_it_gave(url, admin, own):
    role = f"{url.rpartition('/')[2]}_user"
    admin.execute(f"CREATE ROLE {role} LOGIN CONNECTION LIMIT 2")
    url = url.replace("postgres@", f"{role}@")
    database = own(connect(url))
    used = together(12, lambda _: database.rows(f"{BACKEND}, pg_sleep(0.1)")[0][0])
    assert len(set(used)) == 2
    with pytest.raises(Unavailable, match=r"too many connections.*Raise the server's limit"):
        own(connect(url)).rows(BACKEND)


def test_one_failure_replaces_all_the_connections_that_broke(url, admin, own, sessions, caplog):
    database = own(connect(url))
    used = {pid for [(pid, _)] in together(4, lambda _: database.rows(f"{BACKEND}, pg_sleep(0.5)"))}
    assert len(used) > 1
    for pid in used:
        admin.execute("SELECT pg_terminate_backend(%s)", [pid])
    eventually(lambda: sessions(url) == 0)
    with pytest.raises(Unavailable, match="cannot be reached"):
        database.rows(BACKEND)
    assert database.rows(BACKEND)[0][0] not in used
    assert not caplog.text


def test_no_statement_outlives_its_transactions_connection(url, admin, own):
    database = own(connect(url))
    database.execute("CREATE TABLE t (n int)")
    with pytest.raises(Unavailable), database.transaction():
        admin.execute("SELECT pg_terminate_backend(%s, 60000)", database.rows(BACKEND)[0])
        for number in range(2):
            with pytest.raises(Unavailable):
                database.execute("INSERT INTO t VALUES ($1)", number)
    assert database.rows("SELECT * FROM t") == []


def test_every_waiter_gets_the_servers_own_refusal(postgres, own, caplog):
    nowhere = postgres.url().replace(str(postgres.port), str(ports.pick(1)[0]))
    for url, kind, words in [
        (postgres.url("missing"), InvalidInput, '"missing" does not exist'),
        (nowhere, Unavailable, "Connection refused"),
    ]:
        database = own(connect(url, 2))

        def refused(_, database=database, kind=kind, words=words):
            with pytest.raises(kind, match=words):
                database.rows(BACKEND)

        together(8, refused)
    assert not caplog.text


def test_turns_come_in_the_order_of_asking():
    one, order = fair_semaphore.FairSemaphore(1), []

    def step(name):
        with one.turn():
            order.append(name)

    with ThreadPoolExecutor(5) as threads:
        with one.turn():
            for number in range(5):
                threads.submit(step, number)
                eventually(lambda number=number: len(one._waiting) > number)
        step("again")
    assert order == [0, 1, 2, 3, 4, "again"]
