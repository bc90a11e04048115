import json
from decimal import Decimal

import psycopg
import pytest

from gapless.connectors.sources.progress import SourceCheckpoint
from tests.connectors.sources.conftest import Origin
from tests.pgbench import logical_postgres

LARGE = "(SELECT string_agg(md5(n || '{}'), '') FROM generate_series(1, 400) n)"
"""SQL for a text that is too large for its row, and does not compress. Format it with a seed."""


class Captured(Origin):
    """The source `rows` captures the table `t`."""

    def source(self, **settings):
        super().source(**{"capture": "wal"} | settings)

    def add(self, name, **settings):
        """Declares one more source, over the table of its own name."""
        section = {"url": self.url, "table": name, "capture": "wal", "poll_every": "20ms"}
        self.rig.settings.setdefault("sources", {})[name] = section | settings
        self.rig.reopen()

    def history(self, log="log"):
        store = self.rig.project.store
        heads = store.heads(log).items()
        events = (event for p, head in heads for event in store.read(log, p, 0, head.position))
        return [(e.type, json.loads(e.payload, parse_float=Decimal)) for e in events]

    def latest(self, log="log"):
        """The log's rows by `id`, folded here."""
        last = {row["id"]: (type, row) for type, row in self.history(log)}
        return {id: row for id, (type, row) in last.items() if type != "deleted"}

    def table(self, name="t"):
        """PostgreSQL's own rows by `id`."""
        texts = self.sql(f"SELECT jsonb_strip_nulls(to_jsonb({name}))::text FROM {name}")
        rows = (json.loads(text, parse_float=Decimal) for (text,) in texts)
        return {row["id"]: row for row in rows}

    def progress(self, name="rows"):
        return SourceCheckpoint(self.rig.project.store.notes, name).progress

    def slot(self, column="slot_name"):
        mine = "database = current_database()"
        [(value,)] = self.sql(f"SELECT {column} FROM pg_replication_slots WHERE {mine}")
        return value


@pytest.fixture(scope="session")
def logical():
    with logical_postgres() as server:
        yield server
        server.kill()  # nothing here is worth a clean shutdown


@pytest.fixture
def captured(rig, logical):
    url = logical.new_database()
    with psycopg.connect(url) as connection:
        alter = f"ALTER DATABASE {url.rpartition('/')[2]} SET"
        connection.execute(f"{alter} TimeZone = 'Asia/Kolkata'; {alter} DateStyle = 'German'")
    origin = Captured(rig, url, lambda: psycopg.connect(url, autocommit=True), "timestamptz")
    with origin.sessions:
        yield origin
