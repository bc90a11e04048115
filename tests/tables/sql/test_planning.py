"""What the planner decides and refuses, with no Spark."""

import subprocess
import sys

import pytest

from gapless.errors import InvalidInput
from gapless.schema.types import ArrayType, DecimalType, Scalar, StructType
from gapless.tables.projections.sql import make_plan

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


@pytest.mark.parametrize(
    ("query", "key"),
    [
        ("SELECT * FROM sales WHERE n > 0", None),
        ("SELECT * EXCEPT (n), n + 1 AS n, customer.* FROM sales", None),
        ("SELECT transform(tags, t -> upper(t)) AS tags FROM sales", None),
        ("SELECT timestampdiff(HOUR, _time, _time), extract(YEAR FROM _time) FROM sales", None),
        ("SELECT count(*) FROM sales", ()),
        ("SELECT count(*) FROM sales GROUP BY ALL", ()),
        ("SELECT country, count(*) FROM sales GROUP BY `Country`", ("country",)),
        ("SELECT sum(n), (sales.n) m, Country AS c FROM sales GROUP BY c, 2, n", ("c", "m")),
        ("SELECT customer.tier, sum(n) / 2 FROM sales GROUP BY ALL", ("tier",)),
        ("SELECT to_date( _time ), 1 FROM sales GROUP BY TO_DATE(_time)", ("to_date(_time)",)),
        ("SELECT window.end FROM sales GROUP BY window(_time, '1 day')", ("end",)),
        (
            "SELECT window(_time, '1 day').start s FROM sales GROUP BY window(_time, '1 day')",
            ("s",),
        ),
        ("\ufeff-- by country\nSELECT Country FROM sales GROUP BY 1; -- done", ("Country",)),
    ],
)
def test_the_key_is_the_output_names_of_group_by(query, key):
    plan = planned(query)
    assert (plan.logs, plan.key, plan.ordered) == (("sales",), key, False)
    assert "'sales'" in plan.explain()


def test_latest_per_key_is_ordered():
    assert planned("SELECT _stream, max_by(n, _version) FROM sales GROUP BY 1").ordered


@pytest.mark.parametrize(
    ("query", "named"),
    [
        ("SELECT s.n FROM sales s JOIN refunds r ON s.n = r.n", "JOIN"),
        ("SELECT s.n FROM sales s, refunds r", "JOIN"),
        ("SELECT sum(n) OVER (ORDER BY _time) FROM sales", "window function"),
        ("SELECT sum(n) OVER w FROM sales WINDOW w AS (ORDER BY _time)", "window function"),
        ("SELECT n FROM (SELECT n FROM sales)", "subquery"),
        ("SELECT n FROM sales WHERE n IN (SELECT n FROM refunds)", "subquery"),
        ("WITH s AS (SELECT n FROM sales) SELECT n FROM s", "WITH"),
        ("WITH sales AS (SELECT n FROM sales) SELECT n FROM sales", "WITH"),
        ("SELECT n FROM sales UNION ALL SELECT n FROM refunds", "UNION"),
        ("SELECT DISTINCT n FROM sales", "DISTINCT"),
        ("SELECT n FROM sales ORDER BY n LIMIT 3", "LIMIT"),
        ("SELECT n, count(*) FROM sales GROUP BY ROLLUP (n)", "ROLLUP"),
        ("SELECT n, count(*) FROM sales GROUP BY n WITH CUBE", "CUBE"),
        ("SELECT median(n) FROM sales", "median()"),
        ("SELECT try_sum(n) FROM sales", "try_sum()"),
        ("SELECT `Bit_Xor` (n) FROM sales", "bit_xor()"),
        ("SELECT sort_array(collect_list(n)) FROM sales", "collect_list()"),
        ("SELECT sum(DISTINCT n) FROM sales", "sum(DISTINCT"),
        ("SELECT max_by(n, _time, 3) FROM sales", "max_by()"),
        ("SELECT explode(tags) FROM sales", "explode()"),
        ("SELECT t FROM sales LATERAL VIEW explode(tags) x AS t", "LATERAL VIEW"),
        ("SELECT window.start FROM sales GROUP BY window(_time, '2 days', '1 day')", "sliding"),
    ],
)
def test_what_cannot_be_incremental_is_named_and_can_be_recomputed(query, named):
    message = refusal(query)
    assert named in message
    assert 'recompute_every = "5m"' in message
    assert "sales" in planned(query, recomputed=True).logs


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
        ("SELECT n FROM sales ORDER BY n", "sort when you read"),
        ("SELECT count(*) FROM sales GROUP BY Country", "Add it to the SELECT list"),
        ("SELECT upper(Country) AS Country FROM sales GROUP BY Country", "is not selected"),
        ("SELECT tags, count(*) FROM sales GROUP BY tags", "Group by its fields"),
        ("SELECT struct(n), count(*) FROM sales GROUP BY 1", "Group by its fields"),
        ("SELECT window, count(*) FROM sales GROUP BY window(_time, '1 day')", "window.start"),
        ("SELECT Country, n FROM sales GROUP BY 1", "'n' is neither grouped nor aggregated"),
        ("SELECT n FROM sales GROUP BY 2", "from 1 to 1"),
        ("SELECT sum(n) FROM sales GROUP BY 1", "is an aggregate"),
        ("SELECT sum(max(n)) FROM sales", "inside another aggregate"),
        ("SELECT 1 FROM sales WHERE sum(n) > 0", "HAVING"),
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
        "import sys; from gapless.tables.projections.sql import make_plan;"
        "make_plan('SELECT avg(_version) FROM log', lambda log: {}).explain();"
        "assert 'pyspark' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
