"""One run keeps many projections on few connections, and leaves the server's others free."""

import os
import threading
from collections import Counter
from contextlib import closing, contextmanager

import psycopg
import pytest

from gapless.tables.context import ProjectContext
from tests.projector.pipeline.rig import Rig
from tests.servers import eventually


@contextmanager
def counting_sessions(postgres, role):
    """Gives a list of how many the role has, from moment to moment."""
    counts, done = [], threading.Event()

    def count():
        sql = "SELECT count(*) FROM pg_stat_activity WHERE usename = %s"
        with psycopg.connect(postgres.url(), autocommit=True) as admin:
            while not done.wait(0.05):
                counts.append(admin.execute(sql, [role]).fetchone()[0])

    (thread := threading.Thread(target=count)).start()
    try:
        yield counts
    finally:
        done.set()
        thread.join()


@pytest.mark.parametrize(
    ("projections", "pool"),
    [(12, 3), pytest.param(200, None, marks=[pytest.mark.extended, pytest.mark.timeout(1800)])],
)
def test_all_tables_fill_while_writers_and_status_get_in(
    projections, pool, postgres, kafka, spark, tmp_path, caplog
):
    urls, role = [postgres.new_database(), postgres.new_database()], f"app_{projections}"
    # Two pools, Spark's tasks and a visitor; or what a default server has for ordinary roles.
    limit = 2 * pool + os.cpu_count() + 4 if pool else 97
    with psycopg.connect(postgres.url(), autocommit=True) as admin:
        admin.execute(f"CREATE ROLE {role} LOGIN CONNECTION LIMIT {limit}")
        for url in urls:
            admin.execute(f"ALTER DATABASE {url.rpartition('/')[2]} OWNER TO {role}")
    store, models = (url.replace("postgres@", f"{role}@") for url in urls)
    with closing(Rig(tmp_path, kafka, store, models)) as rig:
        for section in ("store", "models") if pool else ():
            rig.settings[section]["max_connections"] = pool
        for number in range(projections):
            query = f"SELECT _stream AS stream, amount + {number} AS amount FROM log"
            (tmp_path / "projections" / f"t{number}.sql").write_text(query)
        rig.reopen()
        rig.declare().fill(20)

        def wait_for_table(number):
            expected = Counter((stream, amount + number) for stream, amount in rig.sent)
            eventually(lambda: rig.rows(f"t{number}") == expected, timeout=1200)

        with counting_sessions(postgres, role) as counts, rig.running():
            for number in range(projections):
                wait_for_table(number)
            running = rig.project
            with ProjectContext(tmp_path) as rig.project:  # as another program
                rig.fill(5)
            rig.project = running
            assert len(rig.json("status")["projections"]) == projections
            for number in range(projections):
                wait_for_table(number)
    assert max(counts) <= 2 * (pool or 10) + os.cpu_count() + 4
    assert "connection" not in caplog.text
