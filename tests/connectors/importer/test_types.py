from decimal import Decimal

import pytest

from gapless.core.events import from_micros
from gapless.schema.from_json import JsonColumns
from gapless.schema.types import DecimalType, Scalar
from gapless.tables.spark import frames


def table(*values: str) -> str:
    return "key\tv\n" + "".join(f"k{number}\t{value}\n" for number, value in enumerate(values))


@pytest.mark.parametrize(
    ("texts", "of", "values"),
    [
        (["9007199254740993", "-5"], "bigint", [9007199254740993, -5]),
        (["9223372036854775807"], "bigint", [2**63 - 1]),
        (["9223372036854775808"], "decimal(22,0)", [2**63]),
        (["2", "0.001", ""], "decimal(18,3)", [2, Decimal("0.001"), None]),
        (["12345678901234567.89"], "decimal(22,2)", [Decimal("12345678901234567.89")]),
        (["1e-300"], "double", [Decimal("1e-300")]),
        (["10", "20", "007"], "string", ["10", "20", "007"]),
        (["10", "20", "C30"], "string", ["10", "20", "C30"]),
        (["+4915112345678"], "string", ["+4915112345678"]),
        (["192.168.100.200"], "string", ["192.168.100.200"]),
        (["TRUE", "false"], "boolean", [True, False]),
        ([" as is ", "NA"], "string", [" as is ", "NA"]),
        (
            ["1 Mar 2024", "2024-03-01T02:00+01:00"],
            "timestamp",
            ["2024-03-01T00:00:00Z", "2024-03-01T01:00:00Z"],
        ),
    ],
)
def test_a_column_gets_the_type_that_keeps_all_its_values(shop, texts, of, values):
    shop.load(table(*texts))
    assert shop.types()["v"] == of
    assert [row.get("v") for row in shop.rows()] == values


def test_json_keeps_null_apart_from_empty_and_says_why_quoted_numbers_are_text(shop):
    report = shop.load('{"key":"a","s":"","n":"12"}\n{"key":"b","s":null}')
    assert shop.rows() == [{"key": "a", "s": "", "n": "12"}, {"key": "b"}]
    assert "Column 'n' is text" in report.notes[-1]


def test_one_column_settles_the_date_order_of_another(shop):
    shop.load("key,opened,closed\na,29/2/2016,5/3/2016")
    assert shop.rows()[0]["closed"] == "2016-03-05"


def test_a_time_that_a_zone_repeats_or_skips_is_never_guessed(shop):
    london = {"time": "v", "timezone": "Europe/London"}
    assert "never happened" in shop.refusal(table("2024-03-31 01:30"), **london)
    assert "--repeated-hour" in shop.refusal(table("2024-10-27 01:30"), **london)
    shop.load(table("2024-10-27 01:30", "2024-10-27 01:30+01"), repeated_hour="second", **london)
    assert [from_micros(event.time).hour for event in shop.events()] == [1, 0]


@pytest.mark.parametrize(
    ("text", "option"),
    [("45355", {"time_unit": "spreadsheet"}), ("20240304", {"date_format": "%Y%m%d"})],
)
def test_a_small_number_is_a_time_only_when_told_how(shop, text, option):
    assert "--time-unit" in shop.refusal(table(text), time="v")
    shop.load(table(text), time="v", **option)
    assert from_micros(shop.events()[0].time).isoformat() == "2024-03-04T00:00:00+00:00"


def test_an_override_is_exact(shop):
    cents = {"columns": {"V": DecimalType(9, 2)}}
    assert "does not fit decimal(9,2)" in shop.refusal(table("0.001"), **cents)
    shop.load(table("007"), **cents)
    assert (shop.types()["v"], shop.rows()[0]["v"]) == ("decimal(9,2)", 7)


def test_a_later_file_follows_the_saved_schema_in_any_letter_case(shop):
    shop.load("key,Code\na,x")
    shop.load("CODE,KEY,note\n12,b,hi")
    assert shop.rows()[1] == {"key": "b", "Code": "12", "note": "hi"}
    assert list(shop.types()) == ["key", "Code", "note"]


@pytest.mark.parametrize(
    ("first", "later", "of"),
    [("1.25", "0.001", "decimal(19,3)"), ("1", "0.5", "decimal(20,1)"), ("1", "2.0", "bigint")],
)
def test_a_later_file_widens_a_number_only_as_it_must(shop, first, later, of):
    shop.load(table(first))
    shop.load(table(later))
    assert shop.types()["v"] == of


def test_a_stray_word_never_turns_stored_numbers_into_text(shop):
    shop.load(table("1"))
    assert "line 2, column 'v': 'x' is not a number" in shop.refusal(table("x"))
    assert shop.load(table("1", "x"), columns={"v": Scalar.STRING}).added == 1


def test_a_type_that_stored_events_may_not_fit_is_refused(shop):
    shop.load(table("1.25"))
    assert "stored as decimal(18,2)" in shop.refusal(table("2"), columns={"v": Scalar.BIGINT})


def test_spark_reads_the_oldest_events_under_the_widened_schema(shop, spark):
    shop.load("key,n,at\n536365,2,2024-03-31 01:30:00.000001")
    report = shop.load("key,n,at,day\nC1,0.001,2024-03-31 02:00,2024-03-31")
    decoded = JsonColumns(report.columns).decode(frames.of(spark, shop.events()))
    rows = decoded.selectExpr("key", "n", "unix_micros(at) % 1000", "string(day)").collect()
    assert rows == [("536365", 2, 1, None), ("C1", Decimal("0.001"), 0, "2024-03-31")]


@pytest.mark.parametrize(
    ("texts", "of", "values"),
    [
        (["12E3", "1230"], "string", ["12E3", "1230"]),
        (["12e3"], "string", ["12e3"]),
        (["12E3", "0.5"], "decimal(18,1)", [12000, Decimal("0.5")]),
        (["12E+3", "5"], "bigint", [12000, 5]),
        (["1e-300", "2", "NaN", "-inf"], "double", [Decimal("1e-300"), 2, "NaN", "-Infinity"]),
    ],
)
def test_an_exponent_or_a_word_is_a_number_only_where_the_column_shows_it(shop, texts, of, values):
    shop.load(table(*texts))
    assert (shop.types()["v"], [row["v"] for row in shop.rows()]) == (of, values)


def test_a_code_in_a_column_that_is_saved_as_numbers_gets_a_note(shop):
    shop.load(table("1230"))
    assert "'12E3' is read as one" in shop.load(table("12E3"), file_id="next").notes[0]


@pytest.mark.parametrize(
    ("name", "text"),
    [("f.csv", table("1.5", "2", "NaN")), ("f.json", '{"key":"a","v":2}\n{"key":"a","v":NaN}')],
)
def test_nan_among_exact_numbers_names_the_option_that_takes_it(shop, name, text):
    assert "--column v=double" in shop.refusal(text, name)
    shop.load(text, name, columns={"v": Scalar.DOUBLE})
    assert [row["v"] for row in shop.rows()][-2:] == [2, "NaN"]
