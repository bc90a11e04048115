"""Each kind of query over changing rows, against Spark's answer to the same text."""

import random

import pytest

from gapless.projector.answers import as_input
from gapless.tables.changes import storable
from tests.tables.operators.changes import COLUMNS, random_changes, verbatim
from tests.tables.operators.kit import Logs, assert_same_rows

QUERIES = {
    "latest by key": "SELECT _stream, n FROM latest.a WHERE n > 0",
    "latest with no key": "SELECT k, s, tags, f FROM latest.a",
    "inner join": "SELECT a.n, b.s FROM latest.a JOIN latest.b ON a.k = b.k AND a.n <= b.n",
    "keyed join": "SELECT a._stream, b.n FROM latest.a JOIN latest.b ON b._stream = string(a.k)",
    "join of events": "SELECT a.n, b.s FROM a JOIN b USING (k)",
    "left join": "SELECT a.k, b.n FROM latest.a LEFT JOIN latest.b ON a.k = b.k AND a.n < b.n",
    "right join": "SELECT a.s, b.tags FROM latest.a RIGHT JOIN b ON a.s <=> b.s",
    "full join": "SELECT a.k, b.k AS j FROM latest.a FULL JOIN latest.b ON a.f = b.f",
    "cross join": "SELECT a.n, b.s FROM latest.a CROSS JOIN latest.b",
    "semi join": "SELECT k FROM latest.a WHERE EXISTS (SELECT 1 FROM latest.b WHERE b.k = a.k)",
    "NOT IN": "SELECT k FROM latest.a WHERE k NOT IN (SELECT n FROM latest.b WHERE s = 'x')",
    "IN under OR": "SELECT k, n FROM latest.a WHERE n = 1 OR k IN (SELECT k FROM latest.b)",
    "bare EXISTS": "SELECT k FROM latest.a WHERE EXISTS (SELECT * FROM latest.b WHERE n = 2)",
    "scalar subqueries": """
        SELECT n, (SELECT count(*) FROM latest.b WHERE b.k = a.k) AS c FROM latest.a
        WHERE n >= (SELECT avg(n) FROM latest.b)""",
    "subqueries around an aggregate": """
        SELECT k, sum(n + (SELECT max(n) FROM b)) - (SELECT min(k) FROM latest.b) AS t
        FROM latest.a GROUP BY k""",
    "correlated LIMIT": """
        SELECT k, (SELECT n FROM latest.b WHERE b.k = a.k ORDER BY n DESC LIMIT 1) AS top
        FROM latest.a""",
    "sums and extremes": """
        SELECT k, count(*), count(n), sum(n), avg(n), sum(p), avg(p), sum(CAST(p AS decimal(38,9))),
               min(s), max(f), min(p) FILTER (WHERE n > 0), max_by(tags, _position),
               count(DISTINCT n), sum(DISTINCT p), bool_or(n > 1)
        FROM latest.a GROUP BY k""",
    "one row": "SELECT count(*), sum(n), max(_time), count(DISTINCT s) FROM latest.a",
    "other aggregates": """
        SELECT s, sum(f), median(n), percentile(p, 0.9), stddev(n), mode(n, true),
               sort_array(collect_list(k))
        FROM latest.a GROUP BY s""",
    "one row of others": "SELECT sum(f), median(n), count(*) FROM latest.a",
    "nested group": "SELECT tags, count(*) FROM latest.a GROUP BY tags",
    "CUBE": "SELECT k, s, grouping(k), sum(n) FROM latest.a GROUP BY CUBE (k, s)",
    "set operations": """
        (SELECT k FROM latest.a UNION SELECT n FROM b) UNION ALL
        (SELECT k FROM latest.a INTERSECT ALL SELECT k FROM latest.b) UNION ALL
        (SELECT n FROM latest.a EXCEPT SELECT k FROM latest.b) UNION ALL
        (SELECT n FROM latest.b EXCEPT ALL SELECT k FROM latest.a) UNION ALL SELECT 7""",
    "windows": """
        SELECT k, n, rank() OVER (PARTITION BY k ORDER BY n) AS r, sum(p) OVER (ORDER BY n) AS t,
               lag(s) OVER (PARTITION BY k ORDER BY _position) AS before
        FROM latest.a""",
    "QUALIFY": """
        SELECT s, n FROM latest.a
        QUALIFY row_number() OVER (PARTITION BY s ORDER BY n DESC) <= 2""",
    "top-N": "SELECT f, p FROM latest.a ORDER BY f DESC NULLS FIRST, p LIMIT 3 OFFSET 1",
    "top-N of events": "SELECT s, n FROM a ORDER BY s DESC, n LIMIT 4",
    "explode": "SELECT t, count(*) FROM latest.a LATERAL VIEW OUTER explode(tags) AS t GROUP BY t",
    "sliding windows": """
        SELECT window.start, sum(n) FROM latest.a GROUP BY window(_time, '1 hour', '20 minutes')""",
    "session windows": """
        SELECT k, session_window.start, session_window.end, count(*)
        FROM latest.a GROUP BY k, session_window(_time, '25 minutes')""",
    "windows of two lengths": """
        SELECT w.start, count(*) FROM (SELECT window(_time, '1 hour') AS w FROM a
        UNION ALL SELECT window(_time, '2 hours') FROM a) GROUP BY w""",
    "fields of one name": """
        SELECT size(sort_array(collect_list(struct(a.n, b.n)))) FROM latest.a JOIN b USING (k)""",
    "a map as the group": "SELECT median(n) FROM latest.a GROUP BY map('k', k)",
    "a limit on one row": "SELECT * FROM (SELECT max(n) FROM a) ORDER BY 1 LIMIT 1 OFFSET 0",
    "WITH, VALUES and a final ORDER BY": """
        WITH t AS (SELECT k, sum(n) AS n FROM latest.a GROUP BY k)
        SELECT x.k, y.k AS j, v.name FROM t x JOIN t y ON x.n = y.n
        LEFT JOIN VALUES (1, 'one') v (k, name) ON v.k = x.k ORDER BY 1""",
}


IN_CI = ("full join", "NOT IN", "scalar subqueries", "sums and extremes", "windows", "top-N")


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.extended] * (n not in IN_CI)) for n in QUERIES]
)
def test_the_table_equals_sparks_answer_through_inserts_updates_and_deletes(spark, keep, name):
    rng, logs = random.Random(name), Logs(spark, {"a": COLUMNS, "b": COLUMNS})
    kept, seen = keep(logs, QUERIES[name]), 0
    for number in range(40):
        if seen and number >= 8:
            break
        kept.apply(**random_changes(rng, logs))
        seen += len(kept.rows())
        if number == 3:
            assert_same_rows(kept.rows(), kept.answer())
    assert_same_rows(kept.rows(), verbatim(logs, QUERIES[name]))
    assert seen


def test_listagg_breaks_ties_by_the_value_in_the_table_and_in_the_audit(spark, keep):
    logs = Logs(spark, {"a": COLUMNS})
    kept = keep(logs, "SELECT listagg(s) WITHIN GROUP (ORDER BY n) FROM latest.a")
    kept.apply(a=[logs.add("a", s, {"s": s, "n": int(s in "ab")}) for s in "ebdac"])
    assert kept.rows() == kept.answer() == [["cdeab"]]


def test_a_table_above_reads_nested_values_as_they_were_computed(spark):
    rows = spark.sql("""SELECT map(date'2024-03-30', 1) AS days,
        named_struct('a b', map(timestamp'2024-03-30 01:02:03.000004', 2)) AS times,
        array(timestamp_ntz'2024-03-30 01:00:00.123456') AS local""")
    assert storable(rows).first().days == '{"2024-03-30":1}'
    assert as_input(storable(rows), rows.schema).collect() == rows.collect()
