"""`gapless query` prints the same on SQLite as on PostgreSQL, whose arithmetic is the reference."""

import json
import random
import subprocess
import sys
from contextlib import closing
from decimal import Decimal

import pytest

from gapless.cli import printing, results
from gapless.core.database import connect
from gapless.errors import InvalidInput
from gapless.tables.query import read

TYPES = {
    "sqlite": [
        "DECIMAL_TEXT(38,2) COLLATE decimal",
        "TIMESTAMP_TEXT",
        "DATE_TEXT",
        "JSON_TEXT",
        "BLOB",
    ],
    "postgres": ["numeric(38,2)", "timestamptz", "date", "json", "bytea"],
}
COLUMNS = ["Country", "amount", "n", "Unit Rate", "paid", "at", "day", "extra", "raw"]
BIG = "12345678901234567.89"
ROWS = [
    (
        "DE",
        BIG,
        2**53 + 1,
        0.5,
        True,
        "2024-03-31 01:30:00.000001",
        "2024-03-31",
        '{"a":1.10}',
        b"1",
    ),
    ("DE", "12345678901234567.88", 2, 0.25, False, "2024-03-31 00:00:00.000000", *[None] * 3),
    ("FR", "9.00", 3, 2.0, True, "2024-05-01 12:00:00.000000", "2024-05-01", "[]", b""),
    ("FR", "10.10", 4, None, None, None, None, None, None),
    ("", "-0.10", -5, None, None, None, None, None, None),
    (None, None, None, None, None, None, None, None, None),
]


def filled(url, rows=ROWS):
    with closing(connect(url)) as database:
        decimal, timestamp, date, nested, binary = TYPES[database.dialect]
        database.execute(
            f'CREATE TABLE "Sales" ("Country" TEXT, amount {decimal}, n BIGINT, '
            f'"Unit Rate" DOUBLE PRECISION, paid BOOLEAN, at {timestamp}, day {date}, '
            f"extra {nested}, raw {binary})"
        )
        database.execute("CREATE TABLE _gapless_cursors (position BIGINT)")
        with database.transaction():
            database.insert("Sales", COLUMNS, rows)
    return url


@pytest.fixture(scope="module")
def both(postgres, tmp_path_factory):
    sqlite = f"sqlite:///{tmp_path_factory.mktemp('query')}/models.db"
    return filled(sqlite), filled(postgres.new_database())


def printed(url, sql, render=results.as_csv):
    with read(url, sql) as result:
        return list(render(result))


def gapless(folder, *arguments, python=()):
    command = [sys.executable, *python, "-m", "gapless", "query", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("sql", "lines"),
    [
        ("SELECT sum(amount) FROM sales", ["sum(amount)", "24691357802469154.77"]),
        ("SELECT amount FROM sales WHERE amount > 12345678901234567.88", ["amount", BIG]),
        ("SELECT max(amount) + 0.01 AS Next FROM sales", ["Next", "12345678901234567.90"]),
        ("SELECT country FROM SALES GROUP BY 1 HAVING sum(amount) < 5", ["Country", '""']),
        (
            "SELECT Country FROM sales GROUP BY Country ORDER BY sum(amount)",
            ["Country", '""', "FR", "DE", ""],
        ),
        ("SELECT `unit rate` FROM sales WHERE n = 3", ["Unit Rate", "2.0"]),
    ],
)
def test_money_is_exact_and_names_match_in_any_case(both, sql, lines):
    assert [printed(url, sql) for url in both] == [lines, lines]


SAME = """
    SELECT * FROM sales ORDER BY amount DESC
    SELECT avg(amount), avg(n), sum(n), sum(n) / count(*), min(amount), max(at), min(day) FROM sales
    SELECT sum(DISTINCT amount), count(DISTINCT amount * 0), sum(amount) FILTER (WHERE paid) FROM sales
    SELECT sum(amount), avg(amount) FROM sales WHERE n = 0
    SELECT amount * n, amount / 3, amount % 7, -amount, 1 - (amount - 2), n / 2 FROM sales ORDER BY n
    SELECT round(amount, 1), round(amount), abs(amount), floor(amount), ceil(amount) FROM sales ORDER BY 1, 3
    SELECT round(amount, -1), trunc(amount, 1), sign(amount), round(n, 1) FROM sales ORDER BY n
    SELECT amount::numeric(30,1), amount::bigint, amount::text, n::numeric / 7 FROM sales ORDER BY 3
    SELECT amount * "Unit Rate", "Unit Rate" + 0.5, "Unit Rate" > 0.3 FROM sales ORDER BY n
    SELECT n FROM sales WHERE amount IN (9, 10.1) OR amount BETWEEN -1 AND 0 ORDER BY n
    SELECT n FROM sales WHERE 9.5 < amount AND amount <> '10.1' AND n > 1.5 ORDER BY n
    SELECT n FROM sales WHERE amount = (SELECT max(amount) FROM sales)
    SELECT n FROM sales WHERE (SELECT min(amount) + 10 FROM sales) < (SELECT sum(amount) FROM sales) ORDER BY n
    SELECT n FROM sales WHERE n * 3 IN (SELECT amount FROM sales) OR amount IN (SELECT n * 3 FROM sales)
    SELECT n FROM sales s WHERE EXISTS (SELECT 1 FROM sales o WHERE o.amount = s.amount + 0.01)
    SELECT coalesce(amount, 0) AS a, nullif(amount, 9), greatest(amount, 9.5), least(amount, 10) FROM sales ORDER BY a
    SELECT CASE WHEN amount > 9 THEN amount ELSE 100 END AS a FROM sales ORDER BY a
    SELECT CASE WHEN amount > 9 THEN '10' ELSE '9' END AS a, CASE amount WHEN 9 THEN 1 END AS b FROM sales ORDER BY a, b
    SELECT sum(CASE WHEN paid THEN 1 ELSE 0 END) / count(*), 100.0 * count(paid) / count(*) FROM sales
    WITH t AS (SELECT Country, sum(amount) AS Total FROM sales GROUP BY 1) SELECT *, total * 2 FROM t WHERE total > 5 ORDER BY total
    WITH t(a) AS (SELECT amount FROM sales) SELECT sum(a) FROM t
    WITH RECURSIVE t(a) AS (SELECT 0.1 UNION ALL SELECT a + 0.1 FROM t WHERE a < 0.3) SELECT a FROM t
    SELECT max(x) FROM (SELECT amount - 1 AS x FROM sales WHERE n IN (3, 4)) t
    SELECT n AS x FROM sales UNION SELECT amount FROM sales ORDER BY x
    SELECT a.amount, b.amount AS b FROM sales a JOIN sales b USING (country) ORDER BY 2, 1
    SELECT country, sum(amount) AS amount FROM sales GROUP BY country HAVING sum(amount) > 5 ORDER BY amount DESC
    SELECT country, sum(amount) AS total FROM sales GROUP BY country HAVING total > 5 ORDER BY total
    SELECT sum(amount) OVER (ORDER BY amount), lag(amount, 1, 0) OVER (ORDER BY n), rank() OVER (ORDER BY -amount) FROM sales ORDER BY n
    SELECT sum(amount) OVER (ORDER BY n ROWS BETWEEN 2 PRECEDING AND 1 PRECEDING), avg(amount) FILTER (WHERE paid) OVER (ORDER BY n) FROM sales ORDER BY n
    SELECT avg(amount) OVER (ORDER BY n ROWS BETWEEN 1 PRECEDING AND CURRENT ROW) FROM sales ORDER BY n
    SELECT country, round(100 * sum(amount) / sum(sum(amount)) OVER (), 2) FROM sales GROUP BY 1 ORDER BY 1
    SELECT n FROM sales WHERE at = '2024-03-31' OR at >= TIMESTAMP '2024-05-01 12:00:00' ORDER BY n
    SELECT date_trunc('month', at), extract(year FROM at), at::date, day = DATE '2024-05-01' FROM sales ORDER BY n
    SELECT country LIKE 'd%', country ILIKE 'd%', NOT paid, amount IS NULL FROM sales ORDER BY n LIMIT 3 OFFSET 1
    SELECT DISTINCT ON (country) country, n FROM sales ORDER BY country DESC, n DESC LIMIT 3
    SELECT DISTINCT ON (country) n FROM sales ORDER BY country, n LIMIT 2 OFFSET 1
    SELECT DISTINCT ON (1) country, amount AS a FROM sales ORDER BY 1, 2 DESC
    SELECT DISTINCT ON (paid) paid, sum(amount) AS total FROM sales GROUP BY paid, country ORDER BY paid, total
    SELECT max(amount) FROM (SELECT DISTINCT ON (country) * FROM sales WHERE n < 5 AND n > 2 ORDER BY country, amount DESC) x
    WITH t AS (SELECT * FROM sales) SELECT DISTINCT ON (country) amount FROM t ORDER BY country, amount
    SELECT country::varchar(1), lag(n) RESPECT NULLS OVER (ORDER BY n) FROM ONLY sales ORDER BY n
    SELECT n FROM sales QUALIFY row_number() OVER (PARTITION BY country ORDER BY n) = 1 ORDER BY n
    SELECT count(*) FROM (VALUES (1), (2)) v
    SELECT country COLLATE "C", country < 'de' COLLATE "POSIX", amount::text COLLATE c AS a FROM sales ORDER BY a, country COLLATE pg_catalog."C"
    SELECT min(country COLLATE "C"), count(*) FROM sales WHERE country COLLATE "C" > 'DE' GROUP BY country COLLATE "C"
    SELECT n FROM sales ORDER BY n OFFSET 1 FETCH FIRST 2 ROWS ONLY
    SELECT extra ->> 'b', 0.1 + 0.2, 1e3, 'a`b' FROM sales WHERE n = 3;
"""  # noqa: E501


@pytest.mark.parametrize("sql", [line.strip() for line in SAME.strip().splitlines()])
def test_both_databases_print_the_same(both, sql):
    sqlite, postgres = (printed(url, sql, results.as_json) for url in both)
    assert sqlite == postgres
    assert len(sqlite) > 2


def test_random_quotients_match_digit_for_digit_over_many_pages(postgres, tmp_path):
    rng = random.Random(1)

    def number():
        return rng.choice([-1, 1]) * rng.randint(1, 10 ** rng.randint(0, 18))

    rows = [(None, f"{Decimal(number()).scaleb(-2):f}", number(), *[None] * 6) for _ in range(4500)]
    urls = filled(f"sqlite:///{tmp_path}/m.db", rows), filled(postgres.new_database(), rows)
    sql = "SELECT amount / n, n / amount, amount * amount, n % amount FROM sales ORDER BY amount, n"
    sqlite, reference = (printed(url, sql) for url in urls)
    assert len(sqlite) == 4501
    assert sqlite == reference


@pytest.mark.parametrize(
    ("sql", "said"),
    [
        ("SELECT * FROM revenue", "There are: Sales. `gapless run --once`"),
        ("SELECT contry FROM sales", "Did you mean 'Country'?"),
        ('SELECT n FROM sales WHERE country = "DE"', "single quotes"),
        ("SELECT n FROM sales a, sales b", "ambiguous"),
        ("SELECT amount / 0 FROM sales", "division by zero"),
        ("SELECT n / 0 FROM sales", "division by zero"),
        ("SELECT n * n FROM sales", "bigint out of range"),
        ("SELECT missing(n) FROM sales", "function"),
        ('SELECT n FROM sales ORDER BY amount COLLATE "C"', "collation"),
        ('SELECT n FROM sales ORDER BY country COLLATE "Missing"', "Missing"),
        ("SELECT n FROM sales WHERE", "not valid SQL"),
        ("DELETE FROM sales", "only reads"),
        ("SELECT 1; DROP TABLE sales", "only reads"),
        ("SELECT * INTO copied FROM sales", "only reads"),
        ("WITH gone AS (DELETE FROM sales RETURNING n) SELECT * FROM gone", "only reads"),
    ],
)
def test_a_mistake_is_bad_input_and_says_why(both, sql, said):
    for url in both:
        with pytest.raises(InvalidInput) as raised:
            printed(url, sql)
        assert said in str(raised.value)


@pytest.mark.parametrize(
    ("sql", "said"),
    [
        ("SELECT n FROM sales FOR SYSTEM_TIME AS OF '2020-01-01'", "Time travel"),
        ("SELECT n FROM sales VERSION AS OF 1", "Time travel"),
        ("SELECT n FROM sales TIMESTAMP AS OF '2020-01-01'", "Time travel"),
        ("SELECT n FROM sales AT (OFFSET => 1)", "Time travel"),
        ("SELECT (SELECT max(n) FROM sales VERSION AS OF 1)", "Time travel"),
        ("SELECT n FROM sales CHANGES (INFORMATION => DEFAULT)", "CHANGES"),
        ("SELECT n FROM sales TABLESAMPLE BERNOULLI (0)", "TABLESAMPLE"),
        ("SELECT n FROM (SELECT n FROM sales) TABLESAMPLE (1 ROWS)", "TABLESAMPLE"),
        ("SELECT * FROM sales PIVOT (sum(n) FOR country IN ('DE'))", "PIVOT"),
        ("SELECT * FROM sales UNPIVOT (v FOR k IN (n))", "PIVOT"),
        ("SELECT n FROM sales WITH (NOLOCK)", "table hint"),
        ("SELECT n FROM sales WITH ORDINALITY", "ORDINALITY"),
        ("SELECT n FROM sales FOR UPDATE", "only reads"),
        ("SELECT n FROM sales SORT BY n", "SORT BY"),
        ("SELECT n FROM sales LIMIT 1 BY country", "LIMIT BY"),
        ("SELECT n FROM sales FETCH FIRST 10 PERCENT ROWS ONLY", "PERCENT"),
        ("SELECT n FROM sales UNION BY NAME SELECT n FROM sales", "BY NAME"),
        ("SELECT n FROM sales LIMIT 2 |> WHERE n > 3", "pipe operator"),
        ("SELECT n FROM sales QUALIFY rank() OVER (ORDER BY n) > 1 LIMIT 1", "QUALIFY beside"),
        ("SELECT lag(n) IGNORE NULLS OVER (ORDER BY n) FROM sales", "IGNORE NULLS"),
        ("SELECT try_cast(country AS int) FROM sales", "TRY_CAST"),
    ],
)
def test_a_clause_that_would_be_dropped_is_refused_by_name(both, sql, said):
    for url in both:
        with pytest.raises(InvalidInput, match=said):
            printed(url, sql)


@pytest.mark.parametrize(
    ("sql", "lines"),
    [
        ("SELECT country FROM sales WHERE n > 0 ORDER BY 1 FETCH FIRST ROW WITH TIES", ["DE"] * 2),
        ("SELECT string_agg(DISTINCT country, '-') FROM sales WHERE n > 0", ["DE-FR"]),
        ("SELECT date_trunc('day', at, 'Etc/GMT-13') < at FROM sales WHERE n = 3", ["true"]),
        ("SELECT at::timestamp(0) = at FROM sales WHERE n > 4", ["false"]),
        ("SELECT 'a%' ILIKE 'AX%' ESCAPE 'X'", ["true"]),
        ("SELECT a FROM (VALUES (1)) v(a)", ["1"]),
    ],
)
def test_what_only_postgresql_can_do_is_refused_on_sqlite(both, sql, lines):
    sqlite, postgres = both
    assert printed(postgres, sql)[1:] == lines
    with pytest.raises(InvalidInput, match="not supported"):
        printed(sqlite, sql)


def test_odd_names_and_the_order_of_text_are_the_same_everywhere(new_database):
    url = new_database()
    with closing(connect(url)) as database:
        database.execute('CREATE TABLE "a.b" ("order" TEXT, "É.x ""%s"" $1" BIGINT)')
        database.execute("""INSERT INTO "a.b" VALUES ('United Kingdom', 1), ('USA', 2)""")
    lines = ['order,"É.x ""%s"" $1"', "USA,2", "United Kingdom,1"]
    assert printed(url, 'SELECT * FROM "a.b" ORDER BY "Order"') == lines
    assert printed(url, 'SELECT `order`, `é.x "%s" $1` FROM `A.b` ORDER BY 1') == lines


def test_json_keeps_every_digit_and_nests_nested_values(both):
    lines = printed(both[0], "SELECT * FROM sales ORDER BY n DESC NULLS LAST", results.as_json)
    assert json.loads("".join(lines), parse_float=Decimal)[0] == {
        "Country": "DE",
        "amount": Decimal(BIG),
        "n": 9007199254740993,
        "Unit Rate": Decimal("0.5"),
        "paid": True,
        "at": "2024-03-31T01:30:00.000001Z",
        "day": "2024-03-31",
        "extra": {"a": Decimal("1.10")},
        "raw": "MQ==",
    }


def test_a_table_shows_data_as_text(both):
    sql = "SELECT '[red]\x1b[2J\n' AS text, amount FROM sales WHERE n = 3 UNION ALL SELECT NULL, 10"
    assert printed(both[0], sql, results.as_table) == [
        "text            amount",
        "--------------  ------",
        r"[red]\x1b[2J\n    9.00",
        "NULL                10",
    ]


def test_the_tables_of_other_commands_align_wide_characters_too(capsys):
    printing.print_table(("stream", "events"), [("注文注文", 1), ("order", 1000)])
    assert capsys.readouterr().out.splitlines() == [
        "stream    events",
        "--------  ------",
        "注文注文       1",
        "order      1,000",
    ]


def test_the_command_reads_the_project_and_imports_no_spark(new_database, tmp_path):
    (tmp_path / "gapless.toml").write_text(f'[models]\nurl = "{filled(new_database())}"\n')
    sql = "SELECT max(amount) AS top FROM sales"
    done = gapless(tmp_path, sql, "--format", "csv", python=["-X", "importtime"])
    assert (done.returncode, done.stdout) == (0, f"top\n{BIG}\n")
    assert "pyspark" not in done.stderr


def test_before_the_first_run_the_command_says_what_to_run_and_creates_nothing(tmp_path):
    (tmp_path / "gapless.toml").touch()
    done = gapless(tmp_path, "SELECT * FROM revenue")
    assert (done.returncode, done.stdout) == (2, "")
    assert "gapless run --once" in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["gapless.toml"]
