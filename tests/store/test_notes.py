"""Every store's notes, and the leases that are built on them."""

from uuid import uuid4

import pytest

from gapless.core import lease
from gapless.core.lease import Lease, holders
from tests.servers import eventually


@pytest.fixture
def kind():
    return f"it's {uuid4().hex}"


def test_notes_are_kept_by_kind_and_listed_in_the_order_of_their_keys(store, kind):
    texts = {"b": "", "é": "'; --{keyspace}", "B": "x" * 200_000, "a b": "1"}
    for key, text in texts.items():
        store.notes.put(kind, key, text)
    store.notes.put(f"{kind} too", "b", "other")
    store.notes.put(kind, "a b", "1")

    found = store.notes.all(kind)
    assert list(found) == ["B", "a b", "b", "é"]
    assert {key: note.text for key, note in found.items()} == texts
    assert [note.revision for note in found.values()] == [1, 2, 1, 1]
    assert store.notes.get(kind, "c") is None and store.notes.all(f"{kind} not") == {}


def test_a_swap_writes_only_over_what_it_read(store, kind):
    notes = store.notes
    assert notes.swap(kind, "key", None, "one")
    first = notes.get(kind, "key")
    assert not notes.swap(kind, "key", None, "late")
    assert notes.swap(kind, "key", first, "two")
    assert not notes.swap(kind, "key", first, "two")
    second = notes.get(kind, "key")
    assert (second.text, second.revision) == ("two", 2)

    for _ in range(2):
        notes.drop(kind, "key")
    assert not notes.swap(kind, "key", second, "late") and notes.all(kind) == {}
    assert notes.swap(kind, "key", None, "again") and notes.get(kind, "key").revision == 1


def test_a_note_ages_from_its_last_write(store, kind):
    store.notes.put(kind, "new", "")
    store.notes.put(kind, "old", "")
    eventually(lambda: store.notes.get(kind, "old").age > 0.1)
    store.notes.put(kind, "new", "")
    found = store.notes.all(kind)
    assert 0 <= found["new"].age < found["old"].age - 0.09 < 600


def test_holders_of_a_lease_share_the_partitions_and_take_over_from_one_that_left(connect, kind):
    first, second = Lease(connect().notes, kind), Lease(connect().notes, kind)
    assert first.share(4) == [0, 1, 2, 3]
    assert sorted([second.share(4), first.share(4)]) == [[0, 2], [1, 3]]
    first.resign()
    assert second.share(4) == [0, 1, 2, 3]
    second.resign()
    assert holders(connect().notes, kind) == []


def test_a_holder_that_went_silent_on_another_machine_is_waited_out(store, kind, monkeypatch):
    store.notes.put(f"lease {kind}", "elsewhere 1 token", "")
    assert holders(store.notes, kind) == ["elsewhere 1 token"]
    monkeypatch.setattr(lease, "LEASE_SECONDS", 0.1)
    eventually(lambda: holders(store.notes, kind) == [])
