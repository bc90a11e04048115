"""Where Kafka's client and the databases behave otherwise than one would assume."""

import shutil
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit
from uuid import uuid4

import psycopg
import pytest

from gapless.core import ports, settings
from gapless.core.database import connect, silence
from gapless.core.events import Append, NewEvent
from gapless.errors import Denied, GaplessError, InvalidInput, Rejected, Unavailable
from gapless.kafka import properties
from gapless.kafka.topic import Topic
from gapless.store import open_store
from tests.security.broker import SECRET
from tests.servers import eventually, missing
from tests.silent_proxy import SilentProxy


@pytest.mark.parametrize(
    "unsafe", [{"topic.acks": "1"}, {"topic.partitioner": "random"}, {"transactional.id": "one"}]
)
def test_an_unsafe_property_is_refused_under_each_of_its_names(unsafe):
    with pytest.raises(InvalidInput, match=next(iter(unsafe))):
        properties.check(unsafe)


@pytest.mark.parametrize("line", ['"metadata.broker.list" = "a:1"', '"bootstrap.servers" = ""'])
def test_a_slip_in_naming_the_brokers_does_not_start_a_local_one(tmp_path, line):
    (tmp_path / "gapless.toml").write_text(f"[kafka]\n{line}")
    with pytest.raises(InvalidInput, match=r"bootstrap\.servers"):
        settings.load(tmp_path)


def test_a_topic_name_that_collides_is_no_outage(broker):
    name = broker.topic(f"{uuid4().hex}.log").replace(".", "_")
    with (
        closing(Topic({"bootstrap.servers": broker.cluster.bootstrap}, name)) as topic,
        pytest.raises(GaplessError, match="Choose another name") as raised,
    ):
        topic.create(1, 1024)
    assert not isinstance(raised.value, Unavailable)


def test_a_database_that_refuses_is_no_outage(database):
    database.sql("CREATE DATABASE shut")
    database.sql("REVOKE CONNECT ON DATABASE shut FROM PUBLIC")
    reader = database.url("reader", "store")
    for url, meaning in [
        (database.url("reader", "store", f"{SECRET}-wrong"), "Check the user and password"),
        (reader.replace("/postgres?", "/shut?"), "Grant the role CONNECT"),
        (f"{reader}&sslmode=require", "Check sslmode"),
        (reader, "table _gapless_notes. A grant is missing: give it to the role gapless_reader"),
    ]:
        with closing(connect(url)) as refusing, pytest.raises(Denied, match=meaning) as raised:
            refusing.execute("DELETE FROM _gapless_notes")
        assert SECRET not in f"{raised.value} {raised.value.__cause__}"


def test_a_connection_to_a_server_that_takes_no_writes_is_made_again(database):
    url = database.server.new_database()
    name = url.rpartition("/")[2]
    database.sql(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
    with closing(connect(url)) as demoted:
        with pytest.raises(Unavailable, match="names the primary"), demoted.transaction():
            demoted.execute("CREATE TABLE written ()")
        database.sql(f"ALTER DATABASE {name} RESET default_transaction_read_only")
        demoted.execute("CREATE TABLE written ()")


def test_text_stays_text_whatever_the_databases_encoding(database):
    for encoding in ("sql_ascii", "latin1"):
        database.sql(f"CREATE DATABASE {encoding} ENCODING {encoding} TEMPLATE template0")
    with closing(connect(database.server.url("sql_ascii"))) as unchecked:
        assert unchecked.rows("SELECT $1::text", "5 €") == [("5 €",)]
    with closing(connect(database.server.url("latin1"))) as narrow, pytest.raises(Rejected):
        narrow.rows("SELECT $1::text", "5 €")


@pytest.fixture
def pooled(database):
    """PgBouncer in transaction mode. All its clients share one session, which commits lazily."""
    program = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")
    if not program:
        missing("PgBouncer is not installed (`apt install pgbouncer`).")
    server, [port] = database.server, ports.pick(1)
    name = server.new_database().rpartition("/")[2]
    database.sql(f"ALTER DATABASE {name} SET synchronous_commit = off")
    url = f"postgresql://postgres@{ports.HOST}:{port}/{name}"
    with tempfile.TemporaryDirectory() as folder:  # where a user other than root can read it
        Path(folder).chmod(0o755)
        (file := Path(folder, "pgbouncer.ini")).write_text(
            f"[databases]\n{name} = host={ports.HOST} port={server.port} user=postgres\n"
            f"[pgbouncer]\nlisten_addr = {ports.HOST}\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\ndefault_pool_size = 1\n"
        )
        file.chmod(0o644)
        with subprocess.Popen([program, "-q", file], **server._owner) as process:
            try:
                eventually(lambda: not ports.is_free(port))
                yield url
            finally:
                process.kill()


def test_behind_a_pooler_commits_are_durable_and_other_clients_are_left_alone(pooled):
    guards = "SELECT current_setting('synchronous_commit'), current_setting('lock_timeout')"
    with closing(open_store(pooled)) as one, closing(open_store(pooled)) as other:
        one.create_log("log", settings.LogSettings(partitions=1))
        for number in range(20):  # psycopg prepares a statement once it has run five times
            event = NewEvent(str(number), "Noted", b"{}")
            (one, other)[number % 2].append("log", [Append("stream", [event])])
        with psycopg.connect(pooled, autocommit=True) as stranger:
            assert stranger.execute(guards).fetchall() == [("off", "0")]
            assert stranger.execute("SELECT max(version) FROM _gapless_events").fetchone() == (20,)
        with one.database.transaction():
            assert one.database.rows(guards) == [("on", "30s")]


def test_behind_a_pooler_a_silence_is_told_from_a_long_statement(pooled, monkeypatch):
    monkeypatch.setattr(silence, "SILENCE_SECONDS", 0.5)
    with SilentProxy(urlsplit(pooled).port) as proxy, closing(connect(proxy.before(pooled))) as one:
        assert one.rows("SELECT 7 FROM pg_sleep(2.5)") == [(7,)]
        proxy.silence()
        with pytest.raises(Unavailable, match="connection was silent"):
            one.rows("SELECT 2")
        assert one.rows("SELECT 3") == [(3,)]
