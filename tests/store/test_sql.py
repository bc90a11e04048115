"""What only a SQL store has: transactions, and rows that SQL can change."""

import pytest

from gapless.core.database import connect
from gapless.core.events import Append
from gapless.errors import GaplessError, InvalidInput
from gapless.store import SqlStore
from tests.store.kit import event, everything


@pytest.fixture(params=["sqlite", "postgres"])
def server(request):
    return request.param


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
