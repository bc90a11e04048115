"""A writer outlives a restore, after which the id of its log is given to another."""

import pytest

from gapless.core.events import Append
from gapless.core.settings import LogSettings
from gapless.errors import InvalidInput
from gapless.store import identity
from tests.store.kit import event, everything


@pytest.fixture
def forget(server, request, url, store):
    """Takes an empty log away behind the store's back, as the restore of an older backup does."""

    def forget(log):
        if server == "cassandra":
            logs = f"{url.rpartition('/')[2]}.gapless_logs"
            cql = request.getfixturevalue("cassandra").cql
            cql(f"DELETE FROM {logs} WHERE shelf = 0 AND name = %s IF EXISTS", log.name)
            cql(f"UPDATE {logs} SET last_id = %s WHERE shelf = 0 IF last_id = %s", *last(log))
        else:
            store.database.execute("DELETE FROM _gapless_heads WHERE log = $1", log.id)
            store.database.execute("DELETE FROM _gapless_logs WHERE id = $1", log.id)

    return forget


def last(log):
    return log.id - 1 or None, log.id


@pytest.mark.parametrize("count", [1, 3])
def test_its_appends_and_reads_stay_in_its_own_log(store, connect, log, forget, count):
    appends = [Append("s", [event(n) for n in range(count)])]
    was = store.log(log)
    assert store.read_stream(log, "s") == []
    forget(was)
    later = connect()
    other = later.create_log(f"other_{log}", LogSettings(partitions=3))
    assert other.id == was.id
    later.append(other.name, [Append("s", [event("theirs")])])

    with pytest.raises(InvalidInput, match="There is no log"):
        store.append(log, appends)
    later.create_log(log, LogSettings(partitions=2))
    assert store.read_stream(log, "s") == []
    assert store.append(log, appends)[0].version == count
    assert [each.id for each in everything(later, log)] == [str(n) for n in range(count)]
    assert [each.id for each in everything(later, other.name)] == ["theirs"]


def test_a_store_has_its_identity_from_its_first_log_on(store, connect, log):
    known = identity.load(store.notes, "").id
    assert len(known) == 16 and identity.of_store(connect().notes) == known
