"""`gapless drop source` frees its database, and a source refills a log that was dropped."""

import tomllib
from contextlib import closing

import psycopg
import pytest

from gapless.core.settings import editing
from gapless.errors import InvalidInput
from tests.pgbench import logical_postgres
from tests.servers import eventually


@pytest.fixture
def shop(jvm):
    with logical_postgres() as server:
        url = server.new_database()
        with closing(psycopg.connect(url, autocommit=True)) as connection:
            for table in ("items", "shelves"):
                connection.execute(f"CREATE TABLE {table} (id int PRIMARY KEY)")
                connection.execute(f"INSERT INTO {table} VALUES (1), (2)")
            yield url, lambda sql: connection.execute(sql).fetchall()


def test_the_slot_goes_with_the_last_source_of_its_database(rig, shop):
    url, sql = shop
    rig.settings["sources"] = {
        name: {"url": url, "table": name, "capture": "wal"} for name in ("items", "shelves")
    }
    rig.settings["logs"] |= {
        name: {"topic": f"{rig.topic}.{name}"} for name in ("items", "shelves")
    }
    rig.reopen()
    stored = "SELECT count(*) FROM _gapless_events"
    held = "SELECT (SELECT count(*) FROM pg_replication_slots), count(*) FROM pg_publication"
    assert rig.run("source") == [] and sql(held) == [(1, 1)]

    with rig.running("source"):
        eventually(lambda: rig.project.store.notes.kinds("lease capture"))
        for kind in ("source", "log"):
            code, text = rig.cli("drop", kind, "items", "--yes")
            assert code == 2 and "is running" in text

    assert "will fill it again" in rig.cli("drop", "log", "items", "--yes")[1]
    assert rig.sql(stored, "store") == [(2,)]
    assert rig.run("source") == [] and rig.sql(stored, "store") == [(4,)]

    assert "slot stays, for shelves" in rig.cli("drop", "source", "items", "--yes")[1]
    assert sql(held) == [(1, 1)]
    with rig.spawn(
        "drop", "source", "shelves", "--yes", aim="SIGKILL after pg_drop_repl"
    ) as killed:
        assert killed.wait() < 0 and sql(held) == [(0, 1)]
    assert rig.cli("drop", "source", "shelves", "--yes")[0] == 0
    assert sql(held) == [(0, 0)] and rig.sql(stored, "store") == [(4,)]
    del rig.settings["sources"]
    assert tomllib.loads((rig.root / "gapless.toml").read_text()) == rig.settings
    assert not rig.sql("SELECT 1 FROM _gapless_notes WHERE key LIKE '%shelves'", "store")
    assert rig.cli("drop", "source", "shelves", "--yes")[0] == 2


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_the_rest_of_the_settings_stays_as_it_was_typed(tmp_path, newline):
    before = "# mine\n[store]\nurl = 'x'\n\n"
    section = '[ sources."a" ]  # old\nurl = "${URL}"\n\n# why\nkey = [\n  "id",\n]\n\n'
    after = "# about ab\n[sources.ab]\ntable = 'a'"
    (tmp_path / "gapless.toml").write_text(before + section + after, newline=newline)
    edited = editing.with_section_renamed(tmp_path, "sources", "a", None)
    assert edited == (before + after).replace("\n", newline)
    assert editing.with_section_renamed(tmp_path, "sources", "b", None) is None


def test_a_section_in_another_spelling_is_refused(tmp_path):
    (tmp_path / "gapless.toml").write_text("sources.a.url = 'x'")
    with pytest.raises(InvalidInput, match=r"under the line \[sources.a\]"):
        editing.with_section_renamed(tmp_path, "sources", "a", None)
