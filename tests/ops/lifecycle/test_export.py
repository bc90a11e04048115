"""`gapless export` writes every value exactly, as other programs read it."""

import csv
import json
import math
import subprocess
import sys
from collections import Counter
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import duckdb
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gapless
from gapless.errors import InvalidInput
from gapless.ops.export import past
from tests.ops.lifecycle.kit import mainly_on
from tests.projector.pipeline.rig import ROWS, TOTALS

COLUMNS = {
    "n": "bigint",
    "text": "string",
    "money": "decimal(38,4)",
    "ratio": "double",
    "at": "timestamp",
    "day": "date",
    "ok": "boolean",
    "raw": "binary",
    "tags": "array<bigint>",
}
TYPED = f"SELECT {', '.join(f'`{name}`' for name in COLUMNS)} FROM log"
MONEY, TEXT = "1234567890123456789012345678901234.5678", '=1+1,"é"\r\n😀'
FULL = {
    "n": 2**63 - 1,
    "text": TEXT,
    "money": MONEY,
    "ratio": 0.1 + 0.2,
    "at": "2024-03-31T01:30:00.000001Z",
    "day": "0001-01-01",
    "ok": True,
    "raw": "AP8=",
    "tags": [2**53 + 1, None],
}
EMPTY = dict.fromkeys(COLUMNS) | {"n": 0, "text": ""}
AS_PYTHON = FULL | {
    "money": Decimal(MONEY),
    "at": datetime(2024, 3, 31, 1, 30, 0, 1, UTC),
    "day": date(1, 1, 1),
    "raw": b"\0\xff",
    "tags": "[9007199254740993,null]",
}


def exported(rig, name, file, *options):
    assert rig.cli("export", name, "--to", file, "--overwrite", *options) == (0, "")
    return rig.root / file


def by_n(rows):
    return sorted(rows, key=lambda row: int(row["n"]))


@mainly_on("postgres")
def test_each_format_and_arrow_hold_every_value_now_and_as_of_now(each_rig):
    rig = each_rig.declare(COLUMNS).define("typed", TYPED)
    rig.append(("a", FULL), ("b", EMPTY))
    assert rig.run() == []
    schemas = []
    for options in ((), ("--as-of", datetime.now(UTC).isoformat())):
        table = pq.read_table(exported(rig, "typed", "t.parquet", *options))
        assert by_n(table.to_pylist()) == [EMPTY, AS_PYTHON]
        schemas.append(table.schema)
    assert schemas[0] == schemas[1] and schemas[0].field("money").type == pa.decimal128(38, 4)

    lines = exported(rig, "typed", "t.jsonl").read_text().splitlines()
    exact = FULL | {"money": Decimal(MONEY), "ratio": Decimal("0.30000000000000004")}
    assert by_n(json.loads(line, parse_float=Decimal) for line in lines) == [EMPTY, exact]

    with exported(rig, "typed", "t.CSV").open(newline="") as file:
        texts = {name: str(value) for name, value in FULL.items()}
        assert by_n(csv.DictReader(file))[1] == texts | {"ok": "true", "tags": AS_PYTHON["tags"]}
    assert '\n0,"",,,,,,,\n' in (rig.root / "t.CSV").read_text()

    heading, *rows = openpyxl.load_workbook(exported(rig, "typed", "t.xlsx")).active.values
    assert list(heading) == list(COLUMNS) and MONEY in [row[2] for row in rows]

    with gapless.open(rig.root) as project:
        found = project.query_arrow("SELECT * FROM typed WHERE n >= $1 ORDER BY n", [0])
        assert found.to_pylist() == [EMPTY, AS_PYTHON] and found.schema == schemas[0]
        none = project.query_arrow('SELECT n, ratio, "at", "day", ok, text FROM typed WHERE n < 0')
        assert all(field == schemas[0].field(field.name) for field in none.schema)


@mainly_on("sqlite")
def test_a_past_table_has_the_events_stored_by_then_less_those_set_aside(each_rig, monkeypatch):
    rig = each_rig.declare().define("totals", TOTALS, on_bad_event="quarantine")
    rig.define("sums", "SELECT sum(total) AS `all.streams` FROM totals").define("every", ROWS)
    start = datetime.now(UTC)
    rig.fill(30)
    then, every, moment = rig.expected_totals(), rig.expected_rows(), datetime.now(UTC)
    rig.append(("bad", b"{"))
    after_the_bad_one = datetime.now(UTC).astimezone(timezone(timedelta(hours=-7)))
    rig.append(("s0", 1000), time=0)  # its own time is long ago
    assert rig.run("relay", "totals") == []

    def as_of(name, time):
        file = exported(rig, name, "past.parquet", "--as-of", time.isoformat())
        return Counter(duckdb.execute("SELECT * FROM read_parquet(?)", [str(file)]).fetchall())

    assert as_of("totals", after_the_bad_one) == then
    assert as_of("sums", after_the_bad_one) == {(sum(range(30)),): 1}
    assert as_of("totals", start) == {}
    monkeypatch.setattr(past, "_PARTITION_ROWS", 8)
    assert as_of("every", moment.replace(tzinfo=None)) == every  # which has no table
    code, text = rig.cli("export", "every", "--to", "e.csv", "--as-of", "9999-01-01")
    assert code == 1 and "cannot be read" in text and not (rig.root / "e.csv").exists()


def test_bad_input_is_refused_and_changes_no_file(rig):
    rig.define("totals", TOTALS).fill(3)
    assert rig.run() == []
    (rig.root / "mine.csv").write_text("mine")
    before = set(rig.root.iterdir())
    for arguments, reason in (
        (("totals", "--to", "mine.csv"), "--overwrite"),
        (("total", "--to", "mine.csv", "--overwrite"), "Did you mean 'totals'?"),
        (("totals", "--to", "t.xls"), "names no format"),
        (("totals", "--to", "nowhere/t.csv"), "There is no folder"),
        (("totals", "--to", "t.csv", "--as-of", "yesterday"), "is not a time"),
    ):
        code, text = rig.cli("export", *arguments)
        assert code == 2 and reason in text
    assert (rig.root / "mine.csv").read_text() == "mine" and set(rig.root.iterdir()) == before


def test_arrow_refuses_a_column_that_it_would_change(tmp_path):
    (tmp_path / "gapless.toml").touch()
    with gapless.open(tmp_path) as project:
        assert project.query_arrow("SELECT 1 AS a, 2.50 AS a").to_pydict() == {
            "a": [Decimal("2.5")]
        }
        with pytest.raises(InvalidInput, match="'a' exactly: it mixes int and str"):
            project.query_arrow("SELECT 1 AS a UNION ALL SELECT 'x'")


@pytest.mark.extended
@pytest.mark.parametrize("suffix", ["parquet", "csv", "xlsx"])
def test_memory_does_not_grow_with_the_table(each_rig, suffix):
    rig = each_rig.declare({"n": "bigint", "text": "string"}).define(
        "wide", "SELECT n, text FROM log"
    )
    assert rig.run() == []
    measured = (
        "import atexit, re; from gapless.cli.main import main; "
        "atexit.register(lambda: print(re.findall(r'VmHWM:\\s*(\\d+)', "
        "open('/proc/self/status').read())[0])); main()"
    )
    peaks = []
    for count in (20_000, 80_000):  # 80 MB, and then 400 MB in all
        rig.sql(
            f"WITH RECURSIVE s(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < {count}) "
            f"INSERT INTO wide SELECT n, n || '{'x' * 4000}' FROM s"
        )
        command = [sys.executable, "-c", measured, "export", "wide", "--to", f"{count}.{suffix}"]
        peaks.append(int(subprocess.check_output(command, cwd=rig.root)))
    assert math.isclose(*peaks, abs_tol=120_000)  # kB
