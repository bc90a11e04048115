"""A wait on a silent connection ends, and a long statement does not."""

import socket

import psycopg
import pytest

from gapless.core import fair_semaphore
from gapless.core.database import connect, silence
from gapless.core.database.silence import Activity, Silence
from gapless.core.ports import HOST
from gapless.errors import Unavailable
from tests.servers import Postgres, eventually
from tests.silent_proxy import SilentProxy

_LOCKS = "SELECT pid FROM pg_locks WHERE relation = 't'::regclass"
pytestmark = pytest.mark.usefixtures("impatient")


@pytest.fixture
def proxy(postgres):
    with SilentProxy(postgres.port) as proxy:
        yield proxy


def test_a_silent_connection_fails_its_call_and_the_next_one_works(url, proxy, own):
    database = own(connect(proxy.before(url)))
    database.rows("SELECT 1")
    proxy.silence()
    with pytest.raises(Unavailable, match="connection was silent"):
        database.rows("SELECT 2")
    assert proxy.swallowed
    assert database.rows("SELECT 3") == [(3,)]


def test_a_copy_that_goes_silent_leaves_no_lock_behind(url, proxy, own):
    database = own(connect(proxy.before(url)))
    database.execute("CREATE TABLE t (word text)")
    proxy.silence_at = b"swallowed"
    with pytest.raises(Unavailable, match="connection was silent"), database.transaction():
        database.insert("t", ["word"], [("swallowed",)])
    with psycopg.connect(url) as plain:
        eventually(lambda: not plain.execute(_LOCKS).fetchall())
        assert plain.execute("SELECT * FROM t").fetchall() == []


def test_a_long_statement_is_waited_for(url, own, monkeypatch):
    monkeypatch.setattr(silence, "UNEXPLAINED_SECONDS", 1)
    assert own(connect(url)).rows("SELECT 7 FROM pg_sleep(2.5)") == [(7,)]


def test_a_server_that_never_answers_a_login_is_given_up(own, monkeypatch):
    monkeypatch.setattr(fair_semaphore, "WAIT_SECONDS", 0.5)
    with socket.create_server((HOST, 0)) as mute:
        database = own(connect(f"postgresql://me@{HOST}:{mute.getsockname()[1]}/shop"))
        with pytest.raises(Unavailable, match="no connection was made"):
            database.rows("SELECT 1")


@pytest.mark.server
def test_a_frozen_server_is_given_up(own):
    with Postgres() as server:
        database = own(connect(f"{server.url()}?connect_timeout=2"))
        database.rows("SELECT 1")
        server.freeze()
        with pytest.raises(Unavailable, match="connection was silent"):
            database.rows("SELECT 2")
        server.thaw()
        assert database.rows("SELECT 3") == [(3,)]


@pytest.mark.parametrize(
    ("answer", "seconds"),
    [(Activity.STOPPED, 15), (Activity.UNKNOWN, 610), (Activity.WORKING, None)],
)
def test_how_long_a_silence_lasts_depends_on_what_the_server_says(answer, seconds, monkeypatch):
    class Clock:
        now = 0

        def monotonic(self):
            return self.now

    monkeypatch.undo()
    monkeypatch.setattr(silence, "time", clock := Clock())
    quiet = Silence(lambda: answer)
    while clock.now < 100_000 and not quiet.is_hopeless():
        clock.now += 1
    assert clock.now == (seconds or 100_000)
