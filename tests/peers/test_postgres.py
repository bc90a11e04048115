"""The oldest and the newest PostgreSQL as a captured source, a store and read models at once."""

import os
from collections import Counter
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import psycopg
import pytest

from gapless.errors import InvalidInput
from gapless.ops.drills.kit.postgres import LocalPostgres
from gapless.store import open_store
from tests import conda

pytestmark = pytest.mark.extended
QUERY = """SELECT c.country, count(*) AS n, sum(o.total) AS total
    FROM {0}orders o JOIN {0}customers c ON c.id = o.customer GROUP BY c.country"""
TABLES = """
    CREATE TABLE customers (id int PRIMARY KEY, country text);
    CREATE TABLE orders (id int PRIMARY KEY, customer int, total numeric(12, 2));
    INSERT INTO customers SELECT n, 'country ' || n % 5 FROM generate_series(1, 50) n;
    INSERT INTO orders SELECT n, n % 60, n / 7.0 FROM generate_series(1, 6000) n"""
CHANGES = """
    UPDATE customers SET country = 'Éire' WHERE id % 4 = 0;
    DELETE FROM orders WHERE id % 9 = 0;
    UPDATE orders SET id = -id, total = total + 1 WHERE id % 10 = 1"""
AFRESH = "TRUNCATE customers; INSERT INTO customers VALUES (3, 'Malta')"


@pytest.fixture
def server(request):
    """Under root, the server runs as a user who cannot enter root's cache."""
    with TemporaryDirectory() as folder:
        with pytest.MonkeyPatch.context() as patch:
            if os.geteuid() == 0:
                Path(folder).chmod(0o755)
                patch.setenv("XDG_CACHE_HOME", folder)
            programs = conda.installed(f"postgresql={request.param}", "tzdata") / "bin"
        with LocalPostgres("--wal_level=logical", folder=programs) as running:
            with psycopg.connect(running.url()) as connection:
                assert connection.info.server_version // 10_000 == request.param
            yield running


@pytest.mark.parametrize("server", [13, 18], indirect=True)
def test_a_join_of_captured_tables_equals_postgresqls_own_answer(server, new_rig):
    url, rig = server.new_database(), new_rig(store=server.new_database(), models=server.url())
    names = ("orders", "customers")
    rig.settings["logs"] = {name: {"topic": f"{rig.topic}.{name}"} for name in names}
    rig.settings["sources"] = {n: {"url": url, "table": n, "capture": "wal"} for n in names}
    rig.define("exposure", QUERY.format("latest."))
    with closing(rig), psycopg.connect(url, autocommit=True) as theirs:
        for statements in (TABLES, CHANGES, AFRESH):
            theirs.execute(statements)
            assert rig.run() == []
            assert rig.rows("exposure") == Counter(theirs.execute(QUERY.format("")))
        for command in (["audit"], ["status"], ["rebuild", "exposure"]):
            status, output = rig.cli(*command)
            assert status == 0, output
        assert rig.rows("exposure") == Counter(theirs.execute(QUERY.format("")))


@pytest.mark.parametrize("server", [12], indirect=True)
def test_an_older_server_is_refused_before_a_table_is_made(server):
    with pytest.raises(InvalidInput, match=r"is version 12, .* 13 or later"):
        open_store(server.url())
    with psycopg.connect(server.url()) as connection:
        assert connection.execute("SELECT * FROM pg_stat_user_tables").fetchall() == []
