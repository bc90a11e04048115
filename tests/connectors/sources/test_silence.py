"""A source's wait on a silent connection ends, and its long statement does not."""

from contextlib import closing
from urllib.parse import urlsplit

import pytest

from gapless.connectors.sources import table as tables
from gapless.core.database import silence
from gapless.errors import Unavailable
from gapless.tables.spark.session import translating
from tests.silent_proxy import SilentProxy


@pytest.fixture
def proxy(origin):
    with SilentProxy(urlsplit(origin.url).port) as proxy:
        yield proxy


@pytest.fixture
def open_table(origin, proxy):
    origin.sql("CREATE TABLE t (id int PRIMARY KEY)", "INSERT INTO t VALUES (1)")
    origin.source(url=proxy.before(origin.url))
    return lambda: closing(tables.open_table(origin.rig.project.settings.sources["rows"]))


def test_a_poll_tells_a_silence_from_a_long_statement(origin, proxy, open_table, monkeypatch):
    sleep = "pg_sleep" if origin.url.startswith("postgres") else "sleep"
    with open_table() as table:
        monkeypatch.setattr(silence, "SILENCE_SECONDS", 1)
        assert table.query(f"SELECT 7, {sleep}(2.5)")[0][0] == 7
        proxy.silence()
        with pytest.raises(Unavailable, match="connection was silent"):
            table.now()
    assert proxy.swallowed


def test_a_silent_load_through_jdbc_times_out(proxy, open_table, spark, monkeypatch):
    with open_table() as table:
        monkeypatch.setattr(silence, "UNEXPLAINED_SECONDS", 2)
        [chunk] = table.chunks(None)
        proxy.silence_at = b"gapless_0"
        with pytest.raises(Unavailable, match="went silent"), translating():
            table.read(spark, chunk).collect()
    with open_table() as table:
        assert [tuple(row) for row in table.read(spark, chunk).collect()] == [("1",)]
