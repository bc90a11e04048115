"""`latest` of a Debezium topic equals its table. The records are made here, in its format."""

import itertools
import random
from collections import Counter

import pytest

from tests.projector.foreign_topics.changes import PLACEHOLDER, change, key

COLUMNS = {"id": "bigint", "price": "decimal(10,2)", "note": "string"}
SECTION = {"envelope": "debezium", "key_format": "json", "tombstones": "delete"}
ROWS = "SELECT id, bigint(price * 100) AS cents, note FROM latest.{}"


class Table:
    """A table, and its changes that are not sent yet, by partition."""

    def __init__(self, seed):
        self.rows, self.unsent, self.random = {}, ([], []), random.Random(seed)
        self.clock, self.done = itertools.count(1_700_000_000_000_000), Counter()

    def step(self):
        id, cents, at = self.random.randrange(8), self.random.randrange(-999, 999), next(self.clock)
        [op] = self.random.choices(["u", "big", "d", "t"], [3, 6, 2, 1])
        op, unsent = op if id in self.rows or op == "t" else "c", self.unsent[id % 2]
        self.done[op] += 1
        if op == "t":
            self.rows.clear()
            unsent.append(change("t", at=at))
        elif op == "d":
            del self.rows[id]
            unsent += [change("d", id, at=at), (key(id), None)]
        else:
            note = self.rows[id][2] if op == "big" else self.random.choice([None, f"é {at}"])
            self.rows[id] = (id, cents, note)
            sent = ("u", id, cents, PLACEHOLDER) if op == "big" else (op, id, cents, note)
            unsent.append(change(*sent, at=at))

    def send(self, rig, *partitions):
        for partition in partitions:
            rig.send(*self.unsent[partition], partition=partition)
            self.unsent[partition].clear()


@pytest.mark.usefixtures("spark")
@pytest.mark.parametrize("log", ["pay", pytest.param("copy", marks=pytest.mark.extended)])
def test_truncates_and_unavailable_values_whichever_partition_is_read_first(theirs, log):
    rig, table = theirs(partitions=2), Table(seed=1)
    if log == "copy":
        rig.settings["logs"] = {"copy": {"topic": f"{rig.topic}-copy", "partitions": 3}}
    rig.declare(COLUMNS, **SECTION, **{"ingest_into": log} if log == "copy" else {})
    rig.define("rows", ROWS.format(log))
    for first in (0, 1, 0):
        for _ in range(25):
            table.step()
        for partition in (first, 1 - first):
            table.send(rig, partition)
            assert rig.run() == []
        assert rig.rows("rows") == Counter(table.rows.values()) != {}
    assert min(table.done[op] for op in ("t", "d", "big")) >= 2
    assert rig.audited("rows") == "equal"
    rig.send(change("t"))
    assert (rig.run(), rig.rows("rows"), rig.audited("rows")) == ([], {}, "equal")


@pytest.mark.extended
@pytest.mark.usefixtures("spark")
def test_a_value_that_no_change_has_holds_only_the_tables_that_read_it(theirs):
    rig = theirs().declare(COLUMNS, **SECTION)
    rig.define("rows", ROWS.format("pay")).define("prices", "SELECT count(price) AS n FROM pay")
    rig.send(change("c", 1, 100, "a"), change("u", 2, 200, PLACEHOLDER))
    [hold] = rig.run()
    assert "left out the value of note" in hold
    assert "REPLICA IDENTITY FULL" in hold
    assert (rig.rows("rows"), rig.rows("prices")) == ({(1, 100, "a"): 1}, {(2,): 1})
    rig.send(change("r", 2, 200, "from a new snapshot"))
    assert (rig.run(), sorted(rig.rows("rows"))[1]) == ([], (2, 200, "from a new snapshot"))


@pytest.mark.extended
@pytest.mark.usefixtures("spark")
def test_a_keys_later_changes_wait_behind_its_bad_one(theirs):
    rig = theirs().declare(COLUMNS, **SECTION)
    rig.define("rows", ROWS.format("pay"), on_bad_event="quarantine")
    bad_key, bad = change("c", 1, 100, "a")
    bad["payload"]["after"]["price"] = "not base64"
    rig.send((bad_key, bad))
    assert rig.run() == []
    rig.send(change("u", 1, 200, "b"), change("c", 2, 300, "c"))
    assert (rig.run(), rig.rows("rows")) == ([], {(2, 300, "c"): 1})
    first, second = rig.json("quarantine", "list", "rows")
    assert "price does not fit its logical type" in first["reason"]
    assert (first["stream"], second["stream"], second["state"]) == ("1", "1", "parked")
