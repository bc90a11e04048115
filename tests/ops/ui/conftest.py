import shutil
from contextlib import ExitStack

import pytest

from gapless.ops import doctor, stopped
from gapless.ops.ui import board
from tests.ops.ui.kit import Shop
from tests.servers import missing

_QUIET = ("--disable-gpu", "--disable-quic", "--disable-background-networking")


@pytest.fixture(autouse=True)
def findings(monkeypatch):
    """What the doctor will say. The pollers run often, so that tests need not wait."""
    report = doctor.DoctorReport([], ["Kafka"], [])
    monkeypatch.setattr(doctor, "examine", lambda *_, **__: report)
    for interval in ("FLOW_SECONDS", "SLOW_SECONDS"):
        monkeypatch.setattr(board, interval, 0.2)
    return report


@pytest.fixture
def new_shop(tmp_path):
    with ExitStack() as projects:

        def make(**settings):
            shop = Shop(tmp_path / "my shop", **settings)
            projects.enter_context(shop.project)
            return shop

        yield make


@pytest.fixture
def broker(monkeypatch):
    """Settings that name a Kafka, whose probe is answered without one."""
    monkeypatch.setattr(stopped, "brokers", lambda _: 1)
    return {"bootstrap.servers": "127.0.0.1:1"}


@pytest.fixture
def shop(new_shop):
    return new_shop()


@pytest.fixture(scope="module")
def browser():
    """Not for the session: Playwright keeps an event loop running, which asyncio's tests mind."""
    from playwright.sync_api import expect, sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        missing("Chromium is not on the PATH. Install it: apt install chromium.")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=_QUIET)


@pytest.fixture
def page(browser):
    """The test fails if a script throws, the CSP is broken, or another origin is asked."""
    faults, origins = [], set()
    with browser.new_context(
        viewport={"width": 1360, "height": 900}, reduced_motion="reduce"
    ) as context:
        page = context.new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", faults.append)
        page.on("console", lambda m: "Failed to load" in m.text or faults.append(m.text))
        page.on("request", lambda request: origins.add(request.url.split("/")[2]))
        yield page
    assert not faults
    assert [origin.partition(":")[0] for origin in origins] == ["127.0.0.1"]
