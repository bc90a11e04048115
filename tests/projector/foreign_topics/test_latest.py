"""Which record of a key counts under `tombstones = "delete"`."""

import random

import pyarrow as pa
import pytest

from gapless.tables.operators.latest import KeyedRecord, contenders, winners

COLUMNS = pa.Table.from_pylist([KeyedRecord(0, 0, "", 0, "", "")._asdict()]).schema


@pytest.mark.parametrize("seed", range(5))
def test_the_winner_depends_neither_on_the_batches_nor_on_the_order_of_partitions(seed):
    rng = random.Random(seed)
    for _ in range(200):
        keys = [rng.choice("abc") for _ in range(rng.randint(1, 20))]
        records = [
            KeyedRecord(rng.randrange(3), n, k, rng.randrange(6), "{}", k)
            for n, k in enumerate(keys)
        ]
        ranks = {k: max((r.time, r.partition) for r in records if r.key == k) for k in keys}
        wanted = {r.key: r.position for r in records if r.partition == ranks[r.key][1]}

        unread = [[r for r in records if r.partition == p] for p in range(3)]
        table, state = {}, {}
        while any(unread):
            batch = [each.pop(0) for each in unread for _ in each[: rng.randrange(4)]]
            rng.shuffle(batch)
            events = pa.Table.from_pylist([each._asdict() for each in batch], COLUMNS)
            won, changed = winners(contenders(events), state)
            table |= {record.key: record.position for record in won}
            state |= changed
        assert table == wanted
        assert state == {k: "{} {}".format(*rank) for k, rank in ranks.items()}


def test_state_of_the_first_release_is_read_and_written_alike():
    earlier, later = KeyedRecord(0, 1, "k", 7, "{}", "k"), KeyedRecord(0, 2, "k", 9, "{}", "k")
    assert winners([earlier], {"k": "8 1"}) == ([], {})
    assert winners([earlier, later], {"k": "8 1"}) == ([later], {"k": "9 0"})
