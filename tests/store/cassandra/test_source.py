"""A user's own Cassandra table as a source."""

import json
import operator
from contextlib import closing
from itertools import pairwise, product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gapless.connectors.sources.cassandra.slices import Level, between
from gapless.connectors.sources.table import open_table
from gapless.core.settings.sources import SourceSettings
from gapless.errors import InvalidInput
from gapless.schema import log_schema

SIGNS = {"=": operator.eq, "<": operator.lt, ">": operator.gt, "<=": operator.le, ">=": operator.ge}

# By column: its CQL type, a value, its type in the log, and the value in the payload.
VALUES = {
    "id": ("int PRIMARY KEY", "1", "bigint", 1),
    'O"dd {keyspace}.x': ("text", "'é'", "string", "é"),
    "big": ("bigint", "9007199254740993", "bigint", 9007199254740993),
    "huge": ("varint", "9" * 30, "decimal(38,0)", int("9" * 30)),
    "price": ("decimal", "12345678901234567.89", "decimal(38,18)", "12345678901234567.89"),
    "single": ("float", "1.1", "double", "1.1"),
    "nan": ("double", "NaN", "double", "NaN"),
    "flag": ("boolean", "false", "boolean", False),
    "bytes": ("blob", "0xfffe", "binary", "//4="),
    "day": ("date", "'2024-02-29'", "date", "2024-02-29"),
    "far": ("timestamp", "253402300799999", "timestamp", "9999-12-31T23:59:59.999000Z"),
    "early": ("timestamp", "-1", "timestamp", "1969-12-31T23:59:59.999000Z"),
    "clock": ("time", "'01:02:03.000000004'", "string", "01:02:03.000000004"),
    "span": ("duration", "1mo2d3ns", "string", "1mo2d3ns"),
    "host": ("inet", "'::1'", "string", "::1"),
    "ref": ("timeuuid", (ID := "50554d6e-29bb-11e5-b345-feff819cdc9f"), "string", ID),
    "tags": ("set<text>", "{'b', 'a'}", "array<string>", ["a", "b"]),
    "near": ("vector<float, 2>", "[0.1, 2]", "array<double>", ["0.1", "2.0"]),
    "pair": ("tuple<int, text>", "(1, null)", "struct<`_1`:bigint,`_2`:string>", {"_1": 1}),
    "homes": (
        "map<date, frozen<home>>",
        "{'2020-01-01': {floors: [1.5]}}",
        "array<struct<`key`:date,`value`:struct<`town`:string,`floors`:array<decimal(38,18)>>>>",
        [{"key": "2020-01-01", "value": {"floors": ["1.5"]}}],
    ),
}


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


@pytest.fixture
def load(new_rig, cassandra, keyspace):
    """Loads a table into a new log, and gives the rig and the payloads."""

    def run(table, **settings):
        rig, url = new_rig(partitions=1), f"cassandra://{cassandra.address}/{keyspace}"
        rig.settings["sources"] = {"log": {"url": url, "table": table, **settings}}
        rig.reopen()
        assert rig.run("source") == []
        return rig, [json.loads(each.payload, parse_float=str) for each in rig.stored()]

    return run


def test_every_type_arrives_exactly(cassandra, keyspace, load):
    cassandra.cql(f"CREATE TYPE {keyspace}.home (town text, floors list<decimal>)")
    columns = ", ".join(f"{quoted(name)} {of}" for name, (of, *_) in VALUES.items())
    cassandra.cql(f"CREATE TABLE {keyspace}.kinds ({columns})")
    names, values = ", ".join(map(quoted, VALUES)), ", ".join(v[1] for v in VALUES.values())
    cassandra.cql(f"INSERT INTO {keyspace}.kinds ({names}) VALUES ({values})")
    cassandra.cql(f"INSERT INTO {keyspace}.kinds (id) VALUES (2)")

    rig, payloads = load("Kinds")

    declared = {name: str(of) for name, of in log_schema.load(rig.root, "log").items()}
    assert declared == {name: each[2] for name, each in VALUES.items()}
    assert payloads == [{name: each[3] for name, each in VALUES.items()}, {"id": 2}]


def test_wide_partitions_under_a_compound_key_are_cut_and_read_once(cassandra, keyspace, load):
    table = f"{keyspace}.readings"
    cassandra.cql(
        f"""CREATE TABLE {table} (site text, unit int, at timestamp, n decimal, owner text STATIC,
        PRIMARY KEY ((site, unit), at, n)) WITH CLUSTERING ORDER BY (at DESC, n ASC)"""
    )
    keys = [("wide", 1, at, n) for at in range(6) for n in range(5)]
    keys += [(site, 2, 0, 0) for site in "abcdefg"]
    for key in keys:
        cassandra.cql(f"INSERT INTO {table} (site, unit, at, n) VALUES (%s, %s, %s, %s)", *key)
    for site in ("wide", "rowless"):
        cassandra.cql(f"INSERT INTO {table} (site, unit, owner) VALUES (%s, 1, 'me')", site)

    settings = SourceSettings(f"cassandra://{cassandra.address}/other", table, chunk_rows=7)
    with closing(open_table(settings)) as opened:
        chunks = list(opened.chunks(None))
        assert len(chunks) == 6 and list(opened.chunks(chunks[2].after)) == chunks[2:]
    _, payloads = load("readings", chunk_rows=7, page_rows=4, connections=3)

    rows = cassandra.cql(f"SELECT site, unit, toUnixTimestamp(at), n, owner FROM {table}")
    assert len(rows) == 38
    assert [
        (p["site"], p["unit"], int(p["at"][20:23] or 0), p["n"], p.get("owner")) for p in payloads
    ] == [tuple(row) for row in rows if row.site != "rowless"]


def test_counters_are_reconciled_with_their_changes_and_deletes(cassandra, keyspace, load):
    table = f"{keyspace}.hits"
    cassandra.cql(f"CREATE TABLE {table} (page text PRIMARY KEY, n counter)")
    cassandra.cql(f"UPDATE {table} SET n = n + 1 WHERE page IN ('a', 'b', 'c')")
    rig, payloads = load("hits", deletes=True, reconcile_every="1ms")
    assert len(payloads) == 3

    cassandra.cql(f"UPDATE {table} SET n = n + 1 WHERE page = 'a'")
    cassandra.cql(f"DELETE FROM {table} WHERE page = 'b'")
    assert rig.run("source") == []
    assert [(each.type, json.loads(each.payload)) for each in rig.stored()[3:]] == [
        ("updated", {"page": "a", "n": 2}),
        ("deleted", {"page": "b"}),
    ]
    with pytest.raises(InvalidInput, match=r"has no table 'hit'\. Did you mean 'hits'"):
        open_table(SourceSettings(f"cassandra://{cassandra.address}/{keyspace}", "hit"))


@given(st.lists(st.booleans(), max_size=3), st.data())
def test_the_slices_between_bounds_give_each_row_once_and_in_order(descending, data):
    levels = [Level("", each) for each in (False, *descending)]
    rows = list(product(*((2, 1, 0) if each.descending else (0, 1, 2) for each in levels)))
    cuts = sorted(data.draw(st.sets(st.integers(0, len(rows) - 1), max_size=4)))
    bounds = [rows[n] if (n + 1) % (len(rows) // 3) else rows[n][:1] for n in cuts]

    for (start, after), (end, until) in pairwise(
        [(-1, ()), *zip(cuts, bounds, strict=True), (len(rows), ())]
    ):
        assert rows[start + 1 : end + 1] == [
            row
            for conditions in between(levels, after, until)
            for row in rows
            if all(SIGNS[sign](row[level], value) for level, sign, value in conditions)
        ]
