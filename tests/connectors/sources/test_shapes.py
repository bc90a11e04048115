"""A table's columns change under its source, or hold more than Spark's types do."""

from decimal import Decimal

import pytest

from gapless.connectors.sources import shape
from gapless.connectors.sources.progress import KnownColumn
from gapless.connectors.sources.table import TableLayout
from gapless.ops import source_advice
from gapless.ops.status import status
from gapless.schema import log_schema
from gapless.schema.log_schema import parse_type
from gapless.tables.context import ProjectContext
from gapless.tables.projections import definitions
from tests.servers import eventually

ACCEPT = "gapless reconcile rows --accept-schema"


def types(origin):
    return {name: str(of) for name, of in log_schema.load(origin.rig.root, "log").items()}


def last_rows(origin):
    return list({row["id"]: row for row in origin.rows()}.values())


@pytest.mark.parametrize(
    ("old", "new", "in_the_log", "is_held"),
    [
        ("decimal(10,2)", "decimal(12,4)", "decimal(12,4)", False),
        ("decimal(10,2)", "decimal(10,4)", "decimal(12,4)", False),
        ("decimal(12,4)", "decimal(5,0)", "decimal(12,4)", False),
        ("bigint", "decimal(12,2)", "decimal(21,2)", False),
        ("array<bigint>", "array<decimal(9,1)>", "array<decimal(20,1)>", False),
        ("struct<a:bigint>", "struct<a:bigint,b:date>", "struct<`a`:bigint,`b`:date>", False),
        ("bigint", "string", "string", True),
        ("string", "bigint", "string", True),
        ("double", "decimal(9,2)", "string", True),
        ("date", "timestamp", "string", True),
        ("bigint", "array<bigint>", "string", True),
    ],
)
def test_a_new_type_is_followed_only_if_it_is_the_same_kind_of_value(old, new, in_the_log, is_held):
    change = shape.compare({"c": KnownColumn(old, 1)}, TableLayout({"c": parse_type(new)}, ()))
    assert bool(change.breaks) == is_held
    assert str(change.applied_to({"c": parse_type(old)})["c"]) == in_the_log


def test_a_renamed_column_holds_the_source_until_it_is_accepted(origin):
    origin.sql(
        "CREATE TABLE t (id int PRIMARY KEY, category text)", "INSERT INTO t VALUES (1, 'a')"
    )
    origin.source(poll="id")
    origin.sync()
    origin.sql("ALTER TABLE t RENAME COLUMN category TO dept", "INSERT INTO t VALUES (2, 'b')")
    refusal = origin.refusal(poll="id")
    assert "the column 'category'" in refusal and ACCEPT in refusal
    assert origin.rig.cli("reconcile", "rows")[0] == 2
    assert origin.ids() == [1] and list(types(origin)) == ["id", "category"]

    assert origin.rig.cli(*ACCEPT.split()[1:])[0] == 0
    assert last_rows(origin) == [{"id": 1, "dept": "a"}, {"id": 2, "dept": "b"}]
    assert list(types(origin)) == ["id", "dept"]


@pytest.mark.extended
def test_a_renamed_key_keeps_its_rows_histories(origin):
    origin.sql("CREATE TABLE t (id int PRIMARY KEY)", "INSERT INTO t VALUES (1)")
    origin.source()
    origin.sync()
    origin.sql("ALTER TABLE t RENAME COLUMN id TO code")
    assert ACCEPT in origin.refusal()
    assert origin.rig.cli(*ACCEPT.split()[1:])[0] == 0
    assert [event.id for event in origin.events()] == ["rows:1:1", "rows:1:2"]


@pytest.mark.extended
def test_dropped_and_retyped_columns_are_named_and_old_events_stay_readable(in_postgres):
    origin = in_postgres
    origin.sql(
        "CREATE TABLE t (id int PRIMARY KEY, gone int, f float8, b bool, unread int)",
        "INSERT INTO t VALUES (1, 1, 1.5, true, 1)",
    )
    origin.source()
    origin.sync()
    origin.sql("ALTER TABLE t DROP gone, ALTER f TYPE numeric(5,2), ALTER b TYPE int USING b::int")
    chosen = {"columns": ["f", "b"]}
    refusal = origin.refusal(**chosen)
    assert "'gone' is gone" in refusal and "'f' changed from double to decimal(5,2)" in refusal
    assert "unread" not in refusal
    code, output = origin.rig.cli(*ACCEPT.split()[1:])
    assert code == 0 and "In the log, 'f' is string" in output
    assert origin.rig.define("states", "SELECT _version AS n, f, b FROM log").run() == []
    assert sorted(origin.rig.rows("states")) == [(1, "1.5", "true"), (2, "1.50", "1")]


@pytest.mark.extended
def test_a_column_that_takes_anothers_name_between_two_polls_is_read(in_postgres):
    origin = in_postgres
    origin.sql("CREATE TABLE t (id int PRIMARY KEY, tier text)", "INSERT INTO t VALUES (1, 'old')")
    origin.source(poll="id")
    origin.sync()
    origin.sql("ALTER TABLE t DROP tier, ADD tier text DEFAULT 'std'")
    origin.sync()
    assert last_rows(origin) == [{"id": 1, "tier": "std"}]


def test_added_and_widened_columns_arrive_while_it_polls(origin):
    origin.sql(
        "CREATE TABLE t (id int PRIMARY KEY, price decimal(4,1))", "INSERT INTO t VALUES (1, 1.5)"
    )
    origin.source(poll="id")
    origin.sync()
    widen = "ALTER price TYPE" if origin.url.startswith("postgres") else "MODIFY price"
    with origin.rig.running("source"):
        origin.sql("INSERT INTO t VALUES (2, 2)")
        eventually(lambda: origin.ids() == [1, 2])
        origin.sql(
            f"ALTER TABLE t ADD coupon text, ADD tier char(4) DEFAULT 'std', {widen} decimal(9,3)",
            "INSERT INTO t VALUES (3, 1000.125, 'x', 'gold')",
        )
        eventually(lambda: [bool(row.get("tier")) for row in last_rows(origin)] == [True] * 3)
    assert last_rows(origin) == [
        {"id": 1, "price": Decimal("1.5"), "tier": "std"},
        {"id": 2, "price": 2, "tier": "std"},
        {"id": 3, "price": Decimal("1000.125"), "coupon": "x", "tier": "gold"},
    ]
    assert types(origin)["price"] == "decimal(9,3)"


def test_plain_numerics_multiply_and_any_rounding_is_stated(in_postgres):
    origin, rig = in_postgres, in_postgres.rig
    origin.sql(
        "CREATE TABLE t (id int PRIMARY KEY, price numeric, qty numeric, share numeric, "
        "grid int[][], until date)",
        "INSERT INTO t VALUES (1, 10, 10, 2::numeric / 3, '{{1,2},{3,4}}', 'infinity')",
    )
    origin.source(poll="id")
    assert rig.define("total", "SELECT sum(price * qty) AS total FROM log").run() == []
    assert Decimal(str(rig.sql("SELECT total FROM total")[0][0])) == 100
    [(share,)] = origin.sql("SELECT round(share, 18) FROM t")
    assert origin.rows() == [
        {"id": 1, "price": 10, "qty": 10, "share": share, "grid": [[1, 2], [3, 4]]}
    ]
    [source] = rig.json("status")["sources"]
    rounded, nulled = source["advice"]
    assert "'share' are rounded to 18 decimal places" in rounded
    assert "'until' are stored as null" in nulled

    origin.sql("INSERT INTO t (id, price, qty) VALUES (2, 0.125, 1e24)")
    assert rig.run() == []
    assert Decimal(str(rig.sql("SELECT total FROM total")[0][0])) == 125 * 10**21 + 100
    assert [types(origin)[name] for name in ("price", "qty")] == ["decimal(23,3)", "decimal(25,0)"]
    assert origin.rows()[1] == {"id": 2, "price": Decimal("0.125"), "qty": 10**24}


@pytest.mark.extended
def test_projections_follow_added_and_widened_columns_with_nobodys_help(in_postgres):
    origin, rig = in_postgres, in_postgres.rig
    origin.sql(
        "CREATE TABLE t (id int PRIMARY KEY, n numeric(3,1))", "INSERT INTO t VALUES (1, 1.5)"
    )
    origin.source(poll="id")
    rig.define("total", "WITH t AS (SELECT * FROM latest.log) SELECT sum(n) AS n FROM t")
    rig.define("copy", "SELECT * FROM latest.log")
    assert rig.run() == []
    with rig.running() as run:
        origin.sql(
            "ALTER TABLE t ADD tier text DEFAULT 'std', ALTER n TYPE numeric(9,3)",
            "INSERT INTO t VALUES (2, 1000.125, 'gold')",
        )

        def tiers():
            run.start()  # as `gapless run` does every second
            return sorted(
                word for row in rig.rows("copy") for word in row if word in ("std", "gold")
            )

        eventually(lambda: tiers() == ["gold", "std"])
        eventually(
            lambda: Decimal(str(rig.sql("SELECT n FROM total")[0][0])) == Decimal("1001.625")
        )
    assert rig.cli("audit", "rows", "total")[0] == 0


def test_check_and_status_say_what_a_source_will_not_give(tmp_path):
    section = 'url = "postgresql://127.0.0.1/shop"\ntable = "orders"\npoll = "id"\ndeletes = true'
    (tmp_path / "gapless.toml").write_text(f"[sources.orders]\n{section}")
    log_schema.save(tmp_path, "orders", {"status": parse_type("string")})
    (tmp_path / "projections").mkdir()
    for name, query in {
        "blind": "SELECT status, count(*) AS n FROM orders GROUP BY 1",
        "present": "SELECT status, count(*) AS n FROM latest.orders GROUP BY 1",
        "history": "SELECT _type AS change, count(*) AS n FROM orders GROUP BY 1",
    }.items():
        (tmp_path / "projections" / f"{name}.sql").write_text(query)
    with ProjectContext(tmp_path) as project:
        defined = definitions.load(tmp_path, project.settings).good
        deletes, counts = source_advice.warnings(project.settings, defined.values())
        [source] = source_advice.advised(project, status(project)).sources
    assert len(defined) == 3 and counts.startswith("blind: ") and "latest.orders" in counts
    assert "Set reconcile_every" in deletes and deletes == f"orders: {source.advice[-1]}"
