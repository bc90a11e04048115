"""Numbers, times, names and nulls come out as they went in, on both databases."""

import csv
import io
from collections import Counter
from decimal import Decimal


def query(rig, sql):
    status, output = rig.cli("query", sql, "--format", "csv")
    assert status == 0, output
    return list(csv.reader(io.StringIO(output)))[1:]


def test_numbers_are_exact_or_a_named_error(each_rig):
    rig = each_rig.declare({"n": "bigint", "price": "decimal(21,3)", "wide": "decimal(38,2)"})
    rig.define(
        "sums",
        "SELECT _stream AS s, sum(n) AS n, sum(price) AS price FROM log GROUP BY 1",
        on_bad_event="quarantine",
    )
    rig.append(("a", b'{"n":9007199254740993,"price":12345678901234567.89}'))
    rig.append(("b", b'{"n":5000000000000000000,"price":0.001}'), ("c", b'{"price":9}'))
    assert rig.run() == []
    rig.append(("a", b'{"price":0.01}'), ("b", b'{"n":5000000000000000000}'))
    rig.append(("c", b'{"price":0.0005}'), ("c", b'{"wide":0.001}'), ("c", b'{"n":1.5}'))
    assert rig.run() == []

    assert query(rig, "SELECT * FROM sums ORDER BY price") == [
        ["b", "5000000000000000000", "0.001"],
        ["c", "", "9.000"],
        ["a", "9007199254740993", "12345678901234567.900"],
    ]
    [(stored,)] = rig.sql("SELECT price FROM sums WHERE price > '12345678901234567.899'")
    assert Decimal(stored) == Decimal("12345678901234567.9")
    reasons = " ".join(entry["reason"] for entry in rig.json("quarantine", "list", "sums"))
    for named in (
        "ARITHMETIC_OVERFLOW",
        "price has more digits",
        "wide has more digits",
        "n does not fit",
    ):
        assert named in reasons


def test_awkward_names_and_null_and_empty_keys_work_across_batches(each_rig):
    names = ["orderId", "order", "case:concept:name", 'Unit "Price" %s $1']
    rig = each_rig.declare(
        dict.fromkeys(names, "string") | {"at": "struct<x:array<decimal(18,1)>>"}
    )
    listed = ", ".join(f"`{name}`" for name in names)
    rig.define("groups", f"SELECT {listed}, count(*) AS n FROM log GROUP BY ALL")
    rig.define("nested", "SELECT at FROM log WHERE at IS NOT NULL")
    for _ in range(2):
        rig.append(("a", {}), ("b", {"order": None}), ("c", {"order": ""}))
        rig.append(("d", dict.fromkeys(names, "'; --") | {"at": {"x": [1.5, None]}}))
        assert rig.run() == []

    assert rig.rows("groups") == Counter(
        [(None, None, None, None, 4), (None, "", None, None, 2), (*["'; --"] * 4, 2)]
    )
    assert rig.sql("SELECT CAST(at AS text) FROM nested") == [('{"x":[1.5,null]}',)] * 2


def test_every_kind_of_key_finds_its_row_again_and_passes_the_audit(each_rig):
    kinds = {"b": "boolean", "d": "date", "t": "timestamp", "x": "double", "y": "binary"}
    rig = each_rig.declare(kinds | {"m": "decimal(18,2)"})
    rig.define("keyed", "SELECT b, d, t, x, y, m, count(*) AS n FROM log GROUP BY ALL")
    rig.define("one", "SELECT count(*) AS n, max(m) AS top FROM log")
    assert rig.run() == []
    assert rig.rows("one") == Counter([(0, None)])
    values = {"b": True, "d": "0001-01-01", "t": "1969-12-31T23:59:59.999999Z", "y": "AP8=", "m": 2}
    for _ in range(2):
        rig.append(("a", values | {"x": 0.1}), ("a", values | {"x": "NaN"}))
        assert rig.run() == []

    assert rig.sql("SELECT n FROM keyed") == [(2,), (2,)]
    assert query(rig, "SELECT * FROM one") == [["4", "2.00"]]
    status, output = rig.cli("audit", "keyed")
    assert status == 0, output


def test_long_names_work_unless_the_database_would_merge_them(each_rig):
    long = "x" * 70
    rig = each_rig.declare().define(
        "one", f"SELECT amount AS {long}, count(*) AS n FROM log GROUP BY 1"
    )
    rig.define("two", f"SELECT amount AS {long}1, -amount AS {long}2 FROM log").append(("a", 4))

    troubles = rig.run()
    assert rig.rows("one") == Counter([(4, 1)])
    if rig.settings["models"]["url"].startswith("sqlite"):
        assert (troubles, rig.rows("two")) == ([], Counter([(4, -4)]))
    else:
        assert "would merge" in troubles[0] and rig.rows("two") is None


def test_the_last_by_version_wins_at_every_batch_size_though_all_times_tie(rig):
    latest = """SELECT _stream AS s, max_by(amount, _version) AS amount FROM log
        GROUP BY 1 HAVING max_by(amount, _version) IS NOT NULL"""
    for size in (1, 3, 100):
        rig.define(f"by_{size}", latest, batch_events=size)
    rig.append(("k", 1), ("k", 2), ("k", {}), ("k", 4), ("gone", 1), ("gone", {}), time=0)

    assert rig.run() == []
    assert [rig.rows(f"by_{size}") for size in (1, 3, 100)] == [Counter([("k", 4)])] * 3
