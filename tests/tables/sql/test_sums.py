"""A sum overflows only if its total does not fit, in whatever order its terms come."""

import random
from decimal import Context, Decimal

import pytest

from gapless.schema.types import DecimalType, Scalar
from gapless.tables.projections.sql.planner import make_plan
from tests.tables.operators.kit import Logs

EXACT = Context(prec=100, rounding="ROUND_HALF_UP")
SCALES = {"whole": 0, "money": 18, "fine": 25, "fraction": 38}
COLUMNS = {"g": Scalar.BIGINT, "n": Scalar.BIGINT}
COLUMNS |= {name: DecimalType(38, scale) for name, scale in SCALES.items()}
SUMS = f"SELECT g, sum(n), {', '.join(f'sum({name})' for name in SCALES)} FROM sales GROUP BY g"


def terms(rng, largest):
    """Their running sum overflows, and their total is near the limit, or near zero."""
    sign, some = rng.choice([1, -1]), rng.randint(1, largest)
    rest = rng.choice([[5, -10, 0], [some, -some, 0], [some, -largest, 1 - some], [1, -2, 1]])
    return [sign * term for term in (largest, *rest)]


def groups(count):
    rng = random.Random(count)
    for g in range(count):
        columns = {"g": [g] * 4, "n": terms(rng, 2**63 - 1)}
        for name, scale in SCALES.items():
            columns[name] = [EXACT.scaleb(term, -scale) for term in terms(rng, 10**38 - 1)]
        yield [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def total(values):
    result = Decimal(0)
    for value in values:
        result = EXACT.add(result, value)
    return result


def answer(spark, query, rows, **options):
    plan = make_plan(query, lambda _: COLUMNS, **options)
    return sorted(
        map(
            tuple,
            plan.answer(
                {"sales": Logs(spark, {"sales": COLUMNS}).frame("sales", rows).coalesce(1)}
            ).collect(),
        )
    )


def kept(spark, keep, query, *batches):
    table = keep(Logs(spark, {"sales": COLUMNS}), query)
    for batch in batches:
        table.apply(sales=batch)
    return sorted(map(tuple, table.rows()))


def test_batch_and_incremental_sums_are_exact_where_a_running_sum_overflows(spark, keep):
    made = list(groups(40))
    rows = [row for group in made for row in group]
    expected = [
        (g, *(total(row[name] for row in group) for name in ("n", *SCALES)))
        for g, group in enumerate(made)
    ]
    assert answer(spark, SUMS, rows) == expected
    with pytest.raises(Exception, match="OVERFLOW"):
        spark.sql(SUMS).collect()

    # The later batch's own sum does not fit, and the saved one brings it back.
    later = [row for group in made for row in (*group[:2], group[3])]
    assert kept(spark, keep, SUMS, [group[2] for group in made], later) == expected


def test_a_recomputed_query_may_nest_filter_and_window_such_sums(spark):
    big, wide = 2**63 - 1, Decimal(10**38 - 1)
    rows = [{"g": g, "n": n, "whole": w} for g, n, w in [(0, big, wide), (1, 5, 7), (2, -10, -9)]]
    query = """
        WITH t AS (SELECT sum(sum(n)) OVER w AS a, sum(max(whole)) OVER w AS b FROM sales GROUP BY g
            WINDOW w AS (ORDER BY g ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING))
        SELECT (SELECT max(a) FROM t) AS a, (SELECT max(b) FROM t) AS b, try_sum(n) AS c,
            sum(DISTINCT whole) FILTER (WHERE g >= 0) AS d,
            try_sum(whole) FILTER (WHERE g < 2) AS e,
            sum(whole) FILTER (WHERE g > 9) AS f
        FROM sales HAVING sum(n) > 0
    """
    found = answer(spark, query, rows, recomputed=True)
    assert found == [(big - 5, 10**38 - 3, big - 5, 10**38 - 3, None, None)]


def test_an_average_of_wide_decimals_does_not_overflow_on_the_way(spark, keep):
    large = EXACT.scaleb(10**38 - 1, -18)
    rows = [{"money": each} for each in (large, large, EXACT.minus(large), EXACT.minus(large), 1)]
    query = "SELECT avg(money) AS mean FROM sales"
    assert answer(spark, query, rows) == kept(spark, keep, query, rows) == [(Decimal("0.2"),)]


@pytest.mark.parametrize(("name", "largest"), [("n", 2**63 - 1), ("whole", 10**38 - 1)])
def test_a_total_that_does_not_fit_is_an_error(spark, keep, name, largest):
    rows, query = [{name: largest}, {name: 1}], f"SELECT sum({name}) AS total FROM sales"
    with pytest.raises(Exception, match="A sum does not fit"):
        answer(spark, query, rows)
    with pytest.raises(Exception, match="A sum does not fit"):
        kept(spark, keep, query, rows)
