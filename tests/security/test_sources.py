"""Sources work with the grants that their pages give, through a pooler, and over TLS."""

# ruff: noqa: F811

import os
import re
import tempfile
from contextlib import closing
from pathlib import Path
from uuid import uuid4

import psycopg
import pytest

from gapless.connectors.sources.postgres import PostgresTable
from gapless.ops.drills.kit.postgres import LocalPostgres
from tests.connectors.sources.conftest import (  # noqa: F401
    Origin,
    in_mariadb,
    in_postgres,
    mariadb,
    rig,
)
from tests.connectors.sources.mariadb import write_certificate
from tests.connectors.sources.wal.conftest import captured, logical  # noqa: F401
from tests.security.test_assumptions import pooled  # noqa: F401

pytestmark = pytest.mark.extended
_PAGES = Path(__file__).parents[2] / "docs/connect"


def connect(url):
    return psycopg.connect(url, autocommit=True, prepare_threshold=None)


def documented(page):
    return re.findall(r"```sql\n((?:GRANT|ALTER ROLE) .*?)```", (_PAGES / page).read_text(), re.S)


POLLED, MARIADB = documented("sources.md")
CAPTURED, PUBLISHING = documented("capture.md")


def grant(origin, role, *scripts):
    names = {"gapless": role, "shop": origin.url.rpartition("/")[2], "orders": "t"}
    names["shop_owner"] = f"{role}_owner"
    text = re.sub(r"\w+", lambda word: names.get(word[0], word[0]), "".join(scripts))
    origin.sql(*text.splitlines())


def reader_of(origin, *scripts):
    """Makes the table, and returns the URL of a role that has nothing but these grants."""
    role, database = f"reader_{uuid4().hex[:20]}", origin.url.rpartition("/")[2]
    origin.sql("CREATE TABLE t (id int PRIMARY KEY, n int)", "INSERT INTO t VALUES (1, 1)")
    if origin.url.startswith("mariadb"):
        origin.sql(f"CREATE USER {role}")
    else:
        origin.sql(
            f"CREATE ROLE {role} LOGIN; CREATE ROLE {role}_owner",
            f"ALTER TABLE t OWNER TO {role}_owner",
            f"REVOKE ALL ON DATABASE {database} FROM PUBLIC",
            "REVOKE ALL ON SCHEMA public FROM PUBLIC",
        )
    grant(origin, role, *scripts)
    return re.sub(r"//\w+@", f"//{role}@", origin.url)


@pytest.mark.parametrize("server", ["postgres", "mariadb"])
def test_a_polled_source_runs_with_the_documented_grants(request, rig, server):
    origin = request.getfixturevalue(f"in_{server}")
    grants = POLLED if server == "postgres" else MARIADB
    origin.source(url=reader_of(origin, grants), poll="id", deletes=True)
    origin.sync()
    slow = origin.session()
    slow("BEGIN", "INSERT INTO t VALUES (2, 2)")
    origin.sql("INSERT INTO t VALUES (3, 3)")
    origin.sync()
    slow("COMMIT")
    origin.sync()
    assert origin.ids() == [1, 3, 2]  # so it saw another user's open transaction
    origin.sql("DELETE FROM t WHERE id = 1")
    assert rig.cli("reconcile", "rows") == (0, "Reconciled rows: 1 new event.\n")
    assert rig.run("relay") == [] and rig.cli("audit")[0] == 0


@pytest.mark.parametrize("publisher", ["gapless", "an administrator"])
def test_a_captured_source_runs_with_the_documented_grants(captured, publisher):
    rig, is_own = captured.rig, publisher == "gapless"
    url = reader_of(captured, POLLED, CAPTURED, *[PUBLISHING] * is_own)
    if not is_own:
        refusal = captured.refusal(url=url)
        captured.sql(refusal[refusal.index("CREATE PUBLICATION") :])
    captured.source(url=url)
    captured.sync()
    captured.sql("TRUNCATE t", "INSERT INTO t VALUES (2, 2), (3, 3)", "DELETE FROM t WHERE id = 3")
    captured.sync()
    assert captured.latest() == captured.table() == {2: {"id": 2, "n": 2}}
    assert rig.run("relay") == [] and rig.cli("audit")[0] == 0
    status, output = rig.cli("drop", "source", "rows", "--yes")
    assert captured.slot("count(*)") == 0, output
    assert status == 0


def test_a_source_leaves_no_setting_in_a_pool(rig, pooled):
    origin = Origin(rig, pooled, lambda: connect(pooled), "")
    settings = (
        "SELECT pg_backend_pid(), name, setting FROM pg_settings "
        "WHERE name IN ('IntervalStyle', 'extra_float_digits', 'bytea_output') ORDER BY name"
    )
    with origin.sessions:
        origin.sql(
            "SET bytea_output = 'escape'",
            "CREATE TABLE t (id int PRIMARY KEY, span interval, raw bytea)",
            "INSERT INTO t VALUES (1, '36 hours', 'a')",
        )
        before = origin.sql(settings)
        origin.source(poll="id")
        origin.sync()
        origin.sql("INSERT INTO t VALUES (2, '36 hours', 'a')")
        origin.sync()
        assert origin.sql(settings) == before
    assert origin.rows() == [{"id": id, "span": "PT36H", "raw": "YQ=="} for id in (1, 2)]


@pytest.mark.parametrize("mode", ["", "&sslmode=verify-full"])
def test_sslrootcert_system_is_verified_by_the_poller_and_by_spark(rig, monkeypatch, mode):
    with tempfile.TemporaryDirectory() as folder:  # where a user other than root can read it
        certificate, key, other = (Path(folder, name) for name in ("crt", "key", "other"))
        write_certificate(other, key)
        write_certificate(certificate, key)
        server = LocalPostgres(
            "--ssl=on", f"--ssl_cert_file={certificate}", f"--ssl_key_file={key}"
        )
        key.chmod(0o600)
        for path in (folder, key):
            os.chown(path, server._owner.get("user", -1), -1)
        with server:
            url = server.new_database()
            origin = Origin(rig, f"{url}?sslrootcert=system{mode}", lambda: connect(url), "")
            with origin.sessions:
                origin.sql(
                    "CREATE VIEW t AS SELECT 1 AS id, ssl FROM pg_stat_ssl "
                    "WHERE pid = pg_backend_pid()"
                )
                monkeypatch.setenv("SSL_CERT_FILE", str(other))
                assert "certificate verify failed" in origin.refusal(key=["id"])
                monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
                origin.sync()
                with closing(PostgresTable(rig.project.settings.sources["rows"])) as table:
                    assert table.jdbc_options()["sslmode"] == "verify-full"
    assert origin.rows() == [{"id": 1, "ssl": True}]
