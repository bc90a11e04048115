"""Tables whose names, keys, types or rights are unusual."""

from uuid import uuid4

import psycopg
import pytest

from tests.connectors.sources.wal.conftest import LARGE, Captured

pytestmark = pytest.mark.extended
NOTHING_NEW = (0, "Reconciled rows: 0 new events.\n")


def test_names_and_keys_that_need_quoting(captured):
    table, key = '"my schema"."Or""d.ers %s $1"', '"i\'d ? `%`"'
    keys = ["", " a ", "a:1", "a\nb", "\\'\"", "é" * 199, "😀" * 201, "${x}", "1"]
    captured.sql(
        'CREATE SCHEMA "my schema"',
        f'CREATE TABLE {table} ({key} text PRIMARY KEY, "a.b" text, "select" int)',
    )
    with psycopg.connect(captured.url, cursor_factory=psycopg.RawCursor) as connection:
        insert = f"INSERT INTO {table} SELECT unnest($1::text[]), {LARGE.format('a')}, 0"
        connection.execute(insert, [keys])
    captured.source(table='my schema.Or"d.ers %s $1', chunk_rows=2)
    captured.sync()
    captured.sql(f'UPDATE {table} SET "select" = 1', f"UPDATE {table} SET {key} = {key} || 'x'")
    captured.sync()
    last = {next(iter(row.values())): (type, row) for type, row in captured.history()}
    live = [tuple(row.values()) for type, row in last.values() if type != "deleted"]
    assert sorted(live) == sorted(captured.sql(f"SELECT * FROM {table}"))
    assert captured.rig.cli("reconcile", "rows") == NOTHING_NEW
    captured.sql(f"TRUNCATE {table}")
    captured.sync()
    assert [type for type, _ in captured.history()].count("deleted") == 2 * len(keys)


def test_nested_domains_and_rare_types_are_the_same_from_the_stream_and_from_a_load(captured):
    captured.sql(
        "CREATE DOMAIN flag AS bool; CREATE DOMAIN switch AS flag",
        "CREATE DOMAIN price AS numeric(6,2); CREATE DOMAIN cost AS price",
        "CREATE DOMAIN flags AS flag[]",
        """CREATE TABLE t (id int PRIMARY KEY, s switch, ss switch[], fs flags, c cost, x xml,
            net cidr, bits varbit, f float4, at timetz, letter "char", v int2vector, ips inet[],
            hundreds numeric(5,-2), js json[])""",
    )
    captured.source()
    captured.sync()
    captured.sql(
        """INSERT INTO t VALUES (1, true, '{t,f}', '{f}', 1.5, '<?xml version="1.0"?><a/>',
            '10.0.0.1/32', '101', 0.1, '01:02+03', 'a', '1 2', '{10.0.0.1}', 1234,
            ARRAY['{"a": 1}'::json])"""
    )
    captured.sync()
    assert captured.rig.cli("reconcile", "rows") == NOTHING_NEW
    [row] = captured.rows()
    assert (row["s"], row["ss"], row["fs"], row["c"]) == (True, [True, False], [False], 1.5)
    assert [(row["x"],)] == captured.sql("SELECT x FROM t")


def test_a_database_in_latin_1(rig, logical):
    name = f"latin_{uuid4().hex}"
    with psycopg.connect(logical.url(), autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name} ENCODING latin1 TEMPLATE template0")
    url = logical.url(name)
    captured = Captured(rig, url, lambda: psycopg.connect(url, autocommit=True), "")
    with captured.sessions:
        captured.sql("CREATE TABLE t (id int PRIMARY KEY, é text)", "INSERT INTO t VALUES (1, 'ü')")
        captured.source()
        captured.sync()
        captured.sql("INSERT INTO t VALUES (2, 'ß')")
        captured.sync()
    assert captured.rows() == [{"id": 1, "é": "ü"}, {"id": 2, "é": "ß"}]


def test_row_security_holds_the_source_and_hides_no_row(captured):
    role = f"reader_{uuid4().hex}"
    captured.sql(
        "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2)",
        f"CREATE ROLE {role} LOGIN REPLICATION; GRANT SELECT ON t TO {role}",
    )
    captured.source()
    captured.sync()
    captured.source(url=captured.url.replace("postgres@", f"{role}@"))
    captured.sql("ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY one ON t USING (id = 1)")
    status, refusal = captured.rig.cli("reconcile", "rows")
    assert status and captured.latest() == captured.table()
    [refusal] = captured.rig.run("source")
    captured.sql(refusal[refusal.index("ALTER ROLE") :], "INSERT INTO t VALUES (3)")
    captured.sync()
    assert captured.latest() == captured.table()


def test_a_table_whose_next_partition_would_refuse_updates_is_not_published(captured):
    captured.sql(
        "CREATE TABLE t (id int NOT NULL UNIQUE, n int) PARTITION BY RANGE (id)",
        "ALTER TABLE t REPLICA IDENTITY FULL",
    )
    captured.source(key=["id"])
    troubles = captured.rig.run("source")
    captured.sql("CREATE TABLE low PARTITION OF t DEFAULT", "INSERT INTO t VALUES (1, 1)")
    assert captured.sql("UPDATE t SET n = 2 RETURNING n") == [(2,)]
    assert "ADD PRIMARY KEY" in troubles[0]


def test_a_table_with_partitions_of_partitions_leaves_the_publication_with_its_key(captured):
    captured.sql(
        "CREATE TABLE t (id int PRIMARY KEY, n int) PARTITION BY RANGE (id)",
        "CREATE TABLE middle PARTITION OF t DEFAULT PARTITION BY RANGE (id)",
        "CREATE TABLE leaf PARTITION OF middle DEFAULT",
    )
    captured.source()
    captured.sync()
    captured.sql("INSERT INTO t VALUES (1, 1)", "ALTER TABLE t DROP CONSTRAINT t_pkey")
    assert "no primary key" in captured.refusal()
    assert captured.sql("UPDATE t SET n = 2 RETURNING n") == [(2,)]


def test_a_generated_column_in_the_replica_identity_fails_no_update(captured):
    """From version 18, PostgreSQL refuses updates of such a table while it is published."""
    captured.sql(
        "CREATE TABLE t (id int PRIMARY KEY, n int, g int GENERATED ALWAYS AS (n) STORED)",
        "INSERT INTO t VALUES (1, 1)",
    )
    captured.source(columns=["id", "n"])
    captured.sync()
    captured.sql("ALTER TABLE t REPLICA IDENTITY FULL")
    for _ in range(2):  # published before, and not
        troubles = captured.rig.run("source")
        captured.sql("UPDATE t SET n = n + 1")
    if troubles:
        captured.sql(troubles[0][troubles[0].index("ALTER TABLE") :])
    captured.sync()
    assert captured.latest() == {1: {"id": 1, "n": 3}}
