"""Which record of a key counts under `tombstones = "delete"`."""

import random

import pytest

from gapless.tables.operators.latest import KeyedRecord, winners


@pytest.mark.parametrize("seed", range(5))
def test_the_winner_depends_neither_on_the_batches_nor_on_the_order_of_partitions(seed):
    rng = random.Random(seed)
    for _ in range(200):
        keys = [rng.choice("abc") for _ in range(rng.randint(1, 20))]
        records = [
            KeyedRecord(rng.randrange(3), n, k, rng.randrange(6), "{}", k)
            for n, k in enumerate(keys)
        ]
        owners = {k: max((r.time, r.partition) for r in records if r.key == k)[1] for k in keys}
        wanted = {r.key: r for r in records if r.partition == owners[r.key]}

        unread = [[r for r in records if r.partition == p] for p in range(3)]
        table, state = {}, {}
        while any(unread):
            batch = [each.pop(0) for each in unread for _ in each[: rng.randrange(4)]]
            rng.shuffle(batch)
            won, changed = winners(batch, state)
            table |= {record.key: record for record in won}
            state |= changed
        assert table == wanted


def test_state_of_the_first_release_is_read_and_written_alike():
    earlier, later = KeyedRecord(0, 1, "k", 7, "{}", "k"), KeyedRecord(0, 2, "k", 9, "{}", "k")
    assert winners([earlier], {"k": "8 1"}) == ([], {})
    assert winners([earlier, later], {"k": "8 1"}) == ([later], {"k": "9 0"})
