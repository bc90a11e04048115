"""Random queries over random changes: the quick rules, the general rule and Spark must agree."""

import random

import pytest

from tests.tables.operators.changes import COLUMNS, random_changes, verbatim
from tests.tables.operators.kit import Logs, assert_same_rows

JOINS = ("", "LEFT", "RIGHT", "FULL")
MATCHES = ("x.k = y.k", "x.k <=> y.n", "x.k = y.k AND x.n <= y.n", "x.s = y.s", "x.n < y.k", "true")
TESTS = ("n > 0", "k IS NULL OR s = 'x'", "k <> n", "s IS NOT NULL", "k < 2")
NUMBERS = (
    *("count(*)", "count(n)", "sum(n)", "min(n)", "max(n)", "count(DISTINCT s)", "sum(DISTINCT n)"),
    *("floor(avg(n) * 4)", "floor(median(n) * 2)", "bit_or(n)", "sum(n) FILTER (WHERE s = 'x')"),
)
TEXTS = ("min(s)", "max(s)", "array_join(sort_array(collect_list(s)), '')")
WINDOWS = (
    "rank() OVER (PARTITION BY k ORDER BY s DESC)",
    "sum(n) OVER (PARTITION BY s)",
    "max(n) OVER (ORDER BY k)",
    "row_number() OVER (PARTITION BY s ORDER BY n, k)",
    "lag(n) OVER (PARTITION BY k ORDER BY n NULLS LAST, s)",
)


def random_query(rng, depth):
    """It has the columns k, n and s. Every order is total, so that Spark has one answer."""
    pick = rng.choice
    if not depth:
        return f"SELECT k, n, s FROM {pick(['latest.a', 'latest.a', 'latest.b', 'latest.b', 'b'])}"
    x, y = f"({random_query(rng, depth - 1)})", f"({random_query(rng, rng.randrange(depth))})"
    totals = f"bigint({pick(NUMBERS)}) AS n, {pick(TEXTS)} AS s"
    order = f"n {pick(['', 'DESC', 'NULLS LAST'])}, s {pick(['', 'DESC'])}, k"
    exists = f"{pick(['', 'NOT'])} EXISTS (SELECT 1 FROM {y} y WHERE {pick(MATCHES)})"
    return pick(
        [
            f"SELECT k, n % 2 AS n, upper(s) AS s FROM {x} WHERE {pick(TESTS)}",
            f"SELECT k, e AS n, s FROM {x} LATERAL VIEW explode(array(n, k)) AS e",
            f"SELECT x.k, y.n, x.s FROM {x} x {pick(JOINS)} JOIN {y} y ON {pick(MATCHES)}",
            f"SELECT y.k, x.n, y.s FROM {x} x {pick(JOINS)} JOIN {y} y ON {pick(MATCHES)}",
            f"SELECT * FROM {x} x {pick(['SEMI', 'ANTI'])} JOIN {y} y ON {pick(MATCHES)}",
            f"SELECT * FROM {x} x WHERE {exists} {pick(['', 'OR n = 1'])}",
            f"SELECT * FROM {x} WHERE n {pick(['', 'NOT'])} IN (SELECT k FROM {y})",
            f"SELECT k, (SELECT bigint({pick(NUMBERS[:6])}) FROM {y} y "
            f"{pick(['', 'WHERE y.k = x.k'])}) AS n, s FROM {x} x",
            f"{x} {pick(['UNION', 'INTERSECT', 'EXCEPT'])} {pick(['', 'ALL'])} {y}",
            f"SELECT DISTINCT * FROM {x}",
            f"SELECT k, {totals} FROM {x} GROUP BY {pick(['k', 'k', 'ROLLUP (k)', 'CUBE (k)'])}",
            f"SELECT bigint({pick(NUMBERS)}) AS k, {totals} FROM {x}",
            f"SELECT k, bigint({pick(WINDOWS)}) AS n, s FROM {x}",
            f"SELECT * FROM {x} QUALIFY {pick(['row_number', 'rank'])}() "
            f"OVER (PARTITION BY k ORDER BY {order}) <= {pick([1, 2])}",
            f"SELECT * FROM {x} ORDER BY {order} LIMIT {pick([1, 3])} OFFSET {pick([0, 0, 2])}",
        ]
    )


def spark_can_plan(logs, query):
    """Spark 4.3's optimizer fails on some unions of correlated subqueries, in a batch job too."""
    try:
        verbatim(logs, query)
    except Exception as error:
        assert "key not found" in str(error), query
        return False
    return True


@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(n, marks=pytest.mark.extended) for n in range(3, 60))]
)
def test_both_rules_give_sparks_answer_at_every_commit(spark, keep, seed):
    rng, logs = random.Random(seed), Logs(spark, {"a": COLUMNS, "b": COLUMNS})
    queries = (random_query(rng, rng.choice([2, 2, 3])) for _ in range(3))
    query = next(each for each in queries if spark_can_plan(logs, each))
    tables = [keep(logs, query, is_quick=is_quick) for is_quick in (True, False)]
    for number in range(6):
        changes = random_changes(rng, logs) if number else {}
        expected = verbatim(logs, query)
        for table in tables:
            table.apply(**changes)
            assert_same_rows(table.rows(), expected, (query, number))

    # When all rows have left, so has their state.
    gone = {log: [logs.add(log, row["_stream"], None) for row in logs.latest(log)] for log in "ab"}
    fresh = keep(logs, query)
    fresh.apply(**logs.events)
    tables[0].apply(**gone)
    assert tables[0].entries() == fresh.entries(), query
