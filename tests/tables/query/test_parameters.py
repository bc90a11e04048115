"""A query's parameters stay values, and mean the same on SQLite as on PostgreSQL."""

from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from enum import Enum, IntEnum
from uuid import UUID

import pytest

from gapless.errors import InvalidInput
from gapless.tables.query import read
from tests.tables.query.test_query import BIG, filled

BERLIN = timezone(timedelta(hours=2))


def answer(url, sql, parameters):
    with read(url, sql, parameters) as result:
        return [value for (value,) in result.rows]


def test_parameters_are_compared_as_values_of_their_types(new_database):
    url = filled(new_database())
    for test, parameters, expected in [
        ("country = $1", ["FR"], [3, 4]),
        ("country = $1", ["x' OR '1'='1"], []),
        ("country = $1 OR `country` = '$2'", ["\\' OR true --"], []),
        ("n > $2 AND country = $1 AND country >= $1", ["FR", 3], [4]),
        ("amount = $1", [Decimal(BIG)], [2**53 + 1]),
        ("amount * $1 = $2", [3, Decimal("30.3")], [4]),
        ("n > 3 AND n < $1", [2**70], [4, 2**53 + 1]),
        ("at = $1", [datetime(2024, 5, 1, 14, tzinfo=BERLIN)], [3]),
        ("day = $1 AND paid = $2 AND raw = $3", [date(2024, 5, 1), True, b""], [3]),
        ('"Unit Rate" < $1', [0.3], [2]),
        ("country = $1", [None], []),
        ("country = $1 AND n = $2", [Enum("Country", {"F": "FR"}).F, IntEnum("N", "a b c").c], [3]),
        ("n > 2 AND $1 = '00000000-0000-0000-0000-000000000001'", [UUID(int=1)], [3, 4, 2**53 + 1]),
        ("country IN ($1) AND n > $2", [["x') OR ('1'='1", "FR"], 3], [4]),
        ("n = ANY($2) AND n <> ALL($1)", [{2}, (2, 3, 4)], [3, 4]),
        ("n IN ($1) AND n NOT IN ($2)", [[2, 3], [3]], [2]),
        ("amount IN ($1)", [[Decimal(BIG), Decimal("10.1")]], [4, 2**53 + 1]),
        ("n + $2 IN ($1)", [[], 1], []),
        ("country NOT IN ($1) AND n = $2", [[], 3], [3]),
    ]:
        assert answer(url, f"SELECT n FROM sales WHERE {test} ORDER BY n", parameters) == expected
    assert answer(url, "SELECT n FROM sales WHERE n > 0 ORDER BY n LIMIT $1", [1]) == [2]
    assert answer(url, "SELECT $1", ["o'hara"]) == ["o'hara"]


@pytest.mark.parametrize(
    ("sql", "parameters", "words"),
    [
        ("SELECT $1", [], "do not match its 0 values"),
        ("SELECT $2", [1], "do not match"),
        ("SELECT ?", [1], r"Write \$1"),
        ("SELECT $1", "a", "are a list"),
        ("SELECT $1", [{}], "is a dict"),
        ("SELECT $1", [[1]], r"only in `x IN \(\$1\)`"),
        ("SELECT 1 < ANY($1)", [[1]], "only in"),
        ("SELECT 1 IN ($1)", [[[1]]], "is a list"),
        ("SELECT $1", ["a\0"], "not text"),
        ("SELECT $1", ["\ud800"], "not text"),
        ("SELECT $1", [datetime.fromisoformat("2024-01-01")], "no zone"),
    ],
)
def test_parameters_that_do_not_fit_are_refused(sql, parameters, words, tmp_path):
    with pytest.raises(InvalidInput, match=words):
        answer(f"sqlite:///{tmp_path}/none.db", sql, parameters)
