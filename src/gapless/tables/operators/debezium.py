"""The rows of a table, from the changes that Debezium has captured of it.

It is `Latest`, with two more rules. A value that a change does not carry is taken from the row
before it, and a truncate removes every row that was changed before it. A truncate concerns all
keys, so all records meet in one group. Truncates are saved, since another partition's earlier
changes may be read after them.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import msgspec
import pyarrow as pa
from pyspark.sql import DataFrame

from gapless.errors import GaplessError
from gapless.schema.decoding import text
from gapless.schema.records.debezium import NO_KEY, TRUNCATED, UNAVAILABLE
from gapless.tables.changes import State, digest
from gapless.tables.operators import bags, encoding, latest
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
from gapless.tables.projections.change_rows import unavailable_error
from gapless.tables.projections.views import IS_DELETED
from gapless.tables.spark.catalyst.expressions import WEIGHT, numbered

META = (*latest.META, UNAVAILABLE)
_TRUNCATES = "truncates"
_VALUES = msgspec.json.Decoder(dict[int, msgspec.Raw])
_RESULT = pa.schema(
    {
        ROW: pa.string(),
        "unavailable": pa.int64(),
        WEIGHT: pa.int64(),
        ENTRY: pa.string(),
        STATE: pa.string(),
        IS_WRITTEN: pa.bool_(),
    }
)

Truncates = dict[int, tuple[int, int]]
"""By partition, the greatest position and the greatest time of its truncates."""


class Change(NamedTuple):
    partition: int
    position: int
    time: int
    key: str | None
    """None for a truncate."""
    row: str | None
    """None for a delete."""
    unavailable: list[int]
    """The indexes of the columns whose values it does not carry."""


@dataclass(frozen=True)
class Entry:
    newest: int
    """The greatest time of the key's changes in this partition. See `Latest`."""
    partition: int
    position: int
    time: int
    row: str | None
    unavailable: tuple[int, ...] = ()
    """The columns that no change has carried. An entry is never saved with any."""

    @classmethod
    def parse(cls, state: str) -> "Entry":
        *numbers, row = state.split(" ", 4)
        newest, partition, position, time = map(int, numbers)
        return cls(newest, partition, position, time, row or None)

    def __str__(self) -> str:
        return f"{self.newest} {self.partition} {self.position} {self.time} {self.row or ''}"


class ChangedRows(Operator):
    """Its input has its columns and `META`. In a topic, positions are in the connector's order."""

    hashes_floats = False

    def __init__(self, log: str, events: Flow, columns: Sequence[Column], is_topic: bool) -> None:
        super().__init__(f"changes.{log} ", [events], columns)
        self.log, self._is_topic = log, is_topic

    def describe(self) -> Description:
        cost = "one entry; a truncate reads them all"
        return Description("latest row of each key", "each key's last row", cost)

    @property
    def layout(self) -> list[str]:
        return [self.prefix, *(f"{c.name} {c.type.json()}" for c in self.columns)]

    def keyed(self, index: int, change: DataFrame) -> DataFrame:
        at = {each.name: f"c{n}" for n, each in enumerate(self.inputs[0].columns)}
        values = ["NULL" if c.name == UNAVAILABLE else at[c.name] for c in self.columns]
        row = encoding.encoded(values, (c.type for c in self.columns))
        events = change.selectExpr("*", *(f"{at[name]} AS {name}" for name in META if name in at))
        stream = f"IF(_stream = '', raise_error({text(NO_KEY)}), _stream)"
        names = ", ".join(text(each.name) for each in self.columns)
        indexes = f"transform({UNAVAILABLE}, name -> array_position(array({names}), name) - 1)"
        return events.selectExpr(
            "_partition",
            "_position",
            "unix_micros(_time) AS time",
            f"IF(_type = '{TRUNCATED}', NULL, concat('{self.prefix}', {digest([stream])})) AS own",
            f"IF({IS_DELETED}, NULL, {row}) AS {ROW}",
            f"filter(coalesce({indexes}, array()), index -> index >= 0) AS indexes",
            f"'' AS {KEY}",
        )

    def step(self, rows: Rows, evaluator: Evaluator) -> Rows:
        found = evaluator.with_state(partial(_applying, self.prefix, self._is_topic), rows)
        evaluator.save(found)
        return evaluator.run(self, self._change, found)

    def _change(self, found: DataFrame) -> DataFrame:
        names = ", ".join(text(each.name) for each in self.columns)
        error = unavailable_error(f"get(array({names}), int(unavailable))")
        changed = found.where(f"IF(unavailable IS NULL, {WEIGHT} != 0, {error})")
        rows = bags.decoded(changed, self.columns, WEIGHT)
        return rows.selectExpr(*numbered(len(self.columns)), WEIGHT)


def applied(entry: Entry | None, change: Change) -> Entry:
    """A key's entry after one more change."""
    if entry and entry.partition != change.partition:
        if (change.time, change.partition) < (entry.newest, entry.partition):
            return entry
        entry = None
    row, lacking = change.row, tuple(change.unavailable)
    if row and lacking and entry and entry.row:
        old, new = _VALUES.decode(entry.row), _VALUES.decode(row)
        new |= {index: old[index] for index in lacking if index in old}
        row = msgspec.json.encode(dict(sorted(new.items()))).decode()
        lacking = tuple(index for index in lacking if index in entry.unavailable)
    newest = max(change.time, entry.newest if entry else change.time)
    return Entry(newest, change.partition, change.position, change.time, row, lacking)


def is_truncated(entry: Entry, truncates: Truncates, is_topic: bool) -> bool:
    return any(
        entry.position < position
        if is_topic and entry.partition == partition
        else entry.time < time
        for partition, (position, time) in truncates.items()
    )


def _applying(prefix: str, is_topic: bool, state: State, events: pa.Table) -> pa.Table:
    changes = sorted(map(Change, *(each.to_pylist() for each in events.columns[:-1])))
    fresh, own = [each for each in changes if each.key is None], prefix + _TRUNCATES
    saved = state.scan([prefix]) if fresh else state.get([own, *{c.key or "" for c in changes}])
    try:
        truncates = msgspec.json.decode(saved.pop(own, "{}"), type=Truncates)
        before = {key: Entry.parse(each) for key, each in saved.items()}
        after = dict(before)
        for change in changes:
            if change.key is not None:
                after[change.key] = applied(after.get(change.key), change)
    except ValueError as error:
        raise GaplessError(DAMAGED) from error
    rows: list[tuple[str | None, int | None, int, str | None, str | None, bool]] = []
    for each in fresh:
        position, time = truncates.get(each.partition, (0, 0))
        truncates[each.partition] = max(position, each.position), max(time, each.time)
    if fresh:
        rows.append((None, None, 0, own, json.dumps(truncates, sort_keys=True), True))
    for key, entry in after.items():
        new = replace(entry, row=None) if is_truncated(entry, truncates, is_topic) else entry
        if new == (old := before.get(key)):
            continue
        is_changed = new.row != (old.row if old else None)
        if old and old.row and is_changed:
            rows.append((old.row, None, -1, None, None, False))
        lacking = min(new.unavailable, default=None) if new.row else None
        rows.append((new.row, lacking, int(bool(new.row) and is_changed), key, str(new), True))
    columns = list(zip(*rows, strict=True)) or [()] * len(_RESULT)
    return pa.table(list(map(pa.array, columns, _RESULT.types)), schema=_RESULT)
