"""The view of one table."""

from decimal import Decimal
from urllib.parse import urlencode

import pyarrow as pa
import pytest
from playwright.sync_api import expect

from gapless.ops.ui import tables
from gapless.tables.models.dialects.postgres import PostgresDialect
from gapless.tables.models.shape import Column, Shape
from tests.ops.ui.kit import MARKUP, assert_fits_a_phone

ODD = 'n"; DROP TABLE x; -- <i>'
FOLD = """
from dataclasses import dataclass
import gapless

@dataclass
class Count:
    n: int = 0

@gapless.fold("sales")
def counts(state: Count | None, event) -> Count:
    return Count(state.n + 1 if state else 1)
"""


def test_a_table_shows_its_query_inputs_checks_and_rows_as_text(page, new_shop):
    shop = new_shop(projections={"negative": {"expect": "empty"}})
    shop.append("a", b"{}")
    query = f"SELECT amount FROM sales -- {MARKUP}"
    columns = (Column(ODD, "bigint"), Column("note", "string"), Column("sum", "decimal(22,2)"))
    rows = {
        ODD: [2**53 + n for n in range(60, 0, -1)],
        "note": [None, *[MARKUP] * 59],
        "sum": pa.array([Decimal("12345678901234567890.10")] * 60, pa.decimal128(22, 2)),
    }
    shop.apply("totals", 1, query=query, shape=Shape(columns, (ODD,)), rows=pa.table(rows))
    shop.apply("negative", 1, query="SELECT amount FROM totals")
    with shop.serving() as site:
        page.goto(site.url)
        page.locator('.node[data-key="table totals"]').click()
        page.get_by_role("link", name="Open the table totals").click()
        expect(page.locator("#query pre")).to_have_text(query)
        expect(page.locator("#query li")).to_have_text(["log sales", "table negative"])
        expect(page.locator("#checks")).to_contain_text("check negative 1 rowfails")
        expect(page.locator("th").first).to_have_text(f"{ODD}bigint, key")
        first = page.locator("tbody tr").first.locator("td")
        expect(first).to_have_text(["9007199254740993", MARKUP, "12345678901234567890.10"])
        expect(page.locator("main :is(img, script, i)")).to_have_count(0)
        assert_fits_a_phone(page)

        for link, span in (("Next", "26 to 50"), ("Last", "36 to 60"), ("Previous", "11 to 35")):
            page.locator("#rows footer").get_by_role("link", name=link).click()
            expect(page.locator("#rows .aside")).to_contain_text(f"{span} of 60 rows")
            expect(first.first).to_have_text(str(2**53 + int(span[:2])))
        shop.project.models.database.execute("UPDATE totals SET note = NULL")
        expect(page.locator("td .null")).to_have_count(25)
        page.goto(f"{site.url}#tables?{urlencode({'name': MARKUP})}")
        expect(page.locator("main")).to_contain_text("There is no such table")


@pytest.mark.parametrize("key", [("n",), None])
def test_the_pages_from_either_end_have_each_row_once(new_shop, new_database, key, monkeypatch):
    blocks = [f"ctid >= '({n},0)' AND ctid < '({n + 1},0)'" for n in range(9)]
    monkeypatch.setattr(PostgresDialect, "pages", lambda _: iter(blocks))
    shop, shape = new_shop(models={"url": new_database()}), Shape((Column("n", "bigint"),), key)
    shop.append("a", b"{}")
    shop.apply("totals", 1, shape=shape, rows=pa.table({"n": range(510)}))
    for sign in (1, -1):
        pages = [tables.view(shop.project, "totals", sign * n).page for n in range(1, 23)]
        assert [int(n) for page in pages[::sign] for (n,) in page.rows] == list(range(510))
        assert [page.has_more for page in pages] == [True] * 20 + [False] * 2


def test_only_a_projection_can_be_read_and_it_need_not_have_a_table(shop):
    shop.append("a", b"{}")
    shop.apply("totals", 1)
    shop.define("broken", query="SELEC")
    (shop.root / "projections" / "counts.py").write_text(FOLD)
    with shop.serving() as site:

        def view(name, page=1):
            return site.json("/api/table?" + urlencode({"name": name, "page": page}))

        for name in ("_gapless_notes", 'totals"; DROP TABLE totals; --', "\0"):
            assert "There is no projection" in view(name)["error"]
        assert all("page" in view("totals", n)["error"] for n in (0, "1 OR 1", 10**9))
        assert view("broken") == {"query": None, "page": None}
        assert view("counts") == {"query": FOLD[FOLD.index("@gapless") :], "page": None}
        shop.project.models.database.execute("UPDATE totals SET amount = 'by hand'")
        assert view("totals")["page"]["rows"] == [["by hand"]]
        shop.project.models.database.execute("DROP TABLE totals")
        assert view("totals")["page"] is None
