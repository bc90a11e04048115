"""What the planner decides and refuses, with no Spark."""

import subprocess
import sys

import pytest

from gapless.errors import InvalidInput
from gapless.schema.types import ArrayType, DecimalType, Scalar, StructType
from gapless.tables.projections.sql.planner import make_plan

SALES = {
    "Country": Scalar.STRING,
    "n": Scalar.BIGINT,
    "Unit Price": DecimalType(9, 2),
    "tags": ArrayType(Scalar.STRING),
    "customer": StructType({"tier": Scalar.STRING, "age": Scalar.BIGINT}),
}


def planned(query, columns=SALES, **options):
    def columns_of(log):
        if log not in ("sales", "refunds"):
            raise InvalidInput(f"There is no log {log!r}.")
        return columns

    return make_plan(query, columns_of, **options)


def refusal(query, **options):
    with pytest.raises(InvalidInput) as raised:
        planned(query, **options)
    return str(raised.value)


def test_latest_per_key_is_ordered():
    assert planned("SELECT _stream, max_by(n, _version) FROM sales GROUP BY 1").is_ordered
    assert not planned("SELECT _stream, max(n) FROM sales GROUP BY 1").is_ordered


def test_a_query_names_the_logs_and_tables_that_it_reads():
    query = """WITH sales AS (SELECT n FROM sales)
        SELECT 1 FROM sales, latest.refunds r WHERE r.n IN (SELECT n FROM totals)"""
    plan = planned(query, is_table="totals".__eq__)
    assert (set(plan.logs), plan.tables) == ({"sales", "refunds"}, ("totals",))
    assert "only a log has a latest" in refusal("SELECT 1 FROM latest.t", is_table="t".__eq__)


def test_recursion_can_only_be_recomputed():
    query = """WITH RECURSIVE up (n) AS (SELECT n FROM sales UNION ALL SELECT n + 1 FROM up
        WHERE n < 3) SELECT n FROM up"""
    assert 'recompute_every = "5m"' in refusal(query)
    assert planned(query, recomputed=True).logs == ("sales",)


@pytest.mark.parametrize("recomputed", [False, True])
@pytest.mark.parametrize(
    ("query", "said"),
    [
        ("SELECT rand() FROM sales", "rand() is not deterministic"),
        ("SELECT n FROM sales WHERE _time < current_timestamp", "current_timestamp is not"),
        ("SELECT n FROM sales WHERE _time < DATE 'today'", "'today' is not"),
        ("SELECT unix_timestamp() FROM sales", "unix_timestamp() is not"),
        ("SELECT last(n) FROM sales", "max_by"),
        ("SELECT collect_list(n) FROM sales", "sort_array"),
        ("SELECT n FROM sales LIMIT 3", "ORDER BY"),
        ("SELECT n FROM sales TABLESAMPLE (5 PERCENT)", "TABLESAMPLE"),
        ("SELECT n FROM sales VERSION AS OF 1", "no time travel"),
        ("SELECT sum(n) FROM sales FOR SYSTEM_TIME AS OF '2020-01-01'", "no time travel"),
        ("SELECT n FROM sales WITH (NOLOCK)", "table option"),
        ("SELECT n FROM sales FOR UPDATE", "lock"),
        ("SELECT reflect('java.lang.Math', 'abs', n) FROM sales", "reflect() is not allowed"),
        ("SELECT java_method('java.lang.Math', 'abs', n) FROM sales", "java_method()"),
        ("SELECT * FROM csv.`sales.csv`", "is not a log"),
        ("SELECT * FROM range(3)", "is not a log"),
        ("SELECT * FROM sails", "no log 'sails'"),
        ("SELECT 1", "reads no log"),
        ("", "one SELECT"),
        ("DROP TABLE sales", "one SELECT"),
        ("SELECT n FROM sales; SELECT n FROM sales", "exactly one SELECT"),
        ("SELECT n\nFROM sales WHERE (", "line 2"),
        ("SELECT 'n FROM sales", "never closed"),
        ("SELECT Contry FROM sales", "Did you mean 'Country'?"),
        ("SELECT sum(Contry) AS x FROM sales", "Did you mean 'Country'?"),
        ('SELECT "Unit Price" FROM sales', "Write `Unit Price`"),
        ("SELECT n AS total, n AS Total FROM sales", "'total' and 'Total'"),
    ],
)
def test_what_is_never_accepted_is_refused_with_its_cause(query, said, recomputed):
    assert said in refusal(query, recomputed=recomputed)


@pytest.mark.parametrize(
    ("query", "said"),
    [
        ("SELECT customer.teir FROM sales", "Did you mean 'tier'?"),
        ("SELECT n AS m FROM sales WHERE m > 0", "no column 'm'"),
        ("SELECT *, n FROM sales", "'n' and 'n'"),
    ],
)
def test_a_mistake_in_an_incremental_query_comes_with_its_cure(query, said):
    assert said in refusal(query)


@pytest.mark.parametrize("recomputed", [False, True])
def test_the_fingerprint_follows_tokens_and_the_types_that_are_read(recomputed):
    def of(query="SELECT sum(n) FROM sales WHERE Country = 'a b'", **changed):
        return planned(query, SALES | changed, recomputed=recomputed).fingerprint

    assert of() == of("SELECT sum( n ) -- all\n FROM sales /* ! */ WHERE Country='a b';")
    assert of() == of(added=Scalar.DATE, tags=Scalar.STRING)
    assert of() != of("SELECT sum(n) FROM sales WHERE Country = 'a  b'")
    assert of() != of(n=Scalar.DOUBLE)
    assert of("SELECT * FROM sales") != of("SELECT * FROM sales", added=Scalar.DATE)
    assert of("SELECT count(*) FROM sales") == of("SELECT count(*) FROM sales", added=Scalar.DATE)


def test_planning_imports_no_spark():
    program = (
        "import sys; from gapless.tables.projections.sql.planner import make_plan;"
        "make_plan('SELECT avg(_version) FROM log', lambda log: {});"
        "assert 'pyspark' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
