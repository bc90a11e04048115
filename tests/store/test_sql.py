"""What only a SQL store has: transactions, and rows that SQL can change."""

import pytest

from gapless.core.database import connect
from gapless.core.events import Append, partition_of
from gapless.errors import GaplessError, InvalidInput, VersionConflict
from gapless.store import SqlStore
from tests.store.kit import event, everything


@pytest.fixture(params=["sqlite", "postgres"])
def server(request):
    return request.param


def test_cached_versions_survive_neither_a_failure_nor_another_writer(store, connect, log):
    def append(writer, stream, *ids):
        return writer.append(log, [Append(stream, [event(id)]) for id in ids])[-1].version

    first, second = [f"s{n}" for n in range(50) if partition_of(f"s{n}", 3) == 0][:2]
    assert append(store, first, 1, 2) == 2
    assert append(connect(), second, 3, 4) == 2
    assert append(store, second, 5, 6) == 4
    with pytest.raises(InvalidInput):
        append(store, second, *range(100, 400), "")
    with pytest.raises(VersionConflict):
        store.append(log, [Append(second, [event(7)]), Append(second, [event(8)], 0)])
    assert (append(store, second, 7, 8), append(store, first, 9, 10)) == (6, 4)


def test_an_append_that_rolls_back_leaves_no_hole(store, log):
    with store.database.transaction(commit=False):
        store.write(store.log(log), [Append("s", [event(1)])])
    assert store.append(log, [Append("s", [event(2)], 0)])[0].position == 1


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE _gapless_events SET type = 'Forged' WHERE position = 2",
        "DELETE FROM _gapless_events WHERE position = 2",
    ],
)
def test_an_event_changed_behind_the_stores_back_fails_its_checksum(store, log, change):
    store.append(log, [Append("s", [event(1), event(2), event(3)])])
    store.database.execute(change)
    with pytest.raises(GaplessError, match=r":2 is missing or does not match"):
        everything(store, log)


def test_a_store_of_a_newer_format_is_refused(store, log):
    store.database.execute("UPDATE _gapless_formats SET version = 99")
    with pytest.raises(InvalidInput, match=r"format 99.*Upgrade"):
        SqlStore(store.database)


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:hunter2@more@127.0.0.1/db",
        "postgresql://me:hunter2/more@127.0.0.1/db",
        "postgresql://me:hunter2%zz@127.0.0.1/db",
        "mysql://me:hunter2@127.0.0.1/db",
    ],
)
def test_a_wrong_url_is_refused_without_its_password(url):
    with pytest.raises(InvalidInput) as refusal:
        connect(url)
    assert "hunter2" not in str(refusal.value)
