"""Files as people save them give the clean file's events, or a message that says what to do."""

import gzip
import io
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

CLEAN = "key,name,price,day\na,Zoë,1234.50,2024-03-14\nb,Al,0.25,2024-03-02\n"
ROWS = [
    {"key": "a", "name": "Zoë", "price": Decimal("1234.5"), "day": "2024-03-14"},
    {"key": "b", "name": "Al", "price": Decimal("0.25"), "day": "2024-03-02"},
]
GERMAN = "key;name;price;day\r\na;Zoë;1.234,50;14.03.2024\r\nb;Al;0,25;02.03.2024\r\n"
JSON = (
    '{"key":"a","name":"Zo\\u00eb","price":1234.50,"day":"2024-03-14"}\n\n'
    '{"day":"2024-03-02","key":"b","name":"Al","price":25e-2}'
)
SAVED_AS = {
    "clean": CLEAN,
    "gzip": gzip.compress(CLEAN.encode()),
    "byte order mark": CLEAN.encode("utf-8-sig"),
    "utf-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "german excel": GERMAN.encode("windows-1252"),
    "separator line": f"sep=;\r\n{GERMAN}",
    "old line ends": CLEAN.replace("\n", "\r"),
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "title": f'Sales, "March\nkey,all\n\n{CLEAN}',
    "padded title": f"Sales,,,\n{CLEAN}",
    "spaces after commas": CLEAN.replace(",", ", "),
    "trailing commas": CLEAN.replace("\n", ",\n"),
    "day first": CLEAN.replace("2024-03-14", "14/3/2024").replace("2024-03-02", "2/3/2024"),
    "month first": CLEAN.replace("2024-03-14", "3/14/2024").replace("2024-03-02", "3/2/2024"),
    "json lines": JSON,
    "json lines from powershell": JSON.encode("utf-16"),
}


def parquet(table: pa.Table) -> bytes:
    pq.write_table(table, buffer := io.BytesIO())
    return buffer.getvalue()


@pytest.mark.parametrize("content", SAVED_AS.values(), ids=list(SAVED_AS))
def test_every_way_of_saving_a_table_gives_the_same_events(shop, content):
    shop.load(content, "export")
    assert shop.rows() == ROWS
    assert list(shop.types().values()) == ["string", "string", "decimal(18,2)", "date"]
    assert shop.load(CLEAN).added == 0


@pytest.mark.parametrize(
    ("content", "message", "option", "value"),
    [
        ("key,v\na,01/02/2024", "--date-order", {"date_order": "mdy"}, "2024-01-02"),
        ("key,v\na,13/02/24", "--date-order", {"date_order": "dmy"}, "2024-02-13"),
        ("key;v\na;1.234", "--decimal", {"decimal": ","}, 1234),
        ('key,v\na,"1,234"', "--decimal", {"decimal": "."}, 1234),
        ("key;v;version\na;1,250;1.5", "--decimal", {"decimal": ","}, Decimal("1.25")),
        ("key,v\na,1\nb,?", "--null '?'", {"nulls": frozenset("?")}, 1),
        ("key,v\na,1\nTotal,1", "--footer-rows", {"footer_rows": 1}, 1),
        ('key\tv\na\t"Oh" no', "--no-quotes", {"quotes": False}, '"Oh" no'),
        ("key,_id\na,1", "--rename", {"renames": {"_id": "v"}}, 1),
        ("key,v\na,Пётр".encode("cp1251"), "--encoding", {"encoding": "cp1251"}, "Пётр"),
    ],
)
def test_what_is_ambiguous_names_the_option_that_settles_it(shop, content, message, option, value):
    assert message in shop.refusal(content)
    shop.load(content, **option)
    assert shop.rows()[0]["v"] == value


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('key,v\na,"two\nlines"\n\nb,1,2', "line 5: The header has 2 fields and this row has 3"),
        ("key,v\na,1\nb", "line 3, column 'v'"),
        ('key,v\na,"open\nb,2', "line 2: A quoted field"),
        ("key,v\na,1\nb,2\nc,three", "line 4, column 'v': 'three'"),
        ("key,v\na,2024-01-01\nb,2024-01-02\nc,2024-02-30", "line 4, column 'v'"),
        ("key,v\na,1\n,2", "line 3, column 'key': It has no value"),
        ("key,v\na,x\0", "line 2, column 'v': 'x\\x00' contains a NUL"),
        ("key,v\na,x\nkey,v", "line 3: The header appears again"),
        ("key,v,V\na,1,2", "line 1, column 'V'"),
        ("kee,v\na,1", "no column 'key', which --stream names. Did you mean 'kee'?"),
        pytest.param(f"key,v\na,x\nb,{'x' * 3_000_000}", "line 3: An event", id="too large"),
        (b"key,v\na,\xc3\xa9\nb,\xe9", "line 3: This is not utf-8"),
        ('{"key":"a"}\n{"key":', "line 2: Not valid JSON at column 8"),
        ('{"key":"a"}\n[]', "line 2: This is not a JSON object"),
        ('{"key":"a","v":1,"v":2}', "'v' appears twice"),
        ('{"key":"a","v":{"w":["\\ud800"]}}', "line 1, column 'v.w'"),
        ('{"key":"a","v":1e999}\n{"key":"a","v":0.5}', "line 1, column 'v'"),
        ('{"key":"a","v":1}\n{"key":"a","V":1}', "one name to SQL"),
        ('{"key":["a"]}', "--stream needs one value a row"),
        pytest.param(gzip.compress(CLEAN.encode(), mtime=0)[:-9], "cut short", id="cut gzip"),
        (b"PAR1\x15 and no more", "cannot be read as Parquet"),
        (b"PK\x03\x04", "Excel workbook"),
        ("", "The file is empty"),
    ],
)
def test_a_bad_file_is_reported_with_its_place_and_stores_nothing(shop, content, message):
    assert message in shop.refusal(content)


def test_a_header_alone_fixes_no_types(shop):
    assert shop.load("key,v\n").rows == 0
    assert shop.types() == {}


def test_nested_columns_are_named_by_dotted_paths_in_any_case(shop):
    line = '{"Id":7,"p":{"Net":"ci","kind":"quake","at":1517966773840}}'
    shop.load(line, stream="P.net", type="p.kind", time="p.at", id="id")
    [event] = shop.events()
    assert (event.stream, event.type, event.time, event.id) == (
        "ci",
        "quake",
        1517966773840000,
        "7",
    )


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_parquet_keeps_its_types(shop, pack):
    columns = {
        "key": ["a", "b"],
        "price": pa.array([Decimal("1.50"), None], pa.decimal128(9, 2)),
        "ratio": [0.1, float("nan")],
        "at": pa.array([datetime(2024, 3, 1, tzinfo=UTC)] * 2, pa.timestamp("ns", "Asia/Tokyo")),
        "day": [date(2024, 3, 1), None],
        "blob": [b"\0", None],
        "tags": pa.array([[("x", 1)], None], pa.map_(pa.string(), pa.int8())),
        "never": pa.array([None, None], pa.int32()),
    }
    shop.load(pack(parquet(pa.table(columns))), time="at")
    assert list(shop.types().values())[1:] == [
        *("decimal(18,2)", "double", "timestamp", "date", "binary"),
        *("array<struct<`key`:string,`value`:bigint>>", "bigint"),
    ]
    assert [event.payload for event in shop.events()] == [
        b'{"key":"a","price":1.5,"ratio":0.1,"at":"2024-03-01T00:00:00Z","day":"2024-03-01",'
        b'"blob":"AA==","tags":[{"key":"x","value":1}]}',
        b'{"key":"b","ratio":"NaN","at":"2024-03-01T00:00:00Z"}',
    ]


def test_a_bad_parquet_value_is_reported_by_row(shop):
    assert "row 2, column 'key'" in shop.refusal(parquet(pa.table({"key": ["a", None]})))


def test_a_parquet_type_that_logs_lack_becomes_text(shop):
    shop.load(parquet(pa.table({"key": ["a"], "took": pa.array([1], pa.duration("ns"))})))
    assert shop.rows()[0]["took"].endswith("00:00:00.000000001")


@pytest.mark.parametrize("word", ["é", "5 €", "£5", "Ærø", "20°C ½", "•", "Íñigo"])
@pytest.mark.parametrize("above", [0, 70_000])
def test_windows_1252_is_read_and_named_wherever_its_first_accent_is(shop, word, above):
    report = shop.load(f"key,v\na,x{'x' * above}\nb,{word}".encode("cp1252"))
    assert shop.rows()[1]["v"] == word
    assert "read as Windows-1252" in report.notes[0]


@pytest.mark.parametrize(
    "text", ["\x1b[1mx", "+AGE-", pytest.param("x" + "東" * 70_000, id="long")]
)
def test_utf_8_is_never_taken_for_another_encoding(shop, text):
    assert shop.load(f"key,v\na,{text}\n").notes == ()
    assert shop.rows()[0]["v"] == text


def test_a_file_that_mixes_encodings_is_refused(shop):
    assert "line 2: This is not utf-8" in shop.refusal(b"key,v\na,caf\xe9\nb,caf\xc3\xa9\n")


@pytest.mark.parametrize("delimiter", ["\x01", "\x1f"])
def test_a_control_character_as_delimiter_does_not_hide_windows_1252(shop, delimiter):
    shop.load(f"key{delimiter}v\na{delimiter}café\n".encode("cp1252"), delimiter=delimiter)
    assert shop.rows()[0]["v"] == "café"


@pytest.mark.parametrize(
    ("name", "text"), [("f.csv", "Title\nv;w\n1;a\n1;a\n2;b\n3;c"), ("f.json", '{"v":1}\n' * 4)]
)
def test_without_a_stream_column_the_rows_are_one_stream_named_as_the_log(shop, name, text):
    assert shop.load(text, name, stream=None).added == 4
    assert [(e.stream, e.version) for e in shop.events()] == [("sales", n) for n in (1, 2, 3, 4)]
    assert shop.load(text, name, stream=None).added == 0


@pytest.mark.parametrize(
    "of", [pa.timestamp("ms"), pa.timestamp("ms", "UTC"), pa.date64()], ids=str
)
def test_a_parquet_time_past_the_year_9999_is_refused_with_its_row_and_column(shop, of):
    times = pa.array([0] * 1500 + [253_402_300_800_000], of)
    pq.write_table(pa.table({"key": ["a"] * 1501, "at": times}), file := pa.BufferOutputStream())
    message = shop.refusal(file.getvalue().to_pybytes(), "f.parquet")
    assert "row 1501, column 'at'" in message
    assert "outside the years 1 to 9999" in message
