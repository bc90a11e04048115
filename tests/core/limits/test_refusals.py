"""Past each limit comes a refusal that names it, within a cap on memory and processor time."""

import json
import sys

import pytest

from tests.core.limits import cases
from tests.core.limits.capped import MEMORY_BYTES, outcome

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")

SCHEMA, COLUMNS = "schemas/sales.toml", "format = 1\n[columns]\n"
CHAIN = {"type": "record", "name": "Link", "fields": [{"name": "next", "type": ["null", "Link"]}]}


def nested(depth: int) -> str:
    return '{"key":"a","v":' + "[" * depth + "1" + "]" * depth + "}"


def header(columns: int) -> str:
    return "key" + "".join(f",c{n}" for n in range(1, columns))


def keys_as_data(width: int) -> str:
    inner = dict.fromkeys(map(str, range(width)))
    return "\n".join(json.dumps({"key": "a", "v": {n: inner}}) for n in range(width))


def doubling(levels: int) -> dict:
    """Each record holds the one before it twice."""
    of = {"type": "record", "name": "R0", "fields": [{"name": "a", "type": "null"}]}
    for n in range(1, levels):
        fields = [{"name": "a", "type": of}, {"name": "b", "type": f"R{n - 1}"}]
        of = {"type": "record", "name": f"R{n}", "fields": fields}
    return of


REFUSED = {
    "gzip of a gigabyte": ("200 times", cases.gzipped, "f.csv.gz", b"key\n", b"a\n", 1000),
    "long line": ("64,000,000 characters", cases.gzipped, "f.csv.gz", b"key\n", b"a", 70),
    "line of commas": ("1,000,000 separators", cases.gzipped, "f.csv.gz", b"key\n", b",", 10),
    "line of arrays": ("1,000,000 separators", cases.gzipped, "f.json.gz", b'{"v":[', b"[],", 20),
    "row of many lines": (
        "line 2: This row",
        cases.gzipped,
        "f.csv.gz",
        b"key,v\n",
        b'"\n",,,',
        20,
    ),
    "wide header": ("1,500 columns", cases.text, "f.csv", header(50_000)),
    "wide object": ("1,500 columns", cases.text, "f.json", json.dumps(dict.fromkeys(range(9999)))),
    "deep JSON": ("line 1: Values nest more than 40", cases.text, "f.json", nested(41)),
    "bottomless JSON": ("line 1: Values nest more than 40", cases.text, "f.json", nested(200_000)),
    "keys as data": ("100,000 different", cases.text, "f.json", keys_as_data(330)),
    "large event": ("allows 1,000,000", cases.text, "f.csv", "key,v\na," + "x" * 1_000_000),
    "long name": ("1,024 bytes", cases.text, "f.csv", "key\n" + "x" * 1025),
    "huge time": (
        *("out of range", cases.text, "f.json", '{"key":"a","t":1e900000}'),
        {"time": "t", "time_unit": "s"},
    ),
    "Parquet, repeated text": ("200 times", cases.parquet, "one text in many rows"),
    "Parquet, large row": ("256,000,000 bytes each", cases.parquet, "one text often in a row"),
    "Parquet, long list": ("1,000,000 values", cases.parquet, "many values in a row"),
    "Parquet, deep": ("more than 40 deep", cases.parquet, "deep"),
    "Parquet, wide": ("1,500 columns", cases.parquet, "wide"),
    "endless append": ("100,000 events", cases.endless_append, 1),
    "endless append of large events": ("128,000,000 bytes", cases.endless_append, 900_000),
    "bottomless payload": ("not a valid Noted", cases.payload, nested(200_000).encode()),
    "large settings": ("4,000,000 bytes", cases.project_file, "gapless.toml", "#" * 4_000_001),
    "deep settings": ("40 deep", cases.project_file, "gapless.toml", "a = " + "[" * 100_000),
    "long key": ("40 deep", cases.project_file, "gapless.toml", "a." * 500_000 + "a = 1"),
    "long inline key": ("40 deep", cases.project_file, SCHEMA, "a = {" + '"a".' * 500_000 + "a=1}"),
    "long number": ("not valid TOML", cases.project_file, "gapless.toml", "a = " + "9" * 100_000),
    "large batch": (
        *("<= 1000000000", cases.project_file, "gapless.toml"),
        f"projections.p.batch_events = {2**63}",
    ),
    "long duration": (
        *('at most "36500d"', cases.project_file, "gapless.toml"),
        f'topics.t.max_age = "{"9" * 400}d"',
    ),
    "wide schema": (
        *("1,500 columns", cases.project_file, SCHEMA),
        COLUMNS + "".join(f'c{n} = "string"\n' for n in range(1501)),
    ),
    "large schema": (
        *("10,000 in all", cases.project_file, SCHEMA),
        COLUMNS + "".join(f'c{n // 100}.f{n} = "string"\n' for n in range(10_000)),
    ),
    "deep version": (
        *("cannot be read", cases.project_file, "schemas/sales/Sold-1.0.json"),
        nested(200_000),
    ),
    "deep type": ("40 deep", cases.type_text, "array<" * 100_000),
    "Avro within itself": ("100 deep", cases.avro, CHAIN, b"\2" * 500_000 + b"\0"),
    "Avro nulls": (
        *("100,000 parts", cases.avro, {"type": "array", "items": "null"}),
        b"\xfe\xff\xff\xff\xff\x0f\0",
    ),
    "Protobuf within itself": ("does not fit", cases.protobuf, 101),
    "Avro that doubles": ("100,000 parts", cases.avro, doubling(60), b""),
    "sum too long for SQLite": (
        *("nests too deep", cases.select),
        f"SELECT {'+'.join('a' * 300)} FROM (SELECT 1 AS a) l",
    ),
}
for way in (cases.projection, cases.select):
    REFUSED |= {
        f"long {way.__name__}": ("100,000 characters", way, "SELECT " + "a," * 1_000_000),
        f"deep {way.__name__}": ("30 deep", way, "SELECT " + "(" * 20_000),
        f"CASE in {way.__name__}": ("30 deep", way, "SELECT " + "CASE WHEN a THEN " * 31),
        f"chain in {way.__name__}": ("500 operators", way, f"SELECT {'+'.join('a' * 3000)} FROM l"),
    }

ACCEPTED = {
    "deepest JSON": (cases.text, "f.json", nested(40)),
    "deepest objects": (cases.text, "f.json", '{"key":"a","v":' + '{"v":' * 40 + "1" + "}" * 41),
    "a spreadsheet's empty columns": (cases.text, "f.csv", "key" + "," * 16_383 + "\na"),
    "longest name": (cases.text, "f.csv", "key\n" + "x" * 1024),
    "deepest schema": (cases.project_file, SCHEMA, COLUMNS + "a." * 40 + 'a = "string"'),
    "widest schema": (
        *(cases.project_file, SCHEMA),
        COLUMNS + "".join(f'c{n} = "string"\n' for n in range(1500)),
    ),
    "deepest type": (cases.type_text, "array<" * 40 + "date" + ">" * 40),
    "deepest projection": (cases.projection, f"SELECT {'abs(' * 30}a{')' * 30} AS b FROM l"),
    "deepest Protobuf": (cases.protobuf, 100),
    "deepest Avro": (cases.avro, CHAIN, b"\2" * 99 + b"\0"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_input_past_a_limit_is_refused_in_little_time_and_memory(name, tmp_path):
    words, case, *arguments = REFUSED[name]
    told = outcome(case, tmp_path, *arguments)
    assert told.startswith("refused: ") and words in told and len(told) < 500


@pytest.mark.parametrize("name", ACCEPTED)
def test_input_at_a_limit_is_accepted(name, tmp_path):
    case, *arguments = ACCEPTED[name]
    assert outcome(case, tmp_path, *arguments) == "accepted"


def test_the_cap_on_memory_holds():
    assert outcome(bytearray, 2 * MEMORY_BYTES) == "crashed with MemoryError"
