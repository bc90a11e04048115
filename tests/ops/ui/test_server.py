"""The command and its routes, as a client on this machine meets them."""

import os
import shutil
import socketserver
import subprocess
import sys
import threading
from urllib.parse import urlencode

import psutil
import pytest
from typer.testing import CliRunner

from gapless.cli.main import application
from gapless.errors import InvalidInput
from gapless.ops import stopped
from gapless.ops.drills.kit.proxy import Proxy
from gapless.ops.ui import board
from gapless.ops.ui.access import TOKEN_VARIABLE
from gapless.schema import log_schema
from tests.ops.ui.kit import Site
from tests.servers import eventually

TOKEN = "correct-horse-battery"
EVENTS = """
from decimal import Decimal
from typing import Annotated
import gapless

class Weighed(gapless.Event, log="sales", encoding="avro"):
    count: int
    grams: Annotated[Decimal, gapless.digits(5, 2)]
"""


@pytest.mark.parametrize(
    ("host", "token", "cause"),
    [
        *((host, "", "needs a token") for host in ("0.0.0.0", "::", "localhost.example")),
        ("", "", "no address"),
        ("127.0.0.1", "short", "16 to 512"),
    ],
)
def test_it_refuses_before_it_listens(shop, monkeypatch, host, token, cause):
    monkeypatch.chdir(shop.root)
    monkeypatch.setattr(socketserver.TCPServer, "server_bind", lambda _: pytest.fail("It bound."))
    with pytest.raises(InvalidInput, match=cause):
        CliRunner().invoke(
            application(),
            ["ui", "--listen", f"[{host}]:0" if ":" in host else f"{host}:0"],
            env={TOKEN_VARIABLE: token},
            catch_exceptions=False,
        )


def test_the_command_starts_no_jvm_and_keeps_its_token_to_itself(new_shop):
    shop = new_shop(topics={"clicks": {}})  # whose lag must not be had by starting the local Kafka
    shop.append("a", b"{}")
    shutil.copy(log_schema.path(shop.root, "sales"), log_schema.path(shop.root, "clicks"))
    shop.define("totals", "clicks")
    command = [sys.executable, "-X", "importtime", "-m", "gapless", "ui", "--listen=0", "--verbose"]
    environment, log = os.environ | {TOKEN_VARIABLE: TOKEN}, shop.root / "stderr"
    with (
        log.open("w") as stderr,
        subprocess.Popen(
            command,
            cwd=shop.root,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
        ) as process,
    ):
        try:
            url = process.stdout.readline().strip()
            site = Site(int(url.split(":")[2].rstrip("/")))
            assert url == site.url
            for wrong in ("", TOKEN, f"Bearer {TOKEN}x", f"Bearer {TOKEN[:-1]}", "Bearer é"):
                for route in (
                    "state",
                    "recent?log=sales",
                    "table?name=totals",
                    f"history?log=sales&stream=a&token={TOKEN}",
                ):
                    assert site.request(f"/api/{route}", Authorization=wrong)[0] == 401
            right = {"Authorization": f"Bearer {TOKEN}", "Host": "status.example"}
            eventually(
                lambda: all(site.json(**right)[part]["value"] for part in ("doctor", "flow"))
            )
            assert site.json(**right)["doctor"]["value"]["unchecked"]  # as its Kafka is stopped
            listening = [
                c.laddr for c in psutil.Process(process.pid).net_connections() if not c.raddr
            ]
            assert listening == [("127.0.0.1", site.port)]
            assert psutil.Process(process.pid).children() == []
        finally:
            process.terminate()
    assert process.returncode == 0
    assert "gapless.ops.doctor" in log.read_text()
    assert "pyspark" not in log.read_text()
    assert TOKEN not in log.read_text()
    assert not (shop.root / ".gapless" / "kafka").exists()


def test_it_answers_reads_under_its_own_name_and_nothing_else(shop):
    with shop.serving() as site:
        for host in ("localhost", "LOCALHOST:8080", "127.0.0.1:1", "[::1]:4275"):
            assert site.request("/api/state", Host=host)[0] == 200
        for host in (
            "rebound.example",
            "127.0.0.1.example",
            "localhost@example",
            "localhost:1:2",
            "",
        ):
            assert {site.request(path, Host=host)[0] for path in ("/", "/api/state")} == {403}
        answers = [
            site.request("/api/state", verb) for verb in ("POST", "PUT", "DELETE", "OPTIONS")
        ]
        answers += [site.request(path) for path in ("/../server.py", "/api/state?since=nan", "/")]
        assert [status for status, _, _ in answers] == [405, 405, 405, 405, 404, 400, 200]
        for _, headers, _ in answers:
            assert headers["Content-Security-Policy"].startswith("default-src 'none';")
            assert "unsafe" not in headers["Content-Security-Policy"]
            assert "Access-Control-Allow-Origin" not in headers
        with pytest.raises(InvalidInput, match="--listen"), shop.serving(port=site.port):
            pass


def test_a_history_is_paged_bounded_and_decoded(new_shop, new_database):
    shop = new_shop(store={"url": new_database()})
    (shop.root / "events.py").write_text(EVENTS)
    shop.append("a/b &c", *(b'{"n":%d}' % n for n in range(1, 61)))
    shop.append("large", b'"%s"' % (b"x" * 900_000), b"\0" * 900_000)
    # In Avro: 2**62 as a zigzag varint, and then one byte that holds 110 hundredths.
    avro = b"\x80" * 9 + b"\x01\x02\x6e"
    shop.append("avro", avro, b"\x80", type="Weighed", content_type="application/avro")
    with shop.serving() as site:

        def history(stream, log="sales", **more):
            return site.json("/api/history?" + urlencode({"log": log, "stream": stream, **more}))

        for until, versions in ((0, (60, 35)), (30, (30, 5)), (3, (3, 0)), (999, (60, 35))):
            texts = [each["payload"]["text"] for each in history("a/b &c", until=until)["events"]]
            assert texts == [f'{{\n  "n": {n}\n}}' for n in range(*versions, -1)]
        assert len(site.request("/api/history?log=sales&stream=large")[2]) < 15_000
        assert [each["payload"]["is_cut"] for each in history("large")["events"]] == [True, True]
        broken, decoded = (each["payload"] for each in history("avro")["events"])
        assert decoded["text"] == '{\n  "count": 4611686018427387904,\n  "grams": 1.10\n}'
        assert broken["form"] == "hex"
        assert "Did you mean 'sales'?" in history("a", log="sale")["error"]
        assert all("U+0000" in history(*names)["error"] for names in (["\0"], ["a", "\0"]))
        assert site.json("/api/recent?log=sales") == ["avro", "large", "a/b &c"]


def test_kafka_shows_as_away_until_it_answers(new_shop, kafka, monkeypatch):
    monkeypatch.setattr(stopped, "KAFKA_SECONDS", 1.0)
    proxy = Proxy(kafka)  # it takes connections, and says nothing until it is entered
    shop = new_shop(kafka={"bootstrap.servers": proxy.bootstrap})
    shop.append("a", b"{}")
    with shop.serving() as site:
        assert proxy.bootstrap in eventually(lambda: site.server("Kafka")["error"])
        assert eventually(site.nodes)["log sales"]["events"] == 1
        assert f"Kafka is unavailable. No broker answers at {proxy.bootstrap}." in shop.status()[1]
        examined = eventually(lambda: site.json()["doctor"]["at"])
        sampled = site.json()["flow"]["at"]
        eventually(lambda: site.json()["flow"]["at"] > sampled)
        with proxy:
            eventually(lambda: site.server("Kafka")["text"] == "1 broker")
            eventually(lambda: site.json()["doctor"]["at"] > examined)


def test_a_frozen_server_holds_up_no_request(shop, monkeypatch):
    thawed, status = threading.Event(), board.status
    monkeypatch.setattr(board, "TIMEOUT_SECONDS", 0.1)
    monkeypatch.setattr(board, "status", lambda project: thawed.wait() and status(project))
    with shop.serving() as site:
        assert "no answer" in eventually(lambda: site.json()["flow"]["error"])
        thawed.set()
        eventually(lambda: site.json()["flow"]["value"] == [])


def test_it_follows_edited_settings_and_outlives_broken_ones(shop):
    shop.append("a", b"{}")
    shop.define("totals")
    with shop.serving() as site:
        assert eventually(site.nodes)["table totals"]["reads"] == ["topic sales"]
        (shop.root / "gapless.toml").write_text("[logs")
        assert "gapless.toml" in eventually(lambda: site.json()["flow"]["error"])
        shop.settings["projections"] = {"totals": {"recompute_every": "1h"}}
        shop.save()
        eventually(lambda: site.nodes()["table totals"]["reads"] == ["log sales"])
