"""The page in headless Chromium."""

import re
from decimal import Decimal
from itertools import combinations

import msgspec
from playwright.sync_api import expect

from gapless.core import journal
from gapless.ops.audit.report import Audit, ModelAudit, TopicAudit
from gapless.ops.doctor import Finding, Unchecked
from gapless.tables.models.quarantine import Entry, State
from tests.ops.ui.kit import MARKUP, assert_fits_a_phone
from tests.servers import eventually

FIX = "gapless quarantine discard held 0:2"
TOKEN = "correct-horse-battery"


def node(page, id):
    return page.locator(f'.node[data-key="{id}"]')


def troubled(shop, findings):
    """Every text that a user or a producer can choose holds markup."""
    exact = b'{"big":9007199254740993,"price":12345678901234567.890,"note":%s}'
    payloads = (exact % msgspec.json.encode(MARKUP), b"\xff\xfe<b>", MARKUP.encode())
    _, bad, _ = shop.append(MARKUP, *payloads, type=MARKUP, metadata='{"by":"<i>me</i>"}')
    shop.relay()
    shop.apply("whole", 3)
    held = Entry(State.HELD, MARKUP, bad, "sales")
    shop.apply("held", 1, f"{MARKUP} `gapless $(x)` `{FIX}`.", [held])
    journal.record_heal(shop.project.store.notes, "relay sales", 7, MARKUP)
    row = {"n": 2**70 + 1, "sum": Decimal("0.10"), "name": MARKUP}
    audit = Audit([TopicAudit("sales", 3)], [ModelAudit("whole", missing=1, missing_rows=[row])])
    shop.project.models.notes.put("audit", "last", msgspec.json.encode(audit).decode())
    findings.findings.append(Finding("acks", "risk", *[MARKUP] * 4))
    findings.unchecked.append(Unchecked("Kafka", MARKUP))


def test_trouble_is_shown_with_its_cure_and_markup_stays_text(page, shop, findings):
    troubled(shop, findings)
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    with shop.serving() as site:
        page.goto(site.url)
        expect(page.locator("h1")).to_have_text("2 problems need attention")
        expect(node(page, "table held")).to_contain_text(re.compile("held.*1 event.*2 behind"))
        expect(node(page, "table whole")).to_contain_text("current")
        expect(page.locator(".wire")).to_have_count(3)
        expect(page.locator("#notices .command")).to_have_text(
            [FIX, "gapless audit --repair", "gapless run"]
        )
        page.get_by_label(f"Copy: {FIX}").first.click()
        expect(page.locator("#notices .copied")).to_have_text("Copied")
        expect(page.locator("#notices .copied")).to_be_visible()
        assert page.evaluate("navigator.clipboard.readText()") == FIX
        for card in ("notices", "heals", "quarantine", "audit", "doctor"):
            expect(page.locator(f"#{card}")).to_contain_text(MARKUP)
        expect(page.locator("#audit")).to_contain_text("n=1180591620717411303425, sum='0.10'")
        expect(page.locator("#heals")).to_contain_text("7 events in 1 heal")
        expect(page.locator("main :is(img, script, i)")).to_have_count(0)
        assert_fits_a_phone(page)

        page.locator("#quarantine summary").press("Enter")
        page.get_by_text("The stream's history").press("Enter")
        expect(page.locator("#history h2")).to_have_text(MARKUP)
        page.get_by_role("link", name="Newest").first.click()
        expect(page.get_by_role("textbox", name="Stream")).to_have_value(MARKUP)
        expect(page.locator("pre")).to_contain_text([MARKUP, "ff fe 3c 62 3e", "9007199254740993"])
        expect(page.locator("pre").last).to_contain_text("12345678901234567.890")
        expect(page.locator("main :is(img, script, i)")).to_have_count(0)
        assert page.title() == "(!) my shop · Gapless"
        assert_fits_a_phone(page)

        (shop.root / "projections" / "held.sql").unlink()
        page.get_by_role("link", name="Overview").click()
        expect(page.locator("#quarantine")).to_contain_text("Nothing is in quarantine")


def test_an_empty_project_fills_live_and_the_keyboard_keeps_its_place(page, shop):
    with shop.serving() as site:
        page.goto(site.url)
        for text in ("Nothing here yet", "No audit has run yet", "Nothing has needed healing"):
            expect(page.locator("main")).to_contain_text(text)
        shop.append("a", b"{}")
        shop.apply("totals", 1)
        expect(page.locator("#notices")).to_contain_text("no relay or projector is running")

        node(page, "table totals").press("Space")
        shop.append("a\u202eb", *[b"{}"] * 1200)
        shop.relay()
        expect(node(page, "log sales")).to_contain_text("1,201 events")
        expect(node(page, "table totals")).to_be_focused()
        page.get_by_role("button", name="events", exact=True).press("Enter")
        expect(page.locator("#lag .legend button")).to_have_text(["totals1,200"])
        page.locator("#lag .plot").focus()
        newest = page.locator("#lag .plot .series").get_attribute("d")
        assert len(set(re.findall(r" ([\d.]+)", newest))) > 1  # it was level, and then it was not
        page.keyboard.press("ArrowLeft")
        expect(page.locator("#lag .plot time")).to_be_visible()

        page.get_by_role("link", name="Streams").press("Enter")
        page.get_by_role("link", name="a\\u{202e}b").press("Enter")
        expect(page.locator("#history .aside")).to_contain_text("1,176 to 1,200 of 1,200 events")
        page.locator("#history footer").get_by_role("link", name="Older").click()
        expect(page.locator("#history .aside")).to_contain_text("1,151 to 1,175 of 1,200 events")
        expect(page.locator("#history li").first).to_be_in_viewport()
        page.get_by_role("link", name="Oldest").first.press("Enter")
        expect(page.locator("#history .aside")).to_contain_text("1 to 25 of 1,200 events")
        page.get_by_role("textbox", name="Stream").fill("nobody")
        page.keyboard.press("Enter")
        expect(page.locator("main")).to_contain_text("sales has no such stream")

        shop.project.store.create_log("visits", shop.project.settings.log("visits"))
        page.get_by_role("textbox", name="Stream").fill("typed first")
        page.get_by_role("combobox").select_option("visits")
        expect(page.locator("main")).to_contain_text("visits has no such stream")
        expect(page.get_by_role("textbox", name="Stream")).to_have_value("typed first")


def test_sources_foreign_topics_and_sinks_are_wired_without_overlap(page, new_shop):
    shop = new_shop(
        sources={
            "till": {"url": "postgresql://me:hunter2@127.0.0.1/till", "table": "t", "log": "sales"}
        },
        topics={"clicks": {}, "returns": {"ingest_into": "refunds"}},
        sinks={
            name: {"log": log, "url": f"delta:///{name}"}
            for name, log in (("lake", "sales"), ("raw", "clicks"))
        },
    )
    shop.append("a", b"{}")
    shop.apply("totals", 1)
    journal.record_report(shop.project.models.notes, "sink lake", journal.StepReport(1, 5, MARKUP))
    with shop.serving() as site:
        page.goto(site.url)
        expect(node(page, "sink lake")).to_contain_text(re.compile("failed.*5 behind"))
        expect(page.locator("#notices")).to_contain_text(MARKUP)
        assert "hunter2" not in str(site.json())
        wires = page.locator(".wire").evaluate_all("all => all.map(each => each.dataset.key)")
        assert sorted(wires) == [
            "log refunds > topic refunds",
            "log sales > topic sales",
            "source returns > log refunds",
            "source till > log sales",
            "topic clicks > sink raw",
            "topic sales > sink lake",
            "topic sales > table totals",
        ]
        boxes = page.locator(".node").evaluate_all("all => all.map(e => e.getBoundingClientRect())")
        for a, b in combinations(boxes, 2):
            assert a["left"] != b["left"] or a["bottom"] <= b["top"]


def test_it_asks_for_the_token_and_comes_back_after_a_restart(page, new_shop):
    shop, addresses = new_shop(store={"url": "none"}), []
    shop.define("totals")
    page.on("request", lambda request: addresses.append(request.url))
    with shop.serving(TOKEN) as site:
        page.goto(site.url)
        for attempt, answer in (("wröng", "That is not the token."), (TOKEN, "totals")):
            page.get_by_label("Token").fill(attempt)
            page.keyboard.press("Enter")
            expect(page.locator("main")).to_contain_text(answer)
        expect(node(page, "topic sales")).to_contain_text("external")
        expect(page.locator("#servers")).to_contain_text("Store none")
    expect(page.locator("h1")).to_have_text("No contact with gapless ui")
    shop.project.models.set_paused("totals", True)
    with shop.serving(TOKEN, site.port):
        expect(node(page, "table totals")).to_contain_text("paused")
        page.get_by_role("link", name="Streams").click()
        expect(page.locator("main")).to_contain_text("Streams are read from the event store")

        def background():
            return page.evaluate("getComputedStyle(document.body).backgroundColor")

        light = background()
        page.emulate_media(color_scheme="dark")
        assert background() != light
        page.get_by_role("button", name="Theme").click()
        assert background() == light
    expect(page.locator("h1").first).to_have_text("No contact with gapless ui")
    with shop.serving(TOKEN[::-1], site.port):
        expect(page.get_by_label("Token")).to_have_value("")
        expect(page.get_by_role("alert", include_hidden=True)).to_have_text("")
        expect(page.locator("#lock")).to_have_css("opacity", "1")
    assert not any(TOKEN in address for address in addresses)


def test_a_database_that_is_away_shows_as_such_until_it_is_back(page, new_shop, postgres, broker):
    url = postgres.new_database().replace("postgres@", "postgres:hunter2@")
    shop = new_shop(store={"url": url}, models={"url": url}, kafka=broker)
    shop.append("a", b"{}")
    shop.relay()
    shop.apply("totals", 1)
    journal.record_heal(shop.project.store.notes, "relay sales", 7, "Lost.")
    with shop.serving() as site, shop.running("relay sales", "projection totals"):
        page.goto(site.url)
        expect(page.locator("h1")).to_have_text("Everything is keeping up")
        expect(page.locator("#heals")).to_contain_text("7 events in 1 heal")  # not counted twice
        postgres.stop()
        try:
            expect(page.locator("#notices h3")).to_have_text(
                ["Store unavailable", "Models unavailable"]
            )
            expect(page.locator(".verdict")).to_contain_text("The flow is shown as it was at")
            eventually(lambda: site.request("/api/recent?log=sales")[0] == 503)
            assert b"hunter2" not in site.request("/api/state")[2]
        finally:
            postgres.start()
        expect(page.locator("h1")).to_have_text("Everything is keeping up")
