"""The incremental plan against Spark's batch answer, over random events and random batch cuts."""

import random
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import pairwise

import pytest

from gapless.errors import Rejected
from gapless.schema.types import META_COLUMNS, ArrayType, DecimalType, Scalar, StructType
from gapless.tables.changes import storable
from gapless.tables.projections.sql.planner import make_plan
from tests.tables.operators.kit import Logs, as_lists, assert_same_rows

COLUMNS = {
    "country": Scalar.STRING,
    "n": Scalar.BIGINT,
    "price": DecimalType(9, 2),
    "wide": DecimalType(38, 18),
    "ratio": Scalar.DOUBLE,
    "blob": Scalar.BINARY,
    "tags": ArrayType(Scalar.STRING),
    "customer": StructType({"tier": Scalar.STRING, "age": Scalar.BIGINT}),
    "order": Scalar.BIGINT,
    "Unit Price": DecimalType(5, 3),
    "case:concept:name": Scalar.STRING,
    "a.b ${x} {0} %s 'q' \"d\" `t` \\": Scalar.STRING,
}
ODD = "`a.b ${x} {0} %s 'q' \"d\" ``t`` \\`"
START = datetime(2024, 3, 30, 22, tzinfo=UTC)

QUERIES = {
    "filter and map": r"""
        SELECT *, CAST(n AS string) AS text, tags[0] AS tag, 1.50 * price, 'a\'b\\d' AS escaped,
               date_format(_time, 'yyyy-MM-dd EEE') AS day, 7 div 2 AS half, 1e2 AS e, 3L AS l
        FROM sales WHERE n > 0 OR country IS DISTINCT FROM 'DE' -- a comment
    """,
    "every aggregate": """
        SELECT country, sum(n), count(*), count(price), min(_time), max(country), sum(price * 3),
               avg(price), avg(wide), avg(n), sum(ratio), min(blob), max(customer), max(wide),
               string(max(_time - TIMESTAMP '2024-01-01 00:00:00')) AS longest
        FROM sales GROUP BY country;
    """,
    "no GROUP BY": """
        SELECT count(*) AS events, sum(price) / count(*) AS mean, avg(`Unit Price`) AS unit,
               count(DISTINCT country) AS countries, max_by(tags, _position) AS tags,
               sum(price / order) FILTER (WHERE order <> 0) AS share
        FROM sales WHERE `order` <> 1
    """,
    "distinct, FILTER and CASE": """
        SELECT s.customer.tier, count(DISTINCT ratio) AS ratios, count(DISTINCT country, n),
               count(DISTINCT struct(array(ratio), customer)) AS nested,
               count(DISTINCT n) FILTER (WHERE price > 0) AS paid, count(DISTINCT n) AS ns,
               sum(price) FILTER (WHERE order <> 0) AS share,
               avg(CASE WHEN country = 'DE' THEN price END) AS german
        FROM sales s GROUP BY customer.TIER
    """,
    "rows that come and go": """
        SELECT upper(country) AS code, order % 2 AS odd, sum(price) AS price, 10 / (count(*) % 2)
        FROM sales GROUP BY code, 2 HAVING count(*) % 2 = 1 AND max(order) >= 0
    """,
    "latest per key": """
        SELECT _stream, max_by(customer, _version) AS customer, min_by(n, _version) AS first,
               max_by(price, _version) FILTER (WHERE n > 0) AS price
        FROM sales GROUP BY ALL
    """,
    "buckets": """
        SELECT date_trunc('hour', _time), to_date(_time) AS day, ratio, sum(n) AS total,
               total + 1 AS next
        FROM sales GROUP BY date_trunc('hour', _time), day, ratio HAVING total <> 0
    """,
    "tumbling windows": """
        SELECT window.start, window.end AS until, count(*) AS events
        FROM sales GROUP BY window(_time, '90 minutes')
    """,
    "keys that the parser would rewrite": """
        SELECT tags[0], substring(country FROM 1 FOR 1), 'all' AS kind, trunc(_time, 'MM'),
               date_trunc(if(blob IS NULL, 'day', 'hour'), _time) AS bucket, count(*),
               max_by(map('n', n), _position) AS latest, avg(_time - DATE '2024-01-01') IS NULL
        FROM sales GROUP BY ALL
    """,
    "odd names and no aggregate": f"""
        SELECT `case:concept:name`, {ODD}, `Unit Price` > 0 AS `{{paid}} 100%`
        FROM sales GROUP BY 1, {ODD}, 3
    """,
}


def random_event(rng, position):
    def maybe(*values):
        return rng.choice([None, *values])

    payload = [
        maybe("", "DE", "de", "null", 'é"\\\n'),
        maybe(0, -3, 7, 9007199254740993),
        maybe(*(Decimal(rng.randint(-99999, 99999)).scaleb(-2) for _ in range(4))),
        maybe(Decimal(f"{rng.randint(-(10**33), 10**33)}E-18")),
        maybe(0.0, -0.0, 0.1, 1e-7, 2.5),
        maybe(b"", b"\xff\x00"),
        maybe(["a"], ["b", None]),
        maybe({"tier": maybe("gold", ""), "age": maybe(30, 40)}),
        rng.randint(0, 3),
        maybe(Decimal("0.001"), Decimal("-2.500")),
        maybe("x", "y"),
        maybe("p", "q"),
    ]
    time = START + timedelta(microseconds=rng.randrange(4 * 3600 * 10**6))
    meta = [rng.choice("abcd"), position, "Sold", time, f"id{position}", position % 2, position]
    return dict(zip(COLUMNS | META_COLUMNS, payload + meta, strict=True))


def events_with(**columns):
    rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    return [{"_partition": 0, "_position": n, **row} for n, row in enumerate(rows, 1)]


@pytest.fixture
def sales(spark):
    return Logs(spark, {"sales": COLUMNS})


def apply(kept, events):
    return kept.apply(sales=kept.logs.extend("sales", events))


@pytest.mark.parametrize("name", QUERIES)
def test_any_split_into_batches_gives_the_batch_answer(sales, keep, name):
    rng = random.Random(name)
    events = [random_event(rng, position) for position in range(1, 121)]
    kept = keep(sales, QUERIES[name])
    cuts = [0, 0, *sorted(rng.sample(range(1, len(events)), 2)), len(events)]
    steps = [apply(kept, events[start:end]) for start, end in pairwise(cuts)]

    ours = kept.plan.answer({"sales": sales.frame("sales")})
    sales.frame("sales").createOrReplaceTempView("sales")
    verbatim = storable(sales.spark.sql(QUERIES[name]).toDF(*ours.columns))
    assert storable(ours).dtypes == verbatim.dtypes
    expected = verbatim.toArrow()
    for changes in steps:
        assert changes.rows.schema.names == expected.schema.names
        assert changes.rows.schema.types == expected.schema.types
    assert expected.num_rows
    assert_same_rows(kept.rows(), as_lists(expected))


def test_a_count_starts_at_zero(sales, keep):
    assert keep(sales, "SELECT count(*), sum(n) FROM sales").rows() == [[0, None]]


def test_ties_go_by_position_and_null_ranks_are_passed_over(sales, keep):
    kept = keep(sales, "SELECT min_by(country, n) AS a, max_by(country, n) AS z FROM sales")
    events = events_with(country=["p", "q", "r", None, "t"], n=[None, 1, 1, 1, None])
    apply(kept, events[2:])
    apply(kept, events[:2])
    assert kept.rows() == kept.answer() == [["q", None]]


def test_a_sum_that_overflows_across_batches_is_an_error(sales, keep):
    kept = keep(sales, "SELECT sum(n) AS total FROM sales")
    apply(kept, events_with(n=[5 * 10**18]))
    with pytest.raises(Rejected, match="A sum does not fit"):
        apply(kept, events_with(n=[5 * 10**18]))


def test_a_cast_that_fails_is_an_error_and_not_null(sales, keep):
    kept = keep(sales, "SELECT sum(CAST(country AS int)) AS total FROM sales")
    with pytest.raises(Rejected, match="CAST_INVALID_INPUT"):
        apply(kept, events_with(country=["DE"]))


def test_an_average_rounds_exact_halves_away_from_zero_in_both_paths(sales, keep):
    kept = keep(sales, "SELECT n, avg(price) AS mean FROM sales GROUP BY n")
    cents = range(-41, 42, 2)
    events = events_with(
        n=[total for total in cents for _ in range(160)],
        price=[Decimal(0 if i else total) / 100 for total in cents for i in range(160)],
    )
    apply(kept, events)
    exact = {n: (Decimal(n) / 16000).quantize(Decimal("1E-6"), "ROUND_HALF_UP") for n in cents}
    assert dict(kept.rows()) == dict(kept.answer()) == exact


def test_a_distinct_count_looks_up_only_the_values_in_the_batch(sales, keep):
    kept = keep(sales, "SELECT count(DISTINCT n) AS different FROM sales")
    apply(kept, events_with(n=range(500)))
    changes = apply(kept, events_with(n=[499, 500]))
    assert kept.rows() == [[501]]
    assert (kept.looked_up, len(changes.state)) == (2, 2)


def test_a_recomputed_query_may_join_rank_and_nest(sales):
    query = """
        WITH totals AS (SELECT country, sum(n) AS n, max_by(order, n) AS top FROM sales GROUP BY 1)
        SELECT max_by(t.country, t.n), max(rank) AS ranks
        FROM (SELECT *, rank() OVER (ORDER BY n) AS rank FROM totals) t
        JOIN `old-sales` o ON o.country = t.country
    """
    plan = make_plan(query, lambda log: COLUMNS, recomputed=True)
    events = sales.frame("sales", events_with(country=["a", "b", "c"], n=[2, 2, 1]))
    answer = plan.answer(dict.fromkeys(plan.logs, events)).toArrow()
    assert answer.to_pylist() == [{"max_by(t.country, t.n)": "b", "ranks": 2}]
