"""Each stream's last event, less the streams whose last event deletes them.

Positions order a stream's events. Where added partitions have moved a foreign topic's key, it
belongs to the partition that has its greatest timestamp. A maximum only grows, so a partition that
has lost can win again only with a new record. A stream's entry is therefore that time, that
partition and the row, which is needed to take it back.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from gapless.core import limits
from gapless.errors import GaplessError
from gapless.schema.decoding import PART
from gapless.tables.changes import State, digest
from gapless.tables.operators import bags, encoding
from gapless.tables.operators.bags import ROW
from gapless.tables.operators.base import (
    DAMAGED,
    ENTRY,
    IS_WRITTEN,
    KEY,
    STATE,
    Column,
    Description,
    Evaluator,
    Flow,
    Operator,
    Rows,
)
from gapless.tables.projections.views import IS_DELETED
from gapless.tables.spark.catalyst.expressions import WEIGHT, numbered

META = ("_stream", "_type", "_time", "_partition", "_position", PART)
_KEYLESS = "The record has no key, so it has no place in latest."


class KeyedRecord(NamedTuple):
    partition: int
    position: int
    key: str
    time: int
    row: str | None
    """None if it deletes its stream."""
    stream: str


class Latest(Operator):
    """Its input has its columns and `META`."""

    is_divisible, hashes_floats = True, False

    def __init__(self, log: str, events: Flow, columns: Sequence[Column]) -> None:
        super().__init__(f"latest.{log} ", [events], columns)
        self.log = log
        self.keeps_rows = True
        """Without them it takes no row back, and gives the streams that have changed instead."""

    def describe(self) -> Description:
        state = "each stream's last row" if self.keeps_rows else "a small entry for each stream"
        return Description("latest event of each stream", state, "one entry")

    @property
    def layout(self) -> list[str]:
        return [self.prefix, *(f"{c.name} {c.type.json()}" for c in self.columns)] * self.keeps_rows

    def keyed(self, index: int, change: DataFrame) -> DataFrame:
        at = {each.name: f"c{n}" for n, each in enumerate(self.inputs[0].columns)}
        row = encoding.encoded([at[c.name] for c in self.columns], (c.type for c in self.columns))
        events = change.selectExpr("*", *(f"{at[name]} AS {name}" for name in META if name in at))
        stream = f"IF(_stream = '', raise_error('{_KEYLESS}'), _stream)"
        return events.selectExpr(
            "_partition",
            f"_position * {limits.APPEND_EVENTS + 1} + {PART}" if PART in at else "_position",
            f"concat('{self.prefix}', {digest([stream])}) AS {KEY}",
            "unix_micros(_time) AS time",
            f"IF({IS_DELETED}, NULL, {row}) AS {ROW}",
            "'' AS stream" if self.keeps_rows else "_stream AS stream",
        )

    def step(self, rows: Rows, evaluator: Evaluator) -> Rows:
        found = evaluator.with_state(partial(_replacing, self.keeps_rows), rows)
        evaluator.save(found)
        return evaluator.run(self, self._change, found)

    def _change(self, found: DataFrame) -> DataFrame:
        rows = bags.decoded(found.where(f"{WEIGHT} != 0"), self.columns, WEIGHT, "stream")
        values = numbered(len(self.columns))
        if not self.keeps_rows:  # a row that goes has only its stream
            at = [each.name for each in self.columns].index("_stream")
            values[at] = f"stream AS c{at}"
        return rows.selectExpr(*values, WEIGHT)


def winners(
    records: Iterable[KeyedRecord], saved: Mapping[str, str]
) -> tuple[list[KeyedRecord], dict[str, str]]:
    """The records of a batch that replace their keys' rows, and those keys' new ranks."""
    ranks = {key: tuple(map(int, state.split(" ", 2)[:2])) for key, state in saved.items()}
    won = {}
    for record in sorted(records):
        key, rank = record.key, (record.time, record.partition)
        ranks[key] = max(ranks.get(key, rank), rank)
        if ranks[key][1] == record.partition:
            won[key] = record
    return list(won.values()), {key: "{} {}".format(*ranks[key]) for key in won}


def contenders(events: pa.Table) -> list[KeyedRecord]:
    """Only a key's last record in each partition can win. It takes the greatest of their times."""
    events = events.rename_columns(KeyedRecord._fields)
    order = np.argsort(np.asarray(events["position"]))
    places = events.append_column("place", pa.array(np.argsort(order)))
    groups = places.group_by(["key", "partition"], use_threads=False)
    lasts = groups.aggregate([("place", "max"), ("time", "max")])
    events = events.drop_columns("time").take(order[np.asarray(lasts["place_max"])])
    events = events.append_column("time", lasts["time_max"])
    return list(map(KeyedRecord, *(events[name].to_pylist() for name in KeyedRecord._fields)))


def _replacing(keeps_rows: bool, state: State, events: pa.Table) -> pa.Table:
    records = contenders(events)
    saved = state.get(list({record.key for record in records}))
    try:
        won, ranks = winners(records, saved)
    except (ValueError, IndexError) as error:
        raise GaplessError(DAMAGED) from error
    rows: list[tuple[str | None, str, int, str | None, str | None, bool]] = []
    for record in won:
        key, new, rank = record.key, record.row, ranks[record.key]
        old = next(iter(saved.get(key, "").split(" ", 2)[2:]), None)
        if not keeps_rows:
            old = "{}" if key in saved else None
        is_changed = old != new or not keeps_rows
        if old and is_changed:
            rows.append((old, record.stream, -1, None, None, False))
        text = f"{rank} {new}" if new and keeps_rows else rank
        rows.append((new, record.stream, int(bool(new) and is_changed), key, text, True))
    kinds = (pa.string(), pa.string(), pa.int64(), pa.string(), pa.string(), pa.bool_())
    columns = map(pa.array, list(zip(*rows, strict=True)) or [()] * len(kinds), kinds)
    return pa.table(list(columns), [ROW, "stream", WEIGHT, ENTRY, STATE, IS_WRITTEN])
