"""A workbook's cells, as openpyxl reads them: none is a formula, and no value has changed."""

from contextlib import nullcontext
from datetime import UTC, date, datetime
from decimal import Decimal

import openpyxl
import pyarrow as pa
import pytest
from openpyxl.utils.escape import unescape

from gapless.errors import InvalidInput
from gapless.ops.export import files
from gapless.ops.export.rows import Rows, schema_of
from gapless.tables.models.shape import Column, Shape


def written(folder, type, values, count=None):
    shape = Shape((Column("=name", type),), None)
    page = pa.table([values], schema=schema_of(shape))
    rows = Rows(shape, count or len(values), iter([page]), [])
    _, remarks = files.write(nullcontext(rows), folder / "t.xlsx", overwrite=False)
    heading, *cells = (cell for (cell,) in openpyxl.load_workbook(folder / "t.xlsx").active.rows)
    assert (heading.value, heading.data_type) == ("=name", "s")
    return cells, remarks


def test_text_stays_text(tmp_path):
    texts = [
        "=1+1",
        "{=A1}",
        "+1",
        "@x",
        "007",
        "#N/A",
        "http://localhost/",
        " a\r\n\0 ",
        "x" * 32_767,
    ]
    texts += ["<r><t>a</t></r>", "_x0041_", "😀"]
    cells, remarks = written(tmp_path, "string", texts)
    assert [unescape(cell.value) for cell in cells] == texts and remarks == []
    assert {(cell.data_type, cell.quotePrefix, cell.hyperlink) for cell in cells} == {
        ("s", True, None)
    }


@pytest.mark.parametrize(
    ("type", "kept", "as_text"),
    [
        ("bigint", {-(10**15) + 1: -(10**15) + 1, 0: 0}, {10**15 + 1: "1000000000000001"}),
        (
            "decimal(38,6)",
            {Decimal("1234567890123.45"): 1234567890123.45, Decimal("0.000001"): 1e-6},
            {Decimal("12345678901234.56"): "12345678901234.560000"},
        ),
        (
            "double",
            {0.1 + 0.2: 0.1 + 0.2, 1e-300: 1e-300},
            {float("nan"): "NaN", float("-inf"): "-Infinity", 5e-324: "5e-324"},
        ),
        (
            "date",
            {date(1900, 3, 1): datetime.fromisoformat("1900-03-01")},
            {date(1900, 2, 28): "1900-02-28"},
        ),
        (
            "timestamp",
            {
                datetime.fromisoformat("2024-03-31T03:30:00.123+02:00"): datetime.fromisoformat(
                    "2024-03-31T01:30:00.123"
                )
            },
            {datetime(2024, 3, 31, 1, 30, 0, 1, UTC): "2024-03-31T01:30:00.000001Z"},
        ),
    ],
)
def test_a_value_that_a_cell_would_change_is_text_and_is_reported(tmp_path, type, kept, as_text):
    cells, [remark] = written(tmp_path, type, [*kept, None, *as_text])
    assert [cell.value for cell in cells] == [*kept.values(), None, *as_text.values()]
    assert f"'=name' has {len(as_text)} value" in remark
    assert ("UTC" in cells[0].number_format) == (type == "timestamp")


@pytest.mark.parametrize(
    ("text", "count", "reason"),
    [
        ("x" * 32_768, 2, "In row 2, '=name' is longer"),
        ("😀" * 16_384, 2, "In row 2, '=name' is longer"),
        ("_x0041_x0042_", 2, "would read as an escape"),
        ("x", 2**20, "A sheet holds 1,048,575 rows"),
    ],
    ids=["long", "wide characters", "escape", "rows"],
)
def test_what_a_sheet_cannot_hold_is_refused_and_leaves_no_file(tmp_path, text, count, reason):
    with pytest.raises(InvalidInput, match=reason):
        written(tmp_path, "string", ["fine", text], count)
    assert not list(tmp_path.iterdir())
