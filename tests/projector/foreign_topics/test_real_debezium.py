"""PostgreSQL, through the real Debezium connector, to tables that equal PostgreSQL's answers."""

from collections import Counter

import psycopg
import pytest

from tests import pgbench
from tests.debezium import Debezium, avro_converter, json_converter
from tests.projector.foreign_topics.test_envelopes import NAMED
from tests.projector.pipeline.rig import Rig
from tests.servers import eventually

pytestmark = [pytest.mark.extended, pytest.mark.usefixtures("spark")]
TABLE = """
    CREATE TABLE t (
        id int PRIMARY KEY, price numeric(10,2), n numeric, day date, ts timestamp,
        ts3 timestamp(3), tz timestamptz, tm time, prices numeric(6,2)[], big text, ints int[],
        state text DEFAULT 'new'
    );
    ALTER TABLE t ALTER big SET STORAGE EXTERNAL, ALTER ints SET STORAGE EXTERNAL
"""
INSERT = """
    INSERT INTO t SELECT i, i * -19.99, i / 8.0, date '1969-12-30' + i,
        timestamp '2024-03-31 01:30:00.000001', '1901-01-01 00:00:00.001', '2024-03-31 01:30+02',
        '01:02:03.5', '{{1.5}}', repeat(i::text, 3000), array_fill(i, ARRAY[1000]), NULL
    FROM generate_series({}, {}) i
"""
PLAIN = "id, price, n, day, ts, ts3, {}, {}, md5(big) AS big, state"
OURS = PLAIN.format("tz, tm", "prices[0] AS first, size(ints) AS size")
THEIRS = PLAIN.format("tz, tm::text", "prices[1], cardinality(ints)").replace(
    "ts, ts3", "ts AT TIME ZONE 'UTC', ts3 AT TIME ZONE 'UTC'"
)


@pytest.fixture
def rig(tmp_path, kafka, postgres):
    made = Rig(tmp_path / "project", kafka, models=postgres.new_database())
    del made.settings["logs"]
    made.reopen()
    yield made
    made.close()


def save(rig, topic, name, *options):
    eventually(lambda: rig.cli("inspect", topic, "--save", "--name", name, *options)[0] == 0)
    rig.close()
    rig.project = type(rig.project)(rig.root)


def define(rig, name, query):
    (rig.root / "projections" / f"{name}.sql").write_text(query)


def is_equal(rig, name):
    [model] = rig.json("audit", name)["models"]
    return not any(model[each] for each in ("missing", "unexpected", "fault", "unverifiable"))


@pytest.mark.parametrize("converter", ["json with schema", "json", "avro"])
def test_latest_equals_the_table_through_every_kind_of_change(rig, registry, tmp_path, converter):
    chosen = json_converter(schemas=converter != "json")
    chosen["converter.replace.null.with.default"] = "false"
    options = [f"--logical-type={each}" for each in NAMED if converter == "json"]
    theirs = THEIRS
    if converter == "avro":
        # This converter sends the default for a null, and has no option against it.
        theirs = THEIRS.replace("state", "coalesce(state, 'new')")
        chosen = avro_converter(f"{registry.url}/apis/registry/v2")
        options = ["--registry", registry.url]
    with pgbench.logical_postgres() as server:
        url = server.new_database()
        with psycopg.connect(url, autocommit=True) as database:
            database.execute(f"{TABLE}; {INSERT.format(1, 3)}")

            def catches_up():
                expected = Counter(database.execute(f"SELECT {theirs} FROM t").fetchall())
                eventually(lambda: rig.rows("copy") == expected or rig.state("copy")["advice"][1:])
                assert rig.rows("copy") == expected

            with Debezium(tmp_path / "connect", rig.bootstrap, url, chosen) as debezium:
                save(rig, debezium.topic("t"), "t", *options)
                define(rig, "copy", f"SELECT {OURS} FROM latest.t")
                with rig.running():
                    catches_up()
                    for statement in (
                        "UPDATE t SET price = price + 1, state = 'paid' WHERE id < 3",
                        "UPDATE t SET id = 9, big = 'b', ints = '{1}' WHERE id = 1",
                        "DELETE FROM t WHERE id = 3",
                        f"{INSERT.format(4, 5)}; TRUNCATE t; {INSERT.format(5, 6)}",
                        "UPDATE t SET day = NULL",
                    ):
                        database.execute(statement)
                        catches_up()
    rig.topic = debezium.topic("t")
    assert any(b"__debezium_unavailable_value" in (r.value() or b"") for r in rig.records())
    assert converter != "avro" or b"\x06new" in rig.records()[0].value()
    assert is_equal(rig, "copy")


@pytest.mark.timeout(1800)
def test_a_join_equals_postgresqls_answer_after_pgbench_with_kills(rig, tmp_path):
    """Gapless, PostgreSQL and Debezium are each killed while pgbench runs for a minute."""
    with pgbench.logical_postgres() as server:
        bench = pgbench.Pgbench(server)
        bench.sql(pgbench.KEY_FOR_HISTORY)
        bench.transact(5)
        # So rare a flush makes Debezium repeat many changes after each kill.
        worker = {"offset.flush.interval.ms": 20_000}
        with Debezium(tmp_path / "connect", rig.bootstrap, bench.url, worker=worker) as debezium:
            for name, table in pgbench.TABLES.items():
                save(rig, debezium.topic(table), name)
            define(rig, "paid", pgbench.QUERY.format(**{n: f"latest.{n}" for n in pgbench.TABLES}))
            assert (rig.run(), rig.rows("paid")) == ([], bench.answer())

            def goes_on():
                before = rig.rows("paid")
                eventually(lambda: rig.rows("paid") != before, 300)

            running = [rig.spawn("run")]
            try:
                with bench.working(60, rate=50) as errors:
                    goes_on()
                    running[0].kill()
                    running.append(rig.spawn("run"))
                    server.kill()
                    server.start()
                    bench.transact(20)
                    goes_on()
                    bench.transact(20)
                    debezium.kill()
                    debezium.start()
                bench.transact(20)
                expected = bench.answer()
                eventually(lambda: rig.rows("paid") == expected, 600)
            finally:
                for each in running:
                    each.kill()
                    each.communicate()
        assert errors, "pgbench did not notice that PostgreSQL was killed"
        rig.topic = debezium.topic("pgbench_history")
        keys = [record.key() for record in rig.records()]
        assert len(keys) > len(set(keys)) == sum(row[1] for row in expected)
    assert (rig.run(), rig.rows("paid"), is_equal(rig, "paid")) == ([], expected, True)
