import hashlib
import threading
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.metadata import version

import pytest

from gapless.core.jvm import jars, maven
from gapless.errors import GaplessError

CONTENT = b"a library" * 1000
JAR = jars.Jar("org.example:thing:1.0", len(CONTENT), hashlib.sha256(CONTENT).hexdigest())
BASIC = "Basic " + b64encode(b"ann:s3cret").decode()


class Mirror(BaseHTTPRequestHandler):
    """Gives the server's `answers` in turn, and then the jar."""

    def do_GET(self):
        self.server.requests.append((self.path, self.headers["Authorization"]))
        status, body = self.server.answers.pop(0) if self.server.answers else (200, CONTENT)
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def mirror(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as server:
        server.requests, server.answers = [], []
        server.url = f"http://127.0.0.1:{server.server_port}/maven"
        monkeypatch.setenv("HOME", str(tmp_path))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv(maven.OVERRIDE, server.url)
        monkeypatch.delenv(jars.OFFLINE, raising=False)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def provide(tmp_path):
    return lambda: jars.provide([JAR], tmp_path / "cache", "Fetching")[0]


@pytest.fixture
def configure(tmp_path, monkeypatch, mirror):
    def configure(mirror_of="*", password="s3cret"):
        monkeypatch.delenv(maven.OVERRIDE)
        settings = f"""<settings xmlns="http://maven.apache.org/SETTINGS/1.2.0">
          <mirrors><mirror>
            <id>work</id><mirrorOf>{mirror_of}</mirrorOf><url>{mirror.url}/</url>
          </mirror></mirrors>
          <servers><server>
            <id>work</id><username>ann</username><password>{password}</password>
          </server></servers>
        </settings>"""
        put(tmp_path / ".m2" / "settings.xml", settings.encode())

    return configure


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def test_the_connector_is_pinned_at_the_version_of_pyspark():
    names = {jar.name for jar in jars.pinned("spark")}
    assert f"spark-sql-kafka-0-10_2.13-{version('pyspark')}.jar" in names


def test_racing_callers_download_a_jar_once(provide, mirror):
    with ThreadPoolExecutor(6) as pool:
        contents = list(pool.map(lambda _: provide().read_bytes(), range(6)))
    assert contents == [CONTENT] * 6
    assert mirror.requests == [("/maven/org/example/thing/1.0/thing-1.0.jar", None)]


def test_progress_goes_to_standard_error_and_only_while_downloading(provide, capsys):
    provide()
    first = capsys.readouterr()
    assert (first.out, "Fetching" in first.err) == ("", True)
    provide()
    assert capsys.readouterr() == ("", "")


def test_a_damaged_jar_in_the_cache_is_replaced(provide):
    provide().write_bytes(CONTENT.upper())
    assert provide().read_bytes() == CONTENT


def test_a_download_with_another_checksum_is_refused_and_not_kept(provide, mirror, tmp_path):
    mirror.answers = [(200, CONTENT.upper())]
    with pytest.raises(GaplessError, match=r"thing-1\.0\.jar.*checksum"):
        provide()
    assert [path.name for path in (tmp_path / "cache").iterdir()] == [".lock"]


def test_a_busy_mirror_and_a_cut_download_are_tried_again(provide, mirror):
    mirror.answers = [(503, b""), (200, CONTENT[:100])]
    assert provide().read_bytes() == CONTENT


def test_the_mirror_in_maven_settings_is_used_with_its_login(
    provide, mirror, configure, monkeypatch
):
    monkeypatch.setenv("MIRROR_PASSWORD", "s3cret")
    configure(password="${env.MIRROR_PASSWORD}")
    assert maven.remote().url == mirror.url
    provide()
    assert mirror.requests == [(f"/maven/{JAR.path}", BASIC)]


@pytest.mark.parametrize("mirror_of", ["*,!central", "snapshots", "external:http:*"])
def test_a_mirror_of_other_repositories_is_not_used(configure, mirror_of):
    configure(mirror_of)
    assert maven.remote() == maven.Repository(maven.CENTRAL)


def test_an_encrypted_password_is_explained(configure):
    configure(password="{COQLCE6DU6GtcS5P=}")
    with pytest.raises(GaplessError, match=f"encrypted.*{maven.OVERRIDE}"):
        maven.remote()


def test_a_login_is_neither_shown_nor_redirected(provide, mirror, monkeypatch, capsys):
    monkeypatch.setenv(maven.OVERRIDE, mirror.url.replace("//", "//ann:s3cret@"))
    mirror.answers = [(302, b""), (401, b"")]
    with pytest.raises(GaplessError, match="HTTP 401") as refusal:
        provide()
    assert [login for _, login in mirror.requests] == [BASIC, None]
    assert "s3cret" not in f"{refusal.value} {capsys.readouterr()} {maven.remote()}"


@pytest.mark.parametrize("url", ["ann:s3cret@127.0.0.1", "http://ann:s3cret/x@127.0.0.1"])
def test_a_malformed_address_is_refused_without_being_shown(monkeypatch, url):
    monkeypatch.setenv(maven.OVERRIDE, url)
    with pytest.raises(GaplessError, match="not a valid URL") as refusal:
        maven.remote()
    assert "s3cret" not in str(refusal.value)


@pytest.mark.parametrize(
    "place", [f"offline/{JAR.name}", f"offline/{JAR.path}", f".m2/repository/{JAR.path}"]
)
def test_a_jar_on_this_machine_needs_no_network(provide, mirror, tmp_path, monkeypatch, place):
    monkeypatch.setenv(jars.OFFLINE, str(tmp_path / "offline"))
    put(tmp_path / place, CONTENT)
    assert provide().read_bytes() == CONTENT
    assert mirror.requests == []


def test_an_offline_folder_that_lacks_a_jar_names_it(provide, mirror, tmp_path, monkeypatch):
    monkeypatch.setenv(jars.OFFLINE, str(tmp_path))
    with pytest.raises(GaplessError, match=r"no intact thing-1\.0\.jar"):
        provide()
    assert mirror.requests == []
