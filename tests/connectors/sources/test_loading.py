"""The bulk load, reconciling, and what becomes of each kind of value."""

import json
from contextlib import closing
from decimal import Decimal

import pytest

from gapless.connectors.sources.progress import SourceCheckpoint
from gapless.connectors.sources.source import Source
from gapless.connectors.sources.table import SourceChunk, open_table
from gapless.errors import Superseded
from gapless.ops.runner.polling import Polling
from gapless.schema import log_schema
from tests.connectors.sources.mariadb import write_certificate
from tests.servers import eventually

AWKWARD = ["", "a'b", "a\\", 'a"?', "${x}", "%s $1", "{fn x}", "é😀", "z" * 300]


def types(origin):
    return {name: str(of) for name, of in log_schema.load(origin.rig.root, "log").items()}


def assert_loaded_and_polled_alike(origin, expected):
    """Row 1 was loaded by Spark. Its copy, row 2, is polled, and then read by Spark too."""
    columns = ", ".join(f'"{name}"' for name in types(origin) if name != "id")
    origin.sql(f"INSERT INTO t (id, {columns}) SELECT 2, {columns} FROM t")
    origin.sync()
    assert origin.rig.cli("reconcile", "rows") == (0, "Reconciled rows: 0 new events.\n")
    assert origin.rows() == [{"id": 1} | expected, {"id": 2} | expected]


def test_a_load_that_stops_goes_on_from_its_last_chunk_whatever_its_keys(origin):
    origin.sql('CREATE TABLE "odd t" (name varchar(300), n int, PRIMARY KEY (name, n))')
    quoted = [name.replace("'", "''") for name in AWKWARD]
    values = ", ".join(f"('{name}', {n})" for name in quoted for n in (2, 1))
    origin.sql(f'INSERT INTO "odd t" VALUES {values}')
    origin.source(table="odd t", stream="N", chunk_rows=3, connections=2)
    with closing(Polling(origin.rig.project, "rows", once=True)) as stopped:
        stopped.step()
    assert len(origin.rows()) == 6
    ordered = origin.sql('SELECT name, n FROM "odd t" ORDER BY name, n')
    origin.sql("DELETE FROM \"odd t\" WHERE name = ''", "INSERT INTO \"odd t\" VALUES ('', 0)")
    origin.sync()
    assert [(row["name"], row["n"]) for row in origin.rows()] == ordered  # ('', 0) lay behind it
    assert {event.stream for event in origin.events()} == {"1", "2"}


def test_updates_are_polled_and_a_reconcile_finds_the_rest(origin):
    rig = origin.rig
    origin.sql(
        "CREATE TABLE t (id int PRIMARY KEY, revision int, amount decimal(9,2))",
        "INSERT INTO t VALUES (1, 1, 1.5), (2, 2, 2), (3, 3, 3), (4, NULL, 4)",
    )
    origin.source(poll="revision", deletes=True)
    origin.sync()
    origin.sql(
        "UPDATE t SET revision = 4, amount = 10 WHERE id = 1",
        "UPDATE t SET amount = 20 WHERE id = 2",
        "DELETE FROM t WHERE id = 3",
    )
    origin.sync()
    assert len(origin.events()) == 5
    assert rig.cli("reconcile", "rows") == (0, "Reconciled rows: 2 new events.\n")

    origin.sql("UPDATE t SET amount = 2 WHERE id = 2", "INSERT INTO t VALUES (3, 3, 3)")
    origin.source(poll="revision", reconcile_every="1ms")
    origin.sync()
    assert [(e.id, e.type, json.loads(e.payload).get("amount")) for e in origin.events()] == [
        ("rows:1:1", "inserted", 1.5),
        ("rows:2:1", "inserted", 2),
        ("rows:3:1", "inserted", 3),
        ("rows:4:1", "inserted", 4),
        ("rows:1:2", "updated", 10),
        ("rows:2:2", "updated", 20),
        ("rows:3:2", "deleted", None),
        ("rows:2:3", "updated", 2),
        ("rows:3:3", "inserted", 3),
    ]


def test_a_frozen_process_cannot_store_the_old_rows_that_it_read(in_postgres):
    origin = in_postgres
    origin.sql("CREATE TABLE t (id int PRIMARY KEY, n int)")
    origin.source(poll="n")
    origin.sync()
    origin.sql("INSERT INTO t VALUES (1, 1)")
    project = origin.rig.project
    with closing(Source(project, "rows")) as frozen:
        checkpoint, page = SourceCheckpoint(project.store.notes, "rows"), frozen.polled.page

        def page_and_freeze(reading):
            rows = page(reading)
            origin.sql("UPDATE t SET n = 2")
            origin.sync()
            return rows

        frozen.polled.page = page_and_freeze
        eventually(
            lambda: (
                frozen.plan_reads(checkpoint, for_new_rows=True),
                checkpoint.progress.readings,
            )[1]
        )
        with pytest.raises(Superseded):
            frozen.read_page(checkpoint)
    assert origin.rows() == [{"id": 1, "n": 2}]


def test_mariadb_values(in_mariadb):
    origin = in_mariadb
    origin.sql(
        """CREATE TABLE t (id int PRIMARY KEY, big bigint unsigned, small int(5) unsigned zerofill,
            flag tinyint(1), one bit(1), bits bit(64), "Unit Price" decimal(19,2), f float,
            zero datetime, zero_day date, half date, zero_stamp timestamp NULL, stamp timestamp(6)
            NULL, local datetime, span time, y year, e enum('b', 'a'), latin text CHARSET latin1,
            raw blob, doc json, place point, nothing text)""",
        """INSERT INTO t VALUES (1, 18446744073709551615, 42, 2, 1, 18446744073709551615,
            12345678901234567.89, 16777216, '0000-00-00 00:00:00', '0000-00-00', '2024-05-00',
            '0000-00-00 00:00:00', '2024-03-31 07:00:00.000001', '2024-07-01 12:00:00',
            '-838:59:59', 2024, 'a', 'é', X'00FF', '{"a": 1}', point(1, 2), NULL)""",
    )
    origin.source(poll="id", time="stamp", timezone="Europe/London")
    origin.sync()
    assert_loaded_and_polled_alike(
        origin,
        {
            "big": 2**64 - 1,
            "small": 42,
            "flag": 2,
            "one": True,
            "bits": 2**64 - 1,
            "Unit Price": Decimal("12345678901234567.89"),
            "f": 16777216,
            "stamp": "2024-03-31T01:30:00.000001Z",  # it was written at +05:30
            "local": "2024-07-01T11:00:00Z",
            "span": "-838:59:59",
            "y": 2024,
            "e": "a",
            "latin": "é",
            "raw": "AP8=",
            "doc": '{"a": 1}',
            "place": "POINT(1 2)",
        },
    )
    assert origin.events()[0].time == 1_711_848_600_000_001
    assert [types(origin)[name] for name in ("big", "zero", "raw")] == [
        "decimal(20,0)",
        "timestamp",
        "binary",
    ]


def test_postgres_values(in_postgres):
    origin = in_postgres
    origin.sql(
        "CREATE DOMAIN price AS numeric(7,3)",
        """CREATE TABLE t (id int PRIMARY KEY, big int8, free numeric, p price, m money, f float8,
            nan float4, b bool, d date, forever timestamptz, stamp timestamptz, local timestamp,
            span interval, u uuid, doc jsonb, raw bytea, list numeric(3,1)[], pad char(4))""",
        """INSERT INTO t VALUES (1, 9007199254740993, 0.10, 0.001, 2.5, 0.1::float8 + 0.2, 'NaN',
            true, '0001-01-01', 'infinity', '2024-10-27 01:30+00', '2024-10-27 01:30', '36 hours',
            '00000000000000000000000000000001', '{"a":1}', '\\x00ff', '{1.5,NULL}', 'a')""",
    )
    origin.source(poll="id", table="public.t", timezone="Europe/London")
    origin.sync()
    assert_loaded_and_polled_alike(
        origin,
        {
            "big": 9007199254740993,
            "free": Decimal("0.1"),
            "p": Decimal("0.001"),
            "m": Decimal("2.5"),
            "f": Decimal("0.30000000000000004"),
            "nan": "NaN",
            "b": True,
            "d": "0001-01-01",
            "stamp": "2024-10-27T01:30:00Z",
            "local": "2024-10-27T00:30:00Z",
            "span": "PT36H",
            "u": "00000000-0000-0000-0000-000000000001",
            "doc": '{"a": 1}',
            "raw": "AP8=",
            "list": [Decimal("1.5"), None],
            "pad": "a",
        },
    )
    assert (types(origin)["p"], types(origin)["list"]) == ("decimal(7,3)", "array<decimal(3,1)>")


def test_mistakes_are_named_with_their_cures_and_store_nothing(in_postgres):
    origin = in_postgres
    origin.sql(
        "CREATE TABLE t (id int, twice int, holes int, n numeric, name text)",
        "INSERT INTO t VALUES (1, 1, 1, 1, 'a'), (2, 1, NULL, 1e40, 'b')",
    )
    assert "has no primary key" in origin.refusal()
    assert "Did you mean 'public.t'?" in origin.refusal(table="public.tt")
    assert "no column 'nam', which stream names" in origin.refusal(key=["id"], stream="nam")
    assert "neither exact numbers nor times" in origin.refusal(key=["id"], poll="name")
    assert "not a time zone" in origin.refusal(key=["id"], timezone="Mars")
    assert "must begin with" in origin.refusal(url="oracle://secret@host/db")
    assert not log_schema.logs(origin.rig.root)
    assert "Two rows have the key '1'" in origin.refusal(key=["twice"], columns=["id"], log="a")
    assert "no value in 'holes'" in origin.refusal(key=["holes"], chunk_rows=1, log="b")
    assert "Row 2, column 'n'" in origin.refusal(key=["id"])
    assert origin.events() == []

    file = log_schema.path(origin.rig.root, "log")
    file.write_text(file.read_text().replace("decimal(20,0)", "string"))
    origin.sync()
    assert origin.rows()[1]["n"] == str(10**40)
    assert "with another key" in origin.refusal(key=["name"])


def test_a_password_and_tls_work_for_spark_and_the_password_is_shown_nowhere(
    in_mariadb, mariadb, spark, tmp_path, capsys
):
    origin = in_mariadb
    origin.sql(
        "CREATE TABLE t (id int PRIMARY KEY)",
        "INSERT INTO t VALUES (1)",
        "CREATE USER reader IDENTIFIED BY 'hunter2@é' REQUIRE SSL",
        "GRANT SELECT ON t TO reader",
    )
    plain = origin.url.replace("root", "reader:hunter2%40%C3%A9")
    url = f"{plain}?sslrootcert={mariadb.certificate}"
    write_certificate(tmp_path / "other.pem", tmp_path / "key.pem")
    refusals = [
        origin.refusal(url=plain),
        origin.refusal(url=f"{plain}?sslrootcert={tmp_path}/other.pem"),
        origin.refusal(url=plain.replace("%40", "/")),
        origin.refusal(url=url, poll="id"),
    ]
    causes = ["Access denied", "certificate", "percent-encode", "GRANT PROCESS"]
    assert all(cause in text for cause, text in zip(causes, refusals, strict=True)), refusals
    origin.source(url=url, poll="id", unsafe_ignore_transactions=True)
    origin.sync()
    assert origin.ids() == [1]

    with closing(open_table(origin.rig.project.settings.sources["rows"])) as table:
        frame = table.read(spark, SourceChunk(None, None))
    frame.explain("extended")
    frame.explain("formatted")
    plans = capsys.readouterr().out
    assert "JDBCRelation" in plans and "hunter2" not in plans + "".join(refusals)


def test_a_projection_over_a_log_that_is_yet_to_be_loaded_works_in_the_first_run(in_mariadb):
    origin = in_mariadb
    origin.sql("CREATE TABLE t (id int PRIMARY KEY, n int)", "INSERT INTO t VALUES (1, 2), (2, 3)")
    origin.source()
    assert origin.rig.define("total", "SELECT sum(n) AS n FROM log").run() == []
    assert origin.rig.sql("SELECT * FROM total") == [(5,)]


def test_mariadb_keys_that_begin_alike_are_all_loaded(in_mariadb):
    origin, start = in_mariadb, "k" * 1500
    origin.sql(
        "CREATE TABLE t (name varchar(2000) CHARSET latin1, n int)",
        f"INSERT INTO t SELECT concat('{start}', 9 - seq), seq FROM seq_0_to_9",
    )
    origin.source(key=["name"], chunk_rows=3)
    origin.sync()
    assert [row["n"] for row in origin.rows()] == list(range(9, -1, -1))
