"""What becomes of a query once Spark has planned it: its key, its operators, or a refusal."""

import pytest

from gapless.errors import InvalidInput
from gapless.tables.changes import Relation
from gapless.tables.operators.drawing import draw
from gapless.tables.projections.sql.planner import make_plan
from gapless.tables.spark import session
from tests.tables.operators.kit import Logs
from tests.tables.sql.test_planning import SALES


def graph(spark, query):
    schema = Logs(spark, {"sales": SALES}).schemas["sales"]
    with session.translating():
        plan = make_plan(query, lambda _: SALES)
        return plan.graph(spark, dict.fromkeys(plan.logs, Relation(schema)))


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
        ("SELECT n, _stream AS id FROM latest.sales", ("id",)),
        ("SELECT n FROM latest.sales", None),
        (
            "SELECT s._stream FROM latest.sales s JOIN latest.b ON b._stream = s.Country",
            ("_stream",),
        ),
        ("SELECT s._stream FROM latest.sales s JOIN latest.b USING (n)", None),
        ("SELECT count(*) FROM sales GROUP BY Country", None),
        ("SELECT tags, count(*) FROM sales GROUP BY tags", None),
    ],
)
def test_the_key_is_what_no_two_rows_share(spark, query, key):
    found = graph(spark, query).relation.key
    assert (found and sorted(found)) == (key and sorted(key))


@pytest.mark.parametrize(
    ("query", "said"),
    [
        ("SELECT Country, n FROM sales GROUP BY 1", '`n`|"n"'),
        ("SELECT n FROM sales GROUP BY 2", "position 2"),
        ("SELECT sum(max(n)) FROM sales", "another aggregate"),
        ("SELECT 1 FROM sales WHERE sum(n) > 0", "WHERE"),
        ("SELECT approx_percentile(n, 0.5) FROM sales", "not deterministic"),
        ("SELECT mode(n) FROM sales", "not deterministic"),
        ("SELECT string(sum(make_ym_interval(int(n)))) FROM sales", "cannot hold"),
        ("SELECT string(lag(_time::variant) OVER (ORDER BY n)) FROM sales", "cannot hold"),
        ("SELECT n FROM sales OFFSET 2", "without ORDER BY"),
        ("SELECT count(*) FROM sales GROUP BY Country COLLATE UTF8_LCASE", "lower"),
    ],
)
def test_what_cannot_be_kept_is_refused_with_its_cause(spark, query, said):
    with pytest.raises(InvalidInput, match=said):
        graph(spark, query)


def test_explain_draws_each_operator_with_its_state_and_cost(spark):
    query = """SELECT b.Country, sum(s.n) AS n FROM sales s JOIN latest.b ON b._stream = s.Country
        WHERE s.n > 0 GROUP BY 1 ORDER BY 2 DESC LIMIT 3"""
    lines = draw("best", graph(spark, query)).splitlines()
    assert lines[0] == "best: one row per Country"
    drawn = [line.lstrip("└├─│ ") for line in lines[1:]]
    titles = ["top 3 by", "aggregate sum(", "inner join on", "latest event"]
    places = [next(n for n, line in enumerate(drawn) if line.startswith(t)) for t in titles]
    assert places == sorted(places)
    assert all(drawn[n + 1].startswith("State: ") and "costs" in drawn[n + 1] for n in places)
