import json
from contextlib import ExitStack, closing
from decimal import Decimal

import psycopg
import pytest

from gapless.kafka.topic import Topic
from tests.connectors.sources.mariadb import Mariadb
from tests.projector.pipeline.rig import Rig


class Origin:
    """The user's database, and a project with the source `rows` over its table `t`."""

    def __init__(self, rig, url, connect, instant):
        self.rig, self.url, self._connect = rig, url, connect
        self.instant = instant
        """The type of a time with microseconds and a zone."""
        self.sessions = ExitStack()
        self.sql = self.session()

    def session(self):
        """A function that runs statements on a connection of its own."""
        connection = self.sessions.enter_context(closing(self._connect()))

        def run(*statements):
            cursor = connection.cursor()
            for statement in statements:
                cursor.execute(statement)
            return list(cursor.fetchall()) if cursor.description else None

        return run

    def source(self, **settings):
        to = {} if "topic" in settings else {"log": "log"}
        quick = {"grace": "0s", "poll_every": "20ms"}
        self.rig.settings["sources"] = {
            "rows": {"url": self.url, "table": "t"} | to | quick | settings
        }
        self.rig.reopen()

    def sync(self):
        assert self.rig.run("source") == []

    def refusal(self, **settings):
        self.source(**settings)
        [trouble] = self.rig.run("source")
        return trouble

    def events(self):
        return self.rig.stored() if self.rig.project.store.find_log("log") else []

    def rows(self):
        return [json.loads(event.payload, parse_float=Decimal) for event in self.events()]

    def ids(self):
        return [row["id"] for row in self.rows()]

    def published(self):
        with closing(Topic(self.rig.project.kafka, self.rig.topic)) as topic:
            return list(topic.read(topic.extent().offsets))


@pytest.fixture(scope="session")
def mariadb():
    with Mariadb() as server:
        yield server


@pytest.fixture
def rig(tmp_path, kafka, spark):
    with closing(Rig(tmp_path / "a project", kafka, partitions=1)) as rig:
        yield rig


@pytest.fixture
def in_postgres(rig, postgres):
    url = postgres.new_database()
    with psycopg.connect(url) as connection:
        connection.execute(f"ALTER DATABASE {url.rpartition('/')[2]} SET TimeZone = 'Asia/Kolkata'")
    origin = Origin(rig, url, lambda: psycopg.connect(url, autocommit=True), "timestamptz")
    with origin.sessions:
        yield origin


@pytest.fixture
def in_mariadb(rig, mariadb):
    name = mariadb.new_database()
    url = f"mariadb://root@127.0.0.1:{mariadb.port}/{name}"
    origin = Origin(rig, url, lambda: mariadb.connect(name), "timestamp(6) NULL")
    with origin.sessions:
        yield origin


@pytest.fixture(params=["postgres", "mariadb"])
def origin(request):
    return request.getfixturevalue(f"in_{request.param}")
