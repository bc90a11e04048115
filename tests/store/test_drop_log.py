"""A dropped log leaves no rows behind, and touches no other log."""

import os
from uuid import uuid4

import pytest

from gapless.core.events import Append
from gapless.core.settings import LogSettings
from gapless.errors import InvalidInput, Unavailable
from gapless.store import SqlStore
from tests.store.kit import event, everything

NAMES = ("heads", "chunks", "streams", "ids")


def rows_of(store, log):
    """How many rows each table has for a log's id, and on Cassandra the keys of all pieces."""
    if isinstance(store, SqlStore):
        select = "SELECT count(*) FROM _gapless_{} WHERE log = $1"
        return [store.database.rows(select.format(t), log)[0][0] for t in ("events", "heads")]
    rows = store._session.rows
    return [rows(f"SELECT log FROM {{keyspace}}.gapless_{t}").count((log,)) for t in NAMES]


def pieces(store):
    select = "SELECT commit_id, last, piece FROM {keyspace}.gapless_pieces"
    return set() if isinstance(store, SqlStore) else set(store._session.rows(select))


def fill(store, log):
    store.append(log, [Append("long", [event(f"l{n}") for n in range(2100)])])
    store.append(log, [Append(f"s{n}", [event(n, os.urandom(20_000))]) for n in range(6)])


def test_a_namesake_starts_empty_and_other_logs_keep_their_events(store, connect, log):
    store.append(log, [Append("a", [event(1)])])
    other, before = connect(), pieces(store)
    gone = store.create_log(f"log_{uuid4().hex}", LogSettings(partitions=2))
    fill(other, gone.name)
    assert all(rows_of(store, gone.id))

    store.drop_log(gone.name)
    store.drop_log(gone.name)
    assert not any(rows_of(store, gone.id)) and pieces(store) == before
    assert gone.name not in [each.name for each in store.logs()]
    with pytest.raises(InvalidInput, match="There is no log"):
        other.append(gone.name, [Append("s0", [event("late")])])

    assert store.create_log(gone.name, LogSettings(partitions=5)).id > gone.id
    [receipt] = other.append(gone.name, [Append("s0", [event(0, b"[]")], expected_version=0)])
    assert (receipt.version, receipt.position, receipt.added) == (1, 1, 1)
    assert [each.payload for each in everything(store, gone.name)] == [b"[]"]
    assert [each.id for each in everything(store, log)] == ["1"]


@pytest.mark.parametrize("server", ["cassandra"])
@pytest.mark.parametrize("table", ["logs", "chunks", "heads"])
def test_a_drop_that_fails_halfway_is_finished_by_the_next(store, log, table, monkeypatch):
    before, id, rows = pieces(store), store.log(log).id, store._session.rows
    fill(store, log)

    def failing(cql, *parameters, **options):
        if cql.startswith(f"DELETE FROM {{keyspace}}.gapless_{table} "):
            raise Unavailable("It is down.")
        return rows(cql, *parameters, **options)

    with monkeypatch.context() as patch, pytest.raises(Unavailable):
        patch.setattr(store._session, "rows", failing)
        store.drop_log(log)
    if table == "logs":  # the log is still there, so dropping another must leave it whole
        store.drop_log("another")
        assert len(everything(store, log)) == 2106
    assert any(rows_of(store, id))
    store.drop_log(log)
    assert not any(rows_of(store, id)) and pieces(store) == before


def test_kinds_of_notes_are_dropped_by_their_start_taken_literally(store):
    start = uuid4().hex
    for kind in ("a_ x", "a_ y é", "ab x", "A_ x"):
        store.notes.put(f"{start} {kind}", "key", "")
    store.notes.drop_kinds(f"{start} a_ ")
    assert store.notes.kinds(start) == [f"{start} A_ x", f"{start} ab x"]
