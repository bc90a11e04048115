"""Every store replaces an event's content, and keeps its position and checksum."""

import random

from gapless.core import erased
from gapless.core.erased import Mark
from gapless.core.events import Append, NewEvent
from gapless.store import arrow


def everything(store, log):
    return [e for p, head in store.heads(log).items() for e in store.read(log, p, 0, head.position)]


def test_erased_events_keep_their_places_and_their_neighbours(store, log):
    chance = random.Random(7)
    appends = [
        Append(f"s{n % 4}", [NewEvent(f"{n}.{i}", "Noted", chance.randbytes(size)) for i in (1, 2)])
        for n, size in enumerate([10, 300_000, 10, 10, 900_000, 10])
    ]
    for each in appends:
        store.append(log, [each])
    before, heads, ids = everything(store, log), store.heads(log), ["0.1", "1.2", "4.1", "5.2"]

    for _ in range(2):
        store.erase(log, ids, lambda event: erased.marked(event, Mark(1, ())))
        after = everything(store, log)
        assert [e.checksum for e in after] == [e.checksum for e in before]
        assert [e for e in after if e.id not in ids] == [e for e in before if e.id not in ids]
        assert {e.payload for e in after if e.id in ids} == {b"{}"}
    assert store.read_stream(log, "s1") == [e for e in after if e.stream == "s1"]
    batches = [b for p, head in heads.items() for b in arrow.read(store, log, p, 0, head.position)]
    assert [p for b in batches for p in b["payload"].to_pylist()] == [e.payload for e in after]

    assert [receipt.added for receipt in store.append(log, appends)] == [0] * 6
    assert (everything(store, log), store.heads(log)) == (after, heads)
    assert store.append(log, [Append("s0", [NewEvent("new", "Noted", b"{}")])])[0].version == 5
