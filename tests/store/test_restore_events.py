"""Every store takes lost events back. Another log stands for the store before its restore."""

import pytest

from gapless.core.events import Append
from gapless.core.settings import LogSettings
from gapless.errors import IdReused
from tests.store.kit import event, everything, stream_in

A, B, C = stream_in(0), "t3", stream_in(1)  # A and B share a partition


def appends(stream, ids):
    return [Append(stream, [event(id, time=0)]) for id in ids]


@pytest.fixture
def original(store, log):
    return store.create_log(f"was_{log}", LogSettings(partitions=3)).name


def test_lost_events_return_to_their_places_and_later_ones_follow_them(store, log, original):
    backup = appends(A, range(2040)) + appends(C, ["c1"])
    store.append(original, backup + appends(A, range(2040, 2060)) + appends(C, ["c2", "c3"]))
    later = [Append(A, [event("x"), event("y")]), *appends(A, [2041]), *appends(B, ["b"])]
    store.append(log, backup + later)
    for id in range(10):
        store.append(log, appends(A, [f"z{id}"]))
    displaced = store.page(log, 0, 2040, 9999)
    store.fence(log, "Run recover.")

    branches = {0: store.page(original, 0, 2040, 2060), 1: store.page(original, 1, 1, 3)}
    assert store.restore_events(log, 3, branches) == displaced

    assert (store.log(log).epoch, store.log(log).fence) == (3, None)
    stored = everything(store, log)
    assert stored[:2060] + stored[-3:] == everything(store, original)
    assert [(e.id, e.version, e.ends_append) for e in stored[2060:-3]] == [
        ("x", 2061, False),
        ("y", 2062, True),
        ("b", 1, True),
        *((f"z{n}", 2063 + n, True) for n in range(10)),
    ]
    assert store.find(log, [each.id for each in stored]) == {each.id: each for each in stored}
    for stream in (A, B, C):
        assert store.read_stream(log, stream) == [e for e in stored if e.stream == stream]
    receipts = store.append(log, [Append(A, [event("n")], 2072), Append(C, [event("m")], 3)])
    assert [receipt.position for receipt in receipts] == [2074, 4]


def test_an_event_that_was_appended_again_since_does_not_count_as_moved(store, log, original):
    store.append(original, appends(A, [1, 2]))
    store.append(log, appends(A, [2]))
    assert store.restore_events(log, 1, {0: store.page(original, 0, 0, 2)}) == []
    assert everything(store, log) == everything(store, original)


def test_a_graft_that_meets_a_reused_id_changes_nothing(store, log, original):
    store.append(original, appends(C, [1]) + appends(A, [2]))
    store.append(log, [Append(A, [event(2, b"[]")])])
    store.fence(log, "Run recover.")
    before = everything(store, log)
    with pytest.raises(IdReused):
        store.restore_events(log, 2, {p: store.page(original, p, 0, 1) for p in (1, 0)})
    assert (everything(store, log), store.log(log).fence) == (before, "Run recover.")
